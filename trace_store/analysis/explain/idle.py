"""The gaps in which a device was idle, each with the cause that fills most of it."""

import numpy as np

from trace_store.analysis.explain.model import SEGMENT, Cause, DeviceIdle, Example, IdleCause
from trace_store.analysis.explain.scene import Scene
from trace_store.analysis.explain.spans import Spans, blocks, search
from trace_store.analysis.explain.trail import GLUE_NS, Trail
from trace_store.arrays import expand_ranges, grouped, joined
from trace_store.model import NO_TRACK, Array, Ints, rows


def idle_gaps(trail: Trail, keep: bool) -> tuple[list[DeviceIdle], Array]:
    """The sums for each device, and the gaps themselves if they are to be kept."""
    scene = trail.scene
    devices, tables = [], [np.empty(0, SEGMENT)]
    for device, (busy, first) in scene.busy.items():
        causes: dict[Cause, IdleCause] = {}
        for block in blocks(len(busy) + 1):
            start = busy.end[max(block.start - 1, 0) : block.stop - 1]
            start = start if block.start else np.append(scene.start_ns, start)
            end, following = np.append(busy.start[block], scene.end_ns)[: len(start)], first[block]
            cause = _causes(trail, start, end, following)
            _add_up(causes, device, start, end, cause)
            if keep:
                row = np.append(scene.row[following], -1)[: len(start)]
                tables.append(rows(SEGMENT, start=start, end=end, row=row, track=device, cause=cause)[end > start])
        ranked = sorted(causes.values(), key=lambda found: -found.time_ns)
        name, idle = scene.data.track_path(device), sum(found.time_ns for found in ranked)
        devices.append(DeviceIdle(name=name, track=device, busy_ns=busy.total, idle_ns=idle, causes=ranked))
    return devices, joined(tables)


def _add_up(causes: dict[Cause, IdleCause], device: int, start: Ints, end: Ints, cause: Array) -> None:
    for known in map(Cause, np.flatnonzero(np.bincount(cause))):
        lengths = (end - start) * (cause == known)
        if lengths[longest := lengths.argmax()]:
            example = Example(start_ns=int(start[longest]), end_ns=int(end[longest]), track=device)
            empty = IdleCause(cause=known.key, label=known.label, time_ns=0, gaps=0, longest=example)
            found = causes.setdefault(known, empty)
            found.time_ns += int(lengths.sum())
            found.gaps += int(np.count_nonzero(lengths))
            found.longest = max(found.longest, example, key=lambda gap: gap.end_ns - gap.start_ns)


def _causes(trail: Trail, start: Ints, end: Ints, following: Ints) -> Array:
    """The last gap of all runs to the range's end, and has no command `following`."""
    scene, graph, gaps = trail.scene, trail.graph, slice(len(start))
    cause = np.append(graph.lag_cause[following], np.uint8(Cause.HOST))[gaps]
    ready = np.append(graph.ready[following], scene.end_ns)[gaps]
    # Where the next command was not ready for most of the gap, the cause is whatever it waited for.
    held = np.flatnonzero((ready - start > np.maximum(end - ready, GLUE_NS)) | (ready == scene.end_ns))
    source = np.append(graph.source[following], graph.sink)[held]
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
        calls = expand_ranges(
            search(thread.end, start), np.maximum(search(thread.start, end), search(thread.end, start))
        )
        calls = calls[np.diff(calls, prepend=-1) > 0]
        causes = scene.cause_of_calls(thread.name[calls], thread.start[calls], thread.end[calls])
        for cause in (Cause.TRANSFERS, Cause.LAUNCHES, Cause.BUILDS, Cause.SETUP):
            own = calls[causes == cause]
            times[cause] = Spans(thread.start[own], thread.end[own]).within(start, end)
    for first, last, cause, _ in scene.outside:
        touched = slice(end.searchsorted(first), start.searchsorted(last))
        times[cause, touched] += end[touched].clip(first, last) - start[touched].clip(first, last)
    times[Cause.HOST] = end - start - times.sum(axis=0)
    main: Array = times.argmax(axis=0)
    return main
