"""How much `hotspots` slows kernels down, by the device's own clock, and that their results stay the same."""

import argparse
import statistics
from pathlib import Path

import numpy as np
import pyopencl as cl

from collectors.kernels.base import Kernel, Launch
from collectors.kernels.device import name_of
from collectors.kernels.rewrite.compiler import build
from collectors.kernels.tools.hotspots import Hotspots
from collectors.profile import Profile
from trace_store.kernel_reports import Identity

SOURCE = Path(__file__).with_suffix(".cl").read_text()


def cases(side: int) -> dict[str, tuple[tuple[int, ...], int]]:
    """Each kernel's global size and its size argument, for buffers of side × side floats."""
    n = side * side
    return {
        "saxpy": ((n,), n),
        "reduction": ((n // 16,), n),
        "branchy": ((n // 64,), n),
        "gemm": ((side // 4,) * 2, side // 4),
        "transpose": ((side, side), side),
        "stencil": ((side, side), side),
        "blur": ((side // 2,) * 2, side // 2),
        "mandelbrot": ((side // 4,) * 2, side // 4),
        "nbody": ((n // 256,), 512),
        "histogram": ((n // 64,), n),
        "options": ((n // 4,), n),
        "sparse": ((n // 4,), n),
        "threshold": ((n,), n),
    }


def measure(queue: cl.CommandQueue, name: str, side: int, repeats: int) -> tuple[float, float, bool]:
    """The median times of the plain and the instrumented kernel, which take turns, and whether their results agree."""
    size, argument = cases(side)[name]
    local = (256,) if len(size) == 1 else (16, 16)
    kernel = Kernel(identity=Identity(name=name, simd=32), device=name_of(queue.device), source=SOURCE)
    inspection = Hotspots(Profile(), Path()).inspect(kernel)
    launch = Launch(
        number=1, pid=0, call_ns=0, dimensions=len(size), global_size=(*size, 1, 1)[:3], local_size=(*local, 1, 1)[:3]
    )
    plan = inspection.plan(launch)  # a first launch, which is also sampled for divergence

    def buffer(contents: np.ndarray | bytes) -> cl.Buffer:
        return cl.Buffer(queue.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=contents)

    given = buffer(np.random.default_rng(1).random(side * side, np.float32))
    results = np.zeros((2, side * side), np.uint32)
    outputs = [buffer(result) for result in results]
    kernels = [cl.Kernel(build(queue.context, *text), name) for text in ((SOURCE, ""), inspection.rewritten)]
    extras = [(), (buffer(plan.head.ljust(plan.scratch_bytes, b"\0")),)]
    times: list[list[int]] = [[], []]
    for _ in range(repeats + 1):
        for built, output, extra, taken in zip(kernels, outputs, extras, times, strict=True):
            event = built(queue, size, local, given, output, np.int32(argument), *extra)
            event.wait()
            taken.append(event.profile.end - event.profile.start)
    for result, output in zip(results, outputs, strict=True):
        cl.enqueue_copy(queue, result, output)
    return statistics.median(times[0][1:]), statistics.median(times[1][1:]), np.array_equal(*results)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kernels", nargs="*", default=list(cases(0)))
    parser.add_argument("--platform", default="Portable", help="part of its name")
    parser.add_argument("--repeats", type=int, default=15)
    chosen = parser.parse_args()
    device = next(found for found in cl.get_platforms() if chosen.platform in found.name).get_devices()[0]
    queue = cl.CommandQueue(cl.Context([device]), properties=cl.command_queue_properties.PROFILING_ENABLE)
    print(f"{device.name}, driver {device.driver_version}")
    slowdowns = []
    for name in chosen.kernels:
        plain, counted, same = measure(queue, name, 2048 if device.type & cl.device_type.CPU else 8192, chosen.repeats)
        slowdowns.append(counted / plain)
        verdict = "" if same else "  THE RESULTS DIFFER"
        print(f"{name:12}{plain / 1e3:10.0f} µs{counted / 1e3:10.0f} µs{slowdowns[-1]:7.2f}×{verdict}", flush=True)
    print(f"geometric mean {statistics.geometric_mean(slowdowns):.2f}×, worst {max(slowdowns):.2f}×")


if __name__ == "__main__":
    main()
