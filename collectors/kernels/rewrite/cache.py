"""Keeps rewrites on disk, until anything that went into them changes."""

import hashlib
from contextlib import suppress
from functools import cache
from pathlib import Path

import msgspec

from collectors.kernels.base import Kernel
from collectors.kernels.disk_cache import DiskCache
from collectors.kernels.rewrite.tables import Instrumented, Routine

# Drivers take build options, and which extensions to offer, from variables like these.
_DRIVER_VARIABLES = ("POCL_", "RUSTICL_", "OCLGRIND_", "AMD_OCL_", "CL_CONFIG_", "IGC_", "CLOVER_", "Override")


class _Entry(msgspec.Struct):
    included: dict[str, str]
    result: Instrumented


REWRITES = DiskCache("rewrites", _Entry, most_bytes=128 << 20)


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
    entry = REWRITES.load(_key(kernel, routine))
    return entry.result if entry and unchanged(entry.included) else None


def store(kernel: Kernel, routine: Routine, included: dict[str, str], result: Instrumented) -> None:
    REWRITES.store(_key(kernel, routine), _Entry(included, result))


def _key(kernel: Kernel, routine: Routine) -> bytes:
    return ascii((program_key(kernel), kernel.identity.name, routine)).encode()


@cache
def _own_code() -> list[str]:
    return [digest_of_file(path) for path in sorted(Path(__file__).parent.glob("*.py"))]
