"""Finds the files that a program's source includes, without asking a device."""

import io
import os
import re
from contextlib import chdir, suppress
from pathlib import Path

from collectors.kernels.base import CannotInspect, Kernel, text_of
from collectors.kernels.rewrite.lexer import SPLICE, plain_lines, without_comments
from collectors.kernels.rewrite.options import split_options
from trace_store.errors import install_extra
from trace_store.units import format_bytes

SOURCE_NAME = "program.cl"
_MOST_BYTES = 64 << 20
_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include\b[ \t]*(?:["<]([^">\n\0]+)[">]|(\w))', re.MULTILINE)


def included_files(kernel: Kernel) -> dict[str, bytes]:
    """By absolute path. Every branch of an #if is followed, since another device may take another."""
    folders = [kernel.folder, *(kernel.folder / name for name in split_options(kernel.options).include_folders)]
    found: dict[str, bytes] = {}
    unread = [(kernel.folder, text) for text in (kernel.source, *kernel.headers.values())]
    room, has_expanded = _MOST_BYTES, False
    while unread:
        home, text = unread.pop()
        paths: list[Path] = []
        for name, is_computed in _INCLUDE.findall(without_comments(SPLICE.sub("", plain_lines(text)))):
            if not is_computed:
                paths += [folder / name for folder in (home, *folders)]
            elif not has_expanded:
                paths, has_expanded = paths + _opened_by_preprocessor(kernel, folders), True
        for path in paths:
            with suppress(OSError):
                if (key := os.path.normpath(path)) not in found and path.is_file():
                    if (room := room - path.stat().st_size) < 0:
                        raise CannotInspect(f"the files that it includes are over {format_bytes(_MOST_BYTES)}")
                    found[key] = path.read_bytes()
                    unread.append((path.parent, text_of(found[key])))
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
    with chdir(kernel.folder):
        preprocessor.parse(split_options(kernel.options).directives + plain_lines(kernel.source), SOURCE_NAME)
        preprocessor.write(io.StringIO())
    return [Path(opened.included_abspath) for opened in preprocessor.include_times if opened.depth]
