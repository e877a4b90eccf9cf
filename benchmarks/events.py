"""Hardware events: their truth on a real device, and what counting costs.

python -m benchmarks.events gpu     needs an NVIDIA GPU with 5 GiB
python -m benchmarks.events cpu
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

ITEMS, SMALL, SECTOR, ROUNDS = 1 << 25, 256, 32, 200_000
STRIDES = {"contiguous": 1, "stride_8": 8, "stride_32": 32}
SOURCE = "".join(
    f"kernel void {name}(global const float *from, global float *to) {{"
    f" to[get_global_id(0)] = from[get_global_id(0) * {stride}]; }}\n"
    for name, stride in (STRIDES | {"small": 1}).items()
)
SOURCE += """
kernel void arithmetic(global float *to, int steps) {
    float x = get_global_id(0);
    for (int i = 0; i < steps; i++) x = fma(x, 0.999f, 0.1f);
    to[get_global_id(0)] = x;
}
kernel void rounds(global const float *from, global float *to, int count) {
    float sum = 0;
    for (int i = 0; i < count; i++) sum += from[get_global_id(0) + i % 31 * get_global_size(0)];
    to[get_global_id(0)] = sum;
}
kernel void conflicts(global float *to) {
    local float tile[32 * 256];
    tile[32 * get_local_id(0)] = get_global_id(0);
    barrier(CLK_LOCAL_MEM_FENCE);
    to[get_global_id(0)] = tile[32 * (255 - get_local_id(0))];
}
"""


def workload(name, is_gpu):
    """Prints what it has measured by itself."""
    import numpy as np
    import pyopencl as cl

    warnings.simplefilter("ignore")
    kind = cl.device_type.GPU if is_gpu else cl.device_type.CPU
    device = next(d for platform in cl.get_platforms() for d in platform.get_devices() if d.type & kind)
    queue = cl.CommandQueue(context := cl.Context([device]))
    kernels = {kernel.function_name: kernel for kernel in cl.Program(context, SOURCE).build().all_kernels()}
    to = cl.Buffer(context, cl.mem_flags.READ_WRITE, 4 * ITEMS)
    if name == "strides":
        source = cl.Buffer(context, cl.mem_flags.READ_WRITE, 4 * ITEMS * max(STRIDES.values()))
        for _ in range(3):
            for kernel, items in [*((kernel, ITEMS) for kernel in STRIDES), ("small", SMALL)]:
                # This empties the cache, and must not be counted with the launch.
                cl.enqueue_fill_buffer(queue, source, np.float32(1), 0, source.size)
                kernels[kernel](queue, (items,), (256,), source, to)
            kernels["arithmetic"](queue, (ITEMS,), (256,), to, np.int32(1000))
            kernels["conflicts"](queue, (ITEMS,), (256,), to)
        queue.finish()
    elif name == "long":
        source, began = cl.Buffer(context, cl.mem_flags.READ_WRITE, 4 * ITEMS * 31), time.perf_counter()
        kernels["rounds"](queue, (ITEMS,), (256,), source, to, np.int32(ROUNDS)).wait()
        print(time.perf_counter() - began)
    elif name == "tiny":
        kernels["small"](queue, (SMALL,), (SMALL,), to, to).wait()
        began = time.perf_counter()
        for _ in range(500):
            kernels["small"](queue, (SMALL,), (SMALL,), to, to).wait()
        print((time.perf_counter() - began) / 500)
    else:
        began = time.process_time() - time.thread_time()
        for _ in range(20):
            kernels["arithmetic"](queue, (1 << 16,), (256,), to, np.int32(2000)).wait()
        print(time.process_time() - time.thread_time() - began)


def count(trace, name, is_gpu, *options):
    """Each kernel's events, what the workload printed, and the seconds that it all took."""
    program = [sys.executable, __file__, "gpu" if is_gpu else "cpu", "--workload", name]
    gpulane = [sys.executable, "-m", "gpulane", "events"]
    began = time.perf_counter()
    done = subprocess.run(
        [*gpulane, "--yes", "--force", "-o", trace, *options, "--", *program], stdout=subprocess.PIPE, text=True
    )
    took = time.perf_counter() - began
    report = json.loads(subprocess.check_output([*gpulane, "--json", trace]))
    kernels = {kernel["name"]: {event["name"]: event for event in kernel["events"]} for kernel in report["kernels"]}
    return kernels, done.stdout.partition("\n")[0], took


def predicted(items, stride):
    """A load takes a whole sector, and GPU memory gives L2 two neighbouring sectors at once."""
    loaded, stored = items * min(4 * stride, SECTOR) // SECTOR, 4 * items // SECTOR
    fetched = items * min(4 * stride, 2 * SECTOR)
    return {
        "l1-misses": loaded + stored,
        "l2-accesses": loaded + stored,
        "l2-misses": fetched // SECTOR,
        "dram-read": fetched,
    }


def on_gpu(folder):
    kernels, _, took = count(folder / "strides.gpulane", "strides", True)
    print(f"A sweep of all events: {took:.1f} s")
    for name, stride in (STRIDES | {"small": 1}).items():
        for event, expected in predicted(SMALL if name == "small" else ITEMS, stride).items():
            found = kernels[name][event]["by_launch"]
            worst = max((100 * (value / expected - 1) for value in found), key=abs)
            print(f"  {name} {event}: predicted {expected:,}, counted {found}, worst {worst:+.2f}%")
    for name, events in kernels.items():
        share, reason = max((event["share"], event["name"]) for event in events.values() if event["share"] is not None)
        print(f"  {name}: {reason} {share:.0%}; {events['bank-conflicts']['by_launch'][0]:,} bank conflicts")
    long_launch(folder)
    cost(folder, True, "dram-read")


def long_launch(folder):
    """It outlasts the buffer of samples, with as many counters as fit."""
    events = "l1-*,l2-*,dram-*,stall-*-scoreboard,stall-wait,stall-barrier,bank-conflicts,icache-misses,other"
    kernels, printed, _ = count(folder / "long.gpulane", "long", True, "--event", events)
    found, expected = (kernels["rounds"][name]["total"] for name in ("l1-hits", "l1-misses")), (ROUNDS + 1) * ITEMS // 8
    print(f"A launch of {float(printed):.1f} s: predicted {expected:,} sectors in L1, counted {sum(found):,}")


def on_cpu(folder):
    for _ in range(3):
        kernels, printed, _ = count(folder / "busy.gpulane", "busy", False, "--event", "task-time")
        cores = kernels["arithmetic"]["task-time"]["by_core"]
        error = 100 * (sum(cores.values()) / 1e9 / float(printed) - 1)
        print(f"Task time by core {cores} ns: {error:+.2f}% from the workers' {float(printed):.3f} s")
    cost(folder, False, "task-time")


def cost(folder, is_gpu, event):
    _, printed, _ = count(folder / "tiny.gpulane", "tiny", is_gpu, "--event", event)
    print(f"A tiny launch takes {float(printed) * 1e3:.2f} ms while {event} is counted")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=["gpu", "cpu"])
    parser.add_argument(
        "--workload", choices=["strides", "long", "tiny", "busy"], help="be the program that is counted"
    )
    parser.add_argument("--keep", type=Path, help="a folder for the traces")
    arguments = parser.parse_args()
    if arguments.workload:
        workload(arguments.workload, arguments.part == "gpu")
        return
    with tempfile.TemporaryDirectory() as scratch:
        (on_gpu if arguments.part == "gpu" else on_cpu)(arguments.keep or Path(scratch))


if __name__ == "__main__":
    main()
