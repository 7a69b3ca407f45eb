"""Requirements from files that are not in pip's own terms, and what was left out of them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Any

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from wheelfit.catalog.requirements import Leeway
from wheelfit.findings import Cause, Finding, note
from wheelfit.text import listed, parse_toml


@dataclass(frozen=True)
class Line:
    text: str
    """As in a requirements file."""
    place: str
    leeway: Leeway = Leeway.NONE


@dataclass
class Lines:
    lines: list[Line] = field(default_factory=list)
    python: tuple[SpecifierSet, str] | None = None
    device: str | None = None
    """The build of torch that its authors had. It is a hint: another may be chosen."""
    left_out: dict[str, list[str]] = field(default_factory=dict)
    """By the reason, each entry with its place."""

    def leave_out(self, entry: str, place: str, why: str) -> None:
        self.left_out.setdefault(why, []).append(f"{entry} ({place})")

    def remarks(self) -> Iterator[Finding]:
        for why, entries in self.left_out.items():
            yield note(Cause.LEFT_OUT, f"Left out {why}: {listed(entries, len(entries))}.")


@dataclass(frozen=True)
class Repository:
    """What a repository asks for. Where its parts disagree, the earlier holds."""

    trees: list[Line]
    """The folders to install."""
    files: list[Path]
    hints: Lines
    own: frozenset[str]
    """The packages of which the tree has its own copy."""
    remarks: list[Finding]
    is_skipped: Callable[[Path], bool]


@cache
def names() -> dict[str, Any]:
    return parse_toml(Path(__file__).with_name("names.toml").read_text("utf-8"))


def is_listed(name: str, table: str, key: str) -> bool:
    name = name if name.startswith("_") else canonicalize_name(name)
    return any(fnmatchcase(name, pattern) for pattern in names()[table][key])
