"""Which of the indexes may serve a package. pip asks them all; uv's settings and a lock are stricter."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import quote

from wheelfit.network.urls import index_key, is_url


@dataclass(frozen=True)
class Place:
    """An index; or if ``flat``, a page or folder of files, as for ``--find-links``."""

    location: str
    flat: bool = False

    @property
    def key(self) -> str:
        return index_key(self.location)


@dataclass(frozen=True)
class Home:
    """Where a locked package came from."""

    url: str
    sha256: str | None
    place: Place | None
    """Known only if an option or the project's files named it."""


@dataclass(frozen=True)
class IndexRules:
    first: tuple[Place, ...] = ()
    """uv's indexes: the first that has a package is the only one for it."""
    last: tuple[Place, ...] = ()
    """Poetry's supplemental sources: each is asked only if no place before it has a file that will do."""
    pinned: Mapping[str, Place] = field(default_factory=dict)
    """By package, the only place for it."""
    named: tuple[Place, ...] = ()
    """Those that an option or the project's files named, as against a variable or pip's configuration."""
    in_turn: bool = False
    """Whether pip's indexes are asked one after another, the default one last, and not all at once."""
    homes: Mapping[str, Home] = field(default_factory=dict)
    newly_named: frozenset[str] = frozenset()
    """The keys of the places to which a package may move from its home."""

    def is_named(self, place: Place) -> bool:
        return any(place.key == other.key for other in self.named)


def uv_variable(name: str) -> list[str]:
    """List the URLs in one of uv's variables, whose entries may be written NAME=URL."""
    entries = re.split(r"[\s,]+" if name == "UV_FIND_LINKS" else r"\s+", os.environ.get(name, ""))
    parts = (re.fullmatch(r"(?:([\w.-]+)=)?(.+)", entry) for entry in entries)
    return [with_uv_login(found[1] or "", found[2]) for found in parts if found]


def with_uv_login(name: str, url: str) -> str:
    """Put into an index's URL the credentials that uv's variables hold for its name."""
    start = "UV_INDEX_" + re.sub(r"\W", "_", name.upper())
    user, password = (quote(os.environ.get(f"{start}_{part}", ""), safe="") for part in ("USERNAME", "PASSWORD"))
    if not (name and is_url(url) and (user or password)):
        return url
    return re.sub(r"://([^/]*@)?", lambda _: f"://{user}:{password}@", url, count=1)
