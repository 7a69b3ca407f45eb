"""Copies of a source tree, for the builds that must not write into it."""

from __future__ import annotations

import os
import re
import shutil
import stat
from collections.abc import Container
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from wheelfit.build import git
from wheelfit.build.walk import EntryKind, kind_of_file, walk
from wheelfit.catalog.model import is_library
from wheelfit.inside import copy_on_write
from wheelfit.util.folders import is_data_set

_DATA_BUDGET = 32 << 20
_LONG_AGO = 631152000  # 1990, as a wheel cannot hold a date before 1980


@dataclass(frozen=True)
class Copy:
    """A folder's copy. It lies at the same path below ``base``, so that ``..`` means the same in both."""

    original: Path
    base: Path

    @property
    def folder(self) -> Path:
        return self.copy_of(self.original)

    def copy_of(self, path: Path) -> Path:
        return self.base / path.relative_to(path.anchor)

    def with_real_paths(self, text: bytes) -> bytes:
        """Return a file that a backend wrote, with each path into the copy as the same path into the original."""
        for new, old in zip(_spellings(self.base), _spellings(Path(self.original.anchor)), strict=True):
            text = text.replace(os.fsencode(new), os.fsencode(old))
        return text


def _spellings(folder: Path) -> list[str]:
    """Return the ways in which a path below a folder can start: as a URL, in Python's quotes, and plainly."""
    plain = os.path.join(folder, "")
    return [folder.as_uri().removesuffix("/") + "/", repr(plain)[1:-1], plain, plain.replace(os.sep, "/")]


def sealed_copy(folder: Path, scratch: Path) -> Copy:
    """Copy a tree so that no link leads back. Most data files are left empty, so its wheel must not be installed."""
    named = _words(_text_of_build_files(folder))
    return _Copier(Copy(folder.resolve(), scratch.resolve()), links_data=False, named=named).run()


def full_copy(folder: Path, scratch: Path) -> Copy:
    """Copy a tree for a wheel that will be installed.

    Most data is linked to. A file that the build's own files name is copied whatever its size, as it may be written.
    """
    named = _words(_text_of_build_files(folder))
    copy = _Copier(Copy(folder.resolve(), scratch.resolve()), links_data=True, named=named).run()
    (copy.base / copy_on_write.MARK).touch()
    return copy


