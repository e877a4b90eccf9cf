"""Statistics of any range of a trace, by name and by device. docs/statistics.md defines each figure."""

from functools import partial
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from trace_store.analysis.frames import frames_of
from trace_store.analysis.graphics_tables import api_table, frame_table
from trace_store.analysis.kernel_choice import KernelChoice
from trace_store.analysis.kernel_launches import instrumented_counts, touching
from trace_store.analysis.range_scan import RangeScan
from trace_store.analysis.statistics_table import MISSING, PERCENTILES, SECTIONS, Table, texts
from trace_store.arrays import offsets_of
from trace_store.data import TraceData
from trace_store.model import Array, Category, Ints
from trace_store.overview import duration_bins
from trace_store.overview.tally import Tally
from trace_store.overview.usage import Owners

_HOTSPOT_SHARE = 0.1
_NAMES_AT_ONCE = 512  # each has a dense histogram
_owners: WeakKeyDictionary[TraceData, Owners] = WeakKeyDictionary()


class Histogram(NamedTuple):
    """`counts[i]` events took from `edges_ns[i]` up to `edges_ns[i + 1]`. Bins widen geometrically."""

    edges_ns: Array
    counts: Ints


class _Durations:
    """The spread of each name's durations, worked out when asked for."""

    def __init__(self, scan: RangeScan) -> None:
        self._scan, self.tally = scan, scan.tally
        self.timed = scan.tally["count"] - scan.tally["untimed"]
        self._known: Ints | None = None

    def percentiles(self, key: str, names: Ints) -> Ints:
        if self._known is None:
            self._known = np.full((len(PERCENTILES), len(self.timed)), MISSING)
        wanted = np.unique(names[(self._known[0, names] == MISSING) & (self.timed[names] > 0)])
        span = int(self.tally["longest"][wanted].max(initial=0)) + 1
        batch = _NAMES_AT_ONCE if self._scan.cells else max(1, 2**62 // span)
        for first in range(0, len(wanted), batch):
            some = wanted[first : first + batch]
            # The nearest rank, counted through all of these names' durations.
            ranks = offsets_of(self.timed[some])[:-1] + (np.outer([*PERCENTILES.values()], self.timed[some]) - 1) // 100
            if self._scan.cells:
                bins = np.searchsorted(np.cumsum(self._bin_counts(some)), ranks, side="right") % duration_bins.COUNT
                self._known[:, some] = self._within(some, duration_bins.MIDDLES[bins])
            else:
                slots, took = self._scanned(some)
                self._known[:, some] = np.sort(slots * span + took)[ranks] % span
        found: Ints = self._known[[*PERCENTILES].index(key), names]
        return found

    def histogram(self, name: int, bins: int) -> Histogram:
        if not self.timed[name]:
            return Histogram(np.zeros(1, np.int64), np.zeros(0, np.int64))
        shortest, stop = int(self.tally["shortest"][name]), int(self.tally["longest"][name]) + 1
        if self._scan.cells:
            took, weights = self._within(name, duration_bins.MIDDLES), self._bin_counts(np.array([name]))[0]
            bins = min(bins, 1 + int(16 * np.log2(stop / max(1, shortest))))  # narrower ones would show the index's
        else:
            took = self._scanned(np.array([name]))[1]
            weights = np.ones(len(took), np.int64)
        inner = np.geomspace(max(1, shortest), stop, bins + 1)[1:-1].astype(np.int64)
        edges = np.unique(np.concatenate([[shortest, stop], inner.clip(shortest, stop)]))
        counts = np.zeros(len(edges) - 1, np.int64)
        np.add.at(counts, np.searchsorted(edges, took, side="right") - 1, weights)
        return Histogram(edges, counts)

    def longest(self, name: int) -> int | None:
        return self._scan.find(name, int(self.tally["longest"][name])) if self.timed[name] else None

    def _within(self, names: Ints | int, estimates: Ints) -> Ints:
        return np.clip(estimates, self.tally["shortest"][names], self.tally["longest"][names])

    def _scanned(self, names: Ints) -> tuple[Ints, Ints]:
        """For the slices of those names that the scan read: the index into `names`, and the duration."""
        slot_of = np.full(len(self.timed), -1)
        slot_of[names] = np.arange(len(names))
        slots = slot_of.take(self._scan.names)
        own = np.flatnonzero(slots >= 0)
        return slots[own], self._scan.took[own]

    def _bin_counts(self, names: Ints) -> Ints:
        slots, took = self._scanned(names)
        keys = slots << duration_bins.BITS | duration_bins.bins_of(took)
        counts = np.bincount(keys, minlength=len(names) * duration_bins.COUNT).reshape(len(names), -1)
        self._scan.tree.add_histograms(counts, names, self._scan.cells)
        return counts


class RangeStatistics:
    """`tables` has a table, possibly empty, for each of SECTIONS. `exact` is false if percentiles are estimates.

    `kernels` narrows that table alone, and its shares stay those of all kernels' time.
    """

    def __init__(
        self, data: TraceData, start_ns: int, end_ns: int, frame_delimiter: str | None, kernels: KernelChoice | None
    ) -> None:
        self.start_ns, self.end_ns, self.kernels, self._categories = start_ns, end_ns, kernels, data.categories
        self._scan = RangeScan(data, start_ns, end_ns)
        self._durations = self._kernel_durations = _Durations(self._scan)
        if (chosen := kernels.rows if kernels else None) is not None:
            chosen = touching(data, chosen, start_ns, end_ns)
            self._kernel_durations = _Durations(RangeScan(data, start_ns, end_ns, chosen))
        self._instrumented = instrumented_counts(data, start_ns, end_ns, chosen)
        self.exact = not self._scan.cells
        tally = self._scan.tally
        # A call that came before the range still answers for the commands that run in it.
        present = np.flatnonzero((tally["count"] | tally["launched"] | tally["launched_waited"]) != 0)
        categories = data.categories[present]
        self.tables = {"devices": self._usage(data), "apis": api_table(data, start_ns, end_ns)}
        self.tables["frames"] = frame_table(frames_of(data, frame_delimiter), start_ns, end_ns)
        for key, section in SECTIONS.items():
            if section.categories:
                belongs = np.array([category in section.categories for category in Category])
                self.tables[key] = self._by_name(key, present[belongs.take(categories)], data)
        if kernels:
            every = self.tables["kernels"]
            self.tables["kernels"] = every.narrowed(
                np.flatnonzero(kernels.names[every.ids] & (every.values("count") > 0))
            )

    def histogram(self, name: int, bins: int = 40) -> Histogram:
        """At most `bins` bins, and none if nothing of that name was timed."""
        return self._durations_of(name).histogram(int(name), bins)

    def longest(self, name: int) -> int | None:
        """The row of the name's longest instance in the range."""
        return self._durations_of(name).longest(int(name))

    def _durations_of(self, name: int) -> _Durations:
        return self._kernel_durations if self._categories[name] == Category.KERNEL else self._durations

    def _usage(self, data: TraceData) -> Table:
        if (owners := _owners.get(data)) is None:
            owners = _owners[data] = Owners(data)
        counts, busy = (column[:-1] for column in self._scan.usage(owners))
        columns = {"count": counts, "busy_ns": busy, "usage": busy / max(1, self.end_ns - self.start_ns)}
        return Table("devices", owners.tracks, columns, partial(_describe_tracks, data))

    def _by_name(self, key: str, names: Ints, data: TraceData) -> Table:
        durations = self._kernel_durations if key == "kernels" else self._durations
        tally, own = durations.tally, _self_times(durations.tally, names)
        order = np.argsort(-own)
        names, own = names[order], own[order]
        total, timed, count = tally["total"][names], durations.timed[names], tally["count"][names]

        def measured(values: Array) -> Array:
            return np.where(timed > 0, values, MISSING)

        share = own / max(1, int(_self_times(self._scan.tally, names).sum()))
        columns = {
            "count": count,
            "untimed": count - timed,
            "total_ns": total,
            "self_ns": own,
            "share": share,
            "hotspot": share >= max(_HOTSPOT_SHARE, 1 / max(1, len(names))),
            "mean_ns": measured(total / np.maximum(timed, 1)),
            "min_ns": measured(tally["shortest"][names]),
            "max_ns": measured(tally["longest"][names]),
        }
        if "gpu_ns" in SECTIONS[key].keys:
            launched, waited = tally["launched"][names], tally["launched_waited"][names]
            columns |= {"gpu_ns": launched, "queue_ns": np.where(launched > 0, _if_known(waited), waited)}
        elif "queue_ns" in SECTIONS[key].keys:
            columns |= {"total_ns": measured(total), "gpu_ns": measured(total), "share": measured(share)}
            moved = tally["bytes"][names]
            columns |= {"queue_ns": _if_known(tally["waited"][names]), "bytes": _if_known(moved)}
            columns["bytes_per_s"] = np.where((moved > 0) & (total > 0), 1e9 * moved / np.maximum(total, 1), MISSING)
        if key == "kernels":
            columns["instrumented"] = self._instrumented[names]
        return Table(key, names, columns, partial(_describe_names, data, durations))


def _self_times(tally: Tally, names: Ints) -> Ints:
    own: Ints = tally["total"][names] - tally["nested"][names] * (names != 0)  # parent 0 means none
    return own


def _if_known(sums: Ints) -> Ints:
    """Where a format does not say when commands were queued, or how much they moved, the sums are 0."""
    return np.where(sums > 0, sums, MISSING)


def _describe_names(data: TraceData, durations: _Durations, key: str, names: Ints) -> Array:
    if key == "name":
        table = data.names.all if len(names) > len(data.names) // 8 else data.names
        return texts([table[name] for name in names.tolist()])
    if key == "kind":
        return texts([category.label for category in Category])[data.categories[names]]
    return durations.percentiles(key, names)


def _describe_tracks(data: TraceData, key: str, tracks: Ints) -> Array:
    if key == "name":
        return texts([data.track_path(track) for track in tracks.tolist()])
    return texts([data.tracks[track].role or "queue" for track in tracks.tolist()])


def range_statistics(
    data: TraceData,
    start_ns: int | None = None,
    end_ns: int | None = None,
    frame_delimiter: str | None = None,
    kernels: KernelChoice | None = None,
) -> RangeStatistics:
    """The range is narrowed to the trace, and is the whole trace by default."""
    start_ns = data.start_ns if start_ns is None else max(int(start_ns), data.start_ns)
    end_ns = data.end_ns if end_ns is None else min(int(end_ns), data.end_ns)
    return RangeStatistics(data, start_ns, max(start_ns, end_ns), frame_delimiter, kernels)
