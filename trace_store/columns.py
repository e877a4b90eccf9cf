"""Columns that grow on disk while a trace is being built, so that memory stays flat."""

import mmap
import os
import tempfile
import weakref
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from trace_store.model import Array


class ColumnFolder(Mapping[str, Array]):
    """Maps a column's name to a read-only view of what has been written so far."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._files: dict[str, IO[bytes]] = {}
        self._dtypes: dict[str, np.dtype[Any]] = {}
        self._maps: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()

    def declare(self, name: str, dtype: np.dtype[Any]) -> None:
        """Rows are cast to this type. A column that is not declared takes the type of its first rows."""
        if name not in self._files:
            self._files[name] = (self._folder / f"column-{len(self._files)}").open("w+b")
            self._dtypes[name] = dtype

    def append(self, name: str, values: Array) -> None:
        self.declare(name, values.dtype)
        self._files[name].write(np.ascontiguousarray(values, self._dtypes[name]).view(np.uint8).data)

    def write_at(self, name: str, row: int, values: Array) -> None:
        self._files[name].seek(row * self._dtypes[name].itemsize)
        self.append(name, values)

    def scratch_file(self) -> IO[bytes]:
        return tempfile.TemporaryFile(dir=self._folder)

    def take_file(self, name: str) -> tuple[IO[bytes], np.dtype[Any], int]:
        """Gives up a column as (its file, rewound; its type; its length). Closing the file frees the disk space."""
        file, dtype = self._files.pop(name), self._dtypes[name]
        length = file.seek(0, 2) // dtype.itemsize
        file.seek(0)
        Path(file.name).unlink()
        return file, dtype, length

    def release_pages(self) -> None:
        for mapping in self._maps:
            mapping.madvise(mmap.MADV_DONTNEED)

    def close(self) -> None:
        for file in self._files.values():
            # Closing the descriptor first discards what is buffered, which a full disk would refuse again.
            file.raw.close()  # type: ignore[attr-defined]
        self._files.clear()
        self._maps.clear()

    def __getitem__(self, name: str) -> Array:
        file = self._files[name]
        file.flush()
        if not os.fstat(file.fileno()).st_size:
            return np.empty(0, self._dtypes[name])
        self._maps.add(mapping := mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        return np.frombuffer(mapping, self._dtypes[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self._files)

    def __len__(self) -> int:
        return len(self._files)
