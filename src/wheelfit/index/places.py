"""The pages of pip's indexes to read for a package, and in which order."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from wheelfit.catalog.indexes import Index
from wheelfit.findings import Cause, WheelfitError, failure
from wheelfit.index.files import parse_file
from wheelfit.index.pages import Page
from wheelfit.network.client import HttpError, unreachable
from wheelfit.network.index_rules import Home, Place, Strategy
from wheelfit.network.links import Link, Source
from wheelfit.network.pip_config import PipSettings, default_index
from wheelfit.network.urls import as_url, index_key, local_path
from wheelfit.text import listed
from wheelfit.util.files import sha256_of


@dataclass(frozen=True)
class Location:
    """A page to read."""

    url: str
    index: Index | None = field(default=None, compare=False)
    source: Source | None = None
    labels: tuple[str, ...] = ()
    """Of a page that mixes builds, the part that is this target's."""
    compiled_only: bool = False
    """Whether only wheels for one platform count there."""
    other_url: str | None = None
    """What is read in its place if it is missing."""


@dataclass(frozen=True)
class PipPlaces:
    name: str
    settings: PipSettings
    read: Callable[[Sequence[Location]], list[Page]]
    is_vendors: Callable[[Place], bool]

    def location(self, place: Place) -> Location:
        url = as_url(place.location)
        return Location(url if place.flat else f"{url.rstrip('/')}/{self.name}/")

    def links(self, place: Place) -> list[Link]:
        return [link for link in self.read([self.location(place)])[0].links if parse_file(self.name, link)]

    def is_default(self, place: Place) -> bool:
        """Tell whether it is the index of this machine's settings, or the one that pip uses with none."""
        return place.key in map(index_key, filter(None, [self.settings.configured_index, default_index()]))

    def only(self) -> list[Place]:
        """List the places to which the package is tied, by uv's settings or by a lock. Empty if it is free."""
        rules = self.settings.rules
        if self.name in rules.pinned:
            return [rules.pinned[self.name]]
        if home := rules.homes.get(self.name):
            return self._near(home)
        if rules.strategy is not Strategy.FIRST_INDEX:
            return []
        return next(([place] for place in self._first() if self._has_package(place)), [])

    def _first(self) -> tuple[Place, ...]:
        return () if self.settings.no_index else self.settings.rules.first

    def _has_package(self, place: Place) -> bool:
        """Return whether one of uv's indexes lists the package. One that cannot be read may well have it."""
        if (folder := local_path(as_url(place.location))) and not os.path.exists(folder):
            raise unreachable(place.key, "there is no such folder", "Mount it, or take it out of uv's settings.")
        page = self.read([self.location(place)])[0]
        if page.status == 403 and place not in self.settings.rules.lenient and not self.is_vendors(place):
            raise HttpError(page.url, page.status)
        return bool(self.links(place))

    def groups(self) -> list[list[Place]]:
        """List the places in groups. A later group is asked only if no earlier one has a file that will do."""
        rules = self.settings.rules
        only = self.only()
        if only and (self.name in rules.pinned or self.name in rules.homes):
            return self._in_turn(only)
        if only:
            return self._with_find_links(only[0])
        first = self._first() if rules.strategy is Strategy.FIRST_MATCH else ()
        groups = [group for place in first if self._has_package(place) for group in self._with_find_links(place)]
        return [*groups, *self._pips(), *([place] for place in rules.last)]

    def _pips(self) -> list[list[Place]]:
        """Return pip's places in groups: all at once; or for a lock in turn, with the default index last."""
        rules, places = self.settings.rules, self.all()
        if not rules.in_turn:
            return [places]
        together = [place for place in places if place in rules.together]
        rest = self._in_turn(sorted((place for place in places if place not in together), key=self._default_last))
        return [together, *rest] if together else rest

    def _default_last(self, place: Place) -> tuple[bool, bool]:
        return self.is_default(place), place.key == index_key(default_index())

    def _with_find_links(self, index: Place) -> list[list[Place]]:
        """Return one of uv's indexes together with the find-links that uv would know of."""
        rules = self.settings.rules
        pages = (Place(link, flat=True) for link in self.settings.find_links)
        places = [*(page for page in pages if page in rules.beside or rules.is_named(page)), index]
        return [[place] for place in places] if rules.in_turn else [places]

    def _in_turn(self, places: list[Place]) -> list[list[Place]]:
        """Give each place a group of its own, but for one of this machine that only has copies of public files."""
        default = next(filter(self.is_default, places), None)
        unnamed = [place for place in places if not (self.is_default(place) or self.settings.rules.is_named(place))]
        copies = [place for place in unnamed if default and self._is_a_copy(place, default)]
        return [[*copies, place] if place == default else [place] for place in places if place not in copies]

    def _is_a_copy(self, place: Place, original: Place) -> bool:
        def digest(link: Link) -> str | None:
            return link.sha256 or (sha256_of(path) if (path := local_path(link.url)) else None)

        with suppress(WheelfitError, OSError):
            public = {link.filename: link.sha256 for link in self.links(original)} if self.links(place) else {}
            pairs = ((link, public.get(link.filename)) for link in self.links(place))
            return bool(public) and all(sha256 and sha256 == digest(link) for link, sha256 in pairs)
        return False

    def all(self) -> list[Place]:
        """Return the places that are asked for a package that is tied to none."""
        first = () if self.settings.rules.strategy is Strategy.FIRST_INDEX else self._first()
        pages = (Place(link, flat=True) for link in self.settings.find_links)
        return list(dict.fromkeys([*first, *map(Place, self.settings.index_urls), *pages]))

    def _near(self, home: Home) -> list[Place]:
        """Keep a package on its index. One from an index that nobody named may move to one that is named now."""
        if home.place:
            return [home.place]
        rules = self.settings.rules
        places = [*self._first(), *self.all(), *rules.last]
        new = [p for p in places if p.key in rules.newly_named and p not in rules.last and self.links(p)]
        same = [p for p in places if any(home.url == k.url or home.sha256 == k.sha256 for k in self.links(p))]
        beside = same or [p for p in places if self._shelf(home.url) in (self._shelf(k.url) for k in self.links(p))]
        if not (new or beside):
            asked = listed((place.key for place in places), 3) or "no index"
            message = f"{self.name} came from {home.url}, and that is not on {asked}."
            fix = "Name its index with --extra-index-url; or, to move it, name the new one that way."
            raise failure(Cause.NOT_FOUND, message, self.name, fix)
        return list(dict.fromkeys([*new, *beside]))

    def _shelf(self, url: str) -> str:
        """Give the folder that an index's files share, whatever their hashes and versions."""
        own = re.sub("-", "[-_.]", self.name)
        return re.sub(rf"(?i)(/([0-9a-f]{{2,}}|\d[\w.+!%]*|{own}))*/[^/]*$", "", url.partition("?")[0])
