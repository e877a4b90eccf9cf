"""Puts the parts of an explanation together."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from trace_store.analysis.explain.findings import findings_of
from trace_store.analysis.explain.findings.base import Study
from trace_store.analysis.explain.graph import Graph
from trace_store.analysis.explain.idle import idle_gaps
from trace_store.analysis.explain.model import SEGMENT, Analysis, Explanation
from trace_store.analysis.explain.ranks import imbalance, ranks_of
from trace_store.analysis.explain.scene import Scene
from trace_store.analysis.explain.trail import Trail
from trace_store.analysis.explain.turns import turns_of
from trace_store.analysis.explain.verdict import caveats_of, headline, split_of


def analyse(scene: Scene, delimiter: str | None, with_path: bool) -> Analysis:
    # numpy lets go of the interpreter, so what does not need the path is worked out beside it.
    with ThreadPoolExecutor(1) as helper:
        prepared = helper.submit(lambda: (scene.cause, scene.busy))
        graph = Graph(scene)
        prepared.result()
        idle = helper.submit(idle_gaps, graph, with_path)
        turns = helper.submit(turns_of, graph)
        trail = Trail(graph)
        path = helper.submit(trail.segments if with_path else lambda: np.empty(0, SEGMENT))
        bound, split = split_of(trail.tally)
        study, ranks = Study(trail, turns.result(), delimiter), ranks_of(graph)
        findings = [*findings_of(study), *imbalance(study, ranks)]
    devices, gaps = idle.result()
    explanation = Explanation(
        bound_by=bound,
        headline=headline(scene, bound, split),
        start_ns=scene.start_ns,
        end_ns=scene.end_ns,
        split=split,
        findings=sorted(findings, key=lambda finding: -finding.saving_ns),
        devices=devices,
        ranks=ranks,
        caveats=caveats_of(scene, split, ranks) + study.caveats,
    )
    return Analysis(explanation, path.result(), gaps)
