"""Keeps rewrites on disk. Where that cannot be done, they are simply made again."""

import hashlib
import os
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

import msgspec
from platformdirs import user_cache_path

from collectors.kernels.base import Kernel
from collectors.kernels.rewrite.tables import Instrumented, Routine

MOST_BYTES = 128 << 20
# Drivers take build options, and which extensions to offer, from variables like these.
_DRIVER_VARIABLES = ("POCL_", "RUSTICL_", "OCLGRIND_", "AMD_OCL_", "CL_CONFIG_", "IGC_", "CLOVER_", "Override")


class _Entry(msgspec.Struct):
    included: dict[str, str]
    result: Instrumented


def digest_of_file(path: Path) -> str:
    """Empty unless it is a plain file that can be read."""
    with suppress(OSError, ValueError):
        if path.is_file():
            return hashlib.sha256(path.read_bytes()).hexdigest()
    return ""


def unchanged(included: dict[str, str]) -> bool:
    return all(digest_of_file(Path(path)) == digest for path, digest in included.items())


def compiler_key(kernel: Kernel) -> str:
    variables = sorted(pair for pair in kernel.environment.items() if pair[0].startswith(_DRIVER_VARIABLES))
    return ascii((kernel.device, variables))


def program_key(kernel: Kernel) -> str:
    parts = (compiler_key(kernel), kernel.source, kernel.options, kernel.headers, kernel.folder.absolute())
    return hashlib.sha256(ascii((_own_code(), parts)).encode()).hexdigest()


def load(kernel: Kernel, routine: Routine) -> Instrumented | None:
    with suppress(OSError, msgspec.DecodeError):
        path = _path(kernel, routine)
        entry = msgspec.msgpack.decode(path.read_bytes(), type=_Entry)
        if unchanged(entry.included):
            with suppress(OSError):
                os.utime(path)
            return entry.result
    return None


def store(kernel: Kernel, routine: Routine, included: dict[str, str], result: Instrumented) -> None:
    with suppress(OSError, UnicodeError):
        path = _path(kernel, routine)
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        data = msgspec.msgpack.encode(_Entry(included, result))
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
            file.write(data)
        Path(file.name).replace(path)
        room = MOST_BYTES
        for entry in sorted(os.scandir(path.parent), key=lambda entry: -entry.stat().st_mtime_ns):
            if (room := room - entry.stat().st_size) < 0:
                Path(entry).unlink()


def _path(kernel: Kernel, routine: Routine) -> Path:
    key = ascii((program_key(kernel), kernel.identity.name, routine))
    return user_cache_path("gpulane") / "rewrites" / hashlib.sha256(key.encode()).hexdigest()


@cache
def _own_code() -> list[str]:
    return [digest_of_file(path) for path in sorted(Path(__file__).parent.glob("*.py"))]
