"""Reading a file while it is still being downloaded, so that a large wheel is unpacked by the time that it is here."""

from __future__ import annotations

import io
import os
import threading
from dataclasses import dataclass, field
from pathlib import Path

from wheelfit.network.ranges import RemoteFile

_FAR = 2 << 20
_MOST_AHEAD = 8 << 20


class StaleRead(Exception):
    """What was read early cannot be trusted: the download failed, began anew, or has other bytes."""


@dataclass
class Progress:
    """How far one download has got. Readers wait on ``changed``."""

    changed: threading.Condition = field(default_factory=threading.Condition)
    part: Path | None = None
    done: int = 0
    restarted: bool = False
    ended: bool = False

    def advance(self, part: Path, done: int) -> None:
        with self.changed:
            self.restarted |= done < self.done
            self.part = part
            self.done = done
            self.changed.notify_all()

    def end(self) -> None:
        with self.changed:
            self.ended = True
            self.changed.notify_all()


class StreamingReader(io.RawIOBase):
    """A zip's directory and metadata lie far ahead, and are fetched by Range. The rest is waited for."""

    def __init__(self, remote: RemoteFile, progress: Progress) -> None:
        self._remote = remote
        self._progress = progress
        self._descriptor: int | None = None
        self._ahead: list[tuple[int, bytes]] = []

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._remote.tell()

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._remote.seek(offset, whence)

    def read(self, size: int = -1) -> bytes:
        progress = self._progress
        start = self.tell()
        end = self._remote.size if size < 0 else min(self._remote.size, start + size)
        if start >= end:
            return b""
        if start > progress.done + _FAR and sum(len(data) for _, data in self._ahead) < _MOST_AHEAD:
            self._ahead.append((start, self._remote.read(size)))
            return self._ahead[-1][1]
        with progress.changed:
            progress.changed.wait_for(lambda: progress.done >= end or progress.ended)
        if progress.done < end or progress.part is None:
            raise StaleRead
        if self._descriptor is None:
            self._descriptor = os.open(progress.part, os.O_RDONLY)
        self.seek(end)
        return os.pread(self._descriptor, end - start, start)

    def confirm(self, file: Path) -> None:
        """Verify that all that was read is what the finished, verified file holds."""
        with file.open("rb") as finished:
            same = all(os.pread(finished.fileno(), len(data), start) == data for start, data in self._ahead)
        if self._progress.restarted or not same or file.stat().st_size != self._remote.size:
            raise StaleRead

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None
