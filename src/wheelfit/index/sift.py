"""Cutting an index page down to the files for one Python and platform, by release. The result is cached."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from packaging.tags import Tag
from packaging.version import Version

from wheelfit.index.files import Release, parse_filename, release_of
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
    sieve = _Sieve(name, target)
    links = page.some_links(sieve.keeps)
    releases: dict[Release, list[dict[str, Any]]] = {release_of(version): [] for version in sieve.compiled}
    for link in links:
        releases[sieve.kept[link.filename]].append(_row(link))
    compiled = [str(version) for version, is_compiled in sieve.compiled.items() if is_compiled]
    return {"releases": sorted(releases.items()), "compiled": compiled}


class _Sieve:
    """Judges the files of one page by their names, and notes the versions that it sees."""

    def __init__(self, name: str, target: Target) -> None:
        self._name = name
        self._accepted = ranked_tags(target).keys()
        self._system = {"windows": "win"}.get(target.platform, target.platform)
        self._judged = lru_cache(None)(self._judge)
        self.compiled: dict[Version, bool] = {}
        """For each version, whether it has a wheel that is compiled for the target's system."""
        self.kept: dict[str, Release] = {}

    def keeps(self, filename: str) -> bool:
        parsed = parse_filename(self._name, filename)
        if parsed is None:
            return False
        version, tags, _ = parsed
        is_compiled, is_usable = self._judged(tags)
        if is_compiled or version not in self.compiled:
            self.compiled[version] = is_compiled
        if is_usable:
            self.kept[filename] = release_of(version)
        return is_usable

    def _judge(self, tags: frozenset[Tag]) -> tuple[bool, bool]:
        """Return whether such a file is compiled for the target's system, and whether the target can use it."""
        is_compiled = any(self._system in tag.platform for tag in tags)
        return is_compiled, not tags or not self._accepted.isdisjoint(tags)


def _row(link: Link) -> dict[str, Any]:
    """Return the fields of a link that are set, without its source."""
    return {key: value for key, value in vars(link).items() if key != "source" and value not in (None, False)}
