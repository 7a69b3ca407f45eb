"""A project's extras and dependency groups."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from packaging.utils import canonicalize_name, is_normalized_name


@dataclass(frozen=True, order=True)
class Section:
    """One extra or dependency group; or, with no kind, the project's own dependencies."""

    kind: Literal["extra", "group", ""] = ""
    name: str = ""

    @classmethod
    def parse(cls, text: str) -> Section:
        """Return the section that ``str`` wrote. Raise ValueError for any other text."""
        kind, _, name = text.partition(" ")
        if kind == "extra":
            return cls("extra", canonicalize_name(name, validate=True))
        if kind == "group":
            return cls("group", canonicalize_name(name, validate=True))
        raise ValueError("expected 'extra NAME' or 'group NAME'.")

    @property
    def has_a_valid_name(self) -> bool:
        return is_normalized_name(self.name)

    @property
    def table(self) -> str:
        """The TOML table that holds it."""
        return {"": "project", "extra": "project.optional-dependencies", "group": "dependency-groups"}[self.kind]

    @property
    def suffix(self) -> str:
        """What follows the file's name in a message."""
        return f" ({self})" if self.kind else ""

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"


def sections_named(extras: Iterable[str | None] = (), groups: Iterable[str | None] = ()) -> frozenset[Section]:
    """Return the sections of these names, however they are spelled. None is no name."""
    found = [Section("extra", canonicalize_name(name)) for name in extras if name is not None]
    found += [Section("group", canonicalize_name(name)) for name in groups if name is not None]
    return frozenset(found)


def names_of(kind: str, sections: Iterable[Section]) -> list[str]:
    """Return the names of the sections of one kind, sorted."""
    return sorted(section.name for section in sections if section.kind == kind)
