"""Repairing old source code in a build's copy, and recording what was changed."""

from __future__ import annotations

import difflib
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from wheelfit.catalog.build_patches import BuildPatch, Repair
from wheelfit.util.owned import Owned

# gcc writes FILE:LINE:COLUMN: error, and nvcc and MSVC write FILE(LINE): error.
_ERROR = re.compile(r"^(.+?)(?::\d+:\d+:|\([\d,]+\) ?:) error[ \w#-]*: (.*)", re.MULTILINE)
_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_UNDECLARED = re.compile(r"not (been )?declared|unde(fined|clared)|no member|not a member|not name a|unknown type")


@dataclass(frozen=True)
class Edit:
    file: str
    line: int
    why: str


@dataclass
class Repairs:
    copy: Path
    patches: Sequence[BuildPatch]
    edits: list[Edit] = field(default_factory=list)
    _texts: dict[str, tuple[str, str]] = field(default_factory=dict)
    """By path, the text before and after. It is read as Latin-1, so that every byte stays as it is."""

    def by_pattern(self) -> None:
        """Make the repairs that do not wait for a compiler's error."""
        repairs = [repair for repair in self._known_repairs() if not repair.on_error]
        for name in self._files():
            self._repair(name, repairs)

    def after_errors(self, log: str) -> bool:
        """Make the repairs that a compiler's errors call for. Return whether there were any."""
        count = len(self.edits)
        root = self.copy.resolve()
        for path, message in _ERROR.findall(log):
            file = Path(os.path.realpath(path))
            if file.is_relative_to(root) and file.is_file():
                self._after_error(file.relative_to(root).as_posix(), message)
        return len(self.edits) > count

    def _after_error(self, name: str, message: str) -> None:
        """Make the repairs for one error in a file, other than those that were made there already."""
        done = {edit.why for edit in self.edits if edit.file == name}
        self._repair(name, [repair for repair in self._repairs_for(message) if repair.why not in done])
        for header in self._headers_for(message):
            why = f"it lacks #include <{header}>"
            if why not in done:
                self.edits.append(Edit(name, 1, why))
                self._write(name, _with_include(self._read(name), f"<{header}>"))

    def _known_repairs(self) -> Iterator[Repair]:
        for patch in self.patches:
            yield from patch.repairs

    def _repairs_for(self, message: str) -> list[Repair]:
        return [repair for repair in self._known_repairs() if repair.on_error and repair.on_error.search(message)]

    def _headers_for(self, message: str) -> list[str]:
        """Return the headers that declare a name which an error calls undeclared."""
        if not _UNDECLARED.search(message):
            return []
        includes: dict[str, re.Pattern[str]] = {}
        for patch in self.patches:
            includes |= patch.includes
        return [header for header, names in includes.items() if names.search(message)]

    def _repair(self, name: str, repairs: Sequence[Repair]) -> None:
        due = [repair for repair in repairs if _is_for(repair, name)]
        if not due:
            return
        text = self._read(name)
        original = self._original(name)
        made = []
        for repair in due:
            if edits := _edits_of(repair, name, text):
                as_written = _edits_of(repair, name, original)  # earlier repairs may have moved the lines
                self.edits += as_written if len(as_written) == len(edits) else edits
                text = repair.pattern.sub(repair.replace, text)
                made.append(repair)
        for header in sorted({repair.header for repair in made if repair.header}):
            beside = PurePosixPath(name).with_name(f"wheelfit_{header.name}")
            self._write(str(beside), header.read_text("latin-1"))
            text = _with_include(text, f'"{beside.name}"')
        if made:
            self._write(name, text)

    def diff(self) -> bytes:
        """Return the edits as ``patch -p1`` and ``git apply`` take them."""
        parts = [_unified_diff(name, old, new) for name, (old, new) in sorted(self._texts.items())]
        return "".join(parts).encode("latin-1")

    def _files(self) -> Iterator[str]:
        for folder, folders, names in os.walk(self.copy):
            folders[:] = sorted(name for name in folders if name != ".git")
            for name in sorted(names):
                path = Path(folder, name)
                if path.is_file() and not self._is_an_inner_link(path):  # that is repaired where it leads
                    yield path.relative_to(self.copy).as_posix()

    def _is_an_inner_link(self, path: Path) -> bool:
        return path.is_symlink() and path.resolve().is_relative_to(self.copy)

    def _read(self, name: str) -> str:
        path = self.copy / name
        return path.read_bytes().decode("latin-1") if path.exists() else ""

    def _original(self, name: str) -> str:
        return self._texts[name][0] if name in self._texts else self._read(name)

    def _write(self, name: str, text: str) -> None:
        self._texts[name] = self._original(name), text
        Owned(folders=[self.copy]).remove(self.copy / name)  # it may be a link to the user's own
        (self.copy / name).write_bytes(text.encode("latin-1"))


def _with_include(text: str, header: str) -> str:
    """Return a file's text with an ``#include`` as its first line, after any byte order mark."""
    return re.sub("^(\xef\xbb\xbf)?", rf"\1#include {header}\n", text)


def _is_for(repair: Repair, name: str) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in repair.files)


def _edits_of(repair: Repair, name: str, text: str) -> list[Edit]:
    """Return an edit for each match of a repair in a file's text."""
    return [Edit(name, text.count("\n", 0, found.start()) + 1, repair.why) for found in repair.pattern.finditer(text)]


def _unified_diff(name: str, old: str, new: str) -> str:
    path = os.fsencode(name).decode("latin-1")
    diff = []
    for line in difflib.unified_diff(_LINE.findall(old), _LINE.findall(new), f"a/{path}\t", f"b/{path}\t"):
        diff.append(line)
        if not line.endswith("\n"):
            diff.append("\n\\ No newline at end of file\n")
    return "".join(diff)
