"""Standard input and output over several passes, kept as like those of a single run as can be."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress


@contextmanager
def rewinding_input() -> Iterator[None]:
    """Where standard input is a file, every pass reads the same."""
    place = None
    with suppress(OSError):
        place = os.lseek(0, 0, os.SEEK_CUR)
    yield
    if place is not None:
        os.lseek(0, place, os.SEEK_SET)


def is_input_piped() -> bool:
    with suppress(OSError):
        return stat.S_ISFIFO(os.fstat(0).st_mode)
    return False


def is_output_data() -> bool:
    """Whether standard output goes to a file or a pipe of its own, rather than among the messages."""
    with suppress(OSError):
        return not (os.isatty(1) or os.path.sameopenfile(1, 2))
    return False


@contextmanager
def output_to(descriptor: int) -> Iterator[None]:
    kept = os.dup(1)
    os.dup2(descriptor, 1)
    try:
        yield
    finally:
        os.dup2(kept, 1)
        os.close(kept)


@contextmanager
def discarding_output() -> Iterator[None]:
    with open(os.devnull, "wb") as nowhere, output_to(nowhere.fileno()):  # noqa: PTH123
        yield
