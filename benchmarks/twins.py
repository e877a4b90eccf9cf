"""Checks `explain` on programs with one planted problem each, and its predicted savings against their fixed twins.

    python -m benchmarks.twins FOLDER [--scale S] [--case NAME]... [--cpu] [--judge-only]

Recordings and their times are kept in FOLDER, so that they can be judged again, or on another machine.
"""

import argparse
import os
import shlex
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from trace_store.analysis.explain import explain, what_if
from trace_store.data import TraceData
from trace_store.units import format_duration


class Case(NamedTuple):
    bound_by: str
    finding: str  # none, for a program that only checks `what_if`
    needs_gpu: bool = False
    metrics: bool = False
    options: tuple[str, ...] = ()


CASES = {
    "finish_each": Case("launches", "blocking"),
    "read_each": Case("kernels", "blocking"),
    "tiny_kernels": Case("launches", "tiny-kernels"),
    "tiny_transfers": Case("transfers", "tiny-transfers"),
    "serial_transfers": Case("kernels", "serial-transfers", needs_gpu=True),
    "pageable_memory": Case("transfers", "slow-transfers", needs_gpu=True),
    "strided_transfers": Case("transfers", "slow-transfers"),
    "rebuilds": Case("builds", "repeated-builds"),
    "slow_startup": Case("builds", "startup"),
    "buffers_in_loop": Case("kernels", "buffers-in-loop"),
    "kernels_in_loop": Case("kernels", "kernels-in-loop"),
    "leak": Case("kernels", "leaks"),
    "failed_calls": Case("kernels", "failed-calls"),
    "few_groups": Case("kernels", "few-work-groups", metrics=True),
    "small_groups": Case("kernels", "poor-local-size"),
    "memory_bound": Case("kernels", "memory-bound", needs_gpu=True, metrics=True),
    "hitches": Case("kernels", "hitches", options=("--frame-delimiter", "clFinish")),
    "host_code": Case("host", "host-code"),
    "hidden_gain": Case("kernels", ""),
}
VARIANTS = ("planted", "fixed")


def build(folder: Path) -> Path:
    flags = shlex.split(os.environ.get("CFLAGS", ""))
    source = Path(__file__).with_suffix(".c")
    subprocess.run(["cc", "-O1", *flags, source, "-o", folder / "twins", "-lOpenCL"], check=True)
    return folder / "twins"


def record(program: Path, name: str, scale: float) -> None:
    folder, case = program.parent, CASES[name]
    profile = folder / "profile.toml"
    profile.write_text(f"[tracing]\ngpu_metrics = {str(case.metrics).lower()}\n")
    for variant in VARIANTS:
        trace = folder / f"{name}-{variant}.gpulane"
        recorder = [sys.executable, "-m", "gpulane", "record", "--force", "--profile", str(profile), "-o", str(trace)]
        command = [*recorder, *case.options, "--", str(program), name, variant, str(scale)]
        trace.with_suffix(".ns").write_bytes(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


class Outcome(NamedTuple):
    bound_by: str
    findings: list[str]
    twins_findings: list[str]
    took_ns: int
    predicted_ns: int
    measured_ns: int


def judge(folder: Path, name: str) -> Outcome:
    planted, fixed = (TraceData.open(folder / f"{name}-{variant}.gpulane") for variant in VARIANTS)
    slow, fast = (int((folder / f"{name}-{variant}.ns").read_text()) for variant in VARIANTS)
    before, after = explain(planted).explanation, explain(fixed).explanation
    codes, left = ([finding.code for finding in found.findings] for found in (before, after))
    if code := CASES[name].finding:
        predicted = sum(finding.saving_ns for finding in before.findings if finding.code == code)
    else:
        predicted = what_if(planted, {"iterate": 4}).saving_ns
    return Outcome(before.bound_by, codes, left, slow, predicted, slow - fast)


def line(name: str, outcome: Outcome) -> str:
    case, (bound_by, codes, left, took, predicted, measured) = CASES[name], outcome
    right = bound_by == case.bound_by and "".join(codes[:1]) == case.finding and case.finding not in left
    error = f"{predicted / measured - 1:+.0%}" if measured > 0.02 * took else "–"  # any less is noise
    times = " ".join(f"{format_duration(time):>9}" for time in (took, predicted, measured))
    found = f"{' '.join(codes) or 'none'} | {' '.join(left) or 'none'}"
    return f"{name:<18} {'right' if right else 'WRONG'} {bound_by:<9} {times} {error:>6}  {found}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--scale", type=float, default=1, help="multiplies each program's turns, and the work in each")
    parser.add_argument("--case", action="append", choices=CASES)
    parser.add_argument("--cpu", action="store_true", help="leave out the problems that a CPU device cannot have")
    parser.add_argument("--judge-only", action="store_true")
    options = parser.parse_args()
    folder = options.folder.resolve()
    names = [name for name in options.case or CASES if not (options.cpu and CASES[name].needs_gpu)]
    if not options.judge_only:
        folder.mkdir(parents=True, exist_ok=True)
        program = build(folder)
        subprocess.run([program, "slow_startup", "fixed", str(options.scale)], check=True)  # fills the driver's cache
        for name in names:
            record(program, name, options.scale)
    print(f"{'':<24} {'bound by':<9} {'took':>9} {'predicted':>9} {'measured':>9} {'error':>6}  findings | the twin's")
    for name in names:
        print(line(name, judge(folder, name)), flush=True)


if __name__ == "__main__":
    main()
