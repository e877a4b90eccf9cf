"""`gpulane explain` on traces of growing size, beside Perfetto's trace processor loading Chrome trace JSON.

    python -m benchmarks.explain FOLDER [--commands N]... [--shape S]... [--script perfetto_load.js --bundle BUNDLE]

The made-up traces are kept in FOLDER. Each command has two calls, and one more if it is waited for.
Each time is the best of three.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from benchmarks import formats, synthetic
from trace_store.data import TraceData
from trace_store.model import COMMAND, SLICE, Category, Field, Track, rows
from trace_store.writer import TraceWriter

_BLOCK, _RUNS = 1 << 19, 3
_WAIT_EVERY = {"queued": 1024, "blocking": 1}  # the best and the worst case for walking the critical path


def generate(path: Path, commands: int, wait_every: int) -> None:
    """One thread that launches kernels on one queue."""
    random, now = np.random.default_rng(0), synthetic.START_NS
    with TraceWriter(path.parent) as writer:
        process = writer.track(Track(name="Process", kind="group", role="process"))
        thread = writer.track(Track(name="Thread", kind="slices", role="thread", parent=process))
        device = writer.track(Track(name="Device", kind="group", role="device", parent=process))
        queue = writer.track(Track(name="Queue", kind="queue", role="queue", parent=device))
        calls = ("clSetKernelArg", "clEnqueueNDRangeKernel", "clFinish")
        set_argument, enqueue, finish = (writer.name(call, Category.CALL) for call in calls)
        kernels = np.array([writer.name(f"kernel_{number}", Category.KERNEL) for number in range(50)])
        fields = [Field("queue", "hex"), Field("global size", "size3"), Field("local size", "size3")]
        sizes = np.array([[1, 256 << number, -1, -1, 256, -1, -1] for number in range(8)])
        details = writer.details.add_packed(writer.details.layout(fields), sizes)
        for first in range(0, commands, _BLOCK):
            shape = (min(_BLOCK, commands - first) // wait_every, wait_every)
            running = random.integers(8_000, 40_000, shape)
            ends = np.cumsum(running + 2_000, axis=1) + 8_000
            begin = now + np.append(0, np.cumsum(ends[:, -1] + 6_000))[:, None]
            begin, now = begin[:-1], int(begin[-1, 0])
            call, end = (begin + 1_000 + 5_000 * np.arange(wait_every)).ravel(), (begin + ends).ravel()
            writer.add(rows(SLICE, track=thread, name=set_argument, start=call - 500, end=call - 400))
            writer.add(rows(SLICE, track=thread, name=enqueue, start=call, end=call + 4_000))
            last = np.s_[wait_every - 1 :: wait_every]
            writer.add(
                rows(
                    SLICE, track=thread, name=finish, detail=details[0], start=call[last] + 4_200, end=end[last] + 4_000
                )
            )
            name, start = random.choice(kernels, len(call)), end - running.ravel()
            times = {"call": call, "queued": call, "submit": call, "start": start, "end": end}
            writer.add(rows(COMMAND, track=queue, name=name, detail=details[name % 8], call_track=thread, **times))
        writer.save(path)


def trace_of(folder: Path, shape: str, commands: int) -> Path:
    if shape == "threads":  # nine of them, with nested tasks, which makes about 4.5 slices for each command
        return synthetic.cached(folder, commands * 41 // 9)
    if not (path := folder / f"explain-{shape}-{commands}.gpulane").exists():
        generate(path, commands, _WAIT_EVERY[shape])
    return path


def measure(path: Path) -> tuple[float, int]:
    """The seconds and peak MB of the whole command."""
    command = [sys.executable, "-m", "gpulane", "explain", "--json", str(path)]
    quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
    start = time.perf_counter()
    _, status, usage = os.wait4(os.posix_spawn(sys.executable, command, os.environ, file_actions=quiet), 0)
    if status:
        sys.exit("gpulane explain failed")
    return time.perf_counter() - start, usage.ru_maxrss >> 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--commands", type=lambda text: int(float(text)), action="append")
    parser.add_argument("--shape", choices=[*_WAIT_EVERY, "threads"], action="append")
    parser.add_argument("--script", type=Path)
    parser.add_argument("--bundle", type=Path, help="the folder with Perfetto's engine_bundle.js")
    parser.add_argument("--generate", action="store_true", help="only make the traces")
    options = parser.parse_args()
    if options.script:
        peer = formats.generated(options.folder, "bare", 5_000_000)  # the shape that it loads fastest
        if not options.generate:
            command = ["node", "--no-liftoff", options.script, options.bundle, peer]
            loads = (json.loads(subprocess.check_output(command)) for _ in range(_RUNS))
            loaded = min(loads, key=lambda load: load["load_s"])
            print(f"Perfetto loads 5,000,000 events in {loaded['load_s']:.2f} s and {loaded['peak_mb']:,} MB")
    for shape in options.shape or [*_WAIT_EVERY, "threads"]:
        for commands in options.commands or (1_000_000, 3_000_000, 10_000_000):
            path = trace_of(options.folder, shape, commands)
            if not options.generate:
                (seconds, megabytes), count = (
                    min(measure(path) for _ in range(_RUNS)),
                    TraceData.open(path).command_count,
                )
                print(f"{shape:<9} {count:>11,} commands {seconds:6.2f} s {megabytes:6,} MB", flush=True)


if __name__ == "__main__":
    main()
