"""What bounds a program, and what a fix would gain. See docs/explain.md."""

from collections.abc import Mapping

from trace_store.analysis.explain.findings import findings_of
from trace_store.analysis.explain.findings.base import Study
from trace_store.analysis.explain.graph import Graph
from trace_store.analysis.explain.idle import idle_gaps
from trace_store.analysis.explain.model import Analysis, Explanation, Prediction
from trace_store.analysis.explain.prediction import predict
from trace_store.analysis.explain.ranks import imbalance, ranks_of
from trace_store.analysis.explain.scene import Scene
from trace_store.analysis.explain.trail import Trail
from trace_store.analysis.explain.verdict import caveats_of, headline, split_of
from trace_store.data import TraceData


def explain(
    data: TraceData,
    start_ns: int | None = None,
    end_ns: int | None = None,
    delimiter: str | None = None,
    with_path: bool = True,
) -> Analysis:
    """Of the whole trace by default. `delimiter` chooses the frames, as in `frames_of`.

    The path and the gaps take several rows for each command, so a caller that shows neither can have them left empty.
    """
    scene = _scene(data, start_ns, end_ns)
    trail = Trail(Graph(scene))
    bound, split = split_of(trail.tally)
    devices, gaps = idle_gaps(trail, with_path)
    study, ranks = Study(trail, delimiter), ranks_of(data, scene.start_ns, scene.end_ns)
    findings = [*findings_of(study), *imbalance(study, ranks)]
    explanation = Explanation(
        bound_by=bound,
        headline=headline(scene, bound, split),
        start_ns=scene.start_ns,
        end_ns=scene.end_ns,
        split=split,
        findings=sorted(findings, key=lambda finding: -finding.saving_ns),
        devices=devices,
        ranks=ranks,
        caveats=caveats_of(scene, split) + study.caveats,
    )
    return Analysis(explanation, trail.segments() if with_path else gaps, gaps)


def what_if(
    data: TraceData, speedups: Mapping[str, float], start_ns: int | None = None, end_ns: int | None = None
) -> Prediction:
    """`speedups` says how many times faster each kernel or transfer is, by name; `kernels` and `transfers` mean all."""
    return predict(_scene(data, start_ns, end_ns), speedups)


def _scene(data: TraceData, start_ns: int | None, end_ns: int | None) -> Scene:
    start = data.start_ns if start_ns is None else min(max(int(start_ns), data.start_ns), data.end_ns)
    return Scene(data, start, data.end_ns if end_ns is None else min(max(int(end_ns), start), data.end_ns))
