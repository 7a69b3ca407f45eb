"""Keeping the cache within its size, without taking anything from a job that is running."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from wheelfit.findings import WheelfitError, bad_input
from wheelfit.network.cache import JOB_LOCK, NEEDS_ALL, PRUNING_LOCK, UNPACKED_SHAPE, Cache, size_of
from wheelfit.observer import Observer

DEFAULT_GB = 20
_DAY = 24 * 3600
_A_JOB_MAY_LAST = _DAY
_WHEELS = ("files", "unpacked")
_OUTLIVES_WHEELS_BY = 30 * _DAY  # pages and records are small, and --offline finds no wheel without them
_SLACK = 1 / 200  # of the size: a job that adds less does not measure the cache, unless a day has passed
_AT_ONCE = 200  # entries that are removed while other jobs wait
_ASIDE = ".pruned"
_LAST_PRUNED = "last-pruned"


class _Entry(NamedTuple):
    rank: float
    """The lowest goes first. What no job can use has minus infinity."""
    size: int
    path: Path


def size_limit(option: str | None = None) -> int:
    """Return the bytes that the cache may hold, by ``--keep``, the variable or the default."""
    name, text = "--keep", option
    if text is None:
        name, text = "WHEELFIT_CACHE_SIZE", os.environ.get("WHEELFIT_CACHE_SIZE") or str(DEFAULT_GB)
    with suppress(ValueError):
        if 0 <= float(text) < 1e9:
            return int(float(text) * 1e9)
    raise bad_input(f"{name} {text} is not a size in GB.", f"Give a plain number, such as {DEFAULT_GB}.")


@contextmanager
def using(cache: Cache, most: int, offline: bool, observer: Observer) -> Iterator[None]:
    """Run a job on the cache. If it has added to that, prune it afterwards, but not of what the job has used."""
    failure = None
    with cache.in_use(offline) as began:
        try:
            yield
        except WheelfitError as error:  # a job that fails has filled the cache too. One that is stopped must not wait
            failure = error
    with suppress(OSError):
        if not offline and _is_due(cache, most):
            (cache.entries / _LAST_PRUNED).touch()
            if removed := prune(cache, most, began):
                observer.detail(f"Pruned {removed / 1e6:.0f} MB from the cache, which may hold {most / 1e9:g} GB")
    if failure:
        raise failure


def _is_due(cache: Cache, most: int) -> bool:
    if not any(cache.added):
        return False
    if sum(cache.added) >= most * _SLACK:
        return True
    with suppress(FileNotFoundError):
        return time.time() - (cache.entries / _LAST_PRUNED).stat().st_mtime > _DAY
    return True


def prune(cache: Cache, most: int, spare_since: float = math.inf) -> int:
    """Remove leftovers, and what was used longest ago until ``most`` bytes are left. Return the bytes removed.

    Compiled wheels stay, and so does what was used at ``spare_since`` or later.
    """
    waiting = sorted(_entries(cache), reverse=True)
    size = left = sum(entry.size for entry in waiting)

    def is_done() -> bool:
        return not waiting or (left <= most and waiting[-1].rank > -math.inf)

    owned = cache.owned
    while not is_done():
        taken: list[Path] = []
        with cache.pruning_lock():
            running = running_since(cache)
            while not is_done() and len(taken) < _AT_ONCE:
                entry = waiting.pop()
                if owned.covers(entry.path) and not _may_be_in_use(entry.path, running, spare_since):
                    taken.append(_take_out(cache, entry.path))
                    left -= entry.size
        for path in taken:
            owned.discard(path)
    return size - left


def clean(cache: Cache, built: bool) -> None:
    """Empty the cache; with ``built``, of compiled wheels too. While a job runs, only prune it."""
    if not (cache.entries.is_dir() or cache.built_folder.is_dir()):
        return
    prune(cache, 0)  # first, as other jobs wait for the rest
    with cache.pruning_lock():
        if running_since(cache) is not None:
            return
        for path in cache.entries.glob("*"):
            if path.name != PRUNING_LOCK:
                cache.owned.remove(path)
        if built:
            cache.owned.remove(cache.built_folder)


def _entries(cache: Cache) -> Iterator[_Entry]:
    for path in cache.entries.glob("*/*"):
        with suppress(OSError):  # it has just gone, or is another user's
            yield _Entry(_rank(path), size_of(path), path)


def _rank(path: Path) -> float:
    kind = path.parent.name
    used = path.lstat().st_mtime
    is_abandoned = kind == "scratch" and time.time() - used > _A_JOB_MAY_LAST
    has_another_shape = kind == "unpacked" and not path.name.endswith(UNPACKED_SHAPE)
    if is_abandoned or has_another_shape or path.name.endswith(_ASIDE):
        return -math.inf
    if kind in (*_WHEELS, "scratch"):
        return used
    return used + _OUTLIVES_WHEELS_BY


def _take_out(cache: Cache, path: Path) -> Path:
    """Take an entry away in one step, so that no job finds half of it. Return what is left to delete."""
    aside = path.with_name(f"{os.urandom(8).hex()}{_ASIDE}")
    try:
        cache.owned.move(path, aside)
    except OSError:  # a full disk, or a folder of a lower layer in a Docker image
        cache.owned.discard(path)
    return aside


def running_since(cache: Cache) -> float | None:
    """Return when the oldest running job began, by the file system's clock; None if no job is running.

    It is 0 if a job may need any entry: one that is offline, or another user's, which cannot date our files.
    """
    began = []
    for folder in cache.entries.glob("scratch/*"):
        with suppress(FileNotFoundError, NotADirectoryError):  # it has just ended, or is no job
            when = folder.stat().st_mtime
            try:
                names = os.listdir(folder)
            except PermissionError:
                names = [JOB_LOCK, NEEDS_ALL]
            if JOB_LOCK in names and _is_held(folder / JOB_LOCK, when):
                began.append(0 if NEEDS_ALL in names else when)
    return min(began, default=None)


def _is_held(lock: Path, since: float) -> bool:
    from filelock import FileLock, Timeout

    try:
        with FileLock(lock, timeout=0):
            return False
    except Timeout:
        return True
    except OSError:  # a file system with no locks, or another user's job
        return time.time() - since < _A_JOB_MAY_LAST


def _may_be_in_use(path: Path, running: float | None, spare_since: float) -> bool:
    """Return whether an entry must stay. Of a job that is ``running``, only the use of wheels is known for sure."""
    if running is not None:
        if path.parent.name not in _WHEELS:
            return True
        spare_since = min(spare_since, running)
    try:
        return path.lstat().st_mtime >= spare_since
    except FileNotFoundError:
        return False
