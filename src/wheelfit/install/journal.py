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
import secrets
import shutil
import stat
import time
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from wheelfit.findings import Cause, failure
from wheelfit.install.pending import NAME
from wheelfit.install.stage import TREE, Staged, digest_of
from wheelfit.util.owned import Owned, remove_if_empty

FORMAT = 1
_PARTIAL = ".wheelfit-part"
_FIELDS = ("removed", "added", "pruned", "made", "packages", "partial")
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
    partial: str
    """The ending of a file's name while it is copied between file systems. No file of the user's can have it."""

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
        links = tuple(os.path.join(path, "") for path in removed if os.path.islink(path))

        def is_new(path: str) -> bool:
            return not os.path.isdir(path) or os.path.join(path, "").startswith(links)

        def relative(path: str) -> str:
            return path[len(prefix) :] if path.startswith(prefix) else os.path.relpath(path, site)

        journal = cls(
            site,
            folder,
            removed=[relative(path) for path in removed],
            added=[(relative(f.destination), f.source.removeprefix(stage), f.digest, *_stamp(f.source)) for f in add],
            pruned=[(relative(path), stat.S_IMODE(os.stat(path).st_mode)) for path in pruned],
            made=[relative(path) for path in sorted(needed) if is_new(path)],
            packages=packages,
            partial=f".{secrets.token_hex(4)}{_PARTIAL}",
        )
        (folder / "old").mkdir(parents=True, exist_ok=True)
        fields = {key: getattr(journal, key) for key in _FIELDS}
        Owned(folders=[folder]).write(folder / NAME, json.dumps({"format": FORMAT, **fields}).encode(), durable=True)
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
                partial=str(fields.get("partial", _PARTIAL)),
            )
        except (KeyError, TypeError, ValueError):
            fix = f"To keep the environment as it is now, delete {folder}."
            raise failure(Cause.INTERRUPTED_INSTALL, f"{folder / NAME} is damaged.", fix=fix) from None

    def apply(self) -> None:
        """Swap the files. One that has appeared where a new one goes is not overwritten: that is an error."""
        spellings = Counter(file[0].casefold() for file in self.added)
        twins = (file[0] for file in self.added if spellings[file[0].casefold()] > 1)  # one file, where case is ignored
        owned = Owned(files=map(self._at, (*self.removed, *twins)), folders=[self.folder])
        for path, backup in self._backups():
            self._move(owned, path, backup)
        for name, _ in reversed(self.pruned):
            remove_if_empty(self._at(name))
        staged_whole, placed = self._staged_whole(), set()
        for name in self.made:
            if _parent(name) in placed or (
                name in staged_whole and _renamed(owned, staged_whole[name], self._at(name))
            ):
                placed.add(name)
            else:
                os.mkdir(self._at(name))
        for name, staged, *_ in self.added:
            if _parent(name) not in placed:
                self._move(owned, os.path.join(self.folder, staged), self._at(name))

    def _staged_whole(self) -> dict[str, str]:
        """Find the new folders whose files all come from one wheel's tree, and where each lies there."""
        trees: dict[str, set[str]] = {name: set() for name in self.made}
        for folder, tree in {(_parent(name), staged.removesuffix(name)) for name, staged, *_ in self.added}:
            while folder in trees:
                trees[folder].add(tree)
                folder = _parent(folder)
        alone = {name: os.path.join(self.folder, found.pop()) for name, found in trees.items() if len(found) == 1}
        return {name: tree + name for name, tree in alone.items() if tree.endswith(_IN_A_TREE)}

    @property
    def new_files(self) -> list[str]:
        return [self._at(file[0]) for file in self.added]

    @property
    def changed_folders(self) -> set[str]:
        """The folders whose entries the swap changes."""
        names = (*self.removed, *self.made, *(file[0] for file in self.added))
        return {str(self.folder / "old"), *map(self._at, set(map(_parent, names)))}

    def reverse(self) -> None:
        paths = [*map(self._at, self.removed), *self.new_files]
        partial_copies = [path + self.partial for path in paths]
        owned = Owned(files=[*paths, *partial_copies], folders=[self.folder])
        for path in partial_copies:
            if os.path.lexists(path):
                owned.remove(path)
        self._take_out_new_files(owned)
        for name in reversed(self.made):
            if not os.path.islink(self._at(name)):
                remove_if_empty(os.path.join(self._at(name), "__pycache__"))
                remove_if_empty(self._at(name))
        self._put_back_old_files(owned)

    def _take_out_new_files(self, owned: Owned) -> None:
        bytecode, make_folder = Bytecode(), cache(os.makedirs)
        # An old file that is still in place may be a link to the same file of the cache as the new one.
        unmoved = {path for path, backup in self._backups() if not os.path.lexists(backup)}
        for name, staged, _, *stamp in self.added:
            path, source = self._at(name), os.path.join(self.folder, staged)
            if not os.path.lexists(source) and is_file(path):
                bytecode.remove(path)  # written by whoever has imported it since
                make_folder(_parent(source), exist_ok=True)  # it is gone if it was renamed whole
                self._move(owned, path, source)
            elif is_file(path) and list(_stamp(path)) == stamp and path not in unmoved:
                owned.remove(path)  # a move between file systems was cut off

    def _put_back_old_files(self, owned: Owned) -> None:
        for name, mode in self.pruned:
            os.makedirs(self._at(name), exist_ok=True)
            if stat.S_IMODE(os.stat(self._at(name)).st_mode) != mode:
                os.chmod(self._at(name), mode)
        for path, backup in self._backups():
            if os.path.lexists(backup):
                os.makedirs(os.path.dirname(path), exist_ok=True)
                self._move(owned, backup, path)

    def rewritten(self) -> list[str]:
        """Return the new files that something has written again since, in a place where there was none before."""
        removed = set(self.removed)
        files = ((self._at(name), stamp) for name, _, _, *stamp in self.added if name not in removed)
        return [path for path, stamp in files if is_file(path) and list(_stamp(path)) != stamp]

    def can_leave(self, path: str) -> bool:
        """Return whether reversing can pass over a new file's place, as no old file has to go over what is there."""
        return not (os.path.lexists(path) and path in map(self._at, self.removed))

    def disown(self, paths: Container[str]) -> None:
        """Have ``reverse`` leave these new files in place. It does so for any file that is still in the stage."""
        for name, staged, *_ in self.added:
            if self._at(name) in paths:
                (self.folder / staged).parent.mkdir(parents=True, exist_ok=True)
                (self.folder / staged).touch()

    def changed_by_others(self) -> list[str]:
        """Return the paths that reversing would take from, or put over, another tool's work."""
        changed, in_place = [], set()
        for name, staged, digest, *stamp in self.added:
            path = self._at(name)
            untouched = is_file(path) and _has_stamp(path, stamp)
            if untouched or not os.path.lexists(os.path.join(self.folder, staged)):
                in_place.add(path)
                if not untouched and digest_of(path) != digest:
                    changed.append(path)
        by_any_case = {path.casefold(): path for path in in_place}
        for path, backup in self._backups():
            if path in in_place or is_one_file(path, by_any_case.get(path.casefold())):
                continue
            if os.path.lexists(backup) and self._is_taken(path, backup, in_place):
                changed.append(path)
        return changed

    def _is_taken(self, path: str, backup: str, ours: Container[str]) -> bool:
        """Return whether something that is not the swap's own lies where an old file would go back."""
        if is_file(path):
            return not path.endswith(".pyc") and _stamp(path) != _stamp(backup)
        if os.path.isdir(path) and path not in map(self._at, self.made):
            return True
        inside = (os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names)
        return any(file not in ours and not file.endswith((".pyc", self.partial)) for file in inside)

    def _move(self, owned: Owned, source: str, destination: str) -> None:
        """Move a file. It never writes into an existing one, which conda and uv may share with other environments."""
        try:
            _replace(owned, source, destination)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            copy = destination + self.partial
            copying = Owned(files=[copy, *filter(owned.covers, [destination])])
            copying.remove(copy)
            shutil.copy2(source, copy, follow_symlinks=False)
            copying.move(copy, destination)
            owned.remove(source)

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
                    if entry.name.endswith(".pyc"):
                        by_module.setdefault(entry.name.partition(".cpython-")[0], []).append(entry.path)
        return self._folders[folder].get(name[:-3], [])

    def remove(self, module: str) -> None:
        if compiled := self.of(module):
            for path in compiled:
                Owned(files=compiled).remove(path)
            remove_if_empty(os.path.dirname(compiled[0]))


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


def is_one_file(path: str, other: str | None) -> bool:
    """Return whether two spellings name one file, as they do on a file system that ignores case."""
    if other is None or not (is_file(path) and is_file(other)):
        return False
    return os.path.samestat(os.lstat(path), os.lstat(other))


def _stamp(path: str) -> tuple[int, int]:
    status = os.lstat(path)
    return status.st_size, status.st_mtime_ns


def _has_stamp(path: str, stamp: Sequence[int]) -> bool:
    """Return whether a file has its recorded size and time. A power cut during the swap can have left it empty."""
    size, modified = _stamp(path)
    return modified == stamp[1] and size in (stamp[0], 0)


def _renamed(owned: Owned, source: str, destination: str) -> bool:
    with suppress(OSError):
        owned.move(source, destination)
        return True
    return False


def _replace(owned: Owned, source: str, destination: str) -> None:
    """Rename a file, with retries on Windows, where a virus scanner holds each new one open for a moment."""
    for pause in (0.05, 0.2, 0.5, 1) if os.name == "nt" else ():
        try:
            return owned.move(source, destination)
        except PermissionError:
            time.sleep(pause)
    return owned.move(source, destination)
