"""The files of a repository that are worth reading, and what its code imports."""

from __future__ import annotations

import os
import re
import sys
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from wheelfit.util.folders import crowding_suffixes, is_data_folder, is_data_set, is_one_of_a_crowd, is_source_file

MAX_FOLDERS = 10_000
MAX_DEPTH = 8
MAX_MODULES = 5_000
_HEAD = 16 << 10
_IMPORT = re.compile(rb"^(?:from +(\w+)[\w.]* +import\b|import +(\w[\w., ]*))", re.MULTILINE)
_NOT_THE_PROGRAM = re.compile(r"(^|/)((tests?|docs?|examples?|demos?|third_?party|3rd\w*|submodules)/|setup\.py$)")
_ONCE_STANDARD = ("imp", "distutils", "cgi", "audioop", "cPickle", "urllib2", "StringIO", "ConfigParser", "Queue")


@dataclass(frozen=True)
class FileTree:
    root: Path

    @cached_property
    def files(self) -> list[str]:
        """The paths from the root, shallowest first. Data, environments, hidden folders and links are skipped."""
        found = []
        waiting = deque([""])
        for _ in range(MAX_FOLDERS):
            folder = waiting.popleft()
            entries = self._entries(folder)
            if not (folder and _is_an_environment(entries)):
                found += [folder + entry.name for entry in entries if entry.is_file()]
                waiting += _subfolders(folder, entries)
            if not waiting:
                break
        return found

    def _entries(self, folder: str) -> list[os.DirEntry[str]]:
        """Return what a folder holds. Of a crowd of like files, only those are kept that say what is needed."""
        try:
            with os.scandir(self.root / folder) as listing:
                entries = list(listing)
        except OSError:
            return []
        if crowding := crowding_suffixes({entry.name for entry in entries}):
            entries = [entry for entry in entries if not is_one_of_a_crowd(entry, crowding)]
        return sorted(entries, key=lambda entry: entry.name)

    def matching(self, pattern: str) -> list[Path]:
        """Return the files whose whole path from the root matches a regular expression, in any case."""
        matches = re.compile(pattern, re.IGNORECASE).fullmatch
        return [self.root / name for name in self.files if matches(name)]

    @cached_property
    def packages(self) -> list[str]:
        """Its top-level import packages."""
        names = (path.parent.name for path in self.matching(r"\w+/__init__\.py"))
        return [name for name in names if not _NOT_THE_PROGRAM.search(f"{name}/")]

    @cached_property
    def imports(self) -> dict[str, str]:
        """The third-party modules that its files import unconditionally, each with the first line that does."""
        modules = [name for name in self.files if name.endswith(".py")]
        program = [name for name in modules if not _NOT_THE_PROGRAM.search(name)]
        ignored = {*self._own_modules(modules), *sys.stdlib_module_names, *_ONCE_STANDARD}
        found: dict[str, str] = {}
        for name in program[:MAX_MODULES]:
            for module, line in _imports_of(self.root / name):
                if module not in found and module not in ignored:
                    found[module] = f"{self.root / name}:{line}"
        return found

    def _own_modules(self, python_files: list[str]) -> set[str]:
        """Return the names under which the repository's own code may be imported."""
        own = {path.stem for path in self.matching(r".*\.pyx")}
        for name in python_files:
            own.update(part.removesuffix(".py") for part in name.split("/"))
        # A folder such as models/torch does not make torch the project's own.
        return own - {name for name in ("torch", "torchvision", "numpy") if not (self.root / name).exists()}


def _imports_of(path: Path) -> Iterator[tuple[str, int]]:
    """Yield each top-level module that the start of a file imports unconditionally, with the line's number."""
    try:
        with open(path, "rb") as file:
            head = file.read(_HEAD)
    except OSError:
        return
    for statement in _IMPORT.finditer(head):
        line = head.count(b"\n", 0, statement.start()) + 1
        for part in (statement[1] or statement[2]).split(b","):
            if module := re.split(rb"[. ]", part.strip())[0].decode():
                yield module, line


def _is_an_environment(entries: list[os.DirEntry[str]]) -> bool:
    return any(entry.name in ("pyvenv.cfg", "conda-meta") for entry in entries)


def _subfolders(folder: str, entries: list[os.DirEntry[str]]) -> list[str]:
    """Return the subfolders that are worth reading."""
    if folder.count("/") >= MAX_DEPTH:
        return []
    return [f"{folder}{entry.name}/" for entry in entries if _is_code_folder(entry)]


def _is_code_folder(entry: os.DirEntry[str]) -> bool:
    if not entry.is_dir(follow_symlinks=False) or entry.name.startswith("."):
        return False
    is_output = entry.name in ("build", "dist", "node_modules", "__pycache__") or entry.name.endswith(".egg-info")
    if is_output or is_data_set(entry.path):
        return False
    return not is_data_folder(entry.path) or _holds_code(entry.path)


def _holds_code(folder: str) -> bool:
    try:
        return any(map(is_source_file, os.listdir(folder)))
    except OSError:
        return False
