"""Times capture and replay, and follows their memory, on launches of several sizes.

python -m benchmarks.replay                    on the first device
python -m benchmarks.replay --platform NVIDIA
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

PROGRAM = [sys.executable, Path(__file__).parents[1] / "tests" / "replay" / "program.py", "large"]
GPULANE = [sys.executable, "-m", "gpulane"]
CASES = ((1, 1), (1, 200), (16, 16), (256, 1))  # MiB of the one buffer, and launches


def measure(command, environment):
    """Seconds, the most anonymous memory of any one process in MiB, and what it printed."""
    most, began = 0, time.perf_counter()
    with tempfile.TemporaryFile() as output:
        process = psutil.Popen(command, env=environment, stdout=output, stderr=subprocess.DEVNULL)
        while process.poll() is None:
            with suppress(psutil.Error):
                for one in (process, *process.children(recursive=True)):
                    most = max(most, (memory := one.memory_info()).rss - memory.shared)
            time.sleep(0.02)
        seconds = time.perf_counter() - began
        if process.returncode:
            sys.exit(f"{command} ended with status {process.returncode}")
        output.seek(0)
        return seconds, most >> 20, output.read()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--platform", default="", help="part of its name")
    arguments = parser.parse_args()
    print("| Launches | Program | With capture | File | Replay | Most memory: program, capture, replay |")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "capture.gpulane")
        for mebibytes, count in CASES:
            environment = os.environ | {"PLATFORM": arguments.platform, "MIB": str(mebibytes), "TIMES": str(count)}
            measure(PROGRAM, environment)  # fills the driver's cache
            capturing = [*GPULANE, "kernels", "--tool", "capture", "--launches", "1-", "--force", "-o", path, "--"]
            replaying = [*GPULANE, "replay", path, "--json", "--repeats", "1"]
            runs = [measure(command, environment) for command in (PROGRAM, capturing + PROGRAM, replaying)]
            assert [result["verdict"] for result in json.loads(runs[2][2])["results"]] == ["identical"] * count
            plain, captured, replayed = (f"{seconds:.2f} s" for seconds, _, _ in runs)
            memory, size = ", ".join(str(most) for _, most, _ in runs), path.stat().st_size >> 20
            print(
                f"| {count} × {mebibytes} MiB | {plain} | {captured} | {size} MiB | {replayed} | {memory} MiB |",
                flush=True,
            )


if __name__ == "__main__":
    main()
