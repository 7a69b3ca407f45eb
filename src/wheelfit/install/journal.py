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
from typing import Any, NamedTuple

from wheelfit.findings import Cause, failure
from wheelfit.install.paths import Bytecode, files_below, is_file, is_one_file
from wheelfit.install.pending import NAME
from wheelfit.install.stage import TREE, Staged, digest_of
from wheelfit.util.files import path_from
from wheelfit.util.owned import Owned, remove_if_empty

FORMAT = 1
_PARTIAL = ".wheelfit-part"
_FIELDS = ("removed", "added", "pruned", "made", "packages", "partial")
_IN_A_TREE = f"{os.sep}{TREE}{os.sep}"


class AddedFile(NamedTuple):
    name: str
    """Its path, relative to site-packages."""
    staged: str
    """Its path in the stage."""
    digest: str
    size: int
    modified: int

    @classmethod
    def from_json(cls, row: list[Any]) -> AddedFile:
        name, staged, digest, size, modified = row
        return cls(str(name), str(staged), str(digest), int(size), int(modified))

    @property
    def stamp(self) -> tuple[int, int]:
        return self.size, self.modified


@dataclass(frozen=True)
class Journal:
    site: Path
    folder: Path
    """Holds the journal, the stage and the backups."""
    removed: list[str]
    added: list[AddedFile]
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
        prefix = os.path.join(site, "")
        stage = os.path.join(folder, "")

        def relative(path: str) -> str:
            if path.startswith(prefix):
                return path[len(prefix) :]
            return path_from(site, path)

        def added(file: Staged) -> AddedFile:
            staged = file.source.removeprefix(stage)
            return AddedFile(relative(file.destination), staged, file.digest, *_stamp(file.source))

        journal = cls(
            site,
            folder,
            removed=list(map(relative, removed)),
            added=list(map(added, add)),
            pruned=[(relative(path), _mode(path)) for path in _folders_left_empty(removed, needed, keep_folders)],
            made=list(map(relative, _new_folders(needed, removed))),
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
            found = fields["format"]
            if found != FORMAT:
                message = f"{folder / NAME} is in format {found}, and this wheelfit reads format {FORMAT}."
                raise failure(Cause.INTERRUPTED_INSTALL, message, fix="Upgrade wheelfit.")
            return cls(
                site,
                folder,
                removed=[str(path) for path in fields["removed"]],
                added=list(map(AddedFile.from_json, fields["added"])),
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
        owned = Owned(files=map(self._at, (*self.removed, *self._differing_only_in_case())), folders=[self.folder])
        for path, backup in self._backups():
            self._move(owned, path, backup)
        for name, _ in reversed(self.pruned):
            remove_if_empty(self._at(name))
        placed = self._make_folders(owned)
        for file in self.added:
            if _parent(file.name) not in placed:
                self._move(owned, self._in_the_stage(file), self._at(file.name))

    def _differing_only_in_case(self) -> list[str]:
        """Return the new files that are one file with another, on a file system that ignores case."""
        spellings = Counter(file.name.casefold() for file in self.added)
        return [file.name for file in self.added if spellings[file.name.casefold()] > 1]

    def _make_folders(self, owned: Owned) -> set[str]:
        """Make the new folders. Return those that were renamed in whole, with their files in them."""
        staged_whole = self._staged_whole()
        placed = set()
        for name in self.made:
            is_placed = _parent(name) in placed
            if not is_placed and name in staged_whole:
                is_placed = _renamed(owned, staged_whole[name], self._at(name))
            if is_placed:
                placed.add(name)
            else:
                os.mkdir(self._at(name))
        return placed

    def _staged_whole(self) -> dict[str, str]:
        """Return the new folders whose files all come from one wheel's tree, and where each lies there."""
        trees: dict[str, set[str]] = {name: set() for name in self.made}
        for folder, tree in {(_parent(file.name), file.staged.removesuffix(file.name)) for file in self.added}:
            while folder in trees:
                trees[folder].add(tree)
                folder = _parent(folder)
        alone = {name: os.path.join(self.folder, found.pop()) for name, found in trees.items() if len(found) == 1}
        return {name: tree + name for name, tree in alone.items() if tree.endswith(_IN_A_TREE)}

    @property
    def new_files(self) -> list[str]:
        return [self._at(file.name) for file in self.added]

    @property
    def changed_folders(self) -> set[str]:
        """The folders whose entries the swap changes."""
        names = (*self.removed, *self.made, *(file.name for file in self.added))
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
        bytecode = Bytecode()
        make_folder = cache(os.makedirs)
        # An old file that is still in place may be a link to the same file of the cache as the new one.
        unmoved = {path for path, backup in self._backups() if not os.path.lexists(backup)}
        for file in self.added:
            path = self._at(file.name)
            source = self._in_the_stage(file)
            if not is_file(path):
                continue
            if not os.path.lexists(source):
                bytecode.remove(path)  # written by whoever has imported it since
                make_folder(_parent(source), exist_ok=True)  # it is gone if it was renamed whole
                self._move(owned, path, source)
            elif _stamp(path) == file.stamp and path not in unmoved:
                owned.remove(path)  # a move between file systems was cut off

    def _put_back_old_files(self, owned: Owned) -> None:
        for name, mode in self.pruned:
            os.makedirs(self._at(name), exist_ok=True)
            if _mode(self._at(name)) != mode:
                os.chmod(self._at(name), mode)
        for path, backup in self._backups():
            if os.path.lexists(backup):
                os.makedirs(os.path.dirname(path), exist_ok=True)
                self._move(owned, backup, path)

    def rewritten(self) -> list[str]:
        """Return the new files that something has written again since, in a place where there was none before."""
        removed = set(self.removed)
        files = ((self._at(file.name), file.stamp) for file in self.added if file.name not in removed)
        return [path for path, stamp in files if is_file(path) and _stamp(path) != stamp]

    def can_leave(self, path: str) -> bool:
        """Return whether reversing can leave a new file alone, because no old file has to go back over it."""
        return not (os.path.lexists(path) and path in map(self._at, self.removed))

    def disown(self, paths: Container[str]) -> None:
        """Have ``reverse`` leave these new files in place. It does so for any file that is still in the stage."""
        for file in self.added:
            if self._at(file.name) in paths:
                (self.folder / file.staged).parent.mkdir(parents=True, exist_ok=True)
                (self.folder / file.staged).touch()

    def changed_by_others(self) -> list[str]:
        """Return the paths at which reversing would remove or overwrite what another tool has written since."""
        in_place = set()
        changed = []
        for file in self.added:
            path = self._at(file.name)
            if _is_untouched(path, file):
                in_place.add(path)
            elif not os.path.lexists(self._in_the_stage(file)):
                in_place.add(path)
                if not _is_bytecode(path) and digest_of(path) != file.digest:
                    changed.append(path)
        return [*changed, *self._old_paths_taken(in_place)]

    def _old_paths_taken(self, in_place: set[str]) -> Iterator[str]:
        """Yield the paths of old files at which there is now something other than a new file of this swap."""
        by_any_case = {path.casefold(): path for path in in_place}
        for path, backup in self._backups():
            if path in in_place or is_one_file(path, by_any_case.get(path.casefold())):
                continue
            if os.path.lexists(backup) and self._is_taken(path, backup, in_place):
                yield path

    def _is_taken(self, path: str, backup: str, ours: Container[str]) -> bool:
        """Return whether something that is not the swap's own lies where an old file would go back."""
        if is_file(path):
            return not path.endswith(".pyc") and _stamp(path) != _stamp(backup)
        if os.path.isdir(path) and path not in map(self._at, self.made):
            return True
        return any(file not in ours and not file.endswith((".pyc", self.partial)) for file in files_below(path))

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

    def _in_the_stage(self, file: AddedFile) -> str:
        return os.path.join(self.folder, file.staged)

    def _backups(self) -> Iterator[tuple[str, str]]:
        """Yield the path of each old file, with that of its backup."""
        for number, name in enumerate(self.removed):
            yield self._at(name), os.path.join(self.folder, "old", str(number))


def _parent(path: str) -> str:
    """Return what ``os.path.dirname`` does for a normal path, in a fraction of its time."""
    return path.rpartition(os.sep)[0]


def _is_bytecode(path: str) -> bool:
    """Return whether a file is in a ``__pycache__``, which Python may write again and anyone may clear."""
    return path.endswith(".pyc") and os.path.basename(_parent(path)) == "__pycache__"


def _ancestors(paths: Iterable[str]) -> set[str]:
    found: set[str] = set()
    for path in {path[: path.rfind(os.sep) + 1] for path in paths}:
        folder = os.path.dirname(path)
        while folder not in found:
            found.add(folder)
            folder = os.path.dirname(folder)
    return found


def _folders_left_empty(removed: list[str], needed: set[str], keep_folders: Iterable[Path]) -> list[str]:
    """Return the folders that may be empty once the old files are gone, parents first."""
    staying = _ancestors(os.path.join(path, "") for path in keep_folders)
    return [path for path in sorted(_ancestors(removed) - needed - staying) if not os.path.islink(path)]


def _new_folders(needed: set[str], removed: list[str]) -> list[str]:
    """Return the needed folders that do not exist, or lie behind a link that is to be removed; parents first."""
    links = tuple(os.path.join(path, "") for path in removed if os.path.islink(path))
    return [path for path in sorted(needed) if not os.path.isdir(path) or os.path.join(path, "").startswith(links)]


def _mode(path: str) -> int:
    return stat.S_IMODE(os.stat(path).st_mode)


def _stamp(path: str) -> tuple[int, int]:
    status = os.lstat(path)
    return status.st_size, status.st_mtime_ns


def has_stamp(path: str, file: AddedFile) -> bool:
    return is_file(path) and _stamp(path) == file.stamp


def _is_untouched(path: str, file: AddedFile) -> bool:
    """Return whether a file has its recorded size and time. A power cut during the swap can have left it empty."""
    if not is_file(path):
        return False
    size, modified = _stamp(path)
    return modified == file.modified and size in (file.size, 0)


def _renamed(owned: Owned, source: str, destination: str) -> bool:
    with suppress(OSError):
        owned.move(source, destination)
        return True
    return False


def _replace(owned: Owned, source: str, destination: str) -> None:
    """Rename a file, with retries on Windows, where a virus scanner holds each new one open for a moment."""
    pauses = (0.05, 0.2, 0.5, 1) if os.name == "nt" else ()
    for pause in pauses:
        try:
            return owned.move(source, destination)
        except PermissionError:
            time.sleep(pause)
    return owned.move(source, destination)
