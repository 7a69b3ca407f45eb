"""Which of the indexes may serve a package. pip asks them all; uv's settings and a lock are stricter."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum

from wheelfit.network.urls import index_key


@dataclass(frozen=True)
class IndexLocation:
    """An index; or if ``flat``, a page or folder of files, as for ``--find-links``."""

    location: str
    flat: bool = False

    @property
    def key(self) -> str:
        return index_key(self.location)


@dataclass(frozen=True)
class LockedOrigin:
    """Where a locked package came from."""

    url: str
    sha256: str | None
    place: IndexLocation | None
    """Known only if an option or the project's files named it."""


class Strategy(Enum):
    """uv's ``index-strategy``: which of its indexes serve a package."""

    FIRST_INDEX = "first-index"
    """Only the first that has it."""
    FIRST_MATCH = "unsafe-first-match"
    """The first that has a suitable file."""
    BEST_MATCH = "unsafe-best-match"
    """All of them, as in pip."""


@dataclass(frozen=True)
class IndexRules:
    first: tuple[IndexLocation, ...] = ()
    """uv's indexes, which come before pip's."""
    strategy: Strategy = Strategy.FIRST_INDEX
    beside: tuple[IndexLocation, ...] = ()
    """uv's find-links, which are read together with whichever index serves."""
    lenient: tuple[IndexLocation, ...] = ()
    """Those of uv's indexes that answer 403 for a package that they lack."""
    has_default: bool = True
    """False if uv's settings turn the default index off."""
    together: tuple[IndexLocation, ...] = ()
    """Poetry's primary sources, which are asked at once even where pip's indexes are asked in turn."""
    last: tuple[IndexLocation, ...] = ()
    """Poetry's supplemental sources: each is asked only if no index before it has a suitable file."""
    pinned: Mapping[str, IndexLocation] = field(default_factory=dict)
    """By package, the only index that may serve it."""
    named: tuple[IndexLocation, ...] = ()
    """Those that an option or the project's files named, as against a variable or pip's configuration."""
    vendors: tuple[str, ...] = ()
    """The URLs of the vendors' indexes that were named, and then taken out of the other settings."""
    in_turn: bool = False
    """Whether pip's indexes are asked one after another, the default one last, and not all at once."""
    origins: Mapping[str, LockedOrigin] = field(default_factory=dict)
    newly_named: frozenset[str] = frozenset()
    """The keys of the indexes to which a locked package may move from its origin."""

    def is_named(self, place: IndexLocation) -> bool:
        return any(place.key == other.key for other in self.named)
