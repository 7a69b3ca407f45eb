"""The indexes of uv's configuration, in uv's order."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from urllib.parse import quote

from wheelfit.catalog.table import Table
from wheelfit.network import variables
from wheelfit.network.index_rules import Place
from wheelfit.network.urls import is_url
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

    @classmethod
    def of(cls, row: Table, file: UvFile) -> UvIndex:
        form = row.get("format", str, "simple")
        if form not in ("simple", "flat"):
            raise row.error("format", f"expected simple or flat, found {form!r}.")
        url = _with_login(row.get("name", str, ""), _located(row.get("url", str), file))
        return cls(
            Place(url, form == "flat"), file, row, row.get("default", bool, False), row.get("explicit", bool, False)
        )


def indexes_of(layers: Sequence[UvFile]) -> list[UvIndex]:
    """Return all the indexes and find-links of some tables, strongest first. Variables come before any file."""
    of_files = list(_in_order([layer for layer in layers if layer.path]))
    of_variables = [_by_name(index, of_files) for index in _in_order([layer for layer in layers if not layer.path])]
    return [*of_variables, *_without_tokens(of_files)]


def in_force(indexes: Sequence[UvIndex]) -> list[UvIndex]:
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
    user, password = (quote(os.environ.get(f"{start}_{part}", ""), safe="") for part in ("USERNAME", "PASSWORD"))
    if not (name and is_url(url) and (user or password)):
        return url
    return re.sub(r"://([^/]*@)?", lambda _: f"://{user}:{password}@", url, count=1)
