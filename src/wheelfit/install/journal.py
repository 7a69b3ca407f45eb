"""A swap of files that can be reversed from any point, by any later process.

The journal is written whole before the first rename, and never updated. Progress is read from the files themselves:
a new file is either in the stage or in place, and an old one is either in place or among the backups. Reversing moves
each back, so it can itself be cut off and begun again. A new folder may be renamed in whole. Otherwise only files are
renamed, because Docker's overlay file system refuses to rename a folder of a lower layer. Paths are relative to
site-packages, so a copied environment undoes itself.
"""

from __future__ import annotations

import errno
import json
import os
import shutil
import stat
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from wheelfit.findings import Cause, failure
from wheelfit.install.pending import NAME
from wheelfit.install.stage import TREE, Staged, digest_of
from wheelfit.util.files import write_whole

FORMAT = 1
_PARTIAL = ".wheelfit-part"
_IN_A_TREE = f"{os.sep}{TREE}{os.sep}"


@dataclass(frozen=True)
class Journal:
    site: Path
    folder: Path
    """Holds the journal, the stage and the backups."""
    removed: list[str]
    added: list[tuple[str, str, str, int, int]]
    """Path, name in the stage, digest, size and modification time."""
    pruned: list[tuple[str, int]]
    """Folders that may be left empty, with their modes; parents first."""
    made: list[str]
    """New folders; parents first."""
    packages: list[dict[str, Any]]
    """What the change was, for the user."""

    @classmethod
    def write(
        cls,
        site: Path,
        folder: Path,
        remove: Iterable[str],
        add: Sequence[Staged],
        keep_folders: Iterable[Path],
        packages: list[dict[str, Any]],
    ) -> Journal:
        """Write the journal of a swap. ``remove`` must hold whatever lies where a new file goes."""
        removed = list(dict.fromkeys(remove))
        needed = _ancestors(file.destination for file in add)
        staying = _ancestors(os.path.join(path, "") for path in keep_folders)
        pruned = [path for path in sorted(_ancestors(removed) - needed - staying) if not os.path.islink(path)]
        prefix, stage = os.path.join(site, ""), os.path.join(folder, "")

        def relative(path: str) -> str:
            return path[len(prefix) :] if path.startswith(prefix) else os.path.relpath(path, site)

        journal = cls(
            site,
            folder,
            removed=[relative(path) for path in removed],
            added=[(relative(f.destination), f.source.removeprefix(stage), f.digest, *_stamp(f.source)) for f in add],
            pruned=[(relative(path), stat.S_IMODE(os.stat(path).st_mode)) for path in pruned],
            made=[relative(path) for path in sorted(needed) if not os.path.isdir(path)],
            packages=packages,
        )
        (folder / "old").mkdir(parents=True, exist_ok=True)
        fields = {key: getattr(journal, key) for key in ("removed", "added", "pruned", "made", "packages")}
        write_whole(folder / NAME, json.dumps({"format": FORMAT, **fields}).encode(), durable=True)
        return journal

    @classmethod
    def read(cls, site: Path, folder: Path) -> Journal:
        try:
            fields = json.loads((folder / NAME).read_bytes())
            if (found := fields["format"]) != FORMAT:
                message = f"{folder / NAME} is in format {found}, and this wheelfit reads format {FORMAT}."
                raise failure(Cause.INTERRUPTED_INSTALL, message, fix="Upgrade wheelfit.")
            return cls(
                site,
                folder,
                removed=[str(path) for path in fields["removed"]],
                added=[(str(p), str(s), str(d), int(size), int(at)) for p, s, d, size, at in fields["added"]],
                pruned=[(str(path), int(mode)) for path, mode in fields["pruned"]],
                made=[str(path) for path in fields["made"]],
                packages=[dict(package) for package in fields["packages"]],
            )
        except (KeyError, TypeError, ValueError):
            fix = f"To keep the environment as it is now, delete {folder}."
            raise failure(Cause.INTERRUPTED_INSTALL, f"{folder / NAME} is damaged.", fix=fix) from None

    def apply(self) -> None:
        for path, backup in self._backups():
            _move(path, backup)
        for name, _ in reversed(self.pruned):
            with suppress(OSError):
                os.rmdir(self._at(name))
        staged_whole, placed = self._staged_whole(), set()
        for name in self.made:
            if _parent(name) in placed or (name in staged_whole and _renamed(staged_whole[name], self._at(name))):
                placed.add(name)
            else:
                os.mkdir(self._at(name))
        for name, staged, *_ in self.added:
            if _parent(name) not in placed:
                _move(os.path.join(self.folder, staged), self._at(name))

    def _staged_whole(self) -> dict[str, str]:
        """Find the new folders whose files all come from one wheel's tree, and where each lies there."""
        trees: dict[str, set[str]] = {name: set() for name in self.made}
        for folder, tree in {(_parent(name), staged.removesuffix(name)) for name, staged, *_ in self.added}:
            while folder in trees:
                trees[folder].add(tree)
                folder = _parent(folder)
        alone = {name: os.path.join(self.folder, found.pop()) for name, found in trees.items() if len(found) == 1}
        return {name: tree + name for name, tree in alone.items() if tree.endswith(_IN_A_TREE)}

    def reverse(self) -> None:
        for name in (*self.removed, *(file[0] for file in self.added)):
            _unlink(self._at(name) + _PARTIAL)
        bytecode, make_folder = Bytecode(), cache(os.makedirs)
        # An old file that is still in place may be a link to the same file of the cache as the new one.
        unmoved = {path for path, backup in self._backups() if not os.path.lexists(backup)}
        for name, staged, _, *stamp in self.added:
            path, source = self._at(name), os.path.join(self.folder, staged)
            if not os.path.lexists(source) and is_file(path):
                for compiled in bytecode.of(path):  # written by whoever has imported it since
                    _unlink(compiled)
                    with suppress(OSError):
                        os.rmdir(os.path.dirname(compiled))
                make_folder(_parent(source), exist_ok=True)  # it is gone if it was renamed whole
                _move(path, source)
            elif is_file(path) and list(_stamp(path)) == stamp and path not in unmoved:
                os.unlink(path)  # a move between file systems was cut off
        for name in reversed(self.made):
            for folder in (os.path.join(self._at(name), "__pycache__"), self._at(name)):
                with suppress(OSError):
                    os.rmdir(folder)
        for name, mode in self.pruned:
            os.makedirs(self._at(name), exist_ok=True)
            if stat.S_IMODE(os.stat(self._at(name)).st_mode) != mode:
                os.chmod(self._at(name), mode)
        for path, backup in self._backups():
            if os.path.lexists(backup):
                os.makedirs(os.path.dirname(path), exist_ok=True)
                _move(backup, path)

    def changed_by_others(self) -> list[str]:
        """Return the files that reversing would take from, or put over, another tool's work."""
        changed, in_place = [], set()
        for name, staged, digest, *stamp in self.added:
            path = self._at(name)
            untouched = is_file(path) and list(_stamp(path)) == stamp
            if untouched or not os.path.lexists(os.path.join(self.folder, staged)):
                in_place.add(path)
                if not untouched and digest_of(path) != digest:
                    changed.append(path)
        for path, backup in self._backups():
            taken = path not in in_place and not path.endswith(".pyc") and is_file(path)
            if taken and os.path.lexists(backup) and _stamp(path) != _stamp(backup):
                changed.append(path)
        return changed

    def _at(self, name: str) -> str:
        return os.path.normpath(os.path.join(self.site, name))

    def _backups(self) -> Iterator[tuple[str, str]]:
        return ((self._at(name), os.path.join(self.folder, "old", str(n))) for n, name in enumerate(self.removed))


