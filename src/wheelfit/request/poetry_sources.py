"""``[[tool.poetry.source]]``: Poetry's indexes, and the order in which it asks them."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

from wheelfit.catalog.table import Table
from wheelfit.network.index_rules import IndexLocation
from wheelfit.network.pip_config import PipSettings, default_index, with_index
from wheelfit.network.urls import with_login
from wheelfit.request.lines import index_url
from wheelfit.text import did_you_mean

PYPI = "pypi"
_PRIORITIES = ("primary", "supplemental", "explicit", "default", "secondary")  # the last two are Poetry 1's


@dataclass(frozen=True)
class PoetrySource:
    name: str
    index: IndexLocation | None
    """None for PyPI, which means the index of pip's settings."""
    priority: str


@dataclass(frozen=True)
class PoetrySources:
    sources: tuple[PoetrySource, ...]
    """With PyPI, if it is not switched off."""

    @classmethod
    def of(cls, poetry: Table) -> PoetrySources:
        sources = [_source(row) for row in poetry.rows("source")]
        if not any(source.name == PYPI or source.priority == "primary" for source in sources):
            sources.append(PoetrySource(PYPI, None, "primary"))
        if all(source.priority == "explicit" for source in sources):
            raise poetry.error("source", "at least one source must not be explicit.")
        return cls(tuple(sources))

    def with_pypi(self) -> PoetrySources:
        """Return these sources with PyPI switched on, as the last to be asked."""
        if any(source.name == PYPI and source.priority != "explicit" for source in self.sources):
            return self
        others = (source for source in self.sources if source.name != PYPI)
        return PoetrySources((*others, PoetrySource(PYPI, None, "supplemental")))

    def index_named(self, name: str | None, settings: PipSettings) -> IndexLocation | None:
        """Return the index to which ``source = name`` pins a package. None if it would be the only index anyway."""
        if not name:
            return None
        if name.lower() == PYPI:
            return None if self._has_only_pypi() else _pypi(settings)
        by_name = {source.name: source for source in self.sources}
        if name.lower() not in by_name:
            raise ValueError(f"there is no source {name}.{did_you_mean(name, by_name)}")
        return by_name[name.lower()].index

    def _has_only_pypi(self) -> bool:
        return [source.name for source in self.sources if source.priority != "explicit"] == [PYPI]

    def laid_over(self, settings: PipSettings) -> PipSettings:
        """Return the settings with these sources as their indexes.

        The primary ones are asked together, and each supplemental one only for what no earlier one has.
        """
        primary, supplemental = self._by_priority()
        own_primary = list(filter(None, primary))
        last = []
        if not settings.no_index:
            last = [index or _pypi(settings) for index in supplemental]
        if None in primary:
            settings = _with_more(settings, own_primary)
        else:
            last += _named_by_the_user(settings)
            settings = _with_only(settings, own_primary)
        for index in filter(None, supplemental):
            settings = with_index(settings, "", index.location)
        rules = replace(settings.rules, together=tuple(own_primary), last=(*settings.rules.last, *last))
        return replace(settings, rules=rules)

    def _by_priority(self) -> tuple[list[IndexLocation | None], list[IndexLocation | None]]:
        """Return the primary and the supplemental indexes. If none is primary, the first supplemental one is."""
        primary = self._with("primary", "secondary")
        supplemental = self._with("supplemental")
        if primary:
            return primary, supplemental
        return supplemental[:1], supplemental[1:]

    def _with(self, *priorities: str) -> list[IndexLocation | None]:
        return [source.index for source in self.sources if source.priority in priorities]


def _named_by_the_user(settings: PipSettings) -> list[IndexLocation]:
    named = [index for index in settings.rules.named if index.location in settings.index_urls]
    return [*settings.rules.first, *named]


def _with_more(settings: PipSettings, indexes: list[IndexLocation]) -> PipSettings:
    for place in indexes:
        option = "--find-links" if place.flat else "--extra-index-url"
        settings = with_index(settings, option, place.location)
    return settings


def _with_only(settings: PipSettings, indexes: list[IndexLocation]) -> PipSettings:
    """Put these in place of pip's indexes, any of which could serve a public package under a private one's name."""
    main = next((place for place in indexes if not place.flat), None)
    rules = replace(settings.rules, first=(), has_default=main is not None)
    settings = replace(settings, extra_index_urls=(), rules=rules)
    if main:
        settings = with_index(settings, "--index-url", main.location)
    return _with_more(settings, [place for place in indexes if place != main])


def _pypi(settings: PipSettings) -> IndexLocation:
    return IndexLocation(settings.index_url or default_index())


def _source(row: Table) -> PoetrySource:
    name = row.get("name", str)
    priority = _priority(row)
    url = row.parsed("url", index_url, "") if name.lower() == PYPI else row.parsed("url", index_url)
    row.finish(also=("links", "indexed"))
    index = source_index(name, url) if url else None
    return PoetrySource(name.lower(), index, priority)


def _priority(row: Table) -> str:
    """Return a source's priority. Poetry 1 also had the flags ``default`` and ``secondary`` for it."""
    of_flags = next((word for word in ("default", "secondary") if row.get(word, bool, False)), "primary")
    priority = row.get("priority", str, of_flags).lower()
    if priority not in _PRIORITIES:
        raise row.error("priority", f"expected primary, supplemental or explicit.{did_you_mean(priority, _PRIORITIES)}")
    if priority == "default":
        return "primary"
    return priority


def source_index(name: str, url: str) -> IndexLocation:
    """Return a source's index, with the credentials that Poetry's variables hold for its name."""
    start = "POETRY_HTTP_BASIC_" + re.sub(r"[.-]", "_", name.upper())
    url = with_login(url, start)
    return IndexLocation(url, flat=url.endswith((".html", ".htm")))
