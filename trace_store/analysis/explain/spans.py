"""Sets of time spans, and other array idioms that the explanation leans on."""

from functools import cached_property

import numpy as np

from trace_store.arrays import offsets_of
from trace_store.data import TraceData
from trace_store.model import Array, Ints

NONE = np.empty(0, np.int64)


class Spans:
    """In time order and free of overlap."""

    def __init__(self, start: Ints, end: Ints) -> None:
        self.start, self.end = start, end

    @classmethod
    def union(cls, start: Ints, end: Ints) -> tuple["Spans", Ints]:
        """Also returns which of the given spans opens each."""
        order = order_of(start)
        start, reach = start[order], np.maximum.accumulate(end[order])
        first = np.flatnonzero(np.append(True, start[1:] > reach[:-1])[: len(start)])
        return cls(start[first], np.append(reach[first[1:] - 1], reach[-1:])), order[first]

    def __len__(self) -> int:
        return len(self.start)

    @cached_property
    def _sums(self) -> Ints:
        return offsets_of(self.end - self.start)

    @property
    def total(self) -> int:
        return int(self._sums[-1])

    def within(self, start: Array, end: Array) -> Ints:
        """How much of each other span these cover."""
        return self._before(end) - self._before(start) if len(self) else np.zeros(len(start), np.int64)

    def clipped(self, start_ns: int, end_ns: int) -> "Spans":
        kept = slice(self.end.searchsorted(start_ns, "right"), self.start.searchsorted(end_ns))
        return Spans(self.start[kept].clip(start_ns, end_ns), self.end[kept].clip(start_ns, end_ns))

    def _before(self, times: Array) -> Ints:
        ended = search(self.end, times)
        begun = times - self.start.take(ended, mode="clip")
        begun[ended == len(self)] = 0
        covered: Ints = self._sums[ended] + np.maximum(begun, 0, out=begun)
        return covered


def search(ordered: Array, times: Array) -> Ints:
    """How many of `ordered` are no later than each time. Block by block, sorted times keep the search in the cache."""
    found = np.empty(len(times), np.int64)
    for first in range(0, len(times), 1 << 13):
        block = times[first : first + (1 << 13)]
        low, high = ordered.searchsorted([block.min(), block.max()], "right")
        np.add(ordered[low:high].searchsorted(block, "right"), low, out=found[first : first + len(block)])
    return found


def order_of(values: Array) -> Ints:
    """The stable sort merges runs, so it is linear for what comes lane after lane."""
    return np.argsort(values, kind="stable")


def concatenated(parts: list[Array], dtype: type = np.int64) -> Array:
    return parts[0].astype(dtype, copy=False) if len(parts) == 1 else np.concatenate([NONE.astype(dtype), *parts])


def numbered(keys: Array) -> tuple[Ints, Ints]:
    """The distinct keys, which are not negative, and each key's index among them."""
    if keys.max(initial=0) > 8 * len(keys):
        distinct, index = np.unique(keys, return_inverse=True)
        return distinct.astype(np.int64), index
    seen = np.zeros(int(keys.max(initial=0)) + 1, bool)
    seen[keys] = True
    return np.flatnonzero(seen), (np.cumsum(seen) - 1)[keys]


def sums(keys: Array, values: Array, count: int = 0) -> Ints:
    totals = np.zeros(max(count, int(keys.max(initial=0)) + 1), np.int64)
    np.add.at(totals, keys, values.astype(np.int64, copy=False))
    return totals


def rows_touching(data: TraceData, lane: int, start_ns: int, end_ns: int) -> slice:
    first, stop = data.lane_first[lane : lane + 2].tolist()
    low, high = (first + data.start[first:stop].searchsorted(np.array([start_ns, end_ns], np.int64))).tolist()
    return slice(low - int(low > first and data.end(low - 1) > start_ns), high)
