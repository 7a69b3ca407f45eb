"""Requirements as lines of text, from any kind of file, and what was left out of them."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Any

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from wheelfit.catalog.requirements import Softness
from wheelfit.findings import Cause, Finding, WheelfitError, warning
from wheelfit.network.index_rules import IndexLocation
from wheelfit.network.urls import as_url, is_url
from wheelfit.text import listed, parse_toml


@dataclass(frozen=True)
class Line:
    text: str
    """As in a requirements file."""
    place: str
    """Its file and line, for messages. Empty on the command line."""
    softness: Softness = Softness.NONE
    versions: SpecifierSet | None = None
    """In place of those in the text, which cannot hold a union."""
    editable: bool = False
    hashes: tuple[str, ...] = ()
    is_hint: bool = False
    """Whether it is from an install command in a README or a script."""
    is_optional: bool = False
    """Whether it was read from one of a project's extras or groups."""

    @property
    def name(self) -> str:
        if self.text.startswith("-"):
            return ""
        return canonicalize_name(re.split(r"[^\w.-]", self.text)[0])


@dataclass(frozen=True)
class CondaEntry:
    """A package that a file or a command takes from conda."""

    name: str
    """As conda spells it."""
    versions: SpecifierSet
    place: str
    on_index: str = ""
    """Its name on pip's index. Empty for a program or a C library."""
    is_exported: bool = False
    """Whether it is from an export, which also lists all that other packages brought."""

    def __str__(self) -> str:
        return f"{self.name} ({self.place})"


@dataclass
class Lines:
    """What was read from one file."""

    lines: list[Line] = field(default_factory=list)
    python: tuple[SpecifierSet, str] | None = None
    device: str | None = None
    """The build of torch that its authors had. It is a hint: another may be chosen."""
    left_out: dict[str, list[str]] = field(default_factory=dict)
    """By the reason, each entry with its place."""
    findings: list[Finding] = field(default_factory=list)
    indexes: dict[str, IndexLocation] = field(default_factory=dict)
    """By package, the only index for it."""
    from_conda: list[CondaEntry] = field(default_factory=list)

    def leave_out(self, entry: str, place: str, why: str) -> None:
        self.left_out.setdefault(why, []).append(f"{entry} ({place})")

    def remarks(self) -> Iterator[Finding]:
        for why, entries in self.left_out.items():
            yield warning(Cause.LEFT_OUT, f"Left out {why}: {listed(entries, len(entries))}.")
        yield from self.findings


@dataclass(frozen=True)
class Repository:
    """What a repository asks for. Where its parts disagree, the earlier one wins."""

    trees: list[Line]
    """The folders to install."""
    files: list[Path]
    hints: Lines
    own: frozenset[str]
    """The packages of which the tree has its own copy."""
    remarks: list[Finding]
    is_skipped: Callable[[Path], bool]
    literals: Callable[[Path], dict[str, Any] | None]
    """Returns the ``[project]`` table of a setup.py or setup.cfg, if that is certain without running anything."""
    constraints: Sequence[Path] = ()
    extras: Sequence[str] = ()
    """Those of its pyproject.toml that its instructions take. They count as plain dependencies."""
    skipped_names: Sequence[str] = ()
    """The packages to leave out, whatever asks for them."""


def index_url(text: str) -> str:
    """Return an index's URL from a project's file. Raise ValueError if it is none."""
    with suppress(WheelfitError):
        if is_url(text):
            return as_url(text)
    raise ValueError("expected an http(s) or file URL.")


@cache
def names() -> dict[str, Any]:
    """Return the tables of ``names.toml``."""
    return parse_toml(Path(__file__).with_name("names.toml").read_text("utf-8"))


@cache
def _listed(table: str, key: str) -> tuple[frozenset[str], list[str]]:
    entries = names()[table][key]
    return frozenset(entries), [entry for entry in entries if "*" in entry]


def is_listed(name: str, table: str, key: str) -> bool:
    """Return whether a list in ``names.toml`` has this name, or a pattern that matches it."""
    if not name.startswith("_"):
        name = canonicalize_name(name)
    exact, patterns = _listed(table, key)
    return name in exact or any(fnmatchcase(name, pattern) for pattern in patterns)
