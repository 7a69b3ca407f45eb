"""Read the files of a traceback, and tell installed packages from checkouts and the user's own code."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from packaging.utils import canonicalize_name

from wheelfit.explain.names import is_listed, table

_FRAME = re.compile(r"""(?:File ["'](.+?)["'], line(?: \d+, in )?|(?:File )?(\S+\.py)(?::\d+)?,? in )([\w<>]*)""")
_INSTALLED = re.compile(r".*(?:site|dist)-packages/(?:[^/]+\.egg/)?(\w+)")
_STANDARD = re.compile(r"^<frozen|/lib/python[\d.]+/|/Lib/|/lib/(?:importlib|ctypes|runpy|subprocess)|/bin/[\w-]+$")
_DEEPEST = 400


@dataclass(frozen=True)
class Frame:
    """One file that a log names."""

    path: str  # with forward slashes
    function: str = ""
    code: str = ""
    """The line that follows it in a traceback."""

    @classmethod
    def of(cls, path: str, function: str = "", code: str = "") -> Frame:
        return cls(re.sub(r"\\+", "/", path[-1000:]), function, code[:200])

    @property
    def dotted(self) -> str | None:
        """The name that imports the file, if it is a module in site-packages."""
        found = _INSTALLED.match(self.path)
        if found is None:
            return None
        parts = self.path[found.start(1) :].removesuffix(".py").removesuffix("/__init__").split("/")
        if not all(map(str.isidentifier, parts)) or parts[-1] == "__main__":
            return None
        return ".".join(parts)

    @property
    def installed(self) -> str | None:
        """The top-level module, if the file is in site-packages."""
        found = _INSTALLED.match(self.path)
        return found[1] if found else None

    @property
    def module(self) -> str | None:
        """The top-level module, if the file is installed or is plainly in a library's checkout."""
        if self.installed or _STANDARD.search(self.path):
            return self.installed
        for outer, inner in pairwise(self.path.split("/")[:-1]):
            if _is_a_library(inner, outer):
                return inner
        return None

    @property
    def is_plumbing(self) -> bool:
        """Whether the file is Python's own, or of a package that only runs other code."""
        if self.installed:
            return self.installed in table()["plumbing"]
        return bool(_STANDARD.search(self.path))

    def checkout_of(self, module: str) -> str | None:
        """Return the folder that holds ``module``, if that is not site-packages."""
        folder, found, _ = self.path.rpartition(f"/{module}/")
        if self.installed or not found or _STANDARD.search(self.path):
            return None
        return folder.removesuffix("/src")


def last_traceback(lines: Sequence[str]) -> list[Frame]:
    """Return the frames of the last traceback in these lines, outermost first."""
    frames: list[Frame] = []
    for following, line in pairwise(["", *reversed(lines)]):
        if len(frames) >= _DEEPEST or (frames and "Traceback (most recent call last)" in line):
            break
        if found := _FRAME.match(line[:1200]):
            frames.append(Frame.of(found[1] or found[2], found[3], following))
    return frames[::-1]


def _is_a_library(folder: str, parent: str) -> bool:
    """Return whether a folder is a library's package: it is named as its parent is, or as a known package."""
    if not (folder.isidentifier() and folder.islower()):
        return False
    return canonicalize_name(parent) == canonicalize_name(folder) or (is_listed(folder) and folder != "datasets")
