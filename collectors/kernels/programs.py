"""What a program was made from, and the sources behind binaries that programs have cached."""

import os
import re

import msgspec

from collectors.kernels.base import Rewritten, bytes_of
from collectors.kernels.channel import Part, packed
from collectors.kernels.disk_cache import DiskCache
from collectors.native.channel_wire import Piece


class Unit(msgspec.Struct):
    source: bytes
    options: bytes = b""
    headers: dict[bytes, bytes] = {}
    folder: bytes = b""
    built_ns: int = 0  # on CLOCK_REALTIME


class Program(msgspec.Struct):
    hash: int
    units: list[Unit] = []  # none unless all of it came as source
    link_options: bytes | None = None
    binary: bytes = b""
    is_il: bool = False
    is_recalled: bool = False

    def unit_of(self, kernel: str) -> Unit | None:
        """The one that defines it, as far as that shows without preprocessing."""
        name = re.escape(os.fsencode(kernel))
        for pattern in (rb"\b%s\s*\([^;{}]*\{" % name, rb"\b%s\b" % name, rb"kernel\b", b""):
            if found := [unit for unit in self.units if re.search(pattern, unit.source)]:
                return found[0]
        return None

    def recipe(self, replaced: Unit, rewritten: Rewritten) -> bytes:
        """The pieces from which the library builds the twin. Drivers print warnings, so there are to be none."""
        pieces = []
        for unit in self.units:
            source, options = unit.source, unit.options
            if unit is replaced:
                source, options = bytes_of(rewritten.source), os.fsencode(rewritten.options)
            # With the very options of the trial build, the driver finds that in its cache.
            pieces += [(Piece.SOURCE, source), (Piece.OPTIONS, options + b" -w" * (b"-w" not in options.split()))]
            for name, text in unit.headers.items():
                pieces += [(Piece.HEADER_NAME, name), (Piece.HEADER_TEXT, text)]
        return packed(pieces + ([] if self.link_options is None else [(Piece.LINK, self.link_options)]))


_SOURCES = DiskCache("sources", Program, most_bytes=256 << 20)


def program_of(parts: list[Part], program_hash: int, device: int) -> Program:
    """A binary that the program once took from the driver under gpulane comes back with its source and hash."""
    program, header_name = Program(program_hash), b""
    is_all_source = True
    for tag, index, view in parts:
        data = bytes(view)
        if tag == Piece.SOURCE:
            program.units.append(Unit(data.rstrip(b"\0")))
        elif tag in (Piece.BINARY, Piece.IL):
            is_all_source, program.is_il = False, tag == Piece.IL
            program.binary = data if index == device or not program.binary else program.binary
        elif tag == Piece.LINK:
            program.link_options = data
        elif tag == Piece.BUILT_BINARY and is_all_source:
            program.binary = data
        elif program.units:
            unit = program.units[-1]
            match tag:
                case Piece.OPTIONS:
                    unit.options = data
                case Piece.FOLDER:
                    unit.folder = data
                case Piece.BUILT_AT:
                    unit.built_ns = int.from_bytes(data, "little")
                case Piece.HEADER_NAME:
                    header_name = data
                case Piece.HEADER_TEXT:
                    unit.headers.setdefault(header_name, data.rstrip(b"\0"))
    if is_all_source:
        return program
    program.units = []
    if program.link_options is None and (recalled := _SOURCES.load(program.binary)):
        return msgspec.structs.replace(recalled, binary=program.binary, is_recalled=True)
    return program


def remember_source(binary: bytes, program: Program) -> None:
    """Failing here only leaves the next run without the source, and that run says so."""
    _SOURCES.store(binary, msgspec.structs.replace(program, binary=b""))
