"""Finds slices and markers by name, and lists them in time order."""

import re
from bisect import bisect_left, bisect_right
from functools import lru_cache
from typing import Literal

import numpy as np

from trace_store.analysis.kernel_choice import KernelChoice, split_filters
from trace_store.arrays import expand_ranges
from trace_store.data import TraceData
from trace_store.errors import GpulaneError
from trace_store.model import Array, Ints
from trace_store.overview.lane_search import first_starting
from trace_store.overview.summary_tree import SummaryTree

Mode = Literal["exact", "substring", "regex", "filter"]
_FEW_LANES = 256  # up to here, a loop over lanes is quicker than listing every row
_MOST_KEPT_ROWS = 2_000_000


def match_names(data: TraceData, text: str, mode: Mode = "substring") -> Array:
    """A boolean for each name id. Substrings and expressions ignore case; an empty substring matches everything."""
    if mode == "filter":
        return KernelChoice(data, split_filters(text)).names
    if mode == "regex":
        try:
            search = re.compile(text, re.IGNORECASE).search
        except (re.error, OverflowError, RecursionError) as error:
            raise GpulaneError(f"not a valid regular expression: {error}") from error
        return np.array([search(name) is not None for name in data.names.all], bool)
    if mode == "exact":
        return np.array([name == text for name in data.names.all], bool)
    folded = text.casefold()
    return np.array([folded in name.casefold() for name in data.names.all], bool)


class Matches:
    """The slices and markers whose names are marked in `names`, ordered by start and then by row.

    Here the markers' rows are numbered on from the slices'.

    The index says how many there are in each bucket, so only the buckets on a page are read.
    """

    def __init__(self, data: TraceData, names: Array) -> None:
        self._data, self.names = data, names
        self._tree = tree = SummaryTree(data.overview)
        self._long_starts = np.sort(tree.column("long/start")[names.take(data.name[tree.column("long/row")])])
        markers = np.flatnonzero(names.take(data.marker_name))
        markers = markers[np.argsort(data.marker_start[markers], kind="stable")]
        self._markers = len(data.start) + markers
        self._marker_cuts = [0, *data.marker_start[markers].searchsorted(tree.edges[1:-1]).tolist(), len(markers)]
        self._node_counts: dict[int, int] = {}
        self._recent: dict[int, Ints] = {}
        self._cuts = lru_cache(4)(lambda bucket: first_starting(data, int(tree.edges[bucket])))
        self.count = self._before(tree.buckets)

    def page(self, position: int, count: int) -> Ints:
        """The rows of up to `count` matches, from that position on."""
        parts, stop = [np.empty(0, np.int64)], min(position + count, self.count)
        while position < stop:
            bucket = bisect_right(range(self._tree.buckets), position, key=self._before) - 1
            before = self._before(bucket)
            parts.append(self._rows(bucket)[position - before : stop - before])
            position = self._before(bucket + 1)
        return np.concatenate(parts)

    def position(self, time_ns: int, row: int = -1) -> int:
        """How many matches come before that time and row; so for a match, its own position."""
        bucket = min(max(bisect_right(self._tree.edges, time_ns) - 1, 0), self._tree.buckets - 1)
        return self._before(bucket) + bisect_left(self._rows(bucket), (time_ns, row), key=self._key)

    def next(self, time_ns: int, row: int = -1) -> int | None:
        """The row of the first match after that time and row, wrapping round. None if nothing matches."""
        return self._at(self.position(time_ns, row + 1))

    def previous(self, time_ns: int, row: int = -1) -> int | None:
        return self._at(self.position(time_ns, row) - 1)

    def _key(self, row: int) -> tuple[int, int]:
        slices = len(self._data.start)
        return int(self._data.start[row] if row < slices else self._data.marker_start[row - slices]), row

    def _at(self, position: int) -> int | None:
        return int(self.page(position % self.count, 1)[0]) if self.count else None

    def _before(self, bucket: int) -> int:
        tree = self._tree
        in_cells = sum(map(self._node_count, tree.nodes(range(2 * bucket))))
        return in_cells + int(self._marker_cuts[bucket]) + int(np.searchsorted(self._long_starts, tree.edges[bucket]))

    def _node_count(self, node: int) -> int:
        if node not in self._node_counts:
            names, counts = (self._tree.entries(node, "slices", field) for field in ("name", "count"))
            self._node_counts[node] = int((counts * self.names.take(names)).sum())
        return self._node_counts[node]

    def _rows(self, bucket: int) -> Ints:
        if bucket not in self._recent:
            data = self._data
            first, stop = self._cuts(bucket), self._cuts(bucket + 1)
            if len(first) > _FEW_LANES:
                rows = expand_ranges(first, stop)
                rows = rows[self.names.take(data.name.take(rows))]
            else:
                lanes = zip(first.tolist(), stop.tolist(), strict=True)
                found = (low + np.flatnonzero(self.names.take(data.name[low:high])) for low, high in lanes)
                rows = np.concatenate([first[:0], *found])
            markers = self._markers[self._marker_cuts[bucket] : self._marker_cuts[bucket + 1]]
            starts = np.concatenate([data.start[rows], data.marker_start[markers - len(data.start)]])
            self._recent[bucket] = np.concatenate([rows, markers])[np.argsort(starts, kind="stable")]
            while len(self._recent) > 2 and sum(map(len, self._recent.values())) > _MOST_KEPT_ROWS:
                del self._recent[next(iter(self._recent))]
        return self._recent[bucket]
