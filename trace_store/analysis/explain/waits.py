"""Where a thread stopped until something else was done: in a call, for a command, or asleep, for another thread."""

from collections import defaultdict
from functools import cached_property
from typing import NamedTuple

import numpy as np

from trace_store.analysis.explain.roles import Role
from trace_store.analysis.explain.scene import Scene, Thread
from trace_store.analysis.explain.spans import NONE, Spans, blocks, concatenated, in_order, order_of, search
from trace_store.arrays import grouped
from trace_store.model import NO_TRACK, Array, Category, FlowKind, Ints
from trace_store.origin import RANK
from trace_store.overview.zones import rows_between

_LONG_CALL_NS = 40_000  # any call this long may have waited: for room in a queue, say, or to free a buffer in use
_WAKING_NS = 50_000
_CALLBACK_NS = 300_000
_SLEEP_NS = 200_000
_QUIET_NS = 1_000_000  # without thread states, a gap this long between calls may be a sleep
_MEETING_SHARE, _IN_STEP, _FEWEST_MEETINGS = 0.25, 0.9, 3


class Waits(NamedTuple):
    """A row for each pair of a thread's call and a command that it waited for."""

    call: Ints
    command: Ints
    asked: Array  # whether the program asked to wait


class Wakes(NamedTuple):
    """A row for each of a thread's sleeps that something ended: a thread as it was at `signalled`, or a command."""

    begin: Ints
    end: Ints
    waker: Ints
    signalled: Ints
    command: Ints


