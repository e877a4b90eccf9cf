"""The critical path, and what its time is spent on."""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from trace_store.analysis.explain.graph import Graph
from trace_store.analysis.explain.model import SEGMENT, Cause
from trace_store.analysis.explain.spans import Spans, order_of, rows_touching, search, sums
from trace_store.arrays import expand_ranges, grouped
from trace_store.model import Array, Category, Ints

Tally = Counter[tuple[Cause, str]]  # nanoseconds, by cause and by the name of a command, call or task

OWN_CODE = "Outside any call or task"
GLUE_NS = 20_000  # a gap this short before a launch or a transfer is the binding's or the loop's cost of making it
_BLOCK_ROWS = 1 << 17
_MOST_CUTS = 1 << 20
_CAUSES = len(Cause)


def _walk(source: Ints, node: int) -> Ints:
    """The nodes that lead to `node`, in order. Runs of neighbours, as in a busy queue, take one step."""
    heads = np.arange(len(source))
    heads[source == heads - 1] = 0
    np.maximum.accumulate(heads, out=heads)
    jumps, lasts = source[heads].data, []
    while node >= 0:
        lasts.append(node)
        node = jumps[node]
    last = np.array(lasts[::-1], np.int64)
    return expand_ranges(heads[last], last + 1)


class Trail:
    """Each node on the path holds it from `enter` to `leave`."""

    def __init__(self, graph: Graph, gains: Ints | None = None) -> None:
        self.graph, self.scene = graph, graph.scene
        scene = self.scene
        self.source, leaves = graph.last_edges(gains)
        self._nodes = nodes = _walk(self.source, graph.sink)
        self._enter, self._leave = graph.ready[nodes], np.append(leaves[nodes[1:]], scene.end_ns)

        is_command = nodes < scene.count
        commands, hosts = nodes[is_command], np.flatnonzero(~is_command)
        # By command: its execution on the path, and the time before it started and until its waiter woke.
        self.running, self.overhead = np.zeros(scene.count, np.int64), np.zeros(scene.count, np.int64)
        self.running[commands] = self._leave[is_command] - scene.start[commands]
        self.overhead[commands] = scene.start[commands] - self._enter[is_command]
        own = nodes[hosts] - scene.count
        woke = (hosts > 0) & is_command[hosts - 1] & (graph.wait_row[own] >= 0)
        begin = np.where(woke, graph.done[nodes[hosts]], self._enter[hosts])
        self.overhead[nodes[hosts[woke] - 1]] += begin[woke] - self._enter[hosts[woke]]
        end = self._leave[hosts]
        kept = np.flatnonzero(end > begin)
        self.stretches = {
            track: _joined(begin[some], end[some]) for track, some in grouped(kept, graph.track[own[kept]])
        }

    @cached_property
    def tally(self) -> Tally:
        scene, names = self.scene, self.scene.name.astype(np.int64) * _CAUSES
        found = self._named(sums(names + scene.cause, self.running))
        by_host = self.graph.lag_cause == Cause.HOST
        found += self._named(sums(names + self.graph.lag_cause, np.where(by_host, 0, self.overhead)))
        found[Cause.HOST, OWN_CODE] += int(self.overhead[by_host].sum())
        return found + self.host_tally(scene.start_ns, scene.end_ns)

    def total(self, *causes: Cause) -> int:
        return sum(time for (cause, _), time in self.tally.items() if cause in causes)

    def host_tally(self, start_ns: int, end_ns: int) -> Tally:
        """The part of the path that runs through threads. Each slice counts without those inside it."""
        data, found = self.scene.data, Tally()
        for track, whole in self.stretches.items():
            if not len(stretches := whole.clipped(start_ns, end_ns)):
                continue
            totals = np.zeros(len(data.names) * _CAUSES, np.int64)
            for rows, start, end, cause in self._slices(track, stretches):
                time, parent = stretches.within(start, end), data.parent[rows].astype(np.int64)
                np.add.at(totals, data.name[rows].astype(np.int64) * _CAUSES + cause, time)
                if parent.any():
                    np.subtract.at(totals, parent * _CAUSES + self.scene.cause_of_name[parent], time * (parent > 0))
            own, rest = self._named(totals), stretches.total
            for start_of, end_of, outside, label in self.scene.outside:
                found[outside, label] += (time_of := stretches.clipped(start_of, end_of).total)
                rest -= time_of
            if own.total() > rest:  # slices that overlap without nesting, or that reach across a pause
                own = Tally({key: time * rest // own.total() for key, time in own.items()})
            found += own
            found[Cause.HOST, OWN_CODE] += rest - own.total()
        return +found

    def time_in(self, rows: Ints) -> Ints:
        """How long the path runs through each of these calls."""
        data, found = self.scene.data, np.zeros(len(rows), np.int64)
        for track, own in grouped(np.arange(len(rows)), data.track_of(rows)):
            if track in self.stretches:
                found[own] = self.stretches[track].within(data.start[rows[own]], data.end(rows[own]))
        return found

    def _slices(self, track: int, stretches: Spans) -> Iterator[tuple[slice, Ints, Ints, Array]]:
        """The thread's slices around the stretches, block by block: their rows, starts, ends and causes."""
        data = self.scene.data
        for depth, lane in enumerate(data.lanes(track)):
            span = rows_touching(data, lane, int(stretches.start[0]), int(stretches.end[-1]) + GLUE_NS)
            for first in range(span.start, span.stop, _BLOCK_ROWS):
                rows = slice(first, min(first + _BLOCK_ROWS, span.stop))
                start, end, name = data.start[rows], data.end(rows), data.name[rows]
                if not len(stretches.clipped(int(start[0]) - GLUE_NS, int(end[-1]))):
                    continue
                cause = self.scene.cause_of_calls(name, start, end)
                if not depth:
                    before = np.append(data.end(first - 1) if first > data.lane_first[lane] else start[0], end[:-1])
                    glued = (start - before < GLUE_NS) & ((cause == Cause.LAUNCHES) | (cause == Cause.TRANSFERS))
                    start = np.where(glued, before, start)
                yield rows, start, end, cause

    def _named(self, totals: Ints) -> Tally:
        found, names = Tally(), self.scene.data.names
        for key in np.flatnonzero(totals > 0).tolist():
            found[Cause(key % _CAUSES), names[key // _CAUSES]] += int(totals[key])
        return found

    def segments(self) -> Array:
        """Calls too short to be seen in the range are drawn as the host code around them."""
        scene, graph, nodes = self.scene, self.graph, self._nodes
        table = np.empty((len(nodes), 2), SEGMENT)
        lag, own = table[:, 0], table[:, 1]
        lag["start"], own["start"] = self._enter, graph.begun[nodes]
        at = np.flatnonzero(nodes < scene.count)
        commands = nodes[at]
        table["track"] = np.append(scene.queue, graph.track)[nodes, None]
        table["row"], table["cause"] = -1, Cause.HOST
        own["row"][at], own["cause"][at] = scene.row[commands], scene.cause[commands]
        lag["cause"][at] = graph.lag_cause[commands]
        hosts = nodes[at + 1] - scene.count
        woke = (hosts >= 0) & (graph.wait_row[np.maximum(hosts, 0)] >= 0)
        lag["row"][at[woke] + 1], lag["cause"][at[woke] + 1] = graph.wait_row[hosts[woke]], lag["cause"][at[woke]]
        lag["end"], own["end"] = own["start"], self._leave
        path = table.ravel()
        return _overlaid(path[path["end"] > path["start"]], self._cuts())

    def _cuts(self) -> Array:
        """The calls and pauses in the path's stretches through threads, as segments in time order."""
        scene, data = self.scene, self.scene.data
        shortest = (scene.end_ns - scene.start_ns) // _MOST_CUTS
        found = []
        for track, stretches in self.stretches.items():
            outside = np.array([(-1, *span[:3]) for span in scene.outside], np.int64).reshape(-1, 4)
            columns: list[tuple[Array, ...]] = [tuple(outside.T)]
            for rows, start, end, cause in self._slices(track, stretches):
                outermost = data.categories[data.parent[rows]] != Category.CALL
                kept = np.flatnonzero((cause != Cause.HOST) & (end - start > shortest) & outermost)
                columns.append((rows.start + kept, start[kept], end[kept], cause[kept]))
            for row, start, end, cause in columns:
                first, stop = search(stretches.end, start), search(stretches.start, end - 1)
                stretch, counts = expand_ranges(first, np.maximum(stop, first)), np.maximum(stop - first, 0)
                cut = np.empty(len(stretch), SEGMENT)
                cut["start"] = np.maximum(start.repeat(counts), stretches.start[stretch])
                cut["end"] = np.minimum(end.repeat(counts), stretches.end[stretch])
                cut["row"], cut["cause"] = row.repeat(counts), cause.repeat(counts)
                cut["track"] = track
                found.append(cut)
        cuts = np.concatenate([np.empty(0, SEGMENT), *found])
        cuts = cuts[order_of(cuts["start"])]
        cuts["start"][1:] = np.maximum(cuts["start"][1:], np.maximum.accumulate(cuts["end"])[:-1])
        visible: Array = cuts[cuts["end"] > cuts["start"]]
        return visible


def _joined(start: Ints, end: Ints) -> Spans:
    apart = start[1:] > end[:-1]
    return Spans(start[np.append(True, apart)], end[np.append(apart, True)])


def _overlaid(path: Array, cuts: Array) -> Array:
    """Both are in time order. Where a cut ends, what it interrupted goes on."""
    if not len(cuts):
        return path
    starts = np.ascontiguousarray(path["start"])
    resumed = path[search(starts, cuts["end"]) - 1]
    resumed["start"] = cuts["end"]
    inside = search(np.ascontiguousarray(cuts["start"]), starts) - 1
    covered = (inside >= 0) & (starts < cuts["end"][inside])
    table = np.concatenate([path[~covered], resumed, cuts])
    table = table[order_of(table["start"])]
    table["end"] = np.append(table["start"][1:], path["end"][-1])
    tiled: Array = table[table["end"] > table["start"]]
    return tiled
