"""Running a program from a terminal: it gets its signals, and gpulane ends as it did."""

import os
import resource
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import NoReturn

import psutil

from collectors.live import protocol
from collectors.origin import named_for_rank
from collectors.recorder import Recorder, Request
from collectors.saving import save, unused_name
from gpulane.messages import say
from trace_store.errors import GpulaneError
from trace_store.output import check_output

_ENDING = (signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGHUP)
_PASSED_ON = (*_ENDING, signal.SIGUSR1, signal.SIGUSR2)
_WITNESS_SECONDS = 0.1  # also for a sender that goes through the processes one by one, as systemd does


@contextmanager
def passing_signals(
    send: Callable[[int], None], interrupt: Callable[[], None], shares_terminal: bool
) -> Iterator[None]:
    """Gives the program each signal that gpulane gets, unless it has had that signal already."""

    def pass_on(number: int, _: object) -> None:
        if number in _ENDING:
            interrupt()
        if not (witness and witness.has_had(number) and witness.has_company()):
            send(number)

    with ExitStack() as stack:
        witness = None
        with suppress(OSError):  # an image may have no shell
            witness = stack.enter_context(closing(_Witness())) if shares_terminal else None
        for number in _PASSED_ON:
            if signal.getsignal(number) != signal.SIG_IGN:
                stack.callback(signal.signal, number, signal.signal(number, pass_on))
        yield


class _Witness:
    """A signal does not say whether it went to the whole process group, as Ctrl+C does. An idle member of it can."""

    def __init__(self) -> None:
        self._start()

    def has_had(self, number: int) -> bool:
        shell = self._shell
        with suppress(subprocess.TimeoutExpired):
            shell.wait(_WITNESS_SECONDS)
            if shell is self._shell:  # or another signal's handler has replaced it meanwhile
                self.close()
                self._start()
        return shell.returncode in (number, -number)

    def has_company(self) -> bool:
        """Whether the program is still in the group. gpulane's other children have groups of their own."""
        for child in psutil.Process().children():
            with suppress(ProcessLookupError):
                if child.pid != self._shell.pid and os.getpgid(child.pid) == os.getpgrp():
                    return True
        return False

    def close(self) -> None:
        with self._shell:
            self._shell.kill()

    def _start(self) -> None:
        script = "".join(f"trap 'exit {number:d}' {number:d}; " for number in _PASSED_ON) + "read _"
        self._shell = subprocess.Popen(["/bin/sh", "-c", script], stdin=subprocess.PIPE, cwd="/", env={})


def trace_path(output: Path | None, command: list[str]) -> Path:
    """Where the trace of this program goes, given what -o said."""
    output = named_for_rank(output) if output else unused_name(Path(), command)
    if output.name.lower().endswith((".json", ".json.gz", ".csv", ".parquet")):
        raise GpulaneError(f"a recording is a .gpulane file; `gpulane convert` makes {output} from that")
    if output.exists() and (program := shutil.which(command[0])) and output.samefile(program):
        raise GpulaneError(f"{output} is the program itself; name the trace something else")
    return output


def record_and_wait(request: Request, output: Path) -> int:
    """Returns the program's exit status, or minus the signal that ended it."""
    check_output(output, request.overwrite)
    recorder = Recorder(request, say)
    with passing_signals(recorder.program.send, recorder.interrupt, shares_terminal=True):
        try:
            recorder.record()
            summary, *warnings = save(request.spool, output, request.overwrite)
            show(protocol.Saved(path=str(output), reason="", summary=summary, warnings=warnings))
            if recorder.program.poll() is None:
                say("waiting for the program to end")
        finally:
            status = recorder.program.wait()
    return status


def show(message: protocol.Message) -> None:
    """Puts what a session tells its clients on the terminal."""
    match message:
        case protocol.Output():
            with suppress(OSError):
                stream = sys.stderr if message.is_error else sys.stdout
                stream.buffer.write(message.data)
                stream.flush()
        case protocol.Saved():
            for warning in message.warnings:
                say(warning)
            say(f"saved {message.summary} to {message.path}")
        case protocol.Notice() | protocol.CaptureFailed():
            say(message.text)
        case protocol.Ended() if message.explanation:
            say(message.explanation)


def exit_as(status: int) -> NoReturn:
    """Shells and job schedulers tell a signal from an exit status, so the signal is repeated."""
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with suppress(OSError):  # SIGKILL has no handler to reset
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:  # its reader has gone, and Python would try again and exit with 120
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    sys.exit(status if status >= 0 else 128 - status)