class Bytecode:
    """Finds the ``__pycache__`` files of modules, listing each folder once."""

    def __init__(self) -> None:
        self._folders: dict[str, dict[str, list[str]]] = {}

    def of(self, path: str) -> list[str]:
        folder, name = os.path.split(path)
        if not name.endswith(".py"):
            return []
        if folder not in self._folders:
            by_module = self._folders[folder] = {}
            with suppress(OSError):
                for entry in list(os.scandir(os.path.join(folder, "__pycache__"))):
                    by_module.setdefault(entry.name.partition(".cpython-")[0], []).append(entry.path)
        return self._folders[folder].get(name[:-3], [])


def _parent(path: str) -> str:
    """Do as ``os.path.dirname`` does for a normal path, in a fraction of its time."""
    return path.rpartition(os.sep)[0]


def _ancestors(paths: Iterable[str]) -> set[str]:
    found: set[str] = set()
    for path in {path[: path.rfind(os.sep) + 1] for path in paths}:
        while (path := os.path.dirname(path)) not in found:
            found.add(path)
    return found


def is_file(path: str) -> bool:
    """Tell whether a path is a file, or a link to anything."""
    return os.path.islink(path) or os.path.isfile(path)


def _stamp(path: str) -> tuple[int, int]:
    status = os.lstat(path)
    return status.st_size, status.st_mtime_ns


def _unlink(path: str) -> None:
    with suppress(FileNotFoundError, NotADirectoryError):
        os.unlink(path)


def _renamed(source: str, destination: str) -> bool:
    with suppress(OSError):
        os.rename(source, destination)
        return True
    return False


def _move(source: str, destination: str) -> None:
    """Move a file. It never writes into an existing one, which conda and uv may share with other environments."""
    try:
        _replace(source, destination)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        _unlink(destination + _PARTIAL)
        shutil.copy2(source, destination + _PARTIAL, follow_symlinks=False)
        os.replace(destination + _PARTIAL, destination)
        os.unlink(source)


def _replace(source: str, destination: str) -> None:
    """Rename a file, with retries on Windows, where a virus scanner holds each new one open for a moment."""
    for pause in (0.05, 0.2, 0.5, 1) if os.name == "nt" else ():
        try:
            return os.replace(source, destination)
        except PermissionError:
            time.sleep(pause)
    return os.replace(source, destination)
