"""What the memory, cache, races and workgroups tools cost, beside Oclgrind's race detector on the same program.

Each figure is the program's wall time from start to report. Kernels' own slowdowns come from the traces.
"""

import argparse
import shutil
import subprocess
import sys
import time
from pathlib import Path

TOOLS = ("memory", "cache", "races", "workgroups")
SOURCE = """
__kernel void saxpy(__global const float *x, __global float *y, int n) {
    int id = get_global_id(1) * n + get_global_id(0);
    y[id] += 2 * x[id];
}
__kernel void transpose(__global const float *in, __global float *out, int n) {
    __local float tile[16][17];
    int x = get_local_id(0), y = get_local_id(1), across = get_group_id(0) * 16, down = get_group_id(1) * 16;
    tile[y][x] = in[(down + y) * n + across + x];
    barrier(CLK_LOCAL_MEM_FENCE);
    out[(across + y) * n + down + x] = tile[x][y];
}
__kernel void reduce(__global const float *in, __global float *out, int n) {
    __local float part[256];
    int own = get_local_id(1) * 16 + get_local_id(0), group = get_group_id(1) * (n / 16) + get_group_id(0);
    part[own] = in[group * 256 + own];
    for (int step = 128; step; step /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (own < step)
            part[own] += part[own + step];
    }
    if (!own)
        out[group] = part[0];
}
__kernel void gemm(__global const float *in, __global float *out, int n) {
    __local float a[16][16], b[16][16];
    int x = get_local_id(0), y = get_local_id(1), column = get_global_id(0), row = get_global_id(1);
    float sum = 0;
    for (int first = 0; first < 64; first += 16) {
        a[y][x] = in[row * n + first + x];
        b[y][x] = in[(first + y) * n + column];
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int k = 0; k < 16; k++)
            sum += a[y][k] * b[k][x];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    out[row * n + column] = sum;
}
"""


def workload(side: int, launches: int, platform: str) -> None:
    import numpy as np
    import pyopencl as cl

    device = next(found for found in cl.get_platforms() if platform in found.name).get_devices()[0]
    context = cl.Context([device])
    queue, ones = cl.CommandQueue(context), np.ones(side * side, np.float32)
    buffers = [cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=ones) for _ in range(2)]
    for kernel in cl.Program(context, SOURCE).build().all_kernels():
        for _ in range(launches):
            kernel(queue, (side, side), (16, 16), *buffers, np.int32(side)).wait()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=1024, help="of the square of work-items; 64 or more, in 16s")
    parser.add_argument("--launches", type=int, default=3, help="of each kernel")
    parser.add_argument("--platform", default="Portable", help="a part of its name")
    parser.add_argument("--runs", type=int, default=2, help="the last counts; the first fills the compilers' caches")
    parser.add_argument("--oclgrind", action="store_true", help="time it too; that takes minutes beyond --side 256")
    parser.add_argument("--keep", type=Path, help="a folder for the traces")
    parser.add_argument("--workload", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.workload:
        return workload(options.side, options.launches, options.platform)
    import gpulane
    from trace_store.scratch import Scratch

    program = [sys.executable, __file__, "--workload", f"--side={options.side}", f"--launches={options.launches}"]

    def seconds(*command: object, runs: int = options.runs) -> float:
        for _ in range(runs):
            start = time.perf_counter()
            subprocess.run([*map(str, command)], check=True, capture_output=True)
        return time.perf_counter() - start

    with Scratch() as scratch:
        folder, plain = options.keep or scratch, None
        folder.mkdir(exist_ok=True)
        for tool in ("", *TOOLS):
            path = folder / f"{tool or 'plain'}.gpulane"
            how = ["kernels", "--tool", tool] if tool else ["record"]
            recorder = [sys.executable, "-m", "gpulane", *how, "--force", "-o", path, "--"]
            took = seconds(*recorder, *program, f"--platform={options.platform}")
            trace = gpulane.open(path)
            kernels = trace.commands().query("kind == 'kernel'")
            times = (kernels.end_ns - kernels.start_ns).groupby(kernels.name.astype(str)).min()
            plain = times if plain is None else plain
            slowdowns = "  ".join(f"{name} {ratio:.1f}×" for name, ratio in (times / plain).items())
            print(f"{tool or 'no tool':<11} {took:6.2f} s  {slowdowns}  faults: {len(trace.faults())}", flush=True)
    if options.oclgrind and shutil.which("oclgrind"):
        print(f"{'Oclgrind':<11} {seconds('oclgrind', '--data-races', *program, '--platform=Oclgrind', runs=1):6.2f} s")


if __name__ == "__main__":
    main()
