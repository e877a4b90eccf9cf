"""The gaps in which a device was idle, each with the cause that fills most of it."""

import numpy as np

from trace_store.analysis.explain.graph import Graph
from trace_store.analysis.explain.model import SEGMENT, Cause, DeviceIdle, Example, IdleCause
from trace_store.analysis.explain.roles import Role
from trace_store.analysis.explain.scene import Scene, Thread
from trace_store.analysis.explain.spans import Spans, blocks, search
from trace_store.analysis.explain.trail import GLUE_NS
from trace_store.arrays import expand_ranges, grouped, joined
from trace_store.model import NO_TRACK, Array, Ints, rows


def idle_gaps(graph: Graph, keep: bool) -> tuple[list[DeviceIdle], Array]:
    """The sums for each device, and the gaps themselves if they are to be kept."""
    scene = graph.scene
    devices, tables = [], [np.empty(0, SEGMENT)]
    for device, (busy, first) in scene.busy.items():
        causes: dict[Cause, IdleCause] = {}
        for block in blocks(len(busy) + 1):
            start = busy.end[max(block.start - 1, 0) : block.stop - 1]
            start = start if block.start else np.append(scene.start_ns, start)
            end, following = np.append(busy.start[block], scene.end_ns)[: len(start)], first[block]
            cause = _causes(graph, start, end, following, int(first[-1]))
            _add_up(causes, device, start, end, cause)
            if keep:
                row = np.append(scene.row[following], -1)[: len(start)]
                tables.append(rows(SEGMENT, start=start, end=end, row=row, track=device, cause=cause)[end > start])
        ranked = sorted(causes.values(), key=lambda found: -found.time_ns)
        name, idle = scene.data.track_path(device), sum(found.time_ns for found in ranked)
        devices.append(DeviceIdle(name=name, track=device, busy_ns=busy.total, idle_ns=idle, causes=ranked))
    return devices, joined(tables)


def _add_up(causes: dict[Cause, IdleCause], device: int, start: Ints, end: Ints, cause: Array) -> None:
    for known in map(Cause, np.flatnonzero(np.bincount(cause)).tolist()):
        lengths = (end - start) * (cause == known)
        if lengths[longest := lengths.argmax()]:
            example = Example(start_ns=int(start[longest]), end_ns=int(end[longest]), track=device)
            empty = IdleCause(cause=known.key, label=known.label, time_ns=0, gaps=0, longest=example)
            found = causes.setdefault(known, empty)
            found.time_ns += int(lengths.sum())
            found.gaps += int(np.count_nonzero(lengths))
            found.longest = max(found.longest, example, key=lambda gap: gap.end_ns - gap.start_ns)


def _causes(graph: Graph, start: Ints, end: Ints, following: Ints, last: int) -> Array:
    """The last gap of all runs to the range's end, and has no command `following`."""
    scene = graph.scene
    cause, ready, gaps = graph.lag_cause[following], graph.ready[following], slice(len(following))
    # Where the next command was not ready for most of the gap, the cause is whatever it waited for.
    held = np.flatnonzero(ready - start[gaps] > np.maximum(end[gaps] - ready, GLUE_NS))
    source = graph.source[following[held]]
    by_command = (source >= 0) & (source < scene.count)
    cause[held[by_command]] = scene.cause[source[by_command]]
    held, source = held[source >= scene.count], source[source >= scene.count]
    for track, own in grouped(held, graph.track[source - scene.count]):
        cause[own] = _main_cause(scene, track, start[own], ready[own])
    if len(following) == len(start):
        return cause
    return np.append(cause, _main_cause(scene, int(scene.thread[last]), start[-1:], end[-1:]))


def _first_call(thread: Thread) -> int:
    return int(thread.start[0]) if len(thread.row) else np.iinfo(np.int64).max


def _main_cause(scene: Scene, track: int, start: Ints, end: Ints) -> Array:
    times = np.zeros((len(Cause), len(start)), np.int64)
    outside = scene.outside
    if track != NO_TRACK and len(start):
        thread = scene.threads[track]
        calls = expand_ranges(
            search(thread.end, start), np.maximum(search(thread.start, end), search(thread.end, start))
        )
        calls = calls[np.diff(calls, prepend=-1) > 0]
        causes = scene.cause_of_calls(thread.name[calls], thread.start[calls], thread.end[calls])
        causes[(thread.role[calls] == Role.WAIT) & (causes == Cause.HOST)] = Cause.LAUNCHES  # it woke late
        for cause in (Cause.TRANSFERS, Cause.LAUNCHES, Cause.BUILDS, Cause.SETUP):
            own = calls[causes == cause]
            times[cause] = Spans(thread.start[own], thread.end[own]).within(start, end)
        # Until its first call, it waited for whatever the thread that began the process's work did.
        elder = min((t for t in scene.threads.values() if t.process == thread.process), key=_first_call)
        if elder is not thread and start[0] < (born := _first_call(thread)):
            early = slice(search(elder.end, start[:1])[0], elder.end.searchsorted(min(born, end[0]), "right"))
            causes = scene.cause_of_calls(elder.name[early], elder.start[early], elder.end[early])
            np.add.at(times[:, 0], causes, elder.end[early] - np.maximum(elder.start[early], start[0]))
            times[Cause.HOST] = 0
        if (gone := scene.exited(thread.process)) is not None:
            outside = [(gone, scene.end_ns, Cause.SETUP, ""), *(span for span in outside if span[1] <= gone)]
    for first, last, cause, _ in outside:
        touched = slice(end.searchsorted(first), start.searchsorted(last))
        times[cause, touched] += end[touched].clip(first, last) - start[touched].clip(first, last)
    times[Cause.HOST] = end - start - times.sum(axis=0)
    main: Array = times.argmax(axis=0)
    return main
