"""Changing a project's files for a command that may fail, while the user may be editing them too."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from wheelfit.findings import Cause, Fix, bad_input, failure, warning
from wheelfit.report import Report
from wheelfit.util.owned import Owned


class ProjectFiles:
    """A file is overwritten only if it is as it was read, and put back only if it is as it was written."""

    def __init__(self, report: Report) -> None:
        self._report = report
        self._read: dict[Path, bytes | None] = {}
        self._written: dict[Path, bytes | None] = {}

    def note(self, files: Iterable[Path]) -> None:
        """Remember what files hold, as the command reads them."""
        self._read.update({file: _content(file) for file in files})

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Let the block write the files, and remember what it wrote."""
        for file, content in self._read.items():
            if _content(file) != content:
                message = f"{file} was edited while wheelfit was at work, so nothing was changed."
                raise failure(Cause.CONFLICT, message, fix="Run the command again.")
        try:
            yield
        finally:
            self._written = {file: now for file, old in self._read.items() if (now := _content(file)) != old}

    @contextmanager
    def restored_unless(self, succeeded: Callable[[], bool]) -> Iterator[None]:
        """Put back what was written during the block, unless it has ``succeeded()``."""
        try:
            yield
        finally:
            if not succeeded():
                for file in self._written:
                    self._restore(file)

    def _restore(self, file: Path) -> None:
        if _content(file) != self._written[file]:
            message = f"{file} was edited meanwhile, so it was not put back, and may still hold this command's change."
            self._report.findings.append(warning(Cause.CONFLICT, message, fix="Look it over, and lock again."))
            return
        real, old = file.resolve(), self._read[file]
        ours = Owned(files=[real])
        if old is None:
            ours.remove(real)
            return
        ours.write(real, old, durable=True)


def require_here(file: Path, otherwise: Fix) -> None:
    """Refuse if a project's file is absent. The advice is the folder above that has one, or else ``otherwise``."""
    if os.path.lexists(file):
        return
    above = [folder for folder in Path.cwd().parents if os.path.isfile(folder / file)]
    if above and not file.is_absolute():
        raise bad_input(f"There is no {file} in this folder.", f"Run this in {above[0]}, which has one.")
    raise bad_input(f"There is no {file}.", otherwise)


def _content(file: Path) -> bytes | None:
    return file.read_bytes() if file.exists() else None
