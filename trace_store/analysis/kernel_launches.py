"""Joins the tools' reports to the launches on the timeline."""

from weakref import WeakKeyDictionary

import numpy as np

from trace_store.data import TraceData
from trace_store.kernel_reports import LAUNCH, LAUNCHES, KernelReport, reports_of
from trace_store.model import Array, Category, Ints
from trace_store.overview.zones import rows_at

NO_REPORT = -1
INSTRUMENTED = "Instrumented"  # the field of a launch's details that says so
OVERHEAD = "The times of instrumented launches include the tool’s own work."


class InspectedLaunches:
    """`rows` are the instrumented commands, in order, and `owners` their reports."""

    def __init__(self, data: TraceData) -> None:
        self.reports: list[KernelReport] = reports_of(data)
        seen = data.attached(LAUNCHES, LAUNCH)
        seen = seen[(seen["report"] >= 0) & (seen["report"] < len(self.reports))]
        rows = rows_at(data, "call", seen["call"], data.command_count) if len(seen) else np.empty(0, np.int64)
        rows = rows[data.categories[data.name[rows]] == Category.KERNEL]
        pids, owners = (
            np.array([track.pid for track in data.tracks])[data.track_of(rows)],
            np.full(len(rows), NO_REPORT),
        )
        for pid in np.unique(seen["pid"]).tolist():
            own, here = seen[seen["pid"] == pid], np.flatnonzero(pids == pid)
            own = own[np.argsort(own["call"])]
            nearest = own.take(own["call"].searchsorted(data.call[rows[here]]), mode="clip")
            owners[here] = np.where(nearest["call"] == data.call[rows[here]], nearest["report"], NO_REPORT)
        self.rows: Ints = rows[owners != NO_REPORT]
        self.owners: Ints = owners[owners != NO_REPORT]

    def owners_of(self, rows: Ints) -> Ints:
        """NO_REPORT for a launch that ran as it is."""
        if not len(self.rows):
            return np.full(len(rows), NO_REPORT)
        nearest = np.minimum(self.rows.searchsorted(rows), len(self.rows) - 1)
        owners: Ints = np.where(self.rows[nearest] == rows, self.owners[nearest], NO_REPORT)
        return owners

    def named(self, name: str) -> list[int]:
        return [number for number, report in enumerate(self.reports) if report.identity.name == name]


_known: WeakKeyDictionary[TraceData, InspectedLaunches] = WeakKeyDictionary()


def inspected_launches(data: TraceData) -> InspectedLaunches:
    if data not in _known:
        _known[data] = InspectedLaunches(data)
    return _known[data]


def instrumented_by(data: TraceData, row: int) -> KernelReport | None:
    inspected = inspected_launches(data)
    owner = int(inspected.owners_of(np.array([row]))[0])
    return None if owner == NO_REPORT else inspected.reports[owner]


def report_for(data: TraceData, row: int | None) -> int | None:
    """The report on a slice's kernel. For a launch that no tool saw, the likeliest of that name."""
    if row is None or row >= data.command_count or data.category(row) != Category.KERNEL:
        return None
    inspected = inspected_launches(data)
    if (owner := int(inspected.owners_of(np.array([row]))[0])) != NO_REPORT:
        return owner
    device = data.tracks[data.tracks[data.track_of(row)].parent].name

    def likelihood(number: int) -> tuple[bool, bool]:
        return inspected.reports[number].device in device, bool(inspected.reports[number].reason)

    return max(inspected.named(data.names[data.name[row]]), key=likelihood, default=None)


def instrumented_counts(data: TraceData, start_ns: int, end_ns: int, among: Ints | None = None) -> Array:
    """By name id, the instrumented launches that touch a range, as statistics count them."""
    rows = inspected_launches(data).rows
    rows = rows if among is None else np.intersect1d(rows, among)
    return np.bincount(data.name[touching(data, rows, start_ns, end_ns)], minlength=len(data.names))


def touching(data: TraceData, rows: Ints, start_ns: int, end_ns: int) -> Ints:
    """A range includes its start, and its end only if that is the trace's."""
    start = data.start[rows]
    found: Ints = rows[(start < end_ns + (end_ns == data.end_ns)) & ((start >= start_ns) | (data.end(rows) > start_ns))]
    return found
