"""Hardware events as a terminal table, JSON, an HTML table and plots."""

from pathlib import Path

from trace_store.data import TraceData


def report_events(
    data: TraceData, *, stem: Path, chosen: list[str], as_json: bool, table: bool, plots: bool, overwrite: bool
) -> None:
    """Prints the counts. `table` writes STEM.html, and `plots` STEM-KERNEL.png for each kernel."""
    raise NotImplementedError
