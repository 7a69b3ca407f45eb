"""A name that one installed package uses, and another lacks."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from packaging.version import Version

from wheelfit.util.version_tests import VersionTest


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
    is_own: bool = False
    """Whether a repository's own code uses it. If only a version test stops that code, ``name`` is empty."""
    written: datetime | None = None
    """When that repository was last changed."""
    tests: tuple[VersionTest, ...] = field(default=(), compare=False)
    """The tests of the dependency's version that lead to the line."""

    def __str__(self) -> str:
        if not self.name:
            return f"The version test at {self.use} refuses {self.dependency} {self.version}"
        return f"{self.use}, which {self.dependency} {self.version} lacks"
