"""Version ranges, as the catalog uses them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import Generic, TypeVar

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import Version

from wheelfit.target.model import numbers

T = TypeVar("T")


def within(version: Version, versions: SpecifierSet) -> bool:
    return not versions or versions.contains(version, prereleases=True)


@dataclass(frozen=True)
class ByVersion(Generic[T]):
    """A table whose keys are version ranges. The first that matches answers."""

    rows: tuple[tuple[SpecifierSet, T], ...] = ()

    def get(self, version: Version) -> T | None:
        return next((value for versions, value in self.rows if within(version, versions)), None)


@cache
def supports_python(requires_python: str | None, python: str) -> bool:
    try:
        return within(Version(".".join(map(str, numbers(python)))), SpecifierSet(requires_python or ""))
    except InvalidSpecifier:
        return True  # as pip does
