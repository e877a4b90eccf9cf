"""The gaps in which a device was idle, each with the cause that fills most of it."""

import numpy as np

from trace_store.analysis.explain.model import SEGMENT, Cause, DeviceIdle, Example, IdleCause
from trace_store.analysis.explain.scene import Scene
from trace_store.analysis.explain.spans import Spans
from trace_store.analysis.explain.trail import GLUE_NS, Trail
from trace_store.arrays import grouped
from trace_store.model import NO_TRACK, Array, Ints


def idle_gaps(trail: Trail) -> tuple[list[DeviceIdle], Array]:
    scene = trail.scene
    devices, tables = [], [np.empty(0, SEGMENT)]
    for device, (busy, first) in scene.busy.items():
        start, end = np.append(scene.start_ns, busy.end), np.append(busy.start, scene.end_ns)
        cause = _causes(trail, start, end, first)
        kept = slice(int(end[0] == start[0]), len(start) - int(end[-1] == start[-1]))
        gaps = np.empty(len(start), SEGMENT)
        gaps["start"], gaps["end"], gaps["cause"], gaps["track"] = start, end, cause, device
        gaps["row"] = np.append(scene.row[first], -1)
        tables.append(gaps := gaps[kept])
        causes, lengths = [], (end - start)[kept]
        for known in Cause:
            if len(own := np.flatnonzero(cause[kept] == known)):
                longest = gaps[own[lengths[own].argmax()]]
                example = Example(start_ns=int(longest["start"]), end_ns=int(longest["end"]), track=device)
                time = int(lengths[own].sum())
                causes.append(
                    IdleCause(cause=known.key, label=known.label, time_ns=time, gaps=len(own), longest=example)
                )
        causes.sort(key=lambda found: -found.time_ns)
        name, idle = scene.data.track_path(device), int(lengths.sum())
        devices.append(DeviceIdle(name=name, track=device, busy_ns=busy.total, idle_ns=idle, causes=causes))
    return devices, tables[1] if len(tables) == 2 else np.concatenate(tables)


def _causes(trail: Trail, start: Ints, end: Ints, following: Ints) -> Array:
    """There is one more gap than there are commands `following`: the one up to the range's end."""
    scene, graph = trail.scene, trail.graph
    cause = np.append(graph.lag_cause[following], np.uint8(Cause.HOST))
    ready = np.append(graph.ready[following], end[-1])
    # Where the next command was not ready for most of the gap, the cause is whatever it waited for.
    held = np.flatnonzero((ready - start > np.maximum(end - ready, GLUE_NS)) | (ready == scene.end_ns))
    source = np.append(trail.source[following], graph.sink)[held]
    by_command = (source >= 0) & (source < scene.count)
    cause[held[by_command]] = scene.cause[source[by_command]]
    held, source = held[source >= scene.count], source[source >= scene.count]
    for track, own in grouped(held, graph.track[source - scene.count]):
        cause[own] = _main_cause(scene, track, start[own], ready[own])
    return cause


def _main_cause(scene: Scene, track: int, start: Ints, end: Ints) -> Array:
    times = np.zeros((len(Cause), len(start)), np.int64)
    if track != NO_TRACK:
        thread = scene.threads[track]
        causes = scene.cause_of_calls(thread.name, thread.start, thread.end)
        for cause in (Cause.TRANSFERS, Cause.LAUNCHES, Cause.BUILDS, Cause.SETUP):
            own = np.flatnonzero(causes == cause)
            times[cause] = Spans(thread.start[own], thread.end[own]).within(start, end)
    for first, last, cause, _ in scene.outside:
        touched = slice(end.searchsorted(first), start.searchsorted(last))
        times[cause, touched] += end[touched].clip(first, last) - start[touched].clip(first, last)
    times[Cause.HOST] = end - start - times.sum(axis=0)
    main: Array = times.argmax(axis=0)
    return main
