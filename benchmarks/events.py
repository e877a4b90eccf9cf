"""Hardware events: their truth on a real device, and what counting costs. On NVIDIA, it needs 5 GiB.

As a program, this file is the workload.
"""

import json
import sys
import time
import warnings
from collections.abc import Iterator

from benchmarks.harness import GPULANE, Bench, Unavailable, run
from benchmarks.table import Figure, at_most, duration, percent_over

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


def count(bench, name, *options):
    """Each kernel's events, the workload's own figure, and the seconds that it all took."""
    trace, program = bench.folder / "counts.gpulane", [sys.executable, "-m", __name__, name, int(bench.device.is_gpu)]
    done = run(*GPULANE, "events", "--yes", "--force", "-o", trace, *options, "--", *program)
    report = json.loads(run(*GPULANE, "events", "--json", trace).output)
    kernels = {kernel["name"]: {event["name"]: event for event in kernel["events"]} for kernel in report["kernels"]}
    return kernels, done.output.partition("\n")[0], done.seconds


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


def _error(what, found, expected, most):
    error = max(abs(percent_over(value, expected)) for value in found)
    return Figure(
        what, ", ".join(f"{value:,.0f}" for value in found), f"expected {expected:,.0f}", at_most(error, most, "%")
    )


def on_gpu(bench):
    kernels, _, took = count(bench, "strides")
    yield Figure("A sweep of all events", duration(took))
    for name, stride in STRIDES.items():
        for event, expected in predicted(ITEMS, stride).items():
            yield _error(f"`{name}`: {event}", kernels[name][event]["by_launch"], expected, 2)
    # This launch outlasts the buffer of samples, with as many counters as fit.
    events = "l1-*,l2-*,dram-*,stall-*-scoreboard,stall-wait,stall-barrier,bank-conflicts,icache-misses,other"
    kernels, printed, _ = count(bench, "long", "--event", events)
    found = sum(kernels["rounds"][name]["total"] for name in ("l1-hits", "l1-misses"))
    yield _error(f"Sectors in L1, in a launch of {duration(float(printed))}", [found], (ROUNDS + 1) * ITEMS // 8, 2)


def on_cpu(bench):
    kernels, printed, _ = count(bench, "busy", "--event", "task-time")
    found = sum(kernels["arithmetic"]["task-time"]["by_core"].values()) / 1e6
    yield _error("Task time over all cores, against the workers' own, in ms", [found], float(printed) * 1e3, 5)


def figures(bench: Bench) -> Iterator[Figure]:
    if bench.device.is_gpu and "NVIDIA" not in bench.device.platform:
        raise Unavailable("it needs an NVIDIA GPU or a CPU device")
    yield from (on_gpu if bench.device.is_gpu else on_cpu)(bench)
    _, printed, _ = count(bench, "tiny", "--event", "dram-read" if bench.device.is_gpu else "task-time")
    plain = run(sys.executable, "-m", __name__, "tiny", int(bench.device.is_gpu)).last_number
    yield Figure("A tiny launch, counted", duration(float(printed)), f"not counted {duration(plain)}")


if __name__ == "__main__":
    workload(sys.argv[1], sys.argv[2] == "1")
