"""Repairing old source code in a build's copy, and telling what was changed."""

from __future__ import annotations

import difflib
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from wheelfit.catalog.build_patches import BuildPatch, Repair
from wheelfit.util.owned import Owned

# gcc writes FILE:LINE:COLUMN: error, and nvcc and MSVC write FILE(LINE): error.
_ERROR = re.compile(r"^(.+?)(?::\d+:\d+:|\([\d,]+\) ?:) error[ \w#-]*: (.*)", re.MULTILINE)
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
    """By path, the text before and after. Bytes stand for themselves, so that no encoding matters."""

    def by_pattern(self) -> None:
        repairs = [repair for patch in self.patches for repair in patch.repairs if not repair.on_error]
        for name in self._files():
            self._repair(name, repairs)

    def after_errors(self, log: str) -> bool:
        """Make the repairs that a compiler's errors call for. Return whether there were any."""
        includes, count = {k: v for patch in self.patches for k, v in patch.includes.items()}, len(self.edits)
        repairs = [repair for patch in self.patches for repair in patch.repairs]
        for path, message in _ERROR.findall(log):
            file = Path(os.path.realpath(path))
            if file.is_relative_to(self.copy.resolve()) and file.is_file():
                name = file.relative_to(self.copy.resolve()).as_posix()
                done = {edit.why for edit in self.edits if edit.file == name}
                self._repair(
                    name, [r for r in repairs if r.on_error and r.on_error.search(message) and r.why not in done]
                )
                for header in (
                    h for h, names in includes.items() if _UNDECLARED.search(message) and names.search(message)
                ):
                    if (why := f"it lacks #include <{header}>") not in done:
                        self.edits.append(Edit(name, 1, why))
                        self._write(name, re.sub("^(\xef\xbb\xbf)?", rf"\1#include <{header}>\n", self._read(name)))
        return len(self.edits) > count

    def _repair(self, name: str, repairs: Sequence[Repair]) -> None:
        due = [repair for repair in repairs if any(fnmatchcase(name, files) for files in repair.files)]
        text = self._read(name) if due else ""
        for repair in due:
            if lines := [text.count("\n", 0, found.start()) + 1 for found in repair.pattern.finditer(text)]:
                self.edits += [Edit(name, line, repair.why) for line in lines]
                self._write(name, text := repair.pattern.sub(repair.replace, text))

    def diff(self) -> bytes:
        """Write the edits as ``patch -p1`` and ``git apply`` take them."""
        parts = []
        for name, texts in sorted(self._texts.items()):
            old, new = (re.findall(r"[^\n]*\n|[^\n]+", text) for text in texts)
            path = os.fsencode(name).decode("latin-1")
            for line in difflib.unified_diff(old, new, f"a/{path}\t", f"b/{path}\t"):
                parts.append(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n")
        return "".join(parts).encode("latin-1")

    def _files(self) -> Iterator[str]:
        for folder, folders, names in os.walk(self.copy):
            folders[:] = sorted(name for name in folders if name != ".git")
            paths = (Path(folder, name) for name in sorted(names))
            # A link into the copy is repaired where it leads.
            own = (p for p in paths if p.is_file() and not (p.is_symlink() and p.resolve().is_relative_to(self.copy)))
            yield from (path.relative_to(self.copy).as_posix() for path in own)

    def _read(self, name: str) -> str:
        return (self.copy / name).read_bytes().decode("latin-1")

    def _write(self, name: str, text: str) -> None:
        self._texts[name] = self._texts[name][0] if name in self._texts else self._read(name), text
        Owned(folders=[self.copy]).remove(self.copy / name)  # it may be a link to the user's own
        (self.copy / name).write_bytes(text.encode("latin-1"))