@dataclass
class _Copier:
    copy: Copy
    links_data: bool
    named: Container[str]
    """The words of the build's own files."""
    _budget: int = _DATA_BUDGET
    _checkout: Path = field(init=False)
    _done: set[Path] = field(default_factory=set)
    _data_sets: dict[Path, bool] = field(default_factory=dict)

    def run(self) -> Copy:
        folder = self.copy.original
        self._checkout = git.top_of(folder) or folder
        self._take(folder)
        if self._checkout != folder:
            self._take_rest_of_checkout()
        for path in _named_above(folder):
            self._take(path)
        return self.copy

    def _take_rest_of_checkout(self) -> None:
        """Copy the rest of the repository. A build may use its files, and the version may come from git."""
        self._repository(self._checkout)
        for path in git.tracked_files(self._checkout):
            if not (os.path.lexists(self.copy.copy_of(path)) or path.is_relative_to(self.copy.original)):
                self._take(self._data_set_around(path) or path)

    def _data_set_around(self, file: Path) -> Path | None:
        """Return the outermost folder of the checkout that holds a file and is a data set."""
        for folder in reversed(file.relative_to(self._checkout).parents[:-1]):
            if folder not in self._data_sets:
                self._data_sets[folder] = is_data_set(self._checkout / folder)
            if self._data_sets[folder]:
                return self._checkout / folder
        return None

    def _take(self, path: Path) -> None:
        """Copy a file, a link or a folder, with the folders that lead to it."""
        if not self._needs_a_copy(path):
            return
        self._done.add(path)
        self.copy.copy_of(path).parent.mkdir(parents=True, exist_ok=True)
        if path.is_symlink():
            self._entry(path, EntryKind.LINK)
        elif path.is_file():
            self._entry(path, kind_of_file(path.name, path.stat().st_size))
        elif path != self.copy.original and is_data_set(path):
            self._entry(path, EntryKind.DATA_SET)
        elif path.is_dir():
            self._take_folder(path)

    def _needs_a_copy(self, path: Path) -> bool:
        if path in self._done or not self._done.isdisjoint(path.parents) or not os.path.lexists(path):
            return False
        # If it is reached through a link, that link has a copy of its own.
        return os.path.realpath(path.parent) == str(path.parent)

    def _take_folder(self, folder: Path) -> None:
        for path, kind in [(folder, EntryKind.FOLDER), *walk(folder)]:
            if not path.is_relative_to(self.copy.base):
                self._entry(path, kind)

    def _entry(self, path: Path, kind: EntryKind) -> None:
        place = self.copy.copy_of(path)
        if os.path.lexists(place):
            return
        if kind is EntryKind.FOLDER:
            place.mkdir()
        elif kind is EntryKind.GIT:
            self._repository(path.parent)
        elif kind is EntryKind.LINK:
            self._link(path, place)
        elif self._is_copied(path, kind):
            _copy_file(path, place)
        elif self.links_data or kind is EntryKind.DATA or path.is_dir():
            self._stand_in(path, place)

    def _is_copied(self, path: Path, kind: EntryKind) -> bool:
        if kind is EntryKind.DATA_SET:
            return path.name in self.named and path.is_file()
        return kind is EntryKind.SOURCE or self._can_afford(path)

    def _can_afford(self, data: Path) -> bool:
        """Return whether a data file is copied in full, and if so take its size from the budget."""
        if self.links_data and data.name in self.named:
            return True
        size = data.stat().st_size
        if size > self._budget:
            return size < 4096
        self._budget -= size
        return True

    def _stand_in(self, data: Path, place: Path) -> None:
        """Put a link, or an empty file or folder, in place of data that is not copied."""
        if self.links_data:
            _link_or_copy(data, place)
        elif data.is_dir():
            place.mkdir()
            self._take_text_of(data)
        else:
            place.touch()

    def _take_text_of(self, data_set: Path) -> None:
        """Copy from a data set what a build may read, such as ``docs/README.md``, if the build names that folder."""
        if data_set.name in self.named:
            for path, kind in walk(data_set):
                self._entry(path, kind)

    def _link(self, link: Path, place: Path) -> None:
        """Copy a link. It leads into the copy, unless it leads to a folder or to large data outside the checkout."""
        real = Path(os.path.realpath(link))
        is_inside = real.is_relative_to(self._checkout)
        if is_inside or self._checkout.is_relative_to(real):
            place.symlink_to(self._target_in_copy(link, real), real.is_dir())
            if is_inside and not self.copy.original.is_relative_to(real):
                self._take(real)
        elif real.is_file() and real.stat().st_size < _DATA_BUDGET:
            _copy_file(real, place)
        else:
            place.symlink_to(real, real.is_dir())

    def _target_in_copy(self, link: Path, real: Path) -> Path | str:
        """Return what a link's copy points to. A relative link that passes through no other link stays as it is."""
        text = os.readlink(link)
        if not os.path.isabs(text) and os.path.normpath(link.parent / text) == str(real):
            return text
        return self.copy.copy_of(real)

    def _repository(self, checkout: Path) -> None:
        git.copy_state(checkout, self.copy.copy_of(checkout) / ".git")


def _copy_file(path: Path, place: Path) -> None:
    """Copy a file with its time. A compiled one is made to look old, so that a build that makes it does so again."""
    with suppress(PermissionError):  # no build could read it either
        shutil.copy2(path, place)
        os.chmod(place, place.stat().st_mode | stat.S_IWUSR)
        if is_library(path.name) or path.suffix in (".o", ".obj"):
            os.utime(place, (_LONG_AGO, _LONG_AGO))


def _link_or_copy(data: Path, place: Path) -> None:
    if os.name != "nt":
        place.symlink_to(data)
    elif data.is_dir():
        shutil.copytree(data, place)
    else:
        shutil.copyfile(data, place)


def _named_above(folder: Path) -> list[Path]:
    """Return what a project's build files name in the two folders above it, as in ``../README.md``."""
    text = _text_of_build_files(folder)
    words = _words(text)
    after_dots = set(re.findall(r"""\.\.["'/\\, ]+([\w.-]+)""", text)) - {".", ".."}
    found = []
    for parent in folder.parents[:2]:
        found += [parent / word for word in sorted(words) if os.path.isfile(parent / word)]
        found += [parent / word for word in sorted(after_dots) if not folder.is_relative_to(parent / word)]
    return found


def _words(text: str) -> set[str]:
    return set(re.findall(r"[\w.-]+", text)) - {".", ".."}


def _text_of_build_files(folder: Path) -> str:
    files = (folder / name for name in ("setup.py", "setup.cfg", "pyproject.toml"))
    return "\n".join(file.read_text("utf-8", "replace") for file in files if file.is_file())
