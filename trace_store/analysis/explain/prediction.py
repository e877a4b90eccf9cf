"""Replays the dependency graph with some commands faster. Everything else takes as long as it did."""

import difflib
import math
from collections.abc import Mapping

import numpy as np

from trace_store.analysis.explain.graph import Edges, Graph
from trace_store.analysis.explain.model import Cause, Prediction
from trace_store.analysis.explain.scene import Scene
from trace_store.analysis.explain.spans import NONE, order_of, sums
from trace_store.analysis.explain.trail import Trail
from trace_store.analysis.explain.verdict import bound_of
from trace_store.errors import GpulaneError
from trace_store.model import Array, Ints

_SLOWEST = 1e-3
_UNBOUNDED = 1 << 62


def predict(scene: Scene, speedups: Mapping[str, float]) -> Prediction:
    factors, chosen = _factors(scene, speedups)
    graph = Graph(scene, keep_edges=True)
    gains = _gains(graph, ((scene.end - scene.start) * (1 - 1 / factors)).astype(np.int64))
    trail = Trail(graph, _last_edges(graph, gains))
    saved = sums(scene.cause, trail.running * (1 - 1 / factors), len(Cause))
    wall, saving = scene.end_ns - scene.start_ns, int(gains[graph.sink])
    return Prediction(
        speedups=dict(speedups),
        commands=int(np.count_nonzero(chosen)),
        wall_ns=wall,
        predicted_ns=wall - saving,
        saving_ns=saving,
        bound_by=bound_of({cause: trail.total(cause) - int(saved[cause]) for cause in Cause}),
    )


def _factors(scene: Scene, speedups: Mapping[str, float]) -> tuple[Array, Array]:
    """For each command, how many times faster it is and whether it was named. Its own name wins over its kind."""
    names = {name: scene.data.names[name] for name in np.flatnonzero(np.bincount(scene.name)).tolist()}
    kinds = {"kernels": scene.is_kernel, "transfers": scene.cause == Cause.TRANSFERS}
    factors, chosen = np.ones(scene.count), np.zeros(scene.count, bool)
    for wanted, factor in sorted(speedups.items(), key=lambda entry: entry[0] not in kinds):
        if math.isnan(factor) or factor < _SLOWEST:
            raise GpulaneError(f"the factor for {wanted!r} must be at least {_SLOWEST}; 2 means twice as fast")
        if own := [name for name, text in names.items() if text == wanted]:
            named = np.isin(scene.name, own)
        elif wanted in kinds:
            named = kinds[wanted]
        else:
            close = difflib.get_close_matches(wanted, [*kinds, *list(names.values())[:10_000]], 1)
            hint = f"; did you mean {close[0]}?" if close else ""
            raise GpulaneError(f"no timed kernel or transfer in this range is named {wanted!r}{hint}")
        factors[named], chosen[named] = factor, True
    return factors, chosen


def _last_edges(graph: Graph, gains: Ints) -> tuple[Ints, Ints]:
    """For each node, the source of the edge that would now arrive last, and when that edge left it as recorded."""
    latest, source, leaves = np.full(graph.count, -_UNBOUNDED), graph.source.copy(), graph.ready.copy()
    for edges in graph.edges:
        time = edges.time - gains[edges.source]
        np.maximum.at(latest, edges.target, time)
        last = time == latest[edges.target]
        source[edges.target[last]], leaves[edges.target[last]] = edges.source[last], edges.time[last]
    return source, leaves


def _gains(graph: Graph, shortened: Ints) -> Ints:
    """How much earlier each node ends: the least that any edge allows, plus what the node itself gains."""
    own = np.zeros(graph.count, np.int64)
    own[: len(shortened)] = shortened
    target, source, time = map(np.concatenate, zip(Edges(NONE, NONE, NONE), *graph.edges, strict=True))
    allowed = graph.ready[target] - time + own[target]
    gains = own.copy()
    gains[target] = _UNBOUNDED
    turn = np.empty(graph.count, np.int64)
    turn[order_of(graph.done)] = np.arange(graph.count)
    order = order_of(turn[target])
    # Each gain depends on those before it, so this one pass cannot be an array operation.
    known = gains.data
    for node, before, extra in zip(target[order].data, source[order].data, allowed[order].data, strict=True):
        if (gain := known[before] + extra) < known[node]:
            known[node] = gain
    return gains
