"""One way to meet a requirement."""

from __future__ import annotations

from dataclasses import dataclass, field

from packaging.version import Version

from wheelfit.index.files import DistFile
from wheelfit.target.installed import Distribution


@dataclass(frozen=True)
class Candidate:
    """A published file, or the package that is installed."""

    name: str
    version: Version
    file: DistFile | None = None
    installed: Distribution | None = field(default=None, compare=False)
    """With neither this nor a file, it is a torch that is only described."""

    @classmethod
    def of(cls, file: DistFile) -> Candidate:
        return cls(file.name, file.version, file)

    @classmethod
    def of_installed(cls, dist: Distribution) -> Candidate:
        return cls(dist.name, dist.version, installed=dist)

    def __str__(self) -> str:
        return f"{self.name} {self.version}"
