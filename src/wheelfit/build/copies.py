"""Copies of a source tree, for the builds that must not write into it."""

from __future__ import annotations

import os
import re
import shutil
import stat
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from wheelfit.build import git
from wheelfit.build.walk import Kind, walk
from wheelfit.catalog.model import is_library
from wheelfit.util.folders import is_data_file

_DATA_BUDGET = 32 << 20
_LONG_AGO = 631152000  # 1990, as a wheel cannot hold a date before 1980


@dataclass(frozen=True)
class Copy:
    """A folder's copy. It lies at the same path below ``base``, so that ``..`` means the same in both."""

    original: Path
    base: Path

    @property
    def folder(self) -> Path:
        return self.place_of(self.original)

    def place_of(self, path: Path) -> Path:
        return self.base / path.relative_to(path.anchor)

    def with_real_paths(self, text: bytes) -> bytes:
        """Return a file that a backend wrote, with each path into the copy as the same path into the original."""
        for new, old in zip(_spellings(self.base), _spellings(Path(self.original.anchor)), strict=True):
            text = text.replace(os.fsencode(new), os.fsencode(old))
        return text


def _spellings(folder: Path) -> list[str]:
    """List the ways in which a path below a folder can start: as a URL, in Python's quotes, and plainly."""
    plain = os.path.join(folder, "")
    return [folder.as_uri().removesuffix("/") + "/", repr(plain)[1:-1], plain, plain.replace(os.sep, "/")]


def sealed_copy(folder: Path, scratch: Path) -> Copy:
    """Copy a tree so that nothing in the copy leads back. Most data is left empty, so its wheel is only for show."""
    return _Copier(Copy(folder.resolve(), scratch.resolve()), links_data=False).run()


def full_copy(folder: Path, scratch: Path) -> Copy:
    """Copy a tree for a wheel that will be installed. Most data is linked to."""
    return _Copier(Copy(folder.resolve(), scratch.resolve()), links_data=True).run()


@dataclass
class _Copier:
    copy: Copy
    links_data: bool
    _budget: int = _DATA_BUDGET
    _checkout: Path = field(init=False)
    _done: set[Path] = field(default_factory=set)

    def run(self) -> Copy:
        folder = self.copy.original
        self._checkout = git.top_of(folder) or folder
        self._take(folder)
        if self._checkout != folder:  # a build may use the rest of its repository, and its version may come from git
            self._repository(self._checkout)
            for path in git.tracked_files(self._checkout):
                if not (os.path.lexists(self.copy.place_of(path)) or path.is_relative_to(folder)):
                    self._take(path)
        for path in _neighbours(folder):
            self._take(path)
        return self.copy

    def _take(self, path: Path) -> None:
        """Copy a file, a link or a folder, with the folders that lead to it."""
        if path in self._done or not self._done.isdisjoint(path.parents) or not os.path.lexists(path):
            return
        if os.path.realpath(path.parent) != str(path.parent):
            return  # it is reached through a link, which has a copy of its own
        self._done.add(path)
        self.copy.place_of(path).parent.mkdir(parents=True, exist_ok=True)
        if path.is_symlink():
            self._entry(path, Kind.LINK)
        elif path.is_file():
            is_data = is_data_file(path.name, path.stat().st_size, among_data=False)
            self._entry(path, Kind.DATA if is_data else Kind.SOURCE)
        elif path.is_dir():
            for inner, kind in [(path, Kind.FOLDER), *walk(path)]:
                if not inner.is_relative_to(self.copy.base):
                    self._entry(inner, kind)

    def _entry(self, path: Path, kind: Kind) -> None:
        place = self.copy.place_of(path)
        if os.path.lexists(place):
            return
        if kind is Kind.FOLDER:
            place.mkdir()
        elif kind is Kind.GIT:
            self._repository(path.parent)
        elif kind is Kind.LINK:
            self._link(path, place)
        elif kind is Kind.SOURCE or (kind is Kind.DATA and self._can_afford(path)):
            _copy_file(path, place)
        else:
            self._stand_in(path, place)

    def _can_afford(self, data: Path) -> bool:
        size = data.stat().st_size
        if size > self._budget:
            return size < 4096
        self._budget -= size
        return True

    def _stand_in(self, data: Path, place: Path) -> None:
        if self.links_data and os.name != "nt":
            place.symlink_to(data)
        elif self.links_data:
            (shutil.copytree if data.is_dir() else shutil.copyfile)(data, place)
        elif data.is_dir():
            place.mkdir()
        else:
            place.touch()

    def _link(self, link: Path, place: Path) -> None:
        """Copy a link. It leads into the copy, unless it leads to a folder or to data that is apart from the tree."""
        real, text = Path(os.path.realpath(link)), os.readlink(link)
        is_inside = real.is_relative_to(self._checkout)
        if is_inside or self._checkout.is_relative_to(real):
            is_direct = not os.path.isabs(text) and os.path.normpath(link.parent / text) == str(real)
            place.symlink_to(text if is_direct else self.copy.place_of(real), real.is_dir())
            if is_inside and not self.copy.original.is_relative_to(real):
                self._take(real)
        elif real.is_file() and real.stat().st_size < _DATA_BUDGET:
            _copy_file(real, place)
        else:
            place.symlink_to(real, real.is_dir())

    def _repository(self, checkout: Path) -> None:
        git.copy_state(checkout, self.copy.place_of(checkout) / ".git")


def _copy_file(path: Path, place: Path) -> None:
    """Copy a file with its time. A compiled one is made to look old, so that a build that makes it does so again."""
    with suppress(PermissionError):  # no build could read it either
        shutil.copy2(path, place)
        os.chmod(place, place.stat().st_mode | stat.S_IWUSR)
        if is_library(path.name) or path.suffix in (".o", ".obj"):
            os.utime(place, (_LONG_AGO, _LONG_AGO))


def _neighbours(folder: Path) -> list[Path]:
    """List what a project's build files name in the two folders above it, as in ``../README.md``."""
    files = (folder / name for name in ("setup.py", "setup.cfg", "pyproject.toml"))
    text = "\n".join(file.read_text("utf-8", "replace") for file in files if file.is_file())
    words = set(re.findall(r"[\w.-]+", text)) - {".", ".."}
    after_dots = set(re.findall(r"""\.\.["'/\\, ]+([\w.-]+)""", text)) - {".", ".."}
    found = []
    for parent in folder.parents[:2]:
        found += [parent / word for word in sorted(words) if os.path.isfile(parent / word)]
        found += [parent / word for word in sorted(after_dots) if not folder.is_relative_to(parent / word)]
    return found
