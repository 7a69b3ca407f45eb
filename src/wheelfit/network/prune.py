"""Making room in the cache, without taking anything from a job that is running."""

from __future__ import annotations

import time
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from wheelfit.network.cache import JOB_LOCK, Cache, size_of

_A_JOB_MAY_LAST = 24 * 3600
_DATED_BY_USE = ("files", "unpacked")


def prune(cache: Cache, most: int) -> None:
    """Remove what was used longest ago, until ``most`` bytes are left. Compiled wheels stay."""
    entries = []
    for path in cache.entries.glob("*/*"):
        with suppress(FileNotFoundError):
            entries.append((path.lstat().st_mtime, size_of(path), path))
    excess = sum(size for _, size, _ in entries) - most
    owned = cache.owned
    for _, size, path in sorted(entries):
        if excess <= 0:
            return
        if owned.covers(path) and not _may_be_in_use(path, running_since(cache)):
            owned.discard(path)
            excess -= size


def clean(cache: Cache, built: bool) -> None:
    """Empty the cache; with ``built``, of compiled wheels too. While a job runs, only prune it."""
    if running_since(cache) is not None:
        prune(cache, 0)
        return
    cache.owned.remove(cache.entries)
    if built:
        cache.owned.remove(cache.built_folder)


def running_since(cache: Cache) -> float | None:
    """Return when the oldest running job began, by the file system's clock; None if no job is running."""
    began = []
    for lock in cache.entries.glob(f"scratch/*/{JOB_LOCK}"):
        with suppress(FileNotFoundError):  # it has just ended
            when = lock.parent.stat().st_mtime
            if _is_held(lock, when):
                began.append(when)
    return min(began, default=None)


def _is_held(lock: Path, since: float) -> bool:
    try:
        with FileLock(lock, timeout=0):
            return False
    except Timeout:
        return True
    except OSError:  # a file system with no locks, or another user's job
        return time.time() - since < _A_JOB_MAY_LAST


def _may_be_in_use(path: Path, since: float | None) -> bool:
    """Return whether a job that began at ``since`` may need an entry. Only wheels show when they were last used."""
    if since is None:
        return False
    try:
        return path.parent.name not in _DATED_BY_USE or path.lstat().st_mtime >= since
    except FileNotFoundError:
        return False
