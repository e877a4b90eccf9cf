"""Keeps events' `args` as details, as the text that they came in."""

import struct
from collections.abc import Sequence

import numpy as np
from msgspec import Raw

from trace_store.arrays import ints
from trace_store.details import JSON_LAYOUT, json_entries
from trace_store.formats.chrome.events import picked
from trace_store.formats.chrome.structure import MOST_NESTING, Refusal, check_nesting
from trace_store.model import Array, Ints
from trace_store.writer import TraceWriter

_SHORTEST = len('{"":0}')  # anything shorter is empty, or null


def pack(texts: list[Raw], wanted: Array) -> tuple[Ints, Ints]:
    """Entries for those that are wanted and not empty, and each one's offset, or -1."""
    sizes = ints([*map(len, texts)])
    for index in np.flatnonzero(sizes > 2 * MOST_NESTING).tolist():
        check_nesting(bytes(texts[index]))
    offsets = np.full(len(texts), -1)
    kept = np.flatnonzero(wanted & (sizes >= _SHORTEST))
    words, offsets[kept] = json_entries(picked(texts, kept), sizes[kept])
    return words, offsets


def unpacked(words: Ints, offsets: Ints) -> list[bytes]:
    """The texts that `pack` was given."""
    if not len(words):
        return [b"{}"] * len(offsets)
    heap, firsts = words.tobytes(), 8 * offsets + 8
    stops = np.where(offsets < 0, firsts, firsts + (words[offsets] >> 32))
    return [heap[first:stop] or b"{}" for first, stop in zip(firsts.tolist(), stops.tolist(), strict=True)]


def merged(writer: TraceWriter, begins: Array, ends: Array) -> Ints:
    """The details of slices whose begin and end may both have some. The end's win."""
    offsets: Ints = np.maximum(begins, ends)
    if len(both := np.flatnonzero((begins != 0) & (ends != 0))):
        with writer.details_so_far() as details:
            pairs = zip(begins[both].tolist(), ends[both].tolist(), strict=True)
            texts = [_merged(details.payload(begin)[1], details.payload(end)[1]) for begin, end in pairs]
        offsets[both] = writer.details.add_json(texts)
    return offsets


def _merged(begin: bytes, end: bytes) -> bytes:
    members = [text[1:-1].strip() if text[0] == ord("{") else b'"value":' + text for text in (begin, end)]
    return b"{" + b",".join(filter(None, members)) + b"}"


def add_own(writer: TraceWriter, entry: Sequence[int]) -> int:
    """Takes a `gpulane_detail`: a layout and its words."""
    layout, *words = entry
    try:
        if not JSON_LAYOUT < layout < len(writer.manifest.layouts):
            raise ValueError
        return writer.details.add_words(ints([layout | 8 * len(words) << 32, *words]))
    except (ValueError, struct.error) as error:
        raise Refusal('has a "gpulane_detail" out of range') from error
