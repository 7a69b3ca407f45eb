"""Cutting an index page down to the files for one Python and platform, by release. The result is cached."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby
from operator import attrgetter
from typing import Any

from packaging.tags import Tag

from wheelfit.index.files import Release, parse_files, release_of
from wheelfit.index.pages import Page
from wheelfit.network.cache import Cache
from wheelfit.network.links import Link, Source
from wheelfit.target.model import Target
from wheelfit.target.tags import ranked_tags, tags_key


@dataclass(frozen=True)
class SiftedPage:
    """A page without the wheels for other Pythons and platforms, which are most."""

    rows: dict[Release, list[dict[str, Any]]]
    """For each release on the page, the fields of the links that are left."""
    compiled: list[str]
    """The versions that have compiled wheels for the target's system, if only for other Pythons."""
    source: Source | None

    def links(self, release: Release) -> list[Link]:
        return [Link(**row, source=self.source) for row in self.rows.get(release, ())]


def sifted(name: str, page: Page, source: Source | None, target: Target, cache: Cache) -> SiftedPage:
    """Return the part of a page that the target can use. It is cached if the page has a digest."""
    key = f"{page.digest} {page.url} {name} {tags_key(target)}"
    kept = cache.get("links-5", key) if page.digest else None
    if not kept:
        kept = _sift(name, page, target)
        if page.digest:
            cache.put("links-5", key, kept)
    return SiftedPage({tuple(release): rows for release, rows in kept["releases"]}, kept["compiled"], source)


def _sift(name: str, page: Page, target: Target) -> dict[str, Any]:
    releases: dict[Release, list[dict[str, Any]]] = {}
    compiled: dict[str, None] = {}
    accepted = ranked_tags(target).keys()
    system = {"windows": "win"}.get(target.platform, target.platform)

    @lru_cache(None)
    def judged(tags: frozenset[Tag]) -> tuple[bool, bool]:
        """Return whether such a file is compiled for the target's system, and whether the target can use it."""
        return any(system in tag.platform for tag in tags), not tags or not accepted.isdisjoint(tags)

    for version, files in groupby(parse_files(name, page.links), key=attrgetter("version")):
        rows = releases.setdefault(release_of(version), [])
        for file in files:
            is_compiled, is_usable = judged(file.tags)
            if is_compiled:
                compiled[str(file.version)] = None
            if is_usable:
                rows.append(_row(file.link))
    return {"releases": sorted(releases.items()), "compiled": list(compiled)}


def _row(link: Link) -> dict[str, Any]:
    """Return the fields of a link that are set, without its source."""
    return {key: value for key, value in vars(link).items() if key != "source" and value not in (None, False)}
