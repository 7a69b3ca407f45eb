"""Which versions a resolution tries first. A preference never rules a version out."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from enum import Enum, auto

from packaging.version import Version


class Prefer(Enum):
    """The kinds of preference, strongest first."""

    HELD_BACK = auto()
    """The version that a retry has chosen, or the newest at its date; even in place of an installed one."""
    AS_OF = auto()
    """The newest version at a date, for every new package that is neither named nor in the catalog."""
    LOCKED = auto()
    """The version in the lock that is being replaced."""
    NEAREST = auto()
    """A version that is installed or was pinned, or else the nearest one to it."""
    OTHER_LOCK = auto()
    """The version in the lock of another target, if it has a wheel."""


@dataclass(frozen=True)
class Preference:
    kind: Prefer
    name: str | None
    """None for ``AS_OF``, which is about no one package."""
    version: Version | None = None
    date: datetime | None = None


class Preferences:
    """An ordered list of preferences, with a quick lookup by kind and package."""

    def __init__(self, preferences: Iterable[Preference] = ()) -> None:
        self._all = tuple(preferences)
        self._by_key: dict[tuple[Prefer, str | None], list[Preference]] = {}
        for preference in self._all:
            self._by_key.setdefault((preference.kind, preference.name), []).append(preference)

    def __iter__(self) -> Iterator[Preference]:
        return iter(self._all)

    def has(self, kind: Prefer, name: str | None = None) -> bool:
        return (kind, name) in self._by_key

    def versions(self, kind: Prefer, name: str) -> list[Version]:
        return [found.version for found in self._by_key.get((kind, name), ()) if found.version]

    def version(self, kind: Prefer, name: str) -> Version | None:
        """Return the first version of this kind for a package."""
        return next(iter(self.versions(kind, name)), None)

    def has_a_version(self, name: str) -> bool:
        """Return whether a version of any kind is preferred for a package."""
        return any(self.versions(kind, name) for kind in (Prefer.LOCKED, Prefer.NEAREST, Prefer.OTHER_LOCK))

    def date(self, kind: Prefer, name: str | None = None) -> datetime | None:
        """Return the earliest date of this kind for a package."""
        return min((found.date for found in self._by_key.get((kind, name), ()) if found.date), default=None)

    def with_first(self, preferences: Iterable[Preference]) -> Preferences:
        """Return these with more, which come before the others of their kind."""
        return Preferences([*preferences, *self._all])

    def without(self, *kinds: Prefer) -> Preferences:
        return Preferences(preference for preference in self._all if preference.kind not in kinds)


def nearest_to(versions: Iterable[tuple[str, Version | None]]) -> list[Preference]:
    """Return a ``NEAREST`` preference for each name that has a version."""
    return [Preference(Prefer.NEAREST, name, version) for name, version in versions if version]
