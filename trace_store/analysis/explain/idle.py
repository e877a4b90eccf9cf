"""The gaps in which a device was idle, each with the cause that fills most of it."""

import numpy as np

from trace_store.analysis.explain.graph import Graph
from trace_store.analysis.explain.model import SEGMENT, Cause, DeviceIdle, Example, IdleCause
from trace_store.analysis.explain.roles import Role
from trace_store.analysis.explain.scene import Scene, Thread
from trace_store.analysis.explain.spans import Spans, search
from trace_store.analysis.explain.trail import GLUE_NS
from trace_store.arrays import expand_ranges, grouped, joined
from trace_store.data import TraceData
from trace_store.model import NO_TRACK, Array, Ints, rows


class _Device:
    """Its gaps come from last to first. The earliest so far may go on in the piece before, so it is held back."""

    def __init__(self, track: int, end_ns: int, keep: bool) -> None:
        self.track, self.busy_ns, self._keep = track, 0, keep
        self.causes: dict[Cause, IdleCause] = {}
        self.tables: list[Array] = []
        self._held = rows(SEGMENT, start=end_ns, end=end_ns, row=-1, track=track)
        self._held_ns = 0  # the part of it that its cause was judged by

    def add(self, graph: Graph) -> None:
        scene, (busy, first), held = graph.scene, graph.scene.busy[self.track], self._held[0]
        start, end = np.append(scene.start_ns, busy.end), np.append(busy.start, scene.end_ns)
        cause, row = _causes(graph, start, end, first), np.append(scene.row[first], held["row"])
        if self._held_ns > end[-1] - start[-1]:
            cause[-1] = held["cause"]
        end[-1] = held["end"]
        self._count(start[1:], end[1:], row[1:], cause[1:])
        self._held = rows(SEGMENT, start=start[0], end=end[0], row=row[0], track=self.track, cause=cause[0])
        self._held_ns = int(end[0] - start[0])
        self.busy_ns += busy.total

    def finish(self, start_ns: int) -> None:
        self._count(np.array([start_ns]), self._held["end"], self._held["row"], self._held["cause"])

    def _count(self, start: Ints, end: Ints, row: Ints, cause: Array) -> None:
        if self._keep:
            self.tables.append(rows(SEGMENT, start=start, end=end, row=row, track=self.track, cause=cause)[end > start])
        for known in map(Cause, np.flatnonzero(np.bincount(cause)).tolist()):
            lengths = (end - start) * (cause == known)
            if lengths[longest := lengths.argmax()]:
                example = Example(start_ns=int(start[longest]), end_ns=int(end[longest]), track=self.track)
                empty = IdleCause(cause=known.key, label=known.label, time_ns=0, gaps=0, longest=example)
                found = self.causes.setdefault(known, empty)
                found.time_ns += int(lengths.sum())
                found.gaps += int(np.count_nonzero(lengths))
                found.longest = max(example, found.longest, key=lambda gap: gap.end_ns - gap.start_ns)


class Idleness:
    def __init__(self, data: TraceData, start_ns: int, end_ns: int, keep_gaps: bool) -> None:
        self._data, self._start_ns, self._end_ns, self._keep_gaps = data, start_ns, end_ns, keep_gaps
        self._devices: dict[int, _Device] = {}

    def add(self, graph: Graph) -> None:
        """Each piece is the one before the last that was added."""
        for track in graph.scene.busy:
            self._devices.setdefault(track, _Device(track, self._end_ns, self._keep_gaps)).add(graph)

    def result(self) -> tuple[list[DeviceIdle], Array]:
        """The sums for each device, and the gaps themselves if they were kept."""
        devices, tables = [], [np.empty(0, SEGMENT)]
        for track, device in sorted(self._devices.items()):
            device.finish(self._start_ns)
            causes = sorted(device.causes.values(), key=lambda found: -found.time_ns)
            name, idle = self._data.track_path(track), sum(found.time_ns for found in causes)
            devices.append(DeviceIdle(name=name, track=track, busy_ns=device.busy_ns, idle_ns=idle, causes=causes))
            tables += reversed(device.tables)
        return devices, joined(tables)


def _causes(graph: Graph, start: Ints, end: Ints, following: Ints) -> Array:
    """The last gap runs to the range's end, and has no command `following`."""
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
    return np.append(cause, _main_cause(scene, int(scene.thread[following[-1]]), start[-1:], end[-1:]))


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
        if starting := scene.starting(thread.process):
            outside = [(*starting, Cause.SETUP, ""), *outside]
    for first, last, cause, _ in outside:
        touched = slice(end.searchsorted(first), start.searchsorted(last))
        times[cause, touched] += end[touched].clip(first, last) - start[touched].clip(first, last)
    times[Cause.HOST] = end - start - times.sum(axis=0)
    main: Array = times.argmax(axis=0)
    return main
