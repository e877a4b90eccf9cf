"""Lays slices out as the file keeps them: lane after lane, each in time order."""

import os
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain, islice

import numpy as np

from trace_store.arrays import joined, runs_of, stable_order
from trace_store.columns import ColumnFolder
from trace_store.lanes import assign_lanes, enclosing
from trace_store.model import COMMAND, COMMAND_EXTRAS, Array, Ints
from trace_store.spill import Spill


class SliceColumns:
    def __init__(self, columns: ColumnFolder) -> None:
        self._columns = columns
        self._rows = 0
        self._busy = np.zeros(1, np.int64)
        columns.append("slices/busy", self._busy)
        columns.append("lanes/track", np.empty(0, np.int32))
        columns.append("lanes/first", np.zeros(1, np.int64))

    def add_track(self, spill: Spill, track: int) -> None:
        blocks = _placed(spill, track)
        head = list(islice(blocks, 2))
        if len(head) == 1:
            table, lanes = head[0]
            stops = self._rows + np.cumsum(np.bincount(lanes))
            self._write(table)
        else:
            stops = self._write_long_track(chain(head, blocks), spill)
        self._columns.append("lanes/track", np.full(len(stops), track))
        self._columns.append("lanes/first", stops)

    def _write_long_track(self, blocks: Iterator[tuple[Array, Ints]], spill: Spill) -> Ints:
        """Writes the first lane as it comes, and sets the others aside on disk. Returns where each lane stops."""
        aside: dict[int, list[tuple[int, int]]] = defaultdict(list)  # each lane's runs, as size and offset
        with self._columns.scratch_file() as file:
            for table, lanes in blocks:
                for lane, first, stop in runs_of(lanes):
                    if lane == 0:
                        self._write(table[first:stop])
                    else:
                        aside[lane].append((table[first:stop].nbytes, file.tell()))
                        file.write(table[first:stop].view(np.uint8).data)
            file.flush()
            stops = [self._rows]
            for lane in sorted(aside):
                for run in aside[lane]:
                    self._write(np.frombuffer(os.pread(file.fileno(), *run), spill.dtype))
                stops.append(self._rows)
        return np.array(stops)

    def _write(self, table: Array) -> None:
        busy = np.cumsum(table["end"] - table["start"]) + self._busy
        self._rows, self._busy = self._rows + len(table), busy[-1:]
        self._columns.append("slices/busy", busy)
        self._columns.append("slices/parent", table["track"])
        for field in ("start", "name", "detail"):
            self._columns.append(f"slices/{field}", table[field])
        if table.dtype == COMMAND:
            for field, _ in COMMAND_EXTRAS:
                self._columns.append(f"commands/{field}", table[field])


def _placed(spill: Spill, track: int) -> Iterator[tuple[Array, Ints]]:
    """Blocks of rows by lane and time, and their lanes. The `track` field, no longer needed, has the parent's name."""
    unfinished, unfinished_lanes = np.empty(0, spill.dtype), np.empty(0, np.int64)
    for block in spill.blocks(track):
        reaches = unfinished["end"] > block["start"][0]
        unfinished, unfinished_lanes = unfinished[reaches], unfinished_lanes[reaches]
        carried = len(unfinished)
        table = joined([unfinished, block]) if carried else block
        lanes = assign_lanes(table["start"], table["end"], unfinished_lanes)
        still_open = np.flatnonzero(table["end"] > table["start"][-1])
        unfinished, unfinished_lanes = table[still_open], lanes[still_open]

        table["track"] = 0
        if not lanes.any():
            yield table[carried:], lanes[carried:]
            continue
        order = stable_order(lanes)
        table, lanes = table.take(order), lanes[order]
        if spill.dtype != COMMAND:
            above = enclosing(order, lanes, table["end"])
            table["track"] = np.where(above >= 0, table["name"][above], 0)
        new = np.flatnonzero(order >= carried)
        yield (table.take(new), lanes[new]) if carried else (table, lanes)
