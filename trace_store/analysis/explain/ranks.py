"""Each MPI rank by itself, and how unevenly their devices are loaded."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from trace_store.analysis.explain.findings.base import Study, figure
from trace_store.analysis.explain.graph import Graph
from trace_store.analysis.explain.model import Example, Finding, Rank
from trace_store.analysis.explain.scene import Scene, ancestor
from trace_store.analysis.explain.trail import Trail
from trace_store.analysis.explain.verdict import split_of
from trace_store.data import TraceData
from trace_store.origin import HOST, RANK
from trace_store.units import format_duration


def ranks_of(whole: Graph) -> list[Rank]:
    data, start_ns, end_ns = whole.scene.data, whole.scene.start_ns, whole.scene.end_ns
    processes = {
        n: track.info[RANK] for n, track in enumerate(data.tracks) if track.role == "process" and RANK in track.info
    }
    tracks = defaultdict(list)
    for number in range(len(data.tracks)) if len(set(processes.values())) > 1 else ():
        if (process := ancestor(data, number, "process")) in processes:
            tracks[processes[process]].append(number)
    found = []
    for rank in sorted(tracks, key=lambda rank: (len(rank), rank)):
        born, ended = (min(max(time, start_ns), end_ns) for time in _lifetime(data, tracks[rank]))
        scene, first = Scene(data, born, ended, tracks[rank]), tracks[rank][0]
        bound, split = split_of(Trail(Graph(scene)).tally)
        work = sum(spans.total for spans, _ in scene.busy.values())
        host = data.tracks[first].info.get(HOST, "")
        waiting = max(whole.behind_ranks.get(track, 0) for track in tracks[rank])
        found.append(
            Rank(rank=rank, host=host, track=first, bound_by=bound, work_ns=work, waiting_ns=waiting, split=split)
        )
    return found


def _lifetime(data: TraceData, tracks: list[int]) -> tuple[int, int]:
    """From the first of their calls, tasks and commands to the last."""
    working = (track for track in tracks if data.tracks[track].role != "states")
    lanes = np.array([lane for track in working for lane in data.lanes(track)], np.int64)
    start = int(data.start[data.lane_first[lanes]].min(initial=data.end_ns))
    return start, int(data.end(data.lane_first[lanes + 1] - 1).max(initial=start))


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
