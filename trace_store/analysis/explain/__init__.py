"""What bounds a program, and what a fix would gain. See docs/explain.md.

The work is imported on first use, so that a window can name the result types without waiting for it.
"""

from collections.abc import Mapping

from trace_store.analysis.explain.model import Analysis, Prediction
from trace_store.data import TraceData


def explain(
    data: TraceData,
    start_ns: int | None = None,
    end_ns: int | None = None,
    delimiter: str | None = None,
    with_path: bool = True,
) -> Analysis:
    """Of the whole trace by default. `delimiter` chooses the frames, as in `frames_of`.

    The path and the gaps take several rows for each command, so a caller that shows neither can have them left empty.
    """
    from trace_store.analysis.explain.assembly import analyse

    return analyse(data, *_range(data, start_ns, end_ns), delimiter, with_path)


def what_if(
    data: TraceData, speedups: Mapping[str, float], start_ns: int | None = None, end_ns: int | None = None
) -> Prediction:
    """`speedups` says how many times faster each kernel or transfer is, by name; `kernels` and `transfers` mean all."""
    from trace_store.analysis.explain.prediction import predict

    return predict(data, *_range(data, start_ns, end_ns), speedups)


def _range(data: TraceData, start_ns: int | None, end_ns: int | None) -> tuple[int, int]:
    start = data.start_ns if start_ns is None else min(max(int(start_ns), data.start_ns), data.end_ns)
    return start, data.end_ns if end_ns is None else min(max(int(end_ns), start), data.end_ns)
