"""The process that runs a tool. It answers the program's processes until the recorder closes its standard input."""

import ctypes
import os
import select
import signal
import socket
import struct
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
import numpy as np

from collectors.kernels.base import Inspection, Outcome, Plan
from collectors.kernels.channel import Connection, Question, facts_of, outcome_of, packed, parts_of, question_of
from collectors.kernels.choice import NEVER, LaunchRange, checked_tool, tool_name
from collectors.kernels.findings import LAUNCH_ROWS, TOOL_FOLDER, ToolFacts, write_finding
from collectors.kernels.programs import program_of, remember_source
from collectors.kernels.subjects import Subject, Subjects, explained
from collectors.native.channel_wire import EXPORT_FACTS, Loss, Message, Piece
from collectors.native.constants import SYMBOLS
from trace_store.kernel_filters import KernelFilter
from trace_store.kernel_reports import LAUNCH

_PR_SET_PDEATHSIG = 1
_SAVE_SECONDS = 0.1
_SAVING_SHARE = 0.05  # of the time, at most, goes on keeping the findings up to date
_LAST_OUTCOMES_SECONDS = 3.0  # for the launches in flight in a program that runs on
_ISOLATION_SHARE = 0.25  # of their patience, at most, other processes wait for one isolated launch
_LONGEST_LOG = 2000
_LOSSES: dict[int, str] = {
    Loss.BUILD: "the rewritten kernel did not build",
    Loss.ARGUMENTS: "the rewritten kernel has no room for the arguments or its local memory",
    Loss.MEMORY: "there was no memory for the tool",
    Loss.ENQUEUE: "the driver would not launch the rewritten kernel",
    Loss.BLOCKED: "waiting for the device took too long, perhaps behind a user event",
    Loss.COPY: "memory could not be read back",
    Loss.FAILED: "the launch failed",
}
_UNFINISHED = "they had not finished when their process or the recording ended"


@dataclass
class _Planned:
    subject: Subject
    inspection: Inspection
    question: Question
    failure: str = ""


@dataclass
class _Client:
    connection: Connection
    planned: dict[int, _Planned] = field(default_factory=dict)


