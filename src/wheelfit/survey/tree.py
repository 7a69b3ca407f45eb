"""The files of a repository that are worth reading, and what its code imports."""

from __future__ import annotations

import os
import re
import sys
from collections import deque
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from wheelfit.util.folders import is_data_folder

MAX_ENTRIES = 50_000
MAX_IN_A_FOLDER = 2_000
MAX_DEPTH = 8
MAX_MODULES = 5_000
_HEAD = 16 << 10
_IMPORT = re.compile(rb"^(?:from +(\w+)[\w.]* +import\b|import +(\w[\w., ]*))", re.MULTILINE)
_NOT_THE_PROGRAM = re.compile(r"(^|/)((tests?|docs?|examples?|demos?|third_?party|3rd\w*|submodules)/|setup\.py$)")
_ONCE_STANDARD = ("imp", "distutils", "cgi", "audioop", "cPickle", "urllib2", "StringIO", "ConfigParser", "Queue")


@dataclass(frozen=True)
class Tree:
    root: Path

    @cached_property
    def files(self) -> list[str]:
        """Their paths from the root, shallowest first. Data, environments, hidden folders and links are passed over."""
        found, seen = list[str](), 0
        waiting = deque([""])
        while waiting and seen < MAX_ENTRIES:
            folder = waiting.popleft()
            entries = self._entries(folder)
            seen += len(entries)
            if folder and any(entry.name in ("pyvenv.cfg", "conda-meta") for entry in entries):
                continue
            for entry in entries:
                if entry.is_file():
                    found.append(folder + entry.name)
                elif entry.is_dir(follow_symlinks=False) and folder.count("/") < MAX_DEPTH and _is_code(entry):
                    waiting.append(f"{folder}{entry.name}/")
        return found

    def _entries(self, folder: str) -> list[os.DirEntry[str]]:
        try:
            with os.scandir(self.root / folder) as listing:
                entries = [entry for entry, _ in zip(listing, range(MAX_IN_A_FOLDER), strict=False)]
        except OSError:
            return []
        return sorted(entries, key=lambda entry: entry.name)

    def matching(self, pattern: str) -> list[Path]:
        matches = re.compile(pattern, re.IGNORECASE).fullmatch
        return [self.root / name for name in self.files if matches(name)]

    @cached_property
    def packages(self) -> list[str]:
        """Its top-level import packages."""
        names = (path.parent.name for path in self.matching(r"\w+/__init__\.py"))
        return [name for name in names if not _NOT_THE_PROGRAM.search(f"{name}/")]

    @cached_property
    def imports(self) -> dict[str, str]:
        """The modules from elsewhere that its files import unconditionally, each with the first place that does."""
        modules = [name for name in self.files if name.endswith(".py")]
        own = {part.removesuffix(".py") for name in modules for part in name.split("/")}
        own |= {path.stem for path in self.matching(r".*\.pyx")}
        found: dict[str, str] = {}
        for name in [name for name in modules if not _NOT_THE_PROGRAM.search(name)][:MAX_MODULES]:
            try:
                with open(self.root / name, "rb") as file:
                    head = file.read(_HEAD)
            except OSError:
                continue
            for statement in _IMPORT.finditer(head):
                for part in (statement[1] or statement[2]).split(b","):
                    if (top := re.split(rb"[. ]", part.strip())[0].decode()) and top not in found:
                        line = head.count(b"\n", 0, statement.start()) + 1
                        found[top] = f"{self.root / name}:{line}"
        # A folder such as models/torch does not make torch the project's own.
        own -= {name for name in ("torch", "torchvision", "numpy") if not (self.root / name).exists()}
        return {
            top: place for top, place in found.items() if top not in (own | {*sys.stdlib_module_names, *_ONCE_STANDARD})
        }


def _is_code(folder: os.DirEntry[str]) -> bool:
    is_output = folder.name in ("build", "dist", "node_modules", "__pycache__") or folder.name.endswith(".egg-info")
    return not (folder.name.startswith(".") or is_output or is_data_folder(folder.path))
