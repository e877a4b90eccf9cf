"""What is kept of each piece of a range, to judge the whole of it."""

from collections import Counter
from functools import cached_property

import numpy as np

from trace_store.analysis.explain.graph import Graph
from trace_store.analysis.explain.lookups import command_extent
from trace_store.analysis.explain.model import Cause
from trace_store.analysis.explain.roles import Role, named, roles_of
from trace_store.analysis.explain.scene import Scene
from trace_store.analysis.explain.spans import order_of, sums
from trace_store.analysis.explain.trail import Tally, Trail, Walk
from trace_store.arrays import joined
from trace_store.data import TraceData
from trace_store.model import FAILED_CALLS, NO_TRACK, Array, Category, Ints, rows

WORTH_OF_WORK, _WORTH_OF_WALL = 0.1, 0.01
_OF_OBJECTS = ("clCreate", "clClone", "clSVM", "clRetain", "clRelease")
_OF_EVENTS = ("clCreateUserEvent", "clRetainEvent", "clReleaseEvent", "clRetainDevice", "clReleaseDevice")
# `following` is the row of the next command that the call's thread enqueued, or -1.
_CALL = np.dtype([("row", "<i8"), ("on_path_ns", "<i8"), ("following", "<i8")])


def work_of(tally: Tally) -> int:
    """Without what happens once, which says little about a longer run."""
    return time_of(tally, Cause.HOST, Cause.KERNELS, Cause.TRANSFERS, Cause.LAUNCHES)


def time_of(tally: Tally, *causes: Cause) -> int:
    return sum(time for (cause, _), time in tally.items() if cause in causes)


def is_worth(saving_ns: float, tally: Tally, share: float = WORTH_OF_WORK) -> bool:
    return saving_ns > max(share * work_of(tally), _WORTH_OF_WALL * tally.total())


class Ledger:
    """Of the calls, it keeps those that build, those that create, retain or release an object, and those that fail."""

    def __init__(self, data: TraceData, start_ns: int, end_ns: int, delimiter: str | None) -> None:
        self.data, self.start_ns, self.end_ns, self.delimiter = data, start_ns, end_ns, delimiter
        self.first_start_ns, self.last_end_ns = command_extent(data, start_ns, end_ns)
        self.before, self.after = Tally(), Tally()  # the path before the first command, and after the last
        self.counts = Counter[str]()
        self.devices: set[int] = set()
        self.caveats: list[str] = []
        self.blamed_builds_ns = 0  # what a finding has counted, so that a later one does not promise it again
        self._walk = Walk()
        self._tables: list[Array] = []
        self._is_kept = roles_of(data) == Role.BUILD
        self._is_kept[named(data, Category.CALL, *_OF_OBJECTS)] = True
        self._is_kept[named(data, Category.CALL, *_OF_EVENTS)] = False
        told = (known for known in data.manifest.diagnostics if known.code == FAILED_CALLS and known.span)
        self.failing = [known.message.split()[0] for known in told]  # the calls that ever did, but for queries

    @property
    def tally(self) -> Tally:
        return self._walk.tally

    def add(self, graph: Graph) -> Trail:
        """Each piece is the one before the last that was added."""
        scene, trail = graph.scene, self._walk.through(graph)
        self.before += trail.host_tally(self.start_ns, self.first_start_ns)
        self.after += trail.host_tally(self.last_end_ns, self.end_ns)
        self.devices |= scene.on_device.keys()
        self._count(scene)
        failed = scene.calls(*self.failing)
        failed = failed[self.data.details.errors(self.data.detail[failed]) != 0]
        kept = np.append(scene.calls_among(self._is_kept), failed[~self._is_kept[self.data.name[failed]]])
        following = np.append(scene.row, -1)[scene.following(kept)] if len(kept) else kept
        self._tables.append(rows(_CALL, row=kept, on_path_ns=trail.time_in(kept), following=following))
        return trail

    def _count(self, scene: Scene) -> None:
        self.counts.update(
            commands=scene.count,
            untimed=scene.untimed,
            kernels=int(np.count_nonzero(scene.is_kernel)),
            unlinked=int(np.count_nonzero(scene.thread == NO_TRACK)),
            instrumented=int(np.count_nonzero(scene.instrumented)),
            calls=sum(len(thread.row) for thread in scene.threads.values()),
            preempted_ns=scene.time_in_state("Preempted"),
            running_ns=scene.time_in_state("Running"),
        )

    @cached_property
    def _calls(self) -> Array:
        """By row. A call across the edge of two pieces was seen in both."""
        table = joined(self._tables)
        _, first, place = np.unique(table["row"], return_index=True, return_inverse=True)
        calls: Array = table[first]
        calls["on_path_ns"] = sums(place, table["on_path_ns"])[: len(calls)]
        return calls

    def calls(self, *prefixes: str) -> Ints:
        """The rows of the kept calls whose names start so, in time order."""
        found: Ints = self._calls["row"]
        found = found[np.isin(self.data.name[found], named(self.data, Category.CALL, *prefixes))]
        return found[order_of(self.data.start[found])]

    def time_in(self, calls: Ints) -> int:
        """How long the path runs through them."""
        return int(self._calls["on_path_ns"][self._calls["row"].searchsorted(calls)].sum())

    def commands_following(self, calls: Ints) -> int:
        """How many commands are the first that a thread enqueued after one of these calls."""
        following = self._calls["following"][self._calls["row"].searchsorted(calls)]
        return len(np.unique(following[following >= 0]))