class Dependencies:
    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self._awaited: dict[int, list[tuple[Ints, Ints]]] = defaultdict(list)
        self.wait_lists: list[tuple[Ints, Ints]] = []  # commands, and those that they wait for
        self.behind_ranks: dict[int, int] = {}  # by thread, how long it waited for other ranks' commands
        self._read_wait_lists()

    def _read_wait_lists(self) -> None:
        scene, data = self._scene, self._scene.data
        if not scene.count or not len(data.flows):
            return
        earliest = min([scene.start_ns, *(int(t.enqueued[0]) for t in scene.threads.values() if len(t.enqueued))])
        earliest = min([earliest, *(int(data.start[t.row[0]]) for t in scene.threads.values() if len(t.row))])
        flows = data.flows[rows_between(data, "to_ns", earliest, scene.end_ns, len(data.flows))]
        flows = flows[flows["kind"] == FlowKind.WAIT_LIST]
        source = np.full(len(flows), -1)
        for track, own in grouped(np.arange(len(flows)), flows["from_track"]):
            if track in scene.threads:
                source[own] = scene.threads[track].commands_at(flows["from_ns"][own])
        known = np.flatnonzero(source >= 0)
        for track, own in grouped(known, flows["to_track"][known]):
            if (thread := scene.threads.get(track)) is None:
                continue
            times = flows["to_ns"][own]
            target = thread.commands_at(times)
            self.wait_lists.append((target[target >= 0], source[own][target >= 0]))
            if len(thread.row):
                call = np.maximum(search(thread.start, times) - 1, 0)
                waits = (data.start[thread.row[call]] == times) & (thread.role[call] == Role.WAIT)
                self._awaited[track].append((call[waits], source[own][waits]))

    def waits(self, thread: Thread) -> list[Waits]:
        data, unexplained = self._scene.data, np.ones(len(thread.row), bool)

        def stated(call: Ints, command: Ints) -> Waits:
            call, command = call[command >= 0], command[command >= 0]
            unexplained[call] = False
            return Waits(call, command, np.ones(len(call), bool))

        found = [stated(*pairs) for pairs in self._awaited[thread.track]]
        for block in blocks(len(thread.row)):
            transfers = block.start + np.flatnonzero(thread.role[block] == Role.TRANSFER)
            blocking = transfers[data.details.column(data.detail[thread.row[transfers]], "blocking") > 0]
            found.append(stated(blocking, thread.commands_at(data.start[thread.row[blocking]])))
            found += [stated(*pairs) for pairs in self._finishes(thread, block)]
            found.append(self._inferred(thread, block, unexplained[block]))
        return [waits for waits in found if len(waits.call)]

    def _inferred(self, thread: Thread, block: slice, unexplained: Array) -> Waits:
        """Other APIs and tools do not say what a call waited for, but its end follows that command's."""
        scene, role, start, end = self._scene, thread.role[block], thread.start[block], thread.end[block]
        may_wait = (end - start >= _LONG_CALL_NS) & (role != Role.BUILD) & (role != Role.SETUP)
        calls = np.flatnonzero((may_wait | (role == Role.WAIT) | (role == Role.POLL)) & unexplained)
        last, ended = self._last_ended(thread.process, end[calls])
        calls, ended, last = calls[last >= 0], ended[last >= 0], last[last >= 0]
        role, start, end = role[calls], start[calls], end[calls]
        is_own = (role == Role.TRANSFER) & (scene.call[last] == start) & (scene.thread[last] == thread.track)
        asked = is_own | (role == Role.WAIT) | (role == Role.POLL)
        follows = end - ended <= np.maximum(_WAKING_NS, (end - start) // 10)
        # A wait that did not block would, if its command were slower. A recording has already said which that is.
        kept = (ended > start) & (asked | follows) | (role == Role.WAIT) & (not scene.has_arguments)
        return Waits(block.start + calls[kept], last[kept], asked[kept])

    def _finishes(self, thread: Thread, block: slice) -> list[tuple[Ints, Ints]]:
        """clFinish waits for whichever ends last of the commands enqueued on its queue before it."""
        data = self._scene.data
        calls = block.start + np.flatnonzero(thread.role[block] == Role.WAIT)
        found = []
        for handle, own in grouped(calls, data.details.column(data.detail[thread.row[calls]], "queue")):
            if handle and (queue := self._queues.get((thread.process, handle))):
                enqueued, latest = queue
                before = search(enqueued, thread.start[own])
                found.append((own[before > 0], latest[before[before > 0] - 1]))
        return found

    @cached_property
    def _queues(self) -> dict[tuple[int, int], tuple[Ints, Ints]]:
        """By process and handle: the times of the enqueues, and the command that ends last up to each."""
        scene, data = self._scene, self._scene.data
        handles = data.details.column(data.detail[scene.row[scene.lane_last]], "queue").tolist()
        lanes = defaultdict(list)
        for first, last, handle in zip(np.append(0, scene.lane_last + 1), scene.lane_last, handles, strict=False):
            if handle and (thread := scene.threads.get(int(scene.thread[last]))):
                lanes[thread.process, handle].append(scene.indices[first : last + 1])
        queues = {}
        for key, parts in lanes.items():
            own, enqueued = in_order(concatenated(parts), scene.call)
            if len(parts) > 1 or (own[1:] < own[:-1]).any():  # they ran out of order
                is_latest = scene.end[own] == np.maximum.accumulate(scene.end[own])
                own = own[np.maximum.accumulate(np.arange(len(own)) * is_latest)]
            queues[key] = enqueued, own
        return queues

    def _last_ended(self, process: int, times: Ints) -> tuple[Ints, Ints]:
        """The process's last command to end by each time, or -1, and its end."""
        known = self._by_end.get(process) or self._by_end.get(NO_TRACK) if len(times) else None
        if not known:
            return np.full(len(times), -1), times
        commands, ends = known
        at = search(ends, times) - 1
        return np.where(at >= 0, commands[at], -1), ends[at]

    @cached_property
    def _by_end(self) -> dict[int, tuple[Ints, Ints]]:
        scene = self._scene
        process = np.full(len(scene.data.tracks) + 1, NO_TRACK, np.int32)
        process[list(scene.threads)] = [thread.process for thread in scene.threads.values()]
        return {key: in_order(own, scene.end) for key, own in grouped(scene.indices, process[scene.thread])}

    def wakes(self) -> dict[int, list[Wakes]]:
        """Locks and joins are not traced. A sleep is put down to the last other thread that made a call during it."""
        scene, data = self._scene, self._scene.data
        threads = [thread for thread in scene.threads.values() if len(thread.row)]
        families = defaultdict(list)
        for thread in threads:
            is_rank = thread.process != NO_TRACK and RANK in data.tracks[thread.process].info
            families[NO_TRACK if is_rank else thread.process].append(thread)
        has_callbacks = bool(scene.named(Category.CALL, "clSetEventCallback"))
        found = defaultdict(list)
        for family in families.values():
            if len(family) > 1 or has_callbacks:
                spins = len({thread.process for thread in family}) > 1  # MPI waits without sleeping
                sleeps = {thread: self._sleeps(thread, spins) for thread in family}
                met = self._meetings(sleeps) if spins else []
                for thread, wakes in met:
                    begin, end, guessed = sleeps[thread]
                    others = ~np.isin(end, wakes.end)
                    sleeps[thread] = begin[others], end[others], guessed
                for thread, wakes in met + self._woken(family, sleeps, has_callbacks):
                    found[thread.track].append(wakes)
        # A thread or process that had made no call yet was waiting for whoever made the last.
        new = [
            t for t in threads if t.start[0] <= data.start[data.rows(t.track).start] or scene.start_ns <= data.start_ns
        ]
        births = {t: (np.array([scene.start_ns]), t.start[:1], False) for t in new if t.start[0] > scene.start_ns}
        for thread, wakes in self._woken(threads, births, False):
            found[thread.track].append(wakes)
        return found

    def _meetings(self, sleeps: dict[Thread, tuple[Ints, Ints, bool]]) -> list[tuple[Thread, Wakes]]:
        """The gaps in which a rank waited, as at a barrier, until the last rank had finished waiting for its device.

        That rank may be back at work first, so what shows is that the gaps end just after its waits or, on overloaded
        processors, keep in step with them. Chance gives that to a few gaps, so it must hold for most.
        """
        columns = []
        for thread in sleeps:
            waits = np.isin(thread.role, [Role.WAIT, Role.POLL, Role.TRANSFER])
            calls = np.flatnonzero(waits & (thread.end - thread.start >= _LONG_CALL_NS))
            columns.append((thread.start[calls], thread.end[calls], np.full(len(calls), thread.track)))
        started, ended, track = (concatenated(list(column)) for column in zip(*columns, strict=True))
        if not len(ended):
            return []
        rounds, _ = Spans.union(started, ended)
        order = order_of(ended)
        last = track[order[search(ended[order], rounds.end) - 1]]
        found = []
        for thread, (begin, end, _) in sleeps.items():
            at = np.maximum(search(rounds.end, end) - 1, 0)
            freed = rounds.end[at]
            soon = _MEETING_SHARE * np.minimum(end - begin, freed - rounds.start[at])
            met = (freed > begin) & (freed <= end) & (last[at] != thread.track)
            if not met.any():
                continue
            first, final = np.flatnonzero(met)[[0, -1]]
            others = np.count_nonzero(last[at[first] : at[final] + 1] != thread.track)
            quiet = (end - begin)[first : final + 1]
            if min(np.count_nonzero(met) / others, quiet[met[first : final + 1]].sum() / quiet.sum()) < _IN_STEP:
                met &= end - freed <= soon
            if (count := int(np.count_nonzero(met))) >= _FEWEST_MEETINGS and 2 * count > len(met):
                found.append((thread, Wakes(begin[met], end[met], last[at[met]], freed[met] + 1, np.full(count, -1))))
                self.behind_ranks[thread.track] = int((freed - begin)[met].sum())
        return found

    def _sleeps(self, thread: Thread, spins: bool) -> tuple[Ints, Ints, bool]:
        """Between its calls. The last value says whether they are only guessed."""
        asleep = None if spins else self._scene.asleep(thread.track)
        if asleep is None:
            quiet = np.flatnonzero(thread.start[1:] - thread.end[:-1] >= _QUIET_NS)
            return thread.end[quiet], thread.start[quiet + 1], True
        following = search(thread.end, asleep.start)
        is_last = following == len(thread.row)
        between = is_last | (thread.start.take(following, mode="clip") >= asleep.end)
        kept = between & (following > 0) & (asleep.end - asleep.start >= _SLEEP_NS)
        return asleep.start[kept], asleep.end[kept], False

    def _woken(
        self, wakers: list[Thread], sleeps: dict[Thread, tuple[Ints, Ints, bool]], by_commands: bool
    ) -> list[tuple[Thread, Wakes]]:
        times = np.sort(concatenated([end for _, end, _ in sleeps.values()]))
        if not len(times):
            return []
        columns = []
        for waker in wakers:
            few = len(times) < len(waker.row)
            calls = np.maximum(search(waker.end, times) - 1, 0) if few else np.arange(len(waker.row))
            following = waker.start.take(calls + 1, mode="clip")
            following[calls + 1 == len(waker.row)] = self._scene.end_ns
            columns.append((waker.end[calls], np.full(len(calls), waker.track), following))
        ended, track, following = (concatenated(list(column)) for column in zip(*columns, strict=True))
        order = order_of(ended)
        ended, track, following = ended[order], track[order], following[order]
        found, is_among_ranks = [], len({waker.process for waker in wakers}) > 1
        for thread, (begin, end, guessed) in sleeps.items():
            at = search(ended, end) - 1
            woken = (at >= 0) & (ended[at] > begin) & (track[at] != thread.track)
            if guessed:  # a thread that is still at work has released nobody
                woken &= following[at] >= end
            if guessed and is_among_ranks:  # one that is done for good released only those that go on at once
                is_done = (following[at] == self._scene.end_ns) & (end < thread.start[-1])
                woken &= ~is_done | (end - ended[at] <= (end - begin) // 10)
            command, finished = self._last_ended(thread.process, end if by_commands else NONE)
            if by_commands:
                command[(finished <= begin) | (end - finished > np.maximum(_CALLBACK_NS, (end - begin) // 4))] = -1
            else:
                command = np.full(len(end), -1)
            wakes = Wakes(begin, end, track[at], np.minimum(following[at], end), command)
            found.append((thread, Wakes(*(column[woken | (command >= 0)] for column in wakes))))
        return found