class Inspector:
    def __init__(self, facts: ToolFacts, folder: Path, listener: socket.socket, patience_s: float) -> None:
        self._folder, self._listener, self._patience_s = folder, listener, patience_s
        self._name = tool_name(facts.profile)
        self._tool = checked_tool(facts.profile, folder / TOOL_FOLDER)
        self._range = LaunchRange(facts.kernels.launches)
        self._subjects = Subjects(KernelFilter(facts.kernels.filters))
        self._clients: dict[int, _Client] = {}
        self._changed: dict[int, Subject] = {}
        self._rows: list[tuple[int, int, int, int]] = []
        self._next_save = 0.0
        self._alone: tuple[int, float] | None = None  # the client whose launch is isolated, and until when
        self._is_ending = False
        self._waiting = select.poll()
        self._waiting.register(listener, select.POLLIN)

    def serve(self, until_readable: int) -> None:
        self._waiting.register(until_readable, select.POLLIN)
        while until_readable not in self._step(_SAVE_SECONDS if self._changed else None):
            if self._changed and not self._alone and (began := time.monotonic()) >= self._next_save:
                self._save()
                self._next_save = began + max(_SAVE_SECONDS, (time.monotonic() - began) / _SAVING_SHARE)
        self._waiting.unregister(until_readable)
        self._is_ending = True
        deadline = time.monotonic() + _LAST_OUTCOMES_SECONDS
        while self._step(0) or (time.monotonic() < deadline and any(one.planned for one in self._clients.values())):
            self._step(0.005)
        self._listener.close()
        for descriptor in list(self._clients):
            self._drop(descriptor)

    def finish(self, may_use_device: bool) -> None:
        self._save()
        self._tool.close()
        seen = [subject for subject in self._subjects.all() if subject.inspection]
        self._changed = {subject.number: subject for subject in seen}
        self._save()
        if not may_use_device or self._name in ("events", "capture"):
            return
        from collectors.kernels.annotate import annotate

        for subject in seen:
            if (finding := subject.finding(self._name)).report.launches:
                annotate(subject.kernel, finding.report)
                write_finding(self._folder, subject.number, finding)

    def _save(self) -> None:
        with (self._folder / LAUNCH_ROWS).open("ab") as file:
            file.write(np.array(self._rows, LAUNCH).data)
        for number, subject in self._changed.items():
            write_finding(self._folder, number, subject.finding(self._name))
        self._changed, self._rows = {}, []

    def _step(self, timeout_s: float | None) -> list[int]:
        """Returns the descriptors that were ready."""
        waiting = self._waiting
        if self._alone and (timeout_s := self._alone[1] - time.monotonic()) > 0:
            waiting = select.poll()
            waiting.register(self._alone[0], select.POLLIN)
        elif self._alone:
            self._alone, timeout_s = None, 0
        ready = [descriptor for descriptor, _ in waiting.poll(None if timeout_s is None else timeout_s * 1000)]
        for descriptor in ready:
            if descriptor == self._listener.fileno():
                self._accept()
            elif descriptor in self._clients and (not self._alone or self._alone[0] == descriptor):
                self._hear(descriptor)
        return ready

    def _accept(self) -> None:
        connected, _ = self._listener.accept()
        _, user, _ = struct.unpack("iII", connected.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
        if user != os.geteuid():
            connected.close()
            return
        connected.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, struct.pack("ll", int(self._patience_s) + 1, 0))
        self._clients[connected.fileno()] = _Client(Connection(connected))
        self._waiting.register(connected, select.POLLIN)

    def _drop(self, descriptor: int) -> None:
        client = self._clients.pop(descriptor)
        for planned in client.planned.values():
            self._lose(planned.subject, _UNFINISHED)
        self._waiting.unregister(descriptor)
        client.connection.socket.close()
        if self._alone and self._alone[0] == descriptor:
            self._alone = None

    def _hear(self, descriptor: int) -> None:
        client = self._clients[descriptor]
        try:
            for message, body in client.connection.receive():
                _HANDLERS[message](self, client, body)
        except (EOFError, OSError):
            self._drop(descriptor)

    def _lose(self, subject: Subject, why: str) -> None:
        subject.losses[why] += 1
        self._changed[subject.number] = subject

    def _on_kernel(self, _: _Client, body: memoryview) -> None:
        subject = self._subjects.introduce(parts_of(body))
        self._changed[subject.number] = subject

    def _on_export(self, _: _Client, body: memoryview) -> None:
        first, *parts, binary = parts_of(body)
        facts = facts_of(EXPORT_FACTS, first.data)
        if (program := program_of(parts, facts.program_hash, facts.device)).units:
            remember_source(bytes(binary.data), program)

    def _on_launch(self, client: _Client, body: memoryview) -> None:
        question = question_of(body)
        subject, number = self._subjects.by_id[question.subject], question.launch.number
        chosen = self._range.next_from(number)  # not from the next: a launch that is refused gives its number back
        plan = self._plan(subject, question) if chosen == number else None
        known = NEVER if subject.is_done or self._is_ending else chosen, subject.kernel.identity.hash
        flush_blocks = "Oclgrind" in subject.kernel.device.platform
        if plan is None or not subject.inspection:
            client.connection.send_plan((*known, 0, False, False, False, flush_blocks))
            return
        client.planned[question.token] = _Planned(subject, subject.inspection, question)
        more = packed([(Piece.HEAD, plan.head)]) if plan.head else b""
        more += subject.recipe if plan.scratch_bytes and question.needs_program else b""
        facts = *known, plan.scratch_bytes, True, plan.isolate, plan.copy_memory, flush_blocks
        client.connection.send_plan(facts, more)

    def _plan(self, subject: Subject, question: Question) -> Plan | None:
        if not (subject.inspection or subject.reason or self._is_ending):
            subject.begin(self._tool)
            self._changed[subject.number] = subject
        if subject.is_done or self._is_ending or not subject.inspection:
            return None
        try:
            plan = subject.inspection.plan(question.launch)
            if plan and plan.scratch_bytes and not (subject.recipe and len(plan.head) <= plan.scratch_bytes < 1 << 48):
                raise ValueError("its plan has no rewritten kernel, or no room")
        except Exception as error:
            self._lose(subject, explained(error))
            return None
        return plan

    def _on_begin(self, client: _Client, body: memoryview) -> None:
        (token, *_), _ = outcome_of(body)
        planned = client.planned[token]
        try:
            planned.inspection.begin(planned.question.launch)
        except Exception as error:
            planned.failure = explained(error)
        self._alone = client.connection.socket.fileno(), time.monotonic() + self._patience_s * _ISOLATION_SHARE
        client.connection.send_done()

    def _on_outcome(self, client: _Client, body: memoryview) -> None:
        (token, loss, error, waits, is_rewritten), parts = outcome_of(body)
        planned, outcome, log = client.planned.pop(token), Outcome(), ""
        for tag, index, data in parts:
            if tag == Piece.SCRATCH:
                outcome.scratch = data
            elif tag == Piece.LOG:
                log += str(data, "utf-8", "replace").strip("\0\n ")
            else:
                (outcome.before if tag == Piece.BEFORE else outcome.after)[index] = data
        planned.subject.instrumented += is_rewritten
        if loss in _LOSSES:
            why = _LOSSES[loss] + f" ({SYMBOLS['errors'].get(error, error)})" * bool(error)
            if loss == Loss.BUILD:
                why = planned.subject.reason = f"{why}\n{log[:_LONGEST_LOG]}".strip()
            self._lose(planned.subject, why)
        elif not loss:
            self._collect(planned, outcome)
        if self._alone and self._alone[0] == client.connection.socket.fileno():
            self._alone = None
        if waits:
            client.connection.send_done()

    def _collect(self, planned: _Planned, outcome: Outcome) -> None:
        subject, launch = planned.subject, planned.question.launch
        try:
            if not planned.failure:
                planned.inspection.collect(launch, outcome)
        except Exception as error:
            planned.failure = explained(error)
        if planned.failure:
            self._lose(subject, planned.failure)
            return
        subject.collected += 1
        self._changed[subject.number] = subject
        self._rows.append((subject.number, launch.pid, launch.number, planned.question.call_ticks))


_HANDLERS: dict[int, Callable[[Inspector, _Client, memoryview], None]] = {
    Message.KERNEL: Inspector._on_kernel,
    Message.EXPORT: Inspector._on_export,
    Message.LAUNCH: Inspector._on_launch,
    Message.BEGIN: Inspector._on_begin,
    Message.OUTCOME: Inspector._on_outcome,
}


def _main(folder: str, listener: str, patience_s: str, facts: str) -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)  # a tool that hangs must not outlive the recorder
    os.set_inheritable(int(listener), False)
    chosen = msgspec.json.decode(facts, type=ToolFacts)
    inspector = Inspector(chosen, Path(folder), socket.socket(fileno=int(listener)), float(patience_s))
    inspector.serve(until_readable=0)
    inspector.finish(may_use_device=bool(os.read(0, 1)))


if __name__ == "__main__":
    _main(*sys.argv[1:])
