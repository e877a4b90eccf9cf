"""The trace that `gpulane.open` returns."""

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec
import pandas as pd

from trace_store import kernel_tables, tables
from trace_store.analysis.comparison import Change, compare
from trace_store.analysis.explain import explain, what_if
from trace_store.analysis.explain.model import Cause, Explanation, Prediction
from trace_store.analysis.metrics import Reading, energy, kernel_metrics, metrics_during
from trace_store.data import TraceData
from trace_store.errors import GpulaneError
from trace_store.kernel_results import KernelResult, results_of
from trace_store.model import Array


class Trace:
    """Times are int64 nanoseconds on one axis. Tables of intervals are indexed by slice number."""

    def __init__(self, data: TraceData) -> None:
        self._data = data
        self.start_ns = data.start_ns
        self.end_ns = data.end_ns
        self.info = dict(data.manifest.info)

    def slices(self) -> pd.DataFrame:
        """One row per interval on any track."""
        return tables.slices(self._data)

    def calls(self) -> pd.DataFrame:
        """One row per host API call."""
        return tables.calls(self._data)

    def commands(self) -> pd.DataFrame:
        """One row per device command."""
        return tables.commands(self._data)

    def packets(self) -> pd.DataFrame:
        """One row per DMA packet."""
        return tables.packets(self._data)

    def frames(self, delimiter: str | None = None) -> pd.DataFrame:
        """One row per frame. With a delimiter, a frame ends at each call, task or kernel of that name."""
        return tables.frames(self._data, delimiter)

    def counters(self) -> pd.DataFrame:
        """One row per metric sample."""
        return tables.counters(self._data)

    def flows(self) -> pd.DataFrame:
        """One row per arrow."""
        return tables.flows(self._data)

    def markers(self) -> pd.DataFrame:
        """One row per instant."""
        return tables.markers(self._data)

    def diagnostics(self) -> pd.DataFrame:
        """One row per thing lost or unavailable."""
        return tables.diagnostics(self._data)

    def kernels(self) -> pd.DataFrame:
        """One row per kernel that `gpulane kernels` saw, with its totals or the reason why it ran as it is."""
        return kernel_tables.kernels(self._data)

    def lines(self) -> pd.DataFrame:
        """One row per instrumented source line."""
        return kernel_tables.lines(self._data)

    def blocks(self) -> pd.DataFrame:
        """One row per counted block."""
        return kernel_tables.blocks(self._data)

    def faults(self) -> pd.DataFrame:
        """One row per race, overrun or poor access pattern."""
        return kernel_tables.faults(self._data)

    def kernel_results(self, kernel: str | None = None) -> list[KernelResult]:
        """For each launch, the buffers that a routine filled, or the address trace."""
        return results_of(self._data, kernel)

    def events(self) -> pd.DataFrame:
        """One row per hardware event count."""
        return tables.events(self._data)

    def statistics(
        self, start_ns: int | None = None, end_ns: int | None = None, filters: Iterable[str] = ()
    ) -> dict[str, pd.DataFrame]:
        """The tables of `gpulane stats` ("kernels", "calls" and so on) for a range; by default, the whole trace."""
        return tables.statistics(self._data, *self._range(start_ns, end_ns), filters)

    def explain(self, start_ns: int | None = None, end_ns: int | None = None) -> Explanation:
        """What `gpulane explain` says of a range: `bound_by`, `split`, `findings` and so on."""
        return explain(self._data, *self._range(start_ns, end_ns)).explanation

    def critical_path(self, start_ns: int | None = None, end_ns: int | None = None) -> pd.DataFrame:
        """One row per stretch of the critical path. Together they tile the range."""
        return self._segments(explain(self._data, *self._range(start_ns, end_ns)).path)

    def idle_gaps(self, start_ns: int | None = None, end_ns: int | None = None) -> pd.DataFrame:
        """One row per gap in which a device was idle, with its cause and the slice that ran next."""
        return self._segments(explain(self._data, *self._range(start_ns, end_ns)).gaps)

    def what_if(
        self, speedups: Mapping[str, float], start_ns: int | None = None, end_ns: int | None = None
    ) -> Prediction:
        """The modelled wall time if these kernels or transfers were so many times faster."""
        return what_if(self._data, speedups, *self._range(start_ns, end_ns))

    def compare(self, baseline: "Trace", per_event: bool = False) -> pd.DataFrame:
        """One row per kernel, transfer, call and task, with its change since the baseline."""
        changes = compare([baseline._data], [self._data], per_event).changes
        frame = pd.DataFrame(map(msgspec.structs.astuple, changes), columns=list(Change.__struct_fields__))
        return frame.astype({"change": float, "noise": float})

    def metrics(self, slice_number: int) -> pd.DataFrame:
        """One row per counter of the device, with its mean during one command, given by its index in `commands()`."""
        if not 0 <= slice_number < len(self._data.start):
            raise IndexError(f"the trace has no slice {slice_number}")
        return self._readings(metrics_during(self._data, slice_number))

    def kernel_metrics(self, start_ns: int | None = None, end_ns: int | None = None) -> pd.DataFrame:
        """One row per kernel name and counter of its device, with the mean during its launches in a range."""
        found = kernel_metrics(self._data, *self._range(start_ns, end_ns))
        frame = self._readings([reading for readings in found.values() for reading in readings])
        frame.insert(0, "kernel", pd.Series([self._data.names[name] for name in found for _ in found[name]], dtype=str))
        return frame

    def energy(self, start_ns: int | None = None, end_ns: int | None = None) -> pd.DataFrame:
        """One row per power track, with its joules in a range."""
        return self._readings(energy(self._data, *self._range(start_ns, end_ns)))

    def details(self, slice_number: int) -> dict[str, Any]:
        """The arguments of one slice, given by its index in `slices()`, `calls()`, `commands()` or `packets()`."""
        return self._data.details[self._data.detail[slice_number]]

    def _range(self, start_ns: int | None, end_ns: int | None) -> tuple[int, int]:
        if start_ns is not None and end_ns is not None and end_ns < start_ns:
            raise GpulaneError(f"the range ends at {end_ns} ns, before its start at {start_ns} ns")
        start = self.start_ns if start_ns is None else max(int(start_ns), self.start_ns)
        return start, self.end_ns if end_ns is None else min(int(end_ns), self.end_ns)

    def _segments(self, segments: Array) -> pd.DataFrame:
        paths = [*map(self._data.track_path, range(len(self._data.tracks))), ""]
        columns = {
            "start_ns": segments["start"],
            "end_ns": segments["end"],
            "cause": tables.labels([cause.key for cause in Cause], segments["cause"]),
            "track": tables.labels(paths, segments["track"] % len(paths)),
            "slice": pd.arrays.IntegerArray(segments["row"].copy(), segments["row"] < 0),
        }
        return pd.DataFrame(columns)

    def _readings(self, readings: list[Reading]) -> pd.DataFrame:
        records = [(self._data.track_path(reading.track), *reading[1:]) for reading in readings]
        types = {"track": "str", "metric": "str", "unit": "str", "value": "float64", "estimate": "bool"}
        return pd.DataFrame(records, columns=list(types)).astype(types)
