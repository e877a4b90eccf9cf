"""Other tools' files. A file to read is told by its content, and a file to write by its suffix."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from trace_store.data import TraceData
from trace_store.errors import GpulaneError
from trace_store.file import MAGIC
from trace_store.formats import ftrace, metric_csv, tabular
from trace_store.formats.chrome import reader as chrome_json
from trace_store.formats.chrome.exporter import write_json, write_json_gz
from trace_store.formats.source import Progress, Source
from trace_store.formats.ti import aet, dsptop
from trace_store.output import check_output, new_file
from trace_store.writer import TraceWriter

__all__ = ["EXPORT_SUFFIXES", "Progress", "check_export", "export", "import_file", "is_native"]


class _Reader(NamedTuple):
    title: str
    recognises: Callable[[bytes], bool]  # given the first bytes, already unpacked
    read: Callable[[Source, TraceWriter], None]


_READERS = [
    _Reader("Chrome trace JSON in UTF-8", chrome_json.recognises, chrome_json.read),
    _Reader("oneprof or unitrace metric CSV", metric_csv.recognises, metric_csv.read),
    _Reader("ftrace text", ftrace.recognises, ftrace.read),
    _Reader("TI's aetdata.txt", aet.recognises, aet.read),
    _Reader("a dsptop log", dsptop.recognises, dsptop.read),
]


_TRACE_WRITERS = {".gpulane": TraceData.copy_to, ".json": write_json, ".json.gz": write_json_gz}
_TABLE_WRITERS = {".csv": tabular.write_csv, ".parquet": tabular.write_parquet}
EXPORT_SUFFIXES = (*_TRACE_WRITERS, *_TABLE_WRITERS)
_READING_SHARE = 0.75  # of an import's time; sorting and overviews take the rest


def is_native(path: Path) -> bool:
    _check_input(path)
    with path.open("rb") as file:
        return file.read(len(MAGIC)) == MAGIC


def import_file(path: Path, output: Path, overwrite: bool = False, progress: Progress = lambda _: None) -> None:
    """Writes a .gpulane file. If `progress` raises, the import stops and leaves nothing behind."""
    _check_input(path)
    check_output(output, overwrite)
    with path.open("rb") as file:
        source = Source(path, file, lambda share: progress(_READING_SHARE * share))
        if not source.head:
            raise source.refusal("is empty")
        reader = next((reader for reader in _READERS if reader.recognises(source.head)), None)
        if reader is None:
            known = ", ".join(reader.title for reader in _READERS)
            raise source.refusal(f"is not in a format that gpulane reads: .gpulane or, plain or gzipped, {known}")
        with TraceWriter(output.parent) as writer:
            reader.read(source, writer)
            for diagnostic in source.diagnostics():
                writer.diagnose(diagnostic)
            writer.save(output, overwrite)
    progress(1.0)


def check_export(path: Path, overwrite: bool = False, table: tabular.Table | None = None) -> str:
    """Fails early for what `export` would refuse. Returns the suffix that picks the format."""
    suffix = next((suffix for suffix in EXPORT_SUFFIXES if path.name.lower().endswith(suffix)), None)
    if suffix is None:
        raise GpulaneError(f"{path} must end in one of {', '.join(EXPORT_SUFFIXES)}")
    if table and suffix not in _TABLE_WRITERS:
        raise GpulaneError(f"a {suffix} file holds the whole trace; only CSV and Parquet take one table")
    if suffix == ".parquet":
        tabular.require_pyarrow()
    check_output(path, overwrite)
    return suffix


def export(
    data: TraceData,
    path: Path,
    overwrite: bool = False,
    progress: Progress = lambda _: None,
    table: tabular.Table | None = None,
) -> None:
    """CSV and Parquet hold one table, by default the main one. If `progress` raises, nothing is left behind."""
    suffix = check_export(path, overwrite, table)
    if suffix.startswith(".json") and not data.tracks and tabular.main_table(data) == "events":
        raise GpulaneError("the trace has counts but no times, so its JSON would be empty; write .csv or .parquet")
    with new_file(path, overwrite) as temporary:
        if suffix in _TABLE_WRITERS:
            _TABLE_WRITERS[suffix](tabular.blocks(data, table or tabular.main_table(data), progress), temporary)
        else:
            _TRACE_WRITERS[suffix](data, temporary, progress)
    progress(1.0)


def _check_input(path: Path) -> None:
    if path.is_dir():
        raise GpulaneError(f"{path} is a folder, not a trace")
    if not path.exists():
        raise GpulaneError(f"{path} does not exist")
    if not path.is_file():
        raise GpulaneError(f"{path} is not a regular file; save the trace to a file first")
