"""Bounded reads from a file whose own offsets and sizes cannot be trusted."""

from __future__ import annotations

import io
import struct
from collections.abc import Iterator
from typing import IO, Any

MAX_TABLE = 64 << 20
"""The most that is read at once. The largest table in a CUDA torch is a fifth of this."""
MAX_NAME = 1 << 16


class Malformed(Exception):
    """The file is cut off or contradicts itself. The text says where."""


class BoundedReader:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.size = file.seek(0, io.SEEK_END)

    def read(self, offset: int, size: int, what: str) -> bytes:
        if offset < 0 or size < 0 or offset + size > self.size:
            raise Malformed(f"its {what} lies past the end of the file")
        if size > MAX_TABLE:
            raise Malformed(f"its {what} is larger than {MAX_TABLE >> 20} MB")
        self._file.seek(offset)
        data = self._file.read(size)
        if len(data) != size:
            raise Malformed(f"it ends inside its {what}")
        return data

    def unpack(self, layout: str, offset: int, what: str) -> tuple[Any, ...]:
        return struct.unpack(layout, self.read(offset, struct.calcsize(layout), what))

    def rows(self, layout: str, offset: int, count: int, what: str) -> Iterator[tuple[Any, ...]]:
        return struct.iter_unpack(layout, self.read(offset, count * struct.calcsize(layout), what))


class Strings:
    """A table of NUL-terminated names. Names may overlap, so what is taken out of it is limited too."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._budget = min(MAX_TABLE, 8 * len(data) + MAX_NAME)

    def at(self, offset: int) -> str:
        end = -1
        if 0 <= offset < len(self._data):
            end = self._data.find(b"\0", offset, offset + MAX_NAME)
        self._budget -= end - offset
        if end < 0 or self._budget < 0:
            raise Malformed("a name lies outside its string table")
        return self._data[offset:end].decode("utf-8", "replace")
