"""Replays the dependency graph with some commands faster. Everything else takes as long as it did."""

import difflib
import math
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from trace_store.analysis.explain.graph import Edges, Graph
from trace_store.analysis.explain.model import Cause, Prediction
from trace_store.analysis.explain.pieces import pieces_of, prepared
from trace_store.analysis.explain.scene import Scene
from trace_store.analysis.explain.spans import NONE, order_of, sums
from trace_store.analysis.explain.trail import Trail
from trace_store.analysis.explain.verdict import bound_of
from trace_store.data import TraceData
from trace_store.errors import GpulaneError
from trace_store.model import TRANSFERS, Array, Category, Ints

_SLOWEST = 1e-3
_UNBOUNDED = 1 << 62
_KINDS = {"kernels": [Category.KERNEL], "transfers": [*TRANSFERS]}
_MOST_SUGGESTED = 10_000


class _Reached(NamedTuple):
    """Something's last activity so far: when it ended, and how much earlier it would."""

    time_ns: int
    gain_ns: int


def predict(data: TraceData, start_ns: int, end_ns: int, speedups: Mapping[str, float]) -> Prediction:
    chosen, factors = _names(data, speedups), np.ones(len(data.names))
    for wanted in sorted(speedups, key=lambda wanted: wanted not in _KINDS):  # its own name wins over its kind
        factors[chosen[wanted]] = speedups[wanted]
    replay, times, counts = _Replay(start_ns), Counter[Cause](), np.zeros(len(data.names), np.int64)
    pieces = pieces_of(data, start_ns, end_ns)
    for graph in prepared(data, lambda *piece: Graph(Scene(data, *piece), keep_edges=True), pieces):
        scene = graph.scene
        cut = 1 - 1 / factors[scene.name]
        source, leaves = replay.through(graph, np.rint((scene.end - scene.start) * cut).astype(np.int64))
        if scene.end_ns < end_ns:
            graph.lead_to(scene.waiting_command())
            source[graph.sink], leaves[graph.sink] = graph.source[graph.sink], graph.ready[graph.sink]
        trail = Trail(graph, (source, leaves))
        times.subtract(dict(zip(Cause, sums(scene.cause, trail.running * cut, len(Cause)).tolist(), strict=True)))
        for (cause, _), time in trail.tally.items():
            times[cause] += time
        is_new = (data.start[scene.row] >= scene.start_ns) | (scene.start_ns == start_ns)
        counts += np.bincount(scene.name[is_new], minlength=len(counts))
    for wanted, names in chosen.items():
        if wanted not in _KINDS and not counts[names].any():
            raise _unknown(wanted, (data.names[name] for name in np.flatnonzero(counts)[:_MOST_SUGGESTED].tolist()))
    return Prediction(
        speedups=dict(speedups),
        commands=int(counts[np.unique(np.concatenate([NONE, *chosen.values()]))].sum()),
        wall_ns=end_ns - start_ns,
        predicted_ns=end_ns - start_ns - replay.saving_ns,
        saving_ns=replay.saving_ns,
        bound_by=bound_of(times),
    )


def _names(data: TraceData, speedups: Mapping[str, float]) -> dict[str, Ints]:
    """The ids that each stands for."""
    found, texts = {}, np.array(data.names.all, object)
    for wanted, factor in speedups.items():
        if math.isnan(factor) or factor < _SLOWEST:
            raise GpulaneError(f"the factor for {wanted!r} must be at least {_SLOWEST}; 2 means twice as fast")
        named = texts == wanted
        if wanted in _KINDS and Category.KERNEL not in data.categories[named]:
            named = np.isin(data.categories, _KINDS[wanted])
        elif not named.any():
            raise _unknown(wanted, texts[np.isin(data.categories, [Category.KERNEL, *TRANSFERS])][:_MOST_SUGGESTED])
        found[wanted] = np.flatnonzero(named)
    return found


