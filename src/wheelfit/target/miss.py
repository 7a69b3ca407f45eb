"""A name that one installed package uses, and another lacks."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Miss:
    """A name that a package's source uses with no guard, and that the installed dependency lacks."""

    package: str
    dependency: str
    name: str
    use: str
    """In words, who uses it and where."""
    is_loaded: bool
    """Whether the proof's imports loaded the file that uses it."""
