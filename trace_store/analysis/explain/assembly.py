"""Puts an explanation together. The pieces of its range are taken from last to first, as the critical path is."""

import numpy as np

from trace_store.analysis.explain.findings import Findings
from trace_store.analysis.explain.graph import Graph
from trace_store.analysis.explain.idle import Idleness
from trace_store.analysis.explain.ledger import Ledger
from trace_store.analysis.explain.model import SEGMENT, Analysis, Explanation
from trace_store.analysis.explain.pieces import pieces_of, prepared
from trace_store.analysis.explain.ranks import Ranks
from trace_store.analysis.explain.scene import Scene
from trace_store.analysis.explain.turns import Turns, turns_of
from trace_store.analysis.explain.verdict import caveats_of, headline, split_of
from trace_store.arrays import joined
from trace_store.data import TraceData


def analyse(data: TraceData, start_ns: int, end_ns: int, delimiter: str | None, with_path: bool) -> Analysis:
    ledger = Ledger(data, start_ns, end_ns, delimiter)
    findings, idleness, by_rank = Findings(ledger), Idleness(data, start_ns, end_ns, with_path), Ranks(data)
    path = [np.empty(0, SEGMENT)]

    def prepare(start_ns: int, end_ns: int) -> tuple[Graph, list[Turns]]:
        graph = Graph(Scene(data, start_ns, end_ns))
        _ = graph.lag_cause, graph.scene.busy  # cached, and cheaper beside the walk than in it
        return graph, turns_of(graph)

    for graph, turns in prepared(data, prepare, reversed(pieces_of(data, start_ns, end_ns))):
        trail = ledger.add(graph)
        findings.add(trail, turns)
        idleness.add(graph)
        by_rank.add(graph)
        if with_path:
            path.append(trail.segments(end_ns - start_ns))
        del graph, turns, trail  # before another piece is read
    bound, split = split_of(ledger.tally)
    ranks, (devices, gaps) = by_rank.result(), idleness.result()
    ranked = findings.result(ranks)
    explanation = Explanation(
        bound_by=bound,
        headline=headline(ledger, bound, split),
        start_ns=start_ns,
        end_ns=end_ns,
        split=split,
        findings=ranked,
        devices=devices,
        ranks=ranks,
        caveats=caveats_of(ledger, split, ranks),
    )
    return Analysis(explanation, joined(path[::-1]), gaps)
