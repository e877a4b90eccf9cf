"""What changed between two runs, and whether that exceeds the noise. docs/compare.md has the method."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import median_high
from typing import Literal, NamedTuple

import msgspec
import numpy as np

from trace_store.analysis.noise import LEAST_STRETCHES, Series, summed_change, typical_change
from trace_store.analysis.statistics import range_statistics
from trace_store.analysis.statistics_table import SECTIONS
from trace_store.arrays import grouped
from trace_store.data import TraceData
from trace_store.kernel_reports import LAUNCH, LAUNCHES
from trace_store.model import DELAY, Array, Category

Verdict = Literal["slower", "faster", "unclear", "same", "too few", "new", "gone"]
_BLOCK = 1 << 20
_MOST_SAMPLED = 4096  # events of one name
_LARGE = float(np.log(1.25))
_NOTABLE_SHARE = 0.02  # of the wall time
_SAMPLE = np.dtype([("name", "<i8"), ("start", "<i8"), ("took", "<i8")])


class _Floor(NamedTuple):
    """Runs differ by this much for reasons that hold for a whole run, which no single run can show."""

    ratio: float
    event_ns: int
    wall_share: float


_FLOORS = {
    "kernels": _Floor(0.04, 2000, 0),
    "transfers": _Floor(0.15, 5000, 0.005),
    "graphics": _Floor(0.10, 5000, 0.005),
    "calls": _Floor(0.30, 1000, 0.02),
    "tasks": _Floor(0.15, 1000, 0.02),
}


class Change(msgspec.Struct, kw_only=True):
    """Counts and totals are as measured; with several runs on a side, their medians."""

    section: str
    name: str
    count_before: int
    count_after: int
    total_before_ns: int
    total_after_ns: int
    change: float | None = None  # 0.1 is a tenth slower
    noise: float | None = None
    verdict: Verdict

    @property
    def has_moved(self) -> bool:
        return self.verdict not in ("same", "too few")

    @property
    def weight_ns(self) -> float:
        if self.verdict not in ("slower", "faster") or self.change is None:
            return max(self.total_before_ns, self.total_after_ns)
        return abs(self.change) * self.total_before_ns


class Comparison(msgspec.Struct, kw_only=True):
    basis: Literal["total", "per event"]
    wall_before_ns: int
    wall_after_ns: int
    changes: list[Change]  # by section; in each, those beyond the noise first, then by the time at stake
    notes: list[str]

    def regressions(self, above: float) -> list[Change]:
        return [found for found in self.changes if found.verdict == "slower" and (found.change or 0) > above]

    def is_notable(self, found: Change) -> bool:
        return max(found.total_before_ns, found.total_after_ns) > _NOTABLE_SHARE * self.wall_before_ns

    def too_noisy(self, above: float) -> list[Change]:
        """The notable kernels that could be slower by this much without it showing."""
        kernels = (found for found in self.changes if found.section == "kernels" and self.is_notable(found))
        return [found for found in kernels if found.verdict in ("same", "unclear") and (found.noise or 0) > above]


_ABSENT = Series(0, 0, np.empty(0))


def compare(before: Sequence[TraceData], after: Sequence[TraceData], per_event: bool = False) -> Comparison:
    """Each side is one run, or repeated runs of one program."""
    # How many events a capture holds depends on its length, not on the program.
    per_event = per_event or any(map(_is_excerpt, [*before, *after]))
    walls = [int(np.median([data.end_ns - data.start_ns for data in side])) for side in (before, after)]
    old, new = ([_series_by_name(data) for data in side] for side in (before, after))
    changes = [
        _judge(*key, _across(old, key), _across(new, key), per_event, walls[0])
        for key in dict.fromkeys(key for run in old + new for key in run)
    ]
    order = list(_FLOORS)
    changes.sort(key=lambda own: (order.index(own.section), not own.has_moved, -own.weight_ns))
    return Comparison(
        basis="per event" if per_event else "total",
        wall_before_ns=walls[0],
        wall_after_ns=walls[1],
        changes=changes,
        notes=list(_notes(before, after, changes)),
    )


def section_of(data: TraceData, name: int) -> str | None:
    return next((key for key in _FLOORS if Category(data.categories[name]) in SECTIONS[key].categories), None)


def _across(runs: list[dict[tuple[str, str], Series]], key: tuple[str, str]) -> list[Series]:
    return [run.get(key, _ABSENT) for run in runs]


def _is_excerpt(data: TraceData) -> bool:
    info = data.manifest.info
    return "Trigger" in info or DELAY in info or ("Command" in info and "Exit status" not in info)


def _series_by_name(data: TraceData) -> dict[tuple[str, str], Series]:
    statistics = range_statistics(data)
    counts, totals = np.zeros((2, len(data.names)), np.int64)
    sections: dict[int, str] = {}
    for key in _FLOORS:
        table = statistics.tables[key]
        counts[table.ids], totals[table.ids] = table.values("count"), table.values("total_ns").clip(0)
        sections |= dict.fromkeys(table.ids.tolist(), key)
    # One name can stand for several kinds of transfer, which are compared as one.
    found: dict[tuple[str, str], list[int]] = defaultdict(list)
    for name, key in sections.items():
        found[key, data.names.all[name]].append(name)
    samples = dict(_sampled(data, counts))

    def series(names: list[int]) -> Series:
        took = np.concatenate([samples.get(name, np.empty(0, np.int64)) for name in names])
        return Series(int(counts[names].sum()), int(totals[names].sum()), took)

    return {key: series(names) for key, names in found.items()}


def _sampled(data: TraceData, counts: Array) -> Iterator[tuple[int, Array]]:
    """At random, since every n-th event could be the same step of a loop each time."""
    chances = (np.minimum(1, _MOST_SAMPLED / np.maximum(counts, 1)) * (counts > 0)).astype(np.float32)
    random, blocks = np.random.default_rng(0), [np.empty(0, _SAMPLE)]
    for first in range(0, len(data.name), _BLOCK):
        names = data.name[first : first + _BLOCK]
        rows = first + np.flatnonzero(random.random(len(names), np.float32) < chances.take(names))
        commands = rows[rows < data.command_count]
        rows = np.concatenate([commands[data.status[commands] == 0], rows[len(commands) :]])
        block = np.empty(len(rows), _SAMPLE)
        block["name"], block["start"], block["took"] = data.name[rows], data.start[rows], data.duration(rows)
        blocks.append(block)
        data.release_pages()
    table = np.concatenate(blocks)
    table = table[np.argsort(table["start"], kind="stable")]
    return ((name, rows["took"]) for name, rows in grouped(table, table["name"]))


def _judge(section: str, name: str, before: list[Series], after: list[Series], per_event: bool, wall: int) -> Change:
    counts = [median_high(run.events for run in side) for side in (before, after)]
    totals = [median_high(run.total_ns for run in side) for side in (before, after)]
    found = Change(
        section=section,
        name=name,
        count_before=counts[0],
        count_after=counts[1],
        total_before_ns=totals[0],
        total_after_ns=totals[1],
        verdict="too few" if all(counts) or not any(counts) else "gone" if counts[0] else "new",
    )
    before, after = ([run for run in side if len(run.took)] for side in (before, after))
    if found.verdict != "too few" or not before or not after:
        return found

    floor, repeats = _FLOORS[section], min(len(before), len(after))
    recounted = not per_event and max(counts) > 2 * min(counts)
    usual_ns = median_high(run.usual_ns for run in before)
    least = float(np.log1p(max(floor.ratio, floor.event_ns / usual_ns, floor.wall_share * wall / max(1, totals[0]))))
    # Everything is a logarithm of a ratio, so that slower and faster weigh alike.
    expected_ns = max(1, totals[0]) * (counts[1] / counts[0] if per_event else 1)
    measured = float(np.log(max(1, totals[1]) / expected_ns))
    if min(counts) < LEAST_STRETCHES and repeats < LEAST_STRETCHES and section != "kernels" and not recounted:
        found.change = float(np.expm1(measured))
        return found
    change, noise = typical_change(before, after, per_event, least)
    if recounted:  # the work is cut up differently, so no event has its like
        change = measured
    elif section != "calls":  # whose long ones mostly wait for something else
        summed, its_noise = summed_change(before, after, per_event, max(least, _LARGE))
        if abs(summed) > its_noise and (abs(change) <= noise or abs(summed - change) > its_noise):
            change, noise = summed, its_noise
    found.change, found.noise = float(np.expm1(change)), float(np.expm1(noise))
    if change > noise:
        found.verdict = "slower"
    elif change < -noise:  # the noise is given on the change's side, where it is less than 100%
        found.verdict, found.noise = "faster", float(-np.expm1(-noise))
    elif abs(measured) > max(least, _LARGE) and abs(totals[1] - expected_ns) > _NOTABLE_SHARE * wall:
        found.verdict = "unclear"
    else:
        found.verdict = "same"
    return found


def _notes(before: Sequence[TraceData], after: Sequence[TraceData], changes: list[Change]) -> Iterator[str]:
    devices = [
        sorted({track.name for data in side for track in data.tracks if track.role == "device"})
        for side in (before, after)
    ]
    if all(devices) and devices[0] != devices[1]:
        yield f"The devices differ: {', '.join(devices[0])}, and then {', '.join(devices[1])}."
    for label, side in (("baseline", before), ("new run", after)):
        if any(len(data.attached(LAUNCHES, LAUNCH)) for data in side):
            yield f"The {label} has instrumented launches, which take longer than the program's own."
        if any(found.code.startswith(("dropped", "limit")) for data in side for found in data.manifest.diagnostics):
            yield f"The {label} lost events, so its counts and totals are too low."
    if not any(found.count_before and found.count_after for found in changes):
        yield "The traces have no kernel, transfer, call or task in common."
