"""Finding the earlier editable wheel of a pure Python folder in which nothing has changed since."""

from __future__ import annotations

import hashlib
import os
from pathlib import Path

from wheelfit.build import git
from wheelfit.build.walk import EntryKind, walk
from wheelfit.network.cache import Cache
from wheelfit.target.model import LiveTarget
from wheelfit.util.archives import LocalWheel

_KIND = "editables"
_COMPILED = (".c", ".cc", ".cpp", ".cxx", ".cu", ".pyx", ".rs", ".f", ".f90", ".go")


def keep_editable(folder: Path, wheel: LocalWheel, target: LiveTarget, cache: Cache) -> None:
    """Remember a wheel that has just been built in a folder."""
    if state := _state_of(folder):
        cache.keep_copy(wheel.path, wheel.sha256)
        entry = {"state": state, "sha256": wheel.sha256, "filename": wheel.filename, "tools": wheel.build_requires}
        cache.put(_KIND, _key(folder, target), entry)


def kept_editable(folder: Path, target: LiveTarget, cache: Cache) -> LocalWheel | None:
    """Return the last wheel, if the folder is installed and is as that build left it."""
    checkouts = (dist.checkout.resolve() for dist in target.packages.values() if dist.checkout)
    entry = cache.get(_KIND, _key(folder, target))
    if not entry or folder.resolve() not in checkouts or entry["state"] != _state_of(folder):
        return None
    path = cache.file(entry["sha256"])
    return LocalWheel(path, entry["filename"], entry["sha256"], tuple(entry["tools"])) if path else None


def _key(folder: Path, target: LiveTarget) -> str:
    return f"{folder.resolve()} {target.environment.prefix} {target.python}"


def _state_of(folder: Path) -> str | None:
    """Return a digest of a folder's commit and its files' names, sizes and times. None if it has code to compile."""
    state: list[object] = [git.described(folder)]
    for path, kind in walk(folder):
        if path.suffix in _COMPILED:
            return None
        if kind in (EntryKind.SOURCE, EntryKind.DATA, EntryKind.LINK) and os.path.isfile(path):
            status = path.stat()
            state.append((str(path), status.st_size, status.st_mtime_ns))
    return hashlib.sha256(ascii(state).encode()).hexdigest()
