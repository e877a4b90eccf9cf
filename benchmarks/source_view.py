"""Times the Source pane on a long source in which every line has counts. Needs no display."""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from analyzer_gui import lifecycle
from analyzer_gui.state.saved import Settings
from analyzer_gui.window import Window
from trace_store.data import TraceData
from trace_store.kernel_reports import REPORTS, Identity, KernelReport, Line, Place, SourceFile
from trace_store.writer import TraceWriter

_LINE = "    sum{0} += weights[(x + {0}) * width + y] * native_exp(-0.5f * distance);  /* tap {0} */\n"


def write_trace(path: Path, length: int) -> None:
    counts = np.random.default_rng(0).integers(1, 10**9, length).tolist()
    lines = [
        Line(place=Place(file=0, line=number), values={"cost": 9 * count, "count": count, "flops": 3 * count})
        for number, count in enumerate(counts, 1)
    ]
    files = [SourceFile(path="program.cl", text="".join(map(_LINE.format, range(length))))]
    with TraceWriter(path.parent) as writer:
        report = KernelReport(identity=Identity(name="long"), tool="hotspots", launches=1, files=files, lines=lines)
        writer.attach_document(REPORTS, [report])
        writer.save(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lines", type=int, default=20_000)
    length = parser.parse_args().lines
    application = lifecycle.start(offscreen=True)

    def milliseconds(work: Callable[..., object], *arguments: object) -> float:
        start = time.perf_counter()
        work(*arguments)
        for _ in range(2):
            application.processEvents()
        return 1000 * (time.perf_counter() - start)

    with tempfile.TemporaryDirectory() as folder:
        write_trace(path := Path(folder, "long.gpulane"), length)
        window = Window(Settings(), remember=False)
        window.resize(1600, 1000)
        window.show()
        pane = window.source
        milliseconds(window.focus_pane, pane.title)
        milliseconds(pane.enlarge.trigger)
        print(f"Opening: {milliseconds(window.tabs.show_trace, path, TraceData.open(path)):.0f} ms")
        places = np.random.default_rng(1).integers(0, length, 30).tolist()
        for title, move in (
            ("Scrolling", pane.view.verticalScrollBar().setValue),
            ("A rank", pane.side.ranking.choose),
        ):
            times = [milliseconds(move, place) for place in places]
            print(f"{title}: median {statistics.median(times):.0f} ms, worst {max(times):.0f} ms")
        window.close()


if __name__ == "__main__":
    main()
