"""Splits a range into whole buckets, which the index has summed up, and the slices that must be read one by one."""

import numpy as np

from trace_store.arrays import expand_ranges
from trace_store.data import TraceData
from trace_store.model import Array, Ints
from trace_store.overview.lane_search import first_starting, with_running
from trace_store.overview.summary_tree import SummaryTree
from trace_store.overview.tally import Tally, command_events, slice_events
from trace_store.overview.usage import Owners, busy_times

# A range with no more slices than this is read in full, and so has exact percentiles.
EXACT_ROWS = 500_000
_BLOCK_ROWS = 1 << 15  # small enough to stay in the processor's cache


def _blocks(rows: Ints) -> list[Ints]:
    return np.array_split(rows, 1 + len(rows) // _BLOCK_ROWS)


class RangeScan:
    """`tally` covers the whole range. `names` and `took` are the measured slices that were read one by one."""

    def __init__(self, data: TraceData, start_ns: int, end_ns: int, only: Ints | None = None) -> None:
        """With `only`, just those rows are read, which must touch the range, and there is no `usage`."""
        self._data, self._start_ns, self._end_ns = data, start_ns, end_ns
        self.tree = SummaryTree(data.overview)
        self._buckets = range(0)
        self._rows = self._split() if only is None else only
        self.cells = self.tree.cells(self._buckets)

        self.tally = Tally(data)
        for node in self.tree.nodes(self.cells):
            self.tree.add_node(self.tally, node)
        is_command = self._rows < data.command_count
        self._runs: list[tuple[Ints, Ints, Ints]] = []  # the lanes, starts and ends of commands
        measured = [self._add_commands(rows) for rows in _blocks(self._rows[is_command])]
        for rows in _blocks(self._rows[~is_command]):
            measured.append(self.tally.add_slices(slice_events(data, rows, self._clipped(rows)[1])))
        self.names, self.took = (np.concatenate(column) for column in zip(*measured, strict=True))

    def usage(self, owners: Owners) -> tuple[Ints, Ints]:
        """The count of commands and the busy time, by owner."""
        counts, busy = np.zeros((2, owners.size), np.int64)
        windows = [(self._start_ns, self._end_ns)]
        if self._buckets:
            before = self.tree.column("busy").reshape(-1, owners.size)
            busy += before[self._buckets.stop] - before[self._buckets.start]
            edges = self.tree.edges
            windows = [(self._start_ns, edges[self._buckets.start]), (edges[self._buckets.stop], self._end_ns)]
        lanes, start, end = (np.concatenate(column) for column in zip(*self._runs, strict=True))
        for low, high in windows:
            own = np.flatnonzero((start < high) & (end > low))
            own_lanes, starts, ends = lanes[own], np.maximum(start[own], low), np.minimum(end[own], high)
            for of_lanes in owners.of_lanes:
                busy += busy_times(of_lanes[own_lanes], starts, ends, owners.size)
        for of_lanes in owners.of_lanes:
            np.add.at(counts, of_lanes, self._lane_counts[: owners.lane_count])
        return counts, busy

    def find(self, name: int, took: int) -> int:
        """The row of a measured slice with that name and clipped duration, which must be the name's longest."""
        data, tree = self._data, self.tree
        if len(found := self._having(self._rows, name, took)):
            return int(found[0])
        for cell in self.cells:
            names = tree.entries(cell, "slices", "name")
            at = names.searchsorted(names.dtype.type(name))
            if at < len(names) and names[at] == name and tree.entries(cell, "slices", "longest")[at] == took:
                rows = expand_ranges(*(first_starting(data, edge) for edge in tree.edges[cell // 2 :][:2]))
                if len(found := self._having(rows, name, took)):
                    return int(found[0])
        raise LookupError("the index does not match the slices")

    def _add_commands(self, rows: Ints) -> tuple[Array, Ints]:
        start, took, whole = self._clipped(rows)
        events = command_events(self._data, rows, took)
        events["bytes"] = moved = events["bytes"].astype(np.int64)
        cut = np.flatnonzero(took < whole)
        moved[cut] = np.rint(moved[cut] * (took[cut] / whole[cut]))
        self._runs.append((self._data.lane_of(rows), start, start + events["took"]))
        return self.tally.add_commands(events)

    def _having(self, rows: Ints, name: int, took: int) -> Ints:
        rows = rows[self._data.name[rows] == name]
        rows = rows[self._clipped(rows)[1] == took]
        measured = rows >= self._data.command_count
        measured[~measured] = self._data.status[rows[~measured]] == 0
        return np.compress(measured, rows)

    def _clipped(self, rows: Ints) -> tuple[Ints, Ints, Ints]:
        """Clipped starts, clipped durations and whole durations."""
        start, whole = self._data.start.take(rows), self._data.duration(rows)
        end = np.minimum(start + whole, self._end_ns)
        np.maximum(start, self._start_ns, out=start)
        return start, end - start, whole

    def _split(self) -> Ints:
        data, edges = self._data, self.tree.edges
        stop_ns = self._end_ns + (self._end_ns == data.end_ns)  # the trace's last instant belongs to it
        first = with_running(data, self._start_ns, first_starting(data, self._start_ns), data.lane_first[:-1])
        stop = first_starting(data, stop_ns)
        self._lane_counts = stop - first
        self._buckets = range(np.searchsorted(edges, self._start_ns), np.searchsorted(edges, stop_ns, "right") - 1)
        if self._lane_counts.sum() <= EXACT_ROWS or not self._buckets:
            self._buckets = range(0)
            return expand_ranges(first, stop)
        low, high = int(edges[self._buckets.start]), int(edges[self._buckets.stop])
        left = first_starting(data, low)
        right = with_running(data, high, first_starting(data, high), left)
        return np.concatenate([expand_ranges(first, left), self.tree.long_rows(low, high), expand_ranges(right, stop)])
