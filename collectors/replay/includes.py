"""Finds the files that a program's source includes, and lays them out again on another machine."""

import io
import os
import re
from contextlib import chdir, suppress
from pathlib import Path
from typing import NamedTuple

from collectors.kernels.base import CannotInspect, Kernel
from trace_store.captured_launches import Program, contents
from trace_store.data import TraceData
from trace_store.errors import GpulaneError, install_extra
from trace_store.units import format_bytes

SOURCE_NAME = "program.cl"
_FILES, _HEADERS = "include", "headers"
_MOST_BYTES = 64 << 20
_INCLUDE = re.compile(rb'^[ \t]*#[ \t]*include\b[ \t]*(?:["<]([^">\n\0]+)[">]|(\w))', re.MULTILINE)
_WORD = r'("[^"]*"|\S+)'
_FOLDER_OPTION = re.compile(rf"(?<!\S)(-I\s*){_WORD}")
_DEFINITION = re.compile(rf"(?<!\S)(-D\s*\w+=){_WORD}")
# Drivers refuse each other's.
_VENDOR_OPTION = re.compile(r"(?<!\S)-(?:cl-)?(?:nv|intel|amd|arm|qcom)-\S+")


class Buildable(NamedTuple):
    """The driver must be asked from inside `folder`."""

    code: bytes
    options: str
    folder: Path
    linked: list["Buildable"]
    link_options: str


def included_files(kernel: Kernel, source: bytes) -> dict[str, bytes]:
    """By absolute path. Every branch of an #if is followed, since another device may take another."""
    folders = [kernel.folder, *(kernel.folder / name.strip('"') for _, name in _FOLDER_OPTION.findall(kernel.options))]
    found: dict[str, bytes] = {}
    unread = [(kernel.folder, text) for text in (source, *map(os.fsencode, kernel.headers.values()))]
    room, has_expanded = _MOST_BYTES, False
    while unread:
        home, text = unread.pop()
        paths: list[Path] = []
        for name, is_computed in _INCLUDE.findall(text):
            if not is_computed:
                paths += [folder / os.fsdecode(name) for folder in (home, *folders)]
            elif not has_expanded:
                paths, has_expanded = paths + _opened_by_preprocessor(kernel, folders), True
        for path in paths:
            with suppress(OSError):
                if (key := os.path.normpath(path)) not in found and path.is_file():
                    if (room := room - path.stat().st_size) < 0:
                        raise CannotInspect(f"the files that it includes are over {format_bytes(_MOST_BYTES)}")
                    found[key] = path.read_bytes()
                    unread.append((path.parent, found[key]))
    return found


def _opened_by_preprocessor(kernel: Kernel, folders: list[Path]) -> list[Path]:
    """For an #include whose name comes from a macro."""
    try:
        import pcpp
    except ModuleNotFoundError:
        raise CannotInspect(f"it includes a file through a macro, which needs: {install_extra('kernels')}") from None

    preprocessor = pcpp.Preprocessor()
    preprocessor.on_error = lambda *_: None
    preprocessor.on_directive_unknown = lambda *_: True
    preprocessor.assume_encoding = "latin-1"
    for folder in folders:
        preprocessor.add_path(str(folder))
    for name, value in re.findall(rf"(?<!\S)-D\s*(\w+)(?:={_WORD})?", kernel.options):
        preprocessor.define(f"{name} {value or 1}")
    with chdir(kernel.folder):
        preprocessor.parse(kernel.source, SOURCE_NAME)
        preprocessor.write(io.StringIO())
    return [Path(opened.included_abspath) for opened in preprocessor.include_times if opened.depth]


class Layout:
    """A program's files in a folder. They keep their places under the deepest folder that held them all."""

    def __init__(self, program: Program, folder: Path) -> None:
        self._program, self._folder = program, folder
        self._holders = {str(parent) for path in program.included for parent in (Path(path), *Path(path).parents)}
        searched = (self._absolute(name) for _, name in _FOLDER_OPTION.findall(program.options))
        parents = (str(Path(path).parent) for path in program.included)
        self._root = os.path.commonpath([program.folder, *self._holders.intersection(searched), *parents])
        self._working = self._place(program.folder) if program.included else folder
        self._linked = [Layout(unit, folder / f"linked-{number}") for number, unit in enumerate(program.linked, 1)]

    def write(self, data: TraceData) -> None:
        program, folder = self._program, self._folder
        files = {folder / SOURCE_NAME: program.code}
        files |= {self._place(path): content for path, content in program.included.items()}
        for name, content in program.headers.items():
            if not (path := Path(os.path.normpath(folder / _HEADERS / name))).is_relative_to(folder) or "\0" in name:
                raise GpulaneError(f"the header {name!r} has a name that leads out of its folder")
            files[path] = content
        for path, content in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(contents(data, content).data)
        for unit in self._linked:
            unit.write(data)

    def buildable(self, is_same_platform: bool) -> Buildable:
        """Points the options, and absolute #include names, at the folder's files. It changes those that have any."""
        program, main = self._program, self._folder / SOURCE_NAME
        self._working.mkdir(parents=True, exist_ok=True)
        for path in (main, *map(self._place, program.included)) if program.included else ():
            path.write_bytes(_INCLUDE.sub(self._moved_include, path.read_bytes()))
        options = _DEFINITION.sub(self._moved_option, _FOLDER_OPTION.sub(self._moved_option, program.options))
        if program.headers:
            options = f"-I {os.path.relpath(self._folder / _HEADERS, self._working)} {options}"
        options += " -I ." * bool(program.included)
        options = options if is_same_platform else _VENDOR_OPTION.sub("", options)
        linked = [unit.buildable(is_same_platform) for unit in self._linked]
        return Buildable(main.read_bytes(), options, self._working, linked, program.link_options)

    def _absolute(self, name: str) -> str:
        return os.path.normpath(Path(self._program.folder, name.strip('"')))

    def _place(self, path: str) -> Path:
        return Path(os.path.normpath(self._folder / _FILES / os.path.relpath(path, self._root)))

    def _moved_option(self, found: re.Match[str]) -> str:
        is_path = found.re is _FOLDER_OPTION or found[2].strip('"').startswith("/")
        if not is_path or (path := self._absolute(found[2])) not in self._holders:
            return found[0]
        near = os.path.relpath(self._place(path), self._working)  # so that the driver's cache knows it next time
        return found[1] + (f'"{near}"' if found[2].startswith('"') else near)

    def _moved_include(self, found: re.Match[bytes]) -> bytes:
        if (path := os.path.normpath(os.fsdecode(found[1] or b""))) not in self._program.included:
            return found[0]
        return b'#include "%s"' % bytes(self._place(path))
