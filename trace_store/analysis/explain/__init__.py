"""What bounds a program, and what a fix would gain. See docs/explain.md.

The work is imported on first use, so that a window can name the result types without waiting for it.
"""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING

from trace_store.analysis.explain.model import Analysis, Prediction
from trace_store.data import TraceData
from trace_store.errors import GpulaneError
from trace_store.overview.lane_search import first_starting
from trace_store.units import format_bytes

if TYPE_CHECKING:
    from trace_store.analysis.explain.scene import Scene

_BYTES_A_SLICE = 64  # of memory, about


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

    return analyse(_scene(data, start_ns, end_ns), delimiter, with_path)


def what_if(
    data: TraceData, speedups: Mapping[str, float], start_ns: int | None = None, end_ns: int | None = None
) -> Prediction:
    """`speedups` says how many times faster each kernel or transfer is, by name; `kernels` and `transfers` mean all."""
    from trace_store.analysis.explain.prediction import predict

    return predict(_scene(data, start_ns, end_ns), speedups)


def _scene(data: TraceData, start_ns: int | None, end_ns: int | None) -> "Scene":
    from trace_store.analysis.explain.scene import Scene

    start = data.start_ns if start_ns is None else min(max(int(start_ns), data.start_ns), data.end_ns)
    end = data.end_ns if end_ns is None else min(max(int(end_ns), start), data.end_ns)
    count = int((first_starting(data, end) - first_starting(data, start)).sum())
    if count * _BYTES_A_SLICE > (memory := os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")):
        raise GpulaneError(
            f"explaining {count:,} events takes about {format_bytes(count * _BYTES_A_SLICE)} of memory, and this "
            f"machine has {format_bytes(memory)}; select a shorter range, or give --from and --to"
        )
    return Scene(data, start, end)
