"""The indexes of uv's configuration, in uv's order, and how they combine with pip's."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from wheelfit.catalog.table import Table
from wheelfit.findings import Cause, Finding, warning
from wheelfit.network import variables
from wheelfit.network.index_rules import IndexLocation
from wheelfit.network.pip_config import PipSettings, with_index
from wheelfit.network.urls import index_key, is_url, with_login, without_secrets
from wheelfit.request.uv_files import UvFile


@dataclass(frozen=True)
class UvIndex:
    place: IndexLocation
    file: UvFile
    row: Table
    """Its ``[[index]]`` entry. That of an ``index-url`` and the like is empty."""
    is_default: bool = False
    is_explicit: bool = False
    is_find_links: bool = False

    @property
    def name(self) -> str:
        return self.row.get("name", str, "")

    @property
    def is_plain(self) -> bool:
        """Whether it is an index as pip knows them, for any package."""
        return not (self.is_explicit or self.place.flat)

    @property
    def comes_first(self) -> bool:
        return not (self.is_default or self.is_explicit or self.is_find_links)

    @classmethod
    def of(cls, row: Table, file: UvFile) -> UvIndex:
        form = row.get("format", str, "simple")
        if form not in ("simple", "flat"):
            raise row.error("format", f"expected simple or flat, found {form!r}.")
        if not row.get("url", str).strip():
            raise row.error("url", "it is empty.")
        url = _with_login(row.get("name", str, ""), _located(row.get("url", str), file))
        is_default = row.get("default", bool, False)
        is_explicit = row.get("explicit", bool, False)
        return cls(IndexLocation(url, form == "flat"), file, row, is_default, is_explicit)


def indexes_of(layers: Sequence[UvFile]) -> list[UvIndex]:
    """Return all the indexes and find-links of some tables, strongest first. Variables come before any file."""
    of_files = list(_in_order([layer for layer in layers if layer.path]))
    of_variables = [_by_name(index, of_files) for index in _in_order([layer for layer in layers if not layer.path])]
    return [*of_variables, *_without_tokens(of_files)]


def with_indexes(settings: PipSettings, indexes: Sequence[UvIndex], of_options: Sequence[str]) -> PipSettings:
    """Return pip's settings with uv's indexes. Those ``of_options``, from ``--extra-index-url``, stay ahead of them."""
    used = _in_force(indexes)
    settings = _with_default(settings, [index for index in used if index.is_default])
    for index in reversed(indexes):
        settings = _with_origin(settings, index)
    settings = _with_first(settings, used, of_options)
    settings = _with_find_links(settings, used)
    lenient = [index.place for index in used if 403 in index.row.get("ignore-error-codes", list, [])]
    return replace(settings, rules=replace(settings.rules, lenient=(*settings.rules.lenient, *lenient)))


def _with_first(settings: PipSettings, indexes: Sequence[UvIndex], of_options: Sequence[str]) -> PipSettings:
    """Add the indexes that uv asks before its default one."""
    first = list(settings.rules.first)
    if of_uv := [index.place for index in indexes if index.comes_first]:
        first = [*map(IndexLocation, of_options), *first, *of_uv]
    return replace(settings, rules=replace(settings.rules, first=tuple(dict.fromkeys(first))))


def _with_find_links(settings: PipSettings, indexes: Sequence[UvIndex]) -> PipSettings:
    pages = [index.place for index in indexes if index.is_find_links]
    rules = replace(settings.rules, beside=(*settings.rules.beside, *pages))
    return replace(settings, rules=rules, find_links=(*settings.find_links, *(page.location for page in pages)))


def _with_default(settings: PipSettings, defaults: Sequence[UvIndex]) -> PipSettings:
    """Put uv's default index in place of pip's, unless an option or a file has named another."""
    settings = _with_machines_default(settings, defaults)
    if not defaults or any(place.location == settings.index_url for place in settings.rules.named):
        return settings
    default = defaults[0]
    if default.is_plain:
        return replace(settings, index_url=default.place.location)
    if not default.is_explicit:
        settings = replace(settings, find_links=(*settings.find_links, default.place.location))
    return replace(settings, rules=replace(settings.rules, has_default=False))


def _with_machines_default(settings: PipSettings, defaults: Sequence[UvIndex]) -> PipSettings:
    for index in defaults:
        if not index.file.is_projects and index.is_plain:
            return replace(settings, configured_index=index.place.location)
    return settings


def _with_origin(settings: PipSettings, index: UvIndex) -> PipSettings:
    """Keep an index's login and where it was set. A project's counts as named, also where a variable comes first."""
    location = index.place.location
    if index.file.is_projects and not index.is_explicit:
        return with_index(settings, "", location)
    origins = {**settings.origins, without_secrets(location): index.file.table.file}
    return replace(settings, logins=(*settings.logins, location), origins=origins)


def replaced_default(settings: PipSettings, indexes: Sequence[UvIndex]) -> Iterator[Finding]:
    """Warn if this machine has one default index for pip and another for uv. Either may be the private one."""
    pips = settings.pips_index
    default = _default_in_use(settings, indexes)
    if pips and default and not default.file.is_projects and index_key(pips) != default.place.key:
        origin = settings.origins.get(without_secrets(pips), "pip's configuration")
        message = f"{index_key(pips)} ({origin}) is not asked: {default.file.table.file} names {default.place.key}."
        yield warning(Cause.LEFT_OUT, message, fix="If it has packages of your own, name it with --extra-index-url.")


def _default_in_use(settings: PipSettings, indexes: Sequence[UvIndex]) -> UvIndex | None:
    for index in indexes:
        if index.is_default and index.place.location == settings.index_url:
            return index
    return None


def _in_force(indexes: Sequence[UvIndex]) -> list[UvIndex]:
    """Return the indexes without those whose name an earlier one has."""
    by_name: dict[str | int, UvIndex] = {}
    for number, index in enumerate(indexes):
        by_name.setdefault(index.name or number, index)
    return list(by_name.values())


def _in_order(layers: Sequence[UvFile]) -> Iterator[UvIndex]:
    for layer in layers:
        for row in layer.table.rows("index"):
            yield UvIndex.of(row, layer)
    for layer in layers:
        for url in layer.table.each("extra-index-url", str, []):
            yield _plain(url, layer)
    for layer in layers:
        if url := layer.table.get("index-url", str, ""):
            yield replace(_plain(url, layer), is_default=True)
    for layer in layers:
        for url in layer.table.each("find-links", str, []):
            yield replace(_plain(url, layer, flat=True), is_find_links=True)


def _plain(url: str, file: UvFile, flat: bool = False) -> UvIndex:
    return UvIndex(IndexLocation(_located(url, file), flat), file, Table({}, file.table.file))


def _by_name(index: UvIndex, of_files: Sequence[UvIndex]) -> UvIndex:
    """Return the index of a file that a variable gives by its name alone; or else the variable's own."""
    for other in of_files:
        if other.name and other.name == index.row.values.get("url"):
            return replace(other, is_default=index.is_default, is_explicit=False)
    return index


def _without_tokens(indexes: list[UvIndex]) -> Iterator[UvIndex]:
    """Replace the tokens in the URLs of this machine's files with variables, so that no token is ever written."""
    hidden = _hidden_urls(index.place.location for index in indexes if not index.file.is_projects)
    for index in indexes:
        location = hidden.get(index.place.location)
        if location and not index.file.is_projects:
            yield replace(index, place=IndexLocation(location, index.place.flat))
        else:
            yield index


def _hidden_urls(locations: Iterable[str]) -> dict[str, str]:
    """Map each URL among the locations to the same URL with its secrets hidden."""
    urls = [location for location in locations if is_url(location) and len(location.split()) == 1]
    return dict(zip(urls, variables.hide_secrets("UV_INDEX", " ".join(urls)).split(), strict=True))


def _located(location: str, file: UvFile) -> str:
    return location if is_url(location) else str(file.folder / location)


def _with_login(name: str, url: str) -> str:
    """Return an index's URL with the credentials that uv's variables hold for its name."""
    if not (name and is_url(url)):
        return url
    return with_login(url, "UV_INDEX_" + re.sub(r"\W", "_", name.upper()))
