"""What bounds a program, and what a fix would gain. See docs/explain.md."""

from collections.abc import Mapping

from trace_store.analysis.explain.model import Analysis, Prediction
from trace_store.data import TraceData


def explain(
    data: TraceData, start_ns: int | None = None, end_ns: int | None = None, delimiter: str | None = None
) -> Analysis:
    """Of the whole trace by default. `delimiter` chooses the frames, as in `frames_of`."""
    raise NotImplementedError


def what_if(
    data: TraceData, speedups: Mapping[str, float], start_ns: int | None = None, end_ns: int | None = None
) -> Prediction:
    """`speedups` says how many times faster each kernel or transfer is, by name; `kernels` and `transfers` mean all."""
    raise NotImplementedError
