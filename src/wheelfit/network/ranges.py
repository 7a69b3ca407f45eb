"""Reading parts of a remote file, so that a wheel's metadata costs kilobytes."""

from __future__ import annotations

import io
import re
from typing import TYPE_CHECKING

from wheelfit.network.client import Client

if TYPE_CHECKING:
    import httpx

_BLOCK = 1 << 17


class NoRanges(Exception):
    """The server will not send parts of this file."""


class _NotThisRange(NoRanges):
    """The server refused this range, but may send others."""


class RemoteFile(io.RawIOBase):
    """A seekable file for ``zipfile``. It starts by fetching the end, where a zip keeps its directory."""

    def __init__(self, client: Client, real_url: str, end: list[tuple[int, bytes]]) -> None:
        """Fetch the file's end, which ``end`` keeps for the next reader of the same file."""
        self._client = client
        self._real_url = real_url
        self._position = 0
        self._parts = list(end)
        if end:
            offset, data = end[0]
            self.size = offset + len(data)
        else:
            self.size = self._fetch_end()
        end[:] = self._parts[:1]

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self.size)[whence]
        if position < 0:
            raise OSError("seek before the start of the file")
        self._position = position
        return position

    def read(self, size: int = -1) -> bytes:
        start = self._position
        end = self.size if size < 0 else min(self.size, start + size)
        if start >= end:
            return b""
        data = self._from_fetched_parts(start, end)
        if data is None:
            self._fetch(f"{start}-{min(self.size, max(end, start + _BLOCK)) - 1}")
            data = self._from_fetched_parts(start, end)
        if data is None:
            raise NoRanges
        self._position = end
        return data

    def _from_fetched_parts(self, start: int, end: int) -> bytes | None:
        for offset, data in self._parts:
            if offset <= start and end <= offset + len(data):
                return data[start - offset : end - offset]
        return None

    def _fetch_end(self) -> int:
        try:
            return self._fetch(f"-{_BLOCK}")
        except _NotThisRange:  # some servers take a range only with its start
            size = self._fetch("0-0")
            self._parts = []
            return self._fetch(f"{max(0, size - _BLOCK)}-{size - 1}")

    def _fetch(self, span: str) -> int:
        """Fetch a range of bytes and keep it. Return the size of the whole file."""

        def read(response: httpx.Response) -> int:
            sent = re.fullmatch(r"bytes (\d+)-\d+/(\d+)", response.headers.get("Content-Range", ""))
            if response.status_code != 206 or not sent:
                if response.status_code in (400, 416, 501) or response.headers.get("Accept-Ranges") == "bytes":
                    raise _NotThisRange
                raise NoRanges
            self._parts = [*self._parts[-3:], (int(sent[1]), response.read())]
            return int(sent[2])

        return self._client.get(self._real_url, read, lambda: {"Range": f"bytes={span}", "Accept-Encoding": "identity"})
