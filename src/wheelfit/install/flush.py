"""Getting new files onto the disk, so that a power cut after a change cannot leave them empty."""

from __future__ import annotations

import errno
import os
import sys
import threading
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

_THREADS = 8
_SYNC_FILE_RANGE_WRITE = 2
_UNSUPPORTED = (errno.EINVAL, errno.ENOTSUP, errno.ENOENT)


class Flush:
    """Flushes files and their folders in the background, from the moment that it is made."""

    def __init__(self, files: Iterable[str], folders: Iterable[str]) -> None:
        paths = [*files, *folders]
        self._cancelled = threading.Event()
        self._pool = ThreadPoolExecutor(_THREADS)
        self._parts = [self._pool.submit(self._flush_each, paths[start::_THREADS]) for start in range(_THREADS)]
        if os.name == "nt":  # a library that the proof has loaded cannot be opened for writing there
            self.wait()

    def wait(self) -> None:
        """Return once all is on the disk. Raises OSError if something could not be written."""
        for part in self._parts:
            part.result()

    def close(self) -> None:
        self._cancelled.set()
        self._pool.shutdown()

    def _flush_each(self, paths: list[str]) -> None:
        for path in paths:
            if not self._cancelled.is_set():
                flush(path)


def begin_flush(descriptor: int) -> None:
    """Have the disk start on a large file while others are unpacked. ``flush`` waits for it, and reports any fault."""
    if sys.platform == "linux":
        with suppress(ImportError, AttributeError, OSError):
            import ctypes

            whole = ctypes.c_int64(0)
            ctypes.CDLL(None).sync_file_range(descriptor, whole, whole, _SYNC_FILE_RANGE_WRITE)


def flush(path: str | Path) -> None:
    """Write a file or a folder's entries to the disk, where the file system can."""
    if os.name == "nt" and os.path.isdir(path):
        return
    mode = os.O_RDWR if os.name == "nt" else os.O_RDONLY
    try:
        descriptor = os.open(path, mode)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
