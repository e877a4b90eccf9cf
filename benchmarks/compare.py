"""How often `gpulane compare` cries wolf on repeated runs, and how often it reports a kernel with a tenth more work."""

from collections.abc import Iterator
from itertools import permutations, product

from benchmarks.harness import TESTS, Bench, recording, run
from benchmarks.table import Figure, at_most
from trace_store.analysis.comparison import compare
from trace_store.data import TraceData

_LIMIT, _RUNS = 0.05, 5


def figures(bench: Bench) -> Iterator[Figure]:
    program, steps = bench.compile(TESTS / "compare" / "work.c"), 10_000 if bench.device.is_gpu else 2000

    def record(steps: int) -> TraceData:
        run(*recording(trace := bench.folder / "run.gpulane"), program, steps, PLATFORM=bench.device.platform)
        data = TraceData.open(trace)
        bench.check_device(next(track.name for track in data.tracks if track.role == "device"))
        return data

    def flagged(before: TraceData, after: TraceData) -> list[str]:
        return [found.name for found in compare([before], [after]).regressions(_LIMIT)]

    run(program, steps, PLATFORM=bench.device.platform)  # fills the driver's cache
    plain, slowed = zip(*[(record(steps), record(steps * 11 // 10)) for _ in range(_RUNS)], strict=True)
    for what, wrong in (
        ("Pairs of repeated runs with a regression", [bool(flagged(*pair)) for pair in permutations(plain, 2)]),
        ("Planted 10% slowdowns not reported", ["add" not in flagged(*pair) for pair in product(plain, slowed)]),
    ):
        yield Figure(what, f"{sum(wrong)} of {len(wrong)}", "", at_most(sum(wrong), 0))
