"""Each MPI rank by itself, and how unevenly their devices are loaded."""

from collections import defaultdict
from collections.abc import Iterator

from trace_store.analysis.explain.findings.base import Study, figure
from trace_store.analysis.explain.graph import Graph
from trace_store.analysis.explain.model import Example, Finding, Rank
from trace_store.analysis.explain.scene import Scene
from trace_store.analysis.explain.trail import Trail
from trace_store.analysis.explain.verdict import split_of
from trace_store.data import TraceData
from trace_store.origin import HOST, RANK
from trace_store.units import format_duration


def ranks_of(data: TraceData, start_ns: int, end_ns: int) -> list[Rank]:
    processes = defaultdict(list)
    for number, track in enumerate(data.tracks):
        if track.role == "process" and RANK in track.info:
            processes[track.info[RANK]].append(number)
    found = []
    for rank in sorted(processes, key=lambda rank: (len(rank), rank)) if len(processes) > 1 else ():
        scene, first = Scene(data, start_ns, end_ns, processes[rank]), processes[rank][0]
        bound, split = split_of(Trail(Graph(scene)).tally)
        work = sum(spans.total for spans, _ in scene.busy.values())
        host = data.tracks[first].info.get(HOST, "")
        found.append(Rank(rank=rank, host=host, track=first, bound_by=bound, work_ns=work, split=split))
    return found


def imbalance(study: Study, ranks: list[Rank]) -> Iterator[Finding]:
    """Ranks that have no device work at all are taken to have another job."""
    working = sorted((rank for rank in ranks if rank.work_ns), key=lambda rank: rank.work_ns)
    mean = sum(rank.work_ns for rank in working) // max(len(working), 1)
    if len(working) > 1 and study.is_worth(saving := working[-1].work_ns - mean):
        least, most = working[0], working[-1]
        yield Finding(
            code="imbalance",
            title="The ranks have uneven work",
            evidence=f"Rank {most.rank} keeps its device busy for {format_duration(most.work_ns)}, which is "
            f"{most.work_ns / mean:.2f} times the mean of {len(working)} ranks. Rank {least.rank} has the least, "
            f"{format_duration(least.work_ns)}.",
            next_step=f"Move work away from rank {most.rank}, or check whether its device is slower or shared.",
            saving_ns=saving,
            count=len(working),
            figures=[figure("Most", most.work_ns), figure("Mean", mean), figure("Least", least.work_ns)],
            example=Example(start_ns=study.scene.start_ns, end_ns=study.scene.end_ns, track=most.track),
        )
