"""NVIDIA's PTX, by the source line that each instruction came from, and what its assembler says of a kernel."""

import os
import posixpath
import re
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from trace_store.kernel_reports import Place

if TYPE_CHECKING:
    import pyopencl as cl

_FILE = re.compile(r'^\s*\.file\s+(\d+)\s+"([^"\n]*)"', re.MULTILINE)
_FUNCTION = re.compile(r"(?:\.\w+\s+)*\.(?:entry|func)\s+(?:\([^)]*\)\s*)?([\w$]+)")
_LOCATION = re.compile(r"\.loc\s+(\d+)\s+(\d+)\s+(\d+)(?:.*\binlined_at\s+(\d+)\s+(\d+)\s+(\d+))?")
_CALL = re.compile(r"(?:@\S+ )?call\S* (?:\([^)]*\), )?([\w$]+)")
_LABEL = re.compile(r"[\w$]+:")

_Location = tuple[int, int, int]  # a .file number, a line and a column


class Compiled(NamedTuple):
    ptx: str
    log: str


class Resources(NamedTuple):
    registers: int
    spilled_bytes: int


def compile_with_lines(device: "cl.Device", source: str, options: str, headers: dict[str, str]) -> Compiled:
    """For the device's process. The original source is built once more, so nothing of a tool is in it."""
    import pyopencl as cl

    with tempfile.TemporaryDirectory() as folder:
        for name, text in headers.items():
            if (path := Path(os.path.normpath(Path(folder, name)))).is_relative_to(folder):
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(text, "utf-8")
        named = '#line 1 "program.cl"\n' + source.removeprefix("\N{BYTE ORDER MARK}")
        program = cl.Program(cl.Context([device]), named)
        program.build([f"-I {folder}", options, "-nv-line-info", "-cl-nv-verbose"])
    log = program.get_build_info(device, cl.program_build_info.LOG)  # type: ignore[no-untyped-call]
    return Compiled(bytes(program.binaries[0]).decode(errors="replace"), log)


def resources_of(log: str, kernel: str) -> Resources | None:
    """From the assembler's own report, which has a part for each kernel."""
    own = log.partition(f"Compiling entry function '{kernel}'")[2].partition("Compiling entry function")[0]
    registers, spills = re.search(r"Used (\d+) registers", own), re.search(r"(\d+) bytes spill stores", own)
    return Resources(int(registers[1]), int(spills[1])) if registers and spills else None


def lines_of(ptx: str, kernel: str, paths: list[str]) -> dict[Place, list[str]]:
    """The instructions of a kernel and of what it calls. Those of a file not in `paths` go to the calling line."""
    files = {int(number): _index_of(path, paths) for number, path in _FILE.findall(ptx)}
    functions, found = _functions(ptx), defaultdict(list)
    reached = [kernel]
    for name in reached:
        place: Place | None = None
        places: dict[_Location, Place | None] = {}
        for statement in functions.get(name, []):
            if located := _LOCATION.match(statement):
                file, line, column, *caller = (int(number or 0) for number in located.groups())
                index = files.get(file)
                outer = places.get((caller[0], caller[1], caller[2]))
                # Line 0 is what the compiler made up or merged from several lines.
                place = places[file, line, column] = (
                    outer if index is None or not line else Place(file=index, line=line)
                )
            elif not statement.startswith("."):
                if (called := _CALL.match(statement)) and called[1] not in reached:
                    reached.append(called[1])
                if place:
                    found[place].append(statement)
    return dict(found)


def _index_of(path: str, paths: list[str]) -> int | None:
    """The compiler names a file as it found it, and a report as it was included."""
    tails = ["/" + re.sub(r"^(\.\./|/)+", "", posixpath.normpath(own)) for own in paths]
    whole = "/" + posixpath.normpath(path).lstrip("/")
    ending = [index for index, tail in enumerate(tails) if whole.endswith(tail) or tail.endswith(whole)]
    return min(ending, key=lambda index: abs(len(tails[index]) - len(whole)), default=None)


def _functions(ptx: str) -> dict[str, list[str]]:
    functions: dict[str, list[str]] = {}
    name, depth = "", 0
    for statement in _statements(ptx):
        if statement in ("{", "}"):
            depth += 1 if statement == "{" else -1
            name = name if depth else ""
        elif not depth and (heading := _FUNCTION.match(statement)):
            name = heading[1]
        elif depth and name:
            functions.setdefault(name, []).append(statement)
    return functions


def _statements(ptx: str) -> Iterator[str]:
    """Directives, braces and instructions, without labels. A call's many lines become one."""
    pending: list[str] = []
    for raw in ptx.splitlines():
        line = " ".join(raw.partition("//")[0].split())
        if not line or _LABEL.fullmatch(line):
            continue
        if pending or (_CALL.match(line + " name") and not line.endswith(";")):
            pending.append(line)
            if not line.endswith(";"):
                continue
            line, pending = " ".join(pending).replace("( ", "(").replace(" )", ")"), []
        opened, closed = line.startswith("{"), line.endswith("}")  # inline assembly has these on its own lines
        yield from ["{"] * opened + [*filter(None, [line[opened : len(line) - closed].strip()])] + ["}"] * closed
