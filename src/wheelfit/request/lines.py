"""Requirements from files that are not in pip's own terms, and what was left out of them."""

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

from wheelfit.catalog.requirements import Leeway
from wheelfit.findings import Cause, Finding, WheelfitError, warning
from wheelfit.network.index_rules import Place
from wheelfit.network.urls import as_url, is_url
from wheelfit.text import listed, parse_toml


@dataclass(frozen=True)
class Line:
    text: str
    """As in a requirements file."""
    place: str
    leeway: Leeway = Leeway.NONE
    versions: SpecifierSet | None = None
    """In place of those in the text, which cannot hold a union."""
    editable: bool = False
    hashes: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return canonicalize_name(re.split(r"[^\w.-]", self.text)[0]) if not self.text.startswith("-") else ""


@dataclass
class Lines:
    lines: list[Line] = field(default_factory=list)
    python: tuple[SpecifierSet, str] | None = None
    device: str | None = None
    """The build of torch that its authors had. It is a hint: another may be chosen."""
    left_out: dict[str, list[str]] = field(default_factory=dict)
    """By the reason, each entry with its place."""
    findings: list[Finding] = field(default_factory=list)
    indexes: dict[str, Place] = field(default_factory=dict)
    """By package, the only index for it."""

    def leave_out(self, entry: str, place: str, why: str) -> None:
        self.left_out.setdefault(why, []).append(f"{entry} ({place})")

    def remarks(self) -> Iterator[Finding]:
        for why, entries in self.left_out.items():
            yield warning(Cause.LEFT_OUT, f"Left out {why}: {listed(entries, len(entries))}.")
        yield from self.findings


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
    literals: Callable[[Path], dict[str, Any] | None]
    """Returns the ``[project]`` table of a setup.py or setup.cfg, if that is certain without running anything."""
    constraints: Sequence[Path] = ()


def index_url(text: str) -> str:
    """Return an index's URL from a project's file. Raise ValueError if it is none."""
    with suppress(WheelfitError):
        if is_url(text):
            return as_url(text)
    raise ValueError("expected an http(s) or file URL.")


@cache
def names() -> dict[str, Any]:
    return parse_toml(Path(__file__).with_name("names.toml").read_text("utf-8"))


@cache
def _listed(table: str, key: str) -> tuple[frozenset[str], list[str]]:
    entries = names()[table][key]
    return frozenset(entries), [entry for entry in entries if "*" in entry]


def is_listed(name: str, table: str, key: str) -> bool:
    name = name if name.startswith("_") else canonicalize_name(name)
    exact, patterns = _listed(table, key)
    return name in exact or any(fnmatchcase(name, pattern) for pattern in patterns)
