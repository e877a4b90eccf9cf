"""Times hardware event reports, the Summary pane and the critical path: `python -m benchmarks.reports FOLDER`.

Sums of counts are timed beside pandas' groupby on the same counts, already in a DataFrame. A stall is the longest
that the window's thread went without a turn of its event loop. Without a display, Qt paints offscreen.
"""

import argparse
import os
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PySide6.QtCore import QEventLoop, QTimer
from PySide6.QtWidgets import QApplication

from analyzer_gui.state.saved import Settings
from analyzer_gui.window import Window
from benchmarks.synthetic import cached
from trace_store import event_tables
from trace_store.analysis.events import EventCounts
from trace_store.data import TraceData
from trace_store.hardware_events import COUNT, Catalogue, EventKind, attach_events
from trace_store.model import rows
from trace_store.writer import TraceWriter

_KERNELS, _EVENTS, _CORES = 10, 50, 16


def _write_counts(path: Path, count: int) -> None:
    """Pass after pass, as they are collected."""
    launch, kernel, core = np.indices((count // (_KERNELS * _EVENTS * _CORES), _KERNELS, _CORES)).reshape(3, -1)
    draw = np.random.default_rng(0).integers
    kinds = [EventKind(name=f"stall {number}", group="stall", unit="cycles") for number in range(_EVENTS)]
    passes = (
        rows(COUNT, kernel=kernel, launch=launch + 1, event=event, core=core, value=draw(10**6, size=len(core)))
        for event in range(_EVENTS)
    )
    with TraceWriter(path.parent) as writer:
        attach_events(writer, Catalogue(kernels=[f"kernel {n}" for n in range(_KERNELS)], events=kinds), passes)
        writer.save(path, overwrite=True)


def _milliseconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return 1000 * (time.perf_counter() - began)


def _wait(title: str, start: Callable[[], object], done: Callable[[], object]) -> None:
    loop, ticking, turns = QEventLoop(), QTimer(interval=1), [time.perf_counter()]

    def tick() -> None:
        turns.append(time.perf_counter())
        if done():
            loop.quit()

    ticking.timeout.connect(tick)
    ticking.start()
    start()
    loop.exec()
    ticking.stop()
    print(f"{title}: {1000 * (turns[-1] - turns[0]):,.0f} ms, longest stall {1000 * np.diff(turns).max():.0f} ms")


def _open(path: Path) -> Window:
    window = Window(Settings(), remember=False)
    window.resize(1920, 1080)
    window.open(path)
    window.docks["Statistics"].raise_()
    window.show()
    for _ in range(5):
        QApplication.processEvents()
    return window


def _time_counts(path: Path) -> None:
    def sum_all() -> None:
        counts = EventCounts(data)
        for kernel in counts.kernels:
            counts.breakdown(kernel)

    data = TraceData.open(path)
    frame = event_tables.events(data)
    ours = min(_milliseconds(sum_all) for _ in range(3))
    group = lambda: frame.groupby(["kernel", "event", "core"], observed=True).value.sum()  # noqa: E731
    print(f"Sums of {len(frame):,} counts: {ours:.0f} ms; pandas {min(_milliseconds(group) for _ in range(3)):.0f} ms")
    window = _open(path)
    pane = window.hardware_events
    _wait("First table and chart", lambda: window.focus_pane(pane.title), lambda: pane.chart and pane.chart.bars.labels)
    _wait("Another kernel", lambda: pane.kernel.setCurrentIndex(1), lambda: pane.breakdown.kernel == "kernel 1")
    window.close()


def _time_summary(path: Path) -> None:
    window = _open(path)
    document, pane = window.document, window.summary
    title = f"Summary of {document.data.command_count:,} commands"
    _wait(title, lambda: window.focus_pane(pane.title), lambda: pane.summary or document.summary_problem)
    for shown in (False, True):
        document.show_path(shown)
        document.jump(document.view.viewport.whole)
        frames = []
        while document.span.length > 10_000:
            document.glide(document.view.viewport.zoomed(1.15, 0.4))
            frames.append(_milliseconds(QApplication.processEvents))
        print(f"Frames, path {'on' if shown else 'off'}: median {np.median(frames):.1f} ms, worst {max(frames):.1f} ms")
    window.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the synthetic traces are kept")
    parser.add_argument("--counts", type=float, default=1e7)
    parser.add_argument("--events", type=float, default=4.5e7, help="in the trace to explain; 0 skips it")
    options = parser.parse_args()
    if not os.environ.get("DISPLAY"):
        os.environ["QT_QPA_PLATFORM"] = "offscreen"
    QApplication(["gpulane"])
    if options.counts:
        _write_counts(options.folder / "counts.gpulane", int(options.counts))
        _time_counts(options.folder / "counts.gpulane")
    if options.events:
        _time_summary(cached(options.folder, int(options.events)))


if __name__ == "__main__":
    main()
