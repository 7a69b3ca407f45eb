"""``[[tool.poetry.source]]``: Poetry's indexes, and the order in which it asks them."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

from wheelfit.catalog.table import Table
from wheelfit.network.index_rules import Place
from wheelfit.network.pip_config import PipSettings, default_index, with_place
from wheelfit.network.urls import with_login
from wheelfit.request.lines import index_url
from wheelfit.text import did_you_mean

PYPI = "pypi"
_PRIORITIES = ("primary", "supplemental", "explicit", "default", "secondary")  # the last two are Poetry 1's


@dataclass(frozen=True)
class Source:
    name: str
    place: Place | None
    """None for PyPI, for which the index of pip's settings stands."""
    priority: str


@dataclass(frozen=True)
class PoetrySources:
    sources: tuple[Source, ...]
    """With PyPI, if it is not switched off."""

    @classmethod
    def of(cls, poetry: Table) -> PoetrySources:
        sources = [_source(row) for row in poetry.rows("source")]
        if not any(source.name == PYPI or source.priority == "primary" for source in sources):
            sources.append(Source(PYPI, None, "primary"))
        if all(source.priority == "explicit" for source in sources):
            raise poetry.error("source", "at least one source must not be explicit.")
        return cls(tuple(sources))

    def with_pypi(self) -> PoetrySources:
        """Return them with PyPI switched on, as the last to be asked."""
        if any(source.name == PYPI and source.priority != "explicit" for source in self.sources):
            return self
        others = (source for source in self.sources if source.name != PYPI)
        return PoetrySources((*others, Source(PYPI, None, "supplemental")))

    def place(self, name: str, settings: PipSettings) -> Place | None:
        """Return the index to which naming a source ties a package. None if that is the only one anyway."""
        by_name = {source.name: source for source in self.sources}
        if name.lower() == PYPI:
            asked = [source.name for source in self.sources if source.priority != "explicit"]
            return None if asked == [PYPI] else _pypi(settings)
        if name.lower() not in by_name:
            raise ValueError(f"there is no source {name}.{did_you_mean(name, by_name)}")
        return by_name[name.lower()].place

    def laid_over(self, settings: PipSettings) -> PipSettings:
        """Ask the primary sources together, and each supplemental one only for what no earlier one has."""
        primary, last = self._with("primary", "secondary"), self._with("supplemental")
        if not primary:
            primary, last = last[:1], last[1:]
        later = [] if settings.no_index else [place or _pypi(settings) for place in last]
        if None in primary:
            settings = _with_more(settings, list(filter(None, primary)))
        else:
            later += settings.rules.first
            later += [place for place in settings.rules.named if place.location in settings.index_urls]
            settings = _with_only(settings, list(filter(None, primary)))
        for place in filter(None, last):
            settings = with_place(settings, "", place.location)
        rules = replace(settings.rules, together=tuple(filter(None, primary)), last=(*settings.rules.last, *later))
        return replace(settings, rules=rules)

    def _with(self, *priorities: str) -> list[Place | None]:
        return [source.place for source in self.sources if source.priority in priorities]


def _with_more(settings: PipSettings, places: list[Place]) -> PipSettings:
    for place in places:
        settings = with_place(settings, "--find-links" if place.flat else "--extra-index-url", place.location)
    return settings


def _with_only(settings: PipSettings, places: list[Place]) -> PipSettings:
    """Put these in place of pip's indexes, any of which could serve a public package under a private one's name."""
    main = next((place for place in places if not place.flat), None)
    rules = replace(settings.rules, first=(), has_default=main is not None)
    settings = replace(settings, extra_index_urls=(), rules=rules)
    if main:
        settings = with_place(settings, "--index-url", main.location)
    return _with_more(settings, [place for place in places if place != main])


def _pypi(settings: PipSettings) -> Place:
    return Place(settings.index_url or default_index())


def _source(row: Table) -> Source:
    name = row.get("name", str)
    old = next((word for word in ("default", "secondary") if row.get(word, bool, False)), "primary")
    priority = row.get("priority", str, old).lower()
    if priority not in _PRIORITIES:
        raise row.error("priority", f"expected primary, supplemental or explicit.{did_you_mean(priority, _PRIORITIES)}")
    priority = "primary" if priority == "default" else priority
    url = row.parsed("url", index_url, "") if name.lower() == PYPI else row.parsed("url", index_url)
    row.finish(also=("links", "indexed"))
    return Source(name.lower(), place_of(name, url) if url else None, priority)


def place_of(name: str, url: str) -> Place:
    """Return a source's index, with the credentials that Poetry's variables hold for its name."""
    start = "POETRY_HTTP_BASIC_" + re.sub(r"[.-]", "_", name.upper())
    url = with_login(url, start)
    return Place(url, flat=url.endswith((".html", ".htm")))
