"""What every benchmark needs: inputs, peers, and ways to run and time things."""

import json
import math
import multiprocessing
import os
import shlex
import statistics
import sys
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import psutil

HERE = Path(__file__).parent
TESTS = HERE.parent / "tests"
GPULANE = [sys.executable, "-m", "gpulane"]
# The Intercept Layer's quickest settings.
PEER_SETTINGS = {
    "CLI_ToolOverheadTiming": "0",
    "CLI_ChromeTraceBufferingBlockingCallFlush": "0",
    "CLI_ChromeTraceBufferSize": "2000000",
}

Result = TypeVar("Result")


class Unavailable(Exception):
    """This machine lacks what a benchmark needs."""


class Run(NamedTuple):
    seconds: float
    cpu_s: float  # of the whole process tree
    largest_mb: float  # the peak resident memory of its largest process
    total_mb: float  # the sum of its processes' peaks
    output: str

    @property
    def last_number(self) -> float:
        """Workloads print their own time last, which leaves out a tool's start."""
        return float(self.output.split()[-1])


class Device(NamedTuple):
    name: str
    platform: str
    is_gpu: bool


@dataclass
class Bench:
    folder: Path  # each part has an empty one
    kept: Path | None  # where generated inputs stay between runs
    device: Device
    scale: float
    seed: int
    repeats: int
    cliloader: Path | None
    perfetto: str | None

    def sized(self, usual: float) -> int:
        return max(1, round(usual * self.scale))

    @contextmanager
    def input(self, suffix: str, generate: Callable[..., None], *shape: object) -> Iterator[Path]:
        """The file that `generate(path, *shape, seed)` writes, in the page cache as far as it fits."""
        name = "-".join(map(str, (generate.__module__.rpartition(".")[2], *shape, self.seed)))
        path = (self.kept or self.folder) / f"{name}{suffix}"
        if not path.exists():
            fresh(generate, path, *shape, self.seed)
        with path.open("rb", buffering=0) as file:
            while file.readinto(_WARMING):
                pass
        try:
            yield path
        finally:
            if not self.kept:
                path.unlink()

    def compile(self, source: Path, *flags: object) -> Path:
        program = self.folder / source.stem
        run("cc", "-O2", *shlex.split(os.environ.get("CFLAGS", "")), source, "-o", program, *flags, "-lOpenCL")
        return program

    def check_device(self, name: str) -> None:
        """A C program, and the peer, can get another loader than Python does."""
        if name.strip() != self.device.name.strip():
            raise RuntimeError(f"it ran on {name}, not on {self.device.name}; choose the driver with OCL_ICD_VENDORS")

    def in_turns(self, cases: Mapping[str, Callable[[], Any]], repeats: int = 0) -> dict[str, Any]:
        """Each case's median, field by field for a tuple. They take turns, so that they share the machine's moods."""
        rounds = [{name: case() for name, case in cases.items()} for _ in range(repeats or self.repeats)]
        return {name: _median([results[name] for results in rounds]) for name in cases}

    def peer_command(self, output: Path) -> list[object]:
        return [self.cliloader, "-q", "-ccl", "-cdt", "--dump-dir", output]

    def ask_perfetto(self, trace: Path) -> dict[str, float]:
        """Its load_s, query_s and peak_mb, or NaN for each."""
        if not self.perfetto:
            return defaultdict(lambda: math.nan)
        return json.loads(run(*shlex.split(self.perfetto), trace).output)


_WARMING = bytearray(1 << 20)


def _median(results: list[Any]) -> Any:
    if isinstance(first := results[0], tuple):
        return type(first)(*(statistics.median_low(field) for field in zip(*results, strict=True)))
    return statistics.median(results)


def run(*command: object, watch: Callable[[psutil.Process], None] | None = None, **variables: object) -> Run:
    """`watch` is given the process four times a second."""
    environment = os.environ | PEER_SETTINGS | {name: str(value) for name, value in variables.items()}
    peaks: dict[int, int] = {}
    ended = threading.Event()

    def follow() -> None:
        while not ended.wait(0.25):
            with suppress(psutil.Error, OSError, IndexError):
                for one in (process, *process.children(recursive=True)):
                    peaks[one.pid] = memory_kb("VmHWM", one.pid)
                if watch:
                    watch(process)

    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        began = time.perf_counter()
        process = psutil.Popen([*map(str, command)], env=environment, stdout=output, stderr=errors)
        threading.Thread(target=follow, daemon=True).start()
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
        ended.set()
        process.poll()
        for file in (output, errors):
            file.seek(0)
        if status:
            raise RuntimeError(f"`{shlex.join(map(str, command))}` failed: {errors.read()[-1000:]}")
        total_kb = max(usage.ru_maxrss, sum(peaks.values()))
        return Run(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1e3, total_kb / 1e3, output.read())


def recording(trace: Path, *options: object) -> list[object]:
    return [*GPULANE, "record", "--force", "-o", trace, *options, "--"]


def fresh(function: Callable[..., Result], *arguments: object) -> Result:
    """Calls it in a new process, which has imported nothing else and holds no memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def seconds_of(work: Callable[..., object], *arguments: object) -> float:
    began = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - began


def memory_kb(field: str, pid: int | str = "self") -> int:
    return int(Path(f"/proc/{pid}/status").read_text().split(f"{field}:")[1].split()[0])


def bytes_in(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def first_device() -> Device:
    """The first GPU, or else the first device, as the workloads choose."""
    import pyopencl as cl

    try:
        devices = [device for platform in cl.get_platforms() for device in platform.get_devices()]
    except cl.Error:
        devices = []
    if not devices:
        return Device("No OpenCL device", "", False)
    device = max(devices, key=lambda device: bool(device.type & cl.device_type.GPU))
    return Device(device.name, device.platform.name, bool(device.type & cl.device_type.GPU))
