"""How Kineto, rocprof and the Intercept Layer for OpenCL say that a slice is an API call or ran on a GPU."""

import re
from enum import IntEnum

import msgspec
import numpy as np

from trace_store.arrays import ints
from trace_store.formats.chrome.arguments import listed
from trace_store.formats.chrome.events import Scalar, id_numbers, identity
from trace_store.model import NO_TIME, Category, Ints


class Dialect(IntEnum):
    """What a thread's slices are taken for."""

    BY_CAT = 0  # Kineto's `cat` tells, or else they are plain tasks
    ROCPROF_API = 1
    ROCPROF_DEVICE = 2
    INTERCEPT_HOST = 3
    INTERCEPT_DEVICE = 4
    OWN = 5
    ASYNC = 6  # not a thread's at all


class Place(IntEnum):
    """Which of a thread's tracks a slice goes on."""

    HOST = 0
    QUEUE = 1
    BESIDE_QUEUE = 2  # under the device, but not work that keeps it busy


_KINETO_CALLS = {"runtime", "cuda_runtime", "cuda_driver", "xpu_runtime", "xpu_driver", "mtia_runtime"}
_KINETO_BESIDE = {"gpu_user_annotation", "cuda_sync"}
_KINETO_COMMANDS = {"kernel": Category.KERNEL, "gpu_memset": Category.FILL, "memset": Category.FILL}
_KINETO_COPIES = {"gpu_memcpy", "memcpy"}
_ROCPROF_API = re.compile(r"CPU (HIP|HSA|KFD) API")
_ROCPROF_DEVICE = re.compile(r"GPU\d+|COPY")
_ROCPROF_COMMANDS = {"FillBuffer": Category.FILL, "Marker": Category.MARKER, "<barrier packet>": Category.BARRIER}
_ROCPROF_COPY = re.compile(r"Copy(Host|Device)To(Host|Device)\w*|async-copy.*")
_OPENCL_CALL = re.compile(r"cl[A-Z]")
_OPENCL_COMMANDS = {
    "Read": Category.READ, "Write": Category.WRITE, "Unmap": Category.UNMAP, "Migrate": Category.MIGRATE,
    "Map": Category.MAP, "Fill": Category.FILL, "Memset": Category.FILL, "Copy": Category.COPY,
    "Memcpy": Category.COPY, "Marker": Category.MARKER, "Barrier": Category.BARRIER, "Kernel": Category.KERNEL,
}  # fmt: skip
INTERCEPT_MARK = "clintercept_start_time"
INTERCEPT_QUEUE = re.compile(r"(?P<queue>(?:IOQ|OOQ) \S+) (?P<device>.+?) \(CL_DEVICE_TYPE[^)]*\)(?P<rest>.*)")


def dialect_of(process_name: str, intercepted: bool, tid: int | str) -> Dialect:
    if intercepted:  # its queues have tids such as 1.1, or a kernel's name
        return Dialect.INTERCEPT_HOST if isinstance(tid, int) else Dialect.INTERCEPT_DEVICE
    if _ROCPROF_API.fullmatch(process_name):
        return Dialect.ROCPROF_API
    return Dialect.ROCPROF_DEVICE if _ROCPROF_DEVICE.fullmatch(process_name) else Dialect.BY_CAT


def classify(dialect: Dialect, cat: str, name: str) -> tuple[str, Category, Place]:
    match dialect:
        case Dialect.ASYNC:
            return name, Category.TASK, Place.HOST
        case Dialect.OWN:
            return name, Category.__members__.get(cat.upper(), Category.TASK), Place.HOST
        case Dialect.ROCPROF_API:
            return name, Category.CALL, Place.HOST
        case Dialect.ROCPROF_DEVICE if _ROCPROF_COPY.fullmatch(name):
            return name, _direction(name), Place.QUEUE
        case Dialect.ROCPROF_DEVICE:
            return name, _ROCPROF_COMMANDS.get(name, Category.KERNEL), Place.QUEUE
        case Dialect.INTERCEPT_HOST:
            return name, Category.CALL if _OPENCL_CALL.match(name) else Category.TASK, Place.HOST
        case Dialect.INTERCEPT_DEVICE if name.endswith((" (Queued)", " (Submitted)")):
            return name, Category.TASK, Place.BESIDE_QUEUE
        case Dialect.INTERCEPT_DEVICE:
            return name.removesuffix(" (Execution)"), _opencl_command(name), Place.QUEUE
    cat = cat.lower()
    if cat in _KINETO_COPIES:
        return name, _direction(name), Place.QUEUE
    if cat in _KINETO_COMMANDS:
        return name, _KINETO_COMMANDS[cat], Place.QUEUE
    if cat == "gpu_user_annotation":  # it repeats a task's name, and statistics would add the two up
        name += " (GPU)"
    category = Category.CALL if cat in _KINETO_CALLS else Category.TASK
    return name, category, Place.BESIDE_QUEUE if cat in _KINETO_BESIDE else Place.HOST


def _direction(name: str) -> Category:
    if re.search(r"Hto[DA]|HostToDevice|[HM]2D", name):
        return Category.WRITE
    return Category.READ if re.search(r"[DA]toH|DeviceToHost|D2[HM]", name) else Category.COPY


def _opencl_command(name: str) -> Category:
    if not name.startswith("clEnqueue"):
        return Category.KERNEL
    function = name.partition("(")[0]
    return next((category for word, category in _OPENCL_COMMANDS.items() if word in function), Category.OTHER)


class _Facts(msgspec.Struct, gc=False):
    correlation: Scalar = None  # Kineto
    id: Scalar = None  # the Intercept Layer
    bytes: Scalar = 0


_FACTS = msgspec.json.Decoder(list[_Facts])


def correlations_and_bytes(words: Ints, offsets: Ints) -> tuple[Ints, Ints]:
    """From the packed args of calls and commands: the id that ties them, or NO_TIME, and the bytes moved, or 0."""
    ids, sizes, has_args = np.full(len(offsets), NO_TIME), np.zeros(len(offsets), np.int64), offsets >= 0
    facts = _facts(words, offsets[has_args])
    stated = [
        fact.correlation if fact.correlation is not None else NO_TIME if fact.id is None else fact.id for fact in facts
    ]
    ids[has_args] = id_numbers(stated)
    sizes[has_args] = ints([_size(fact.bytes) if fact.bytes else 0 for fact in facts])
    return ids, sizes


def _size(stated: Scalar) -> int:
    size = identity(stated)
    return size if isinstance(size, int) and 0 <= size < 2**63 else 0


def _facts(words: Ints, offsets: Ints) -> list[_Facts]:
    try:
        return _FACTS.decode(listed(words, offsets))
    except msgspec.ValidationError:
        halves = np.array_split(offsets, 2)
        return [_Facts()] if len(offsets) == 1 else _facts(words, halves[0]) + _facts(words, halves[1])