def _unknown(wanted: str, names: Iterable[str]) -> GpulaneError:
    hint = "".join(f"; did you mean {close}?" for close in difflib.get_close_matches(wanted, [*_KINDS, *names], 1))
    return GpulaneError(f"no timed kernel or transfer in this range is named {wanted!r}{hint}")


class _Replay:
    """Goes through a range's pieces in time order. Each thread and lane takes what it has gained into the next."""

    def __init__(self, start_ns: int) -> None:
        self._untouched = _Reached(start_ns, 0)
        self._threads: dict[int, _Reached] = {}
        self._lanes: dict[int, _Reached] = {}
        self._processes: dict[int, _Reached] = {}

    @property
    def saving_ns(self) -> int:
        ends = [*self._lanes.values(), *self._processes.values()] or [self._untouched]
        return max(end.time_ns for end in ends) - max(end.time_ns - end.gain_ns for end in ends)

    def through(self, graph: Graph, shortened: Ints) -> tuple[Ints, Ints]:
        """For each node, the source of the edge that would now arrive last, and when that edge left it as recorded."""
        scene = graph.scene
        target, source, left = map(np.concatenate, zip(Edges(NONE, NONE, NONE), *graph.edges, strict=True))
        gains, time = np.zeros(graph.count + len(scene.lanes), np.int64), left.copy()
        gains[: scene.count] = shortened
        # An edge that leaves a thread at the piece's start really left it earlier.
        since = np.full(graph.count, scene.start_ns)
        for track, chain in graph.chains.items():
            since[chain.first], gains[chain.first] = self._threads.get(track, self._untouched)
        early = np.flatnonzero(left == scene.start_ns)
        time[early] = since[source[early]]
        early = early[(target[early] < scene.count) & (source[early] >= scene.count)]
        time[early] = np.minimum(scene.call[target[early]], scene.start_ns)
        # Each lane's first command follows a node that stands for the lane so far.
        before = np.array([self._lanes.get(lane, self._untouched) for lane in scene.lanes], np.int64).reshape(-1, 2)
        gains[graph.count :] = before[:, 1]
        known = np.flatnonzero([lane in self._lanes for lane in scene.lanes])
        carried = scene.lane_first[known], graph.count + known, before[known, 0]
        _spread(gains, Edges(*map(np.append, (target, source, time), carried)), graph.done)
        self._keep(graph, gains)

        time -= gains[source]
        latest, sources, leaves = np.full(graph.count, -_UNBOUNDED), graph.source.copy(), graph.ready.copy()
        np.maximum.at(latest, target, time)
        last = time == latest[target]
        sources[target[last]], leaves[target[last]] = source[last], left[last]
        return sources, leaves

    def _keep(self, graph: Graph, gains: Ints) -> None:
        scene = graph.scene
        for lane, last in zip(scene.lanes, scene.lane_last.tolist(), strict=True):
            self._lanes[lane] = _Reached(int(scene.end[last]), int(gains[last]))
        for thread in sorted((t for t in scene.threads.values() if len(t.row)), key=lambda thread: thread.end[-1]):
            chain, ended = graph.chains[thread.track], int(thread.end[-1])
            self._processes[thread.process] = _Reached(ended, int(gains[chain.at(thread.end[-1:])[0]]))
            last = chain.first + len(chain.done) - 1
            self._threads[thread.track] = _Reached(max(ended, int(chain.done[-1])), int(gains[last]))


def _spread(gains: Ints, edges: Edges, done: Array) -> None:
    """From what each node gains by itself to how much earlier it ends: that, plus the least that any edge allows."""
    target, source, time = edges
    ready, turn = np.full(len(done), -_UNBOUNDED), np.empty(len(done), np.int64)
    np.maximum.at(ready, target, time)
    allowed = ready[target] - time + gains[target]
    gains[target] = _UNBOUNDED
    turn[order_of(done)] = np.arange(len(done))
    order = order_of(turn[target])
    # Each gain depends on those before it, so this one pass cannot be an array operation.
    known = gains.data
    for node, before, extra in zip(target[order].data, source[order].data, allowed[order].data, strict=True):
        if (gain := known[before] + extra) < known[node]:
            known[node] = gain
