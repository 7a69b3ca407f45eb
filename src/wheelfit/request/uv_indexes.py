"""The indexes of uv's configuration, in uv's order, and their place among pip's."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from wheelfit.catalog.table import Table
from wheelfit.findings import Cause, Finding, warning
from wheelfit.network import variables
from wheelfit.network.index_rules import Place
from wheelfit.network.pip_config import PipSettings, with_place
from wheelfit.network.urls import index_key, is_url, with_login, without_secrets
from wheelfit.request.uv_files import UvFile


@dataclass(frozen=True)
class UvIndex:
    place: Place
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
        return cls(
            Place(url, form == "flat"), file, row, row.get("default", bool, False), row.get("explicit", bool, False)
        )


def indexes_of(layers: Sequence[UvFile]) -> list[UvIndex]:
    """Return all the indexes and find-links of some tables, strongest first. Variables come before any file."""
    of_files = list(_in_order([layer for layer in layers if layer.path]))
    of_variables = [_by_name(index, of_files) for index in _in_order([layer for layer in layers if not layer.path])]
    return [*of_variables, *_without_tokens(of_files)]


def with_indexes(settings: PipSettings, indexes: Sequence[UvIndex], of_options: Sequence[str]) -> PipSettings:
    """Lay uv's indexes over pip's. Those ``of_options``, from ``--extra-index-url``, stay ahead of them."""
    used = _in_force(indexes)
    settings = _with_default(settings, [index for index in used if index.is_default])
    for index in reversed(indexes):
        settings = _with_origin(settings, index)
    links = [index.place for index in used if index.is_find_links]
    first = [index.place for index in used if index.comes_first]
    lenient = [index.place for index in used if 403 in index.row.get("ignore-error-codes", list, [])]
    ahead = map(Place, of_options if first else ())
    rules = replace(
        settings.rules,
        first=tuple(dict.fromkeys([*ahead, *settings.rules.first, *first])),
        beside=(*settings.rules.beside, *links),
        lenient=(*settings.rules.lenient, *lenient),
    )
    return replace(settings, rules=rules, find_links=(*settings.find_links, *(place.location for place in links)))


def _with_default(settings: PipSettings, defaults: Sequence[UvIndex]) -> PipSettings:
    """Put uv's default index in place of pip's, unless an option or a file has named another."""
    if usual := next((index for index in defaults if not index.file.is_projects and index.is_plain), None):
        settings = replace(settings, configured_index=usual.place.location)
    if not defaults or any(place.location == settings.index_url for place in settings.rules.named):
        return settings
    default = defaults[0]
    if default.is_plain:
        return replace(settings, index_url=default.place.location)
    links = settings.find_links if default.is_explicit else (*settings.find_links, default.place.location)
    return replace(settings, find_links=links, rules=replace(settings.rules, has_default=False))


def _with_origin(settings: PipSettings, index: UvIndex) -> PipSettings:
    """Keep an index's login and where it was set. A project's counts as named, also where a variable comes first."""
    location = index.place.location
    if index.file.is_projects and not index.is_explicit:
        return with_place(settings, "", location)
    origins = {**settings.origins, without_secrets(location): index.file.table.file}
    return replace(settings, logins=(*settings.logins, location), origins=origins)


def replaced_default(settings: PipSettings, indexes: Sequence[UvIndex]) -> Iterator[Finding]:
    """Warn if this machine has one default index for pip and another for uv. Either may be the private one."""
    pips, used = settings.pips_index, settings.index_url
    default = next((index for index in indexes if index.is_default and index.place.location == used), None)
    if pips and default and not default.file.is_projects and index_key(pips) != default.place.key:
        origin = settings.origins.get(without_secrets(pips), "pip's configuration")
        message = f"{index_key(pips)} ({origin}) is not asked: {default.file.table.file} names {default.place.key}."
        yield warning(Cause.LEFT_OUT, message, fix="If it has packages of your own, name it with --extra-index-url.")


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
    return UvIndex(Place(_located(url, file), flat), file, Table({}, file.table.file))


def _by_name(index: UvIndex, of_files: Sequence[UvIndex]) -> UvIndex:
    """Return the index of a file that a variable gives by its name alone; or else the variable's own."""
    for other in of_files:
        if other.name and other.name == index.row.values.get("url"):
            return replace(other, is_default=index.is_default, is_explicit=False)
    return index


def _without_tokens(indexes: list[UvIndex]) -> Iterator[UvIndex]:
    """Turn the tokens in the URLs of this machine's files into references, which alone may be written anywhere."""
    locations = (index.place.location for index in indexes if not index.file.is_projects)
    urls = [location for location in locations if is_url(location) and len(location.split()) == 1]
    hidden = dict(zip(urls, variables.hide_secrets("UV_INDEX", " ".join(urls)).split(), strict=True))
    for index in indexes:
        location = hidden.get(index.place.location)
        yield (
            replace(index, place=Place(location, index.place.flat))
            if location and not index.file.is_projects
            else index
        )


def _located(location: str, file: UvFile) -> str:
    return location if is_url(location) else str(file.folder / location)


def _with_login(name: str, url: str) -> str:
    """Put into an index's URL the credentials that uv's variables hold for its name."""
    start = "UV_INDEX_" + re.sub(r"\W", "_", name.upper())
    return with_login(url, start) if name and is_url(url) else url
