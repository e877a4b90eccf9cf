"""What is asked of a trace directly, without reading a range of it."""

from collections.abc import Iterable
from weakref import WeakKeyDictionary

import numpy as np

from trace_store.analysis.explain.model import Example
from trace_store.analysis.explain.spans import blocks, rows_touching
from trace_store.data import TraceData
from trace_store.model import NO_TRACK, Array, Ints

_known_starts: WeakKeyDictionary[TraceData, Ints] = WeakKeyDictionary()


def has_arguments(data: TraceData) -> bool:
    """Other tools' files have calls' arguments only as text, if at all."""
    return any(data.manifest.layouts)


def ancestor(data: TraceData, track: int, role: str) -> int:
    while track != NO_TRACK and data.tracks[track].role != role:
        track = data.tracks[track].parent
    return track


def queue_lanes(data: TraceData, tracks: Iterable[int]) -> list[int]:
    queues = [number for number in tracks if data.tracks[number].kind == "queue" and data.lanes(number)]
    # An engine's packets repeat what its queues ran, so they serve only where there is nothing else.
    queues = [number for number in queues if data.tracks[number].role != "engine"] or queues
    return [lane for queue in queues for lane in data.lanes(queue)]


def timed_rows(data: TraceData, rows: slice) -> tuple[int, int] | None:
    """The first and the last of one lane's rows that take any time."""
    busy = data.busy[rows.start : rows.stop + 1]
    if busy[0] == busy[-1]:
        return None
    first, last = busy.searchsorted(busy[0], "right"), busy.searchsorted(busy[-1])
    return int(rows.start + first - 1), int(rows.start + last - 1)


def command_extent(data: TraceData, start_ns: int, end_ns: int) -> tuple[int, int]:
    """From the first command's start in a range to the last one's end. Without any, both are the range's end."""
    lanes = queue_lanes(data, range(len(data.tracks)))
    found = [rows for lane in lanes if (rows := timed_rows(data, rows_touching(data, lane, start_ns, end_ns)))]
    start = min((int(data.start[first]) for first, _ in found), default=end_ns)
    return max(start, start_ns), min(max((int(data.end(last)) for _, last in found), default=end_ns), end_ns)


def example_at(data: TraceData, row: int, start_ns: int | None = None, end_ns: int | None = None) -> Example:
    """A slice, and the range around it if that is wider."""
    start, end = int(data.start[row]), int(data.end(row))
    return Example(
        start_ns=start if start_ns is None else min(start, int(start_ns)),
        end_ns=max(end, start + 1, end if end_ns is None else int(end_ns)),
        track=int(data.track_of(row)),
        row=int(row),
    )


def first_starts(data: TraceData) -> Ints:
    """By name id, when a command of that name first ran."""
    if data not in _known_starts:
        first = np.full(len(data.names), data.end_ns)
        for block in blocks(data.command_count, 1 << 22):
            np.minimum.at(first, data.name[block], data.start[block])
            data.release_pages()
        _known_starts[data] = first
    return _known_starts[data]


def sizes(data: TraceData, offsets: Array, name: str) -> Ints:
    """Three columns of a recorded global or local size. A dimension that was not given is -1."""
    found: Ints = np.column_stack([data.details.column(offsets, name, -1, word) for word in range(3)])
    return found
