"""What each tool of `gpulane kernels` costs, beside Oclgrind's race detector on the same program.

Each time is the program's, from its start to the report. The first run fills the compilers' caches, if they are
empty. As a program, this file is the workload.
"""

import math
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import GPULANE, Bench, fresh, recording, run
from benchmarks.table import Figure, at_most, duration, number

TOOLS = ("hotspots", "workgroups", "memory", "cache", "races")
_SMALL, _LARGE, _LAUNCHES = 128, 512, 3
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


def _kernel_times(path: Path) -> tuple[dict[str, float], int]:
    """Each kernel's quickest launch, and the number of races and overruns that were reported."""
    import gpulane

    kernels = (trace := gpulane.open(path)).commands().query("kind == 'kernel'")
    return (kernels.end_ns - kernels.start_ns).groupby(kernels.name.astype(str)).min().to_dict(), len(trace.faults())


def figures(bench: Bench) -> Iterator[Figure]:
    def program(side: int, platform: str = bench.device.platform) -> list[object]:
        return [sys.executable, "-m", __name__, side, _LAUNCHES, platform]

    trace, large = bench.folder / "trace.gpulane", max(64, round(_LARGE * bench.scale**0.5 / 16) * 16)
    peer = (
        run("oclgrind", "--data-races", *program(_SMALL, "Oclgrind")).seconds if shutil.which("oclgrind") else math.nan
    )
    plain: dict[str, float] = {}
    for tool in ("", *TOOLS):
        command = [*GPULANE, "kernels", "--tool", tool, "--force", "-o", trace, "--"] if tool else recording(trace)
        runs = [run(*command, *program(side)) for side in (_SMALL, large)]
        times, faults = fresh(_kernel_times, trace)
        plain = plain or times
        slowdowns = sorted(times[name] / plain[name] for name in plain)
        beside = (
            f"kernels {number(slowdowns[0])} to {number(slowdowns[-1])}× slower"
            if tool
            else f"Oclgrind, {_SMALL}²: {duration(peer)}"
        )
        what = f"`{tool or 'record'}`, {_SMALL}² and {large}² work-items"
        yield Figure(what, ", ".join(duration(done.seconds) for done in runs), beside)
    yield Figure("Races reported in these sound kernels", str(faults), "", at_most(faults, 0))


if __name__ == "__main__":
    workload(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3])
