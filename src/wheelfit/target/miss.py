"""A name that one installed package uses, and another lacks."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version


@dataclass(frozen=True)
class Miss:
    """A name that a package's source uses with no guard, and that the installed dependency lacks."""

    package: str
    dependency: str
    version: Version
    """The dependency's."""
    name: str
    use: str
    """In words, who uses it and where."""
    is_loaded: bool
    """Whether the proof's imports loaded the file that uses it."""
    python: Path
    """That of the environment in which it was found."""
    last: Version | None = None
    """The last release of the dependency that had the name, if that has been found."""

    def __str__(self) -> str:
        return f"{self.use}, which {self.dependency} {self.version} lacks"
