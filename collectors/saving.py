"""Turns a finished recording into the user's trace. As a program, it does that for a live session."""

import os
import shlex
import sys
from datetime import datetime
from itertools import count
from pathlib import Path

import msgspec

from collectors.launch import program_name
from collectors.origin import rank_in
from collectors.spool import spool_of
from trace_store.errors import GpulaneError
from trace_store.scratch import discard


def unused_name(folder: Path, command: list[str], taken: frozenset[Path] = frozenset()) -> Path:
    # The process id keeps apart recordings that begin together, as under one hotkey or mpirun.
    stem = f"{program_name(command) if command else 'machine'}-{datetime.now():%Y%m%d-%H%M%S}-{os.getpid()}"
    stem += "" if (rank := rank_in(os.environ)) is None else f"-rank{rank}"
    names = (folder / f"{stem}{f'-{number}' if number > 1 else ''}.gpulane" for number in count(1))
    return next(name for name in names if not (name in taken or name.exists() or spool_of(name).exists()))


def save(spool: Path, output: Path, overwrite: bool) -> list[str]:
    """Returns a summary, and then the warnings. If it fails, the records stay where they are."""
    from collectors.decode import save_trace  # the program need not wait for this import

    try:
        told = save_trace(spool, output, overwrite)
    except Exception as error:
        reason = error.strerror if isinstance(error, OSError) and error.strerror else error
        remedy = f"gpulane convert {shlex.quote(str(spool))} -o ELSEWHERE.gpulane"
        raise GpulaneError(f"cannot save the trace: {reason}. The records are kept: {remedy}") from error
    discard(spool)
    return told


if __name__ == "__main__":
    os.nice(5)  # the program may still be running
    try:
        sys.stdout.buffer.write(msgspec.json.encode(save(Path(sys.argv[1]), Path(sys.argv[2]), bool(sys.argv[3]))))
    except GpulaneError as failure:
        sys.exit(str(failure))
