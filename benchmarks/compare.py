"""How often `gpulane compare` cries wolf on repeated runs, and how often it reports a kernel with a tenth more work."""

import argparse
import os
import shlex
import subprocess
import sys
import tempfile
from itertools import permutations, product
from pathlib import Path

from trace_store.analysis.comparison import compare
from trace_store.data import TraceData

_WORK = Path(__file__).parents[1] / "tests" / "compare" / "work.c"
_LIMIT = 0.05


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=6)
    parser.add_argument("--steps", type=int, default=10_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "work")
        subprocess.run(["cc", *shlex.split(os.environ.get("CFLAGS", "")), _WORK, "-o", program, "-lOpenCL"], check=True)

        def record(steps: int) -> TraceData:
            output = Path(folder, "run.gpulane")
            command = [sys.executable, "-m", "gpulane", "record", "-o", output, "--force", program, str(steps)]
            subprocess.run(command, check=True, capture_output=True)
            return TraceData.open(output)

        record(options.steps)  # fills the driver's cache
        pairs = [(record(options.steps), record(options.steps * 11 // 10)) for _ in range(options.runs)]
    plain, slowed = zip(*pairs, strict=True)

    def flagged(before: TraceData, after: TraceData) -> list[str]:
        return [found.name for found in compare([before], [after]).regressions(_LIMIT)]

    alarms = [flagged(*pair) for pair in permutations(plain, 2)]
    found = ["add" in flagged(*pair) for pair in product(plain, slowed)]
    print(f"repeated runs with a regression: {sum(map(bool, alarms))} of {len(alarms)}", *{*sum(alarms, [])})  # noqa: RUF017
    print(f"planted slowdowns reported: {sum(found)} of {len(found)}")


if __name__ == "__main__":
    main()
