"""What ``--skip`` and ``--with`` take out of a repository's plan, and put into it."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from packaging.utils import canonicalize_name

from wheelfit.findings import Cause, Finding, Fix, bad_input, note
from wheelfit.options import PathLike
from wheelfit.text import command, did_you_mean, listed


@dataclass(frozen=True)
class Named:
    """The values of one option. Each is a path, from here or from the root; a package's name; or both."""

    option: str
    root: Path
    values: Sequence[PathLike]

    @cached_property
    def paths(self) -> set[Path]:
        return {path.resolve() for value in self.values for path in self._paths_of(value)}

    @cached_property
    def names(self) -> set[str]:
        words = map(str, self.values)
        return {canonicalize_name(word) for word in words if re.fullmatch(r"[^\W_]([\w.-]*[^\W_])?", word)}

    @property
    def files(self) -> list[Path]:
        """The files among the paths, as they are reached from here."""
        found = (self._paths_of(value)[:1] for value in self.values)
        return [path for paths in found for path in paths if path.is_file()]

    def _paths_of(self, value: PathLike) -> list[Path]:
        return [path for path in (Path(value), self.root / value) if os.path.exists(path)]

    def covers(self, folder: Path) -> bool:
        """Return whether a folder, or one above it, is named. Naming the root says nothing of what is in it."""
        folder = folder.resolve()
        if folder in self.paths:
            return True
        root = self.root.resolve()
        return folder != root and not (self.paths - {root}).isdisjoint(folder.parents)

    def require_known(self, known_names: Callable[[], Collection[str]]) -> None:
        """Refuse a value that is no path and no name that the repository has, as it may be misspelt."""
        for word in map(str, self.values):
            if not self._paths_of(word) and {word, canonicalize_name(word)}.isdisjoint(known := known_names()):
                message = f"{self.option} {word}: there is no such folder, and the repository names no such package."
                raise bad_input(message + did_you_mean(word, known))


@dataclass(frozen=True)
class LeftOut:
    """A part of a repository that is not in the plan."""

    option: tuple[str, str]
    """The option that adds it, with its value."""
    place: str
    compiles: bool = False


def offers(what: str, parts: Sequence[LeftOut]) -> Iterator[Finding]:
    """Yield one note that lists the parts, each as the option that adds it."""
    by_option = {part.option: part for part in reversed(parts)}
    distinct = [part for part in parts if by_option[part.option] is part]
    if not distinct:
        return
    entries = [command(*part.option) + (f" ({part.place})" if part.place else "") for part in distinct]
    first = distinct[0]
    again = (*first.option, "--build") if first.compiles else first.option
    fix = Fix(f"To add {'it' if len(distinct) == 1 else 'one'}, give its option", again=again)
    yield note(Cause.LEFT_OUT, f"Left out {what}: {listed(entries, len(entries))}.", fix=fix)
