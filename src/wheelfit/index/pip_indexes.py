"""The pages of pip's indexes to read for a package, and in which order."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

from wheelfit.catalog.indexes import Index
from wheelfit.findings import Cause, WheelfitError, failure
from wheelfit.index.files import DistFile, is_sdist, parse_file
from wheelfit.index.pages import Page, Pages
from wheelfit.network.client import HttpError, unreachable
from wheelfit.network.index_rules import IndexLocation, LockedOrigin, Strategy
from wheelfit.network.links import Link, Source, SourceKind
from wheelfit.network.pip_config import PipSettings, default_index
from wheelfit.network.urls import as_url, index_key, local_path
from wheelfit.target.jetson import is_jetson_wheel
from wheelfit.text import listed
from wheelfit.util.files import sha256_of


@dataclass(frozen=True)
class PageLocation:
    """Where an index page is, and which of its files count."""

    url: str
    index: Index | None = field(default=None, compare=False)
    """The catalog's index that the page belongs to. None for one of pip's."""
    source: Source | None = None
    labels: tuple[str, ...] = ()
    """For a page that mixes builds: what marks those for this target."""
    compiled_only: bool = False
    """Whether only platform-specific wheels count there."""
    labelled_only: bool = False
    """Whether only files with a local version count there."""
    is_extra: bool = False
    """Whether it is on a vendor's index that is asked for every package, because the user named it."""
    other_url: str | None = None
    """The page to read if this one is missing."""
    values: dict[str, str] = field(default_factory=dict, compare=False)
    """The target's values for the placeholders of ``index``."""

    @classmethod
    def of_vendor(cls, url: str, index: Index, values: dict[str, str]) -> PageLocation:
        kind = SourceKind.COMMUNITY if index.community else SourceKind.VENDOR
        source = Source(index.title, kind, is_list=index.is_list)
        labels = (values["torch"], values["device"], *index.labels) if index.labels else ()
        other_url = index.other_page.format_map(values) if index.other_page else None
        return cls(url, index, source, labels, other_url=other_url, values=values)

    @property
    def is_single_file(self) -> bool:
        """Whether find-links named a wheel or an sdist in place of a page."""
        return not self.index and (self.url.endswith(".whl") or is_sdist(self.url))

    def takes(self, file: DistFile) -> bool:
        """Return whether a file on this page counts."""
        if self.index and not self.index.takes(file.version, self.values):
            return False
        if self._is_pypis_build_for_arm(file):
            return False
        if self.labelled_only and not file.version.local:
            return False
        return not self.compiled_only or file.is_platform_specific

    def _is_pypis_build_for_arm(self, file: DistFile) -> bool:
        """Return whether a page for a GPU only passes on this wheel, which has the same name as its own build.

        PyTorch keeps such a wheel outside that GPU's folder. On a Jetson's index it has PyPI's tag.
        """
        if not (self.index and self.index.unless_pypi) or file.version.local or self.values["device"] == "cpu":
            return False
        if not any(tag.platform.endswith("aarch64") for tag in file.tags):
            return False
        if self.index.jetpack is not None:
            return not is_jetson_wheel(file.tags)
        return file.link.url.split("/")[-2] in ("whl", "cpu")


def read_pages(pages: Pages, locations: Sequence[PageLocation]) -> list[Page]:
    """Fetch pages in parallel, and return them in order."""
    for location in locations[1:]:
        if not location.is_single_file:
            pages.prefetch(location.url, location.source)
    return [_read_page(pages, location) for location in locations]


def _read_page(pages: Pages, location: PageLocation) -> Page:
    if location.is_single_file:
        return Page(location.url, partial(list, [Link.to(location.url)]))
    page = pages.get(location.url, location.source)
    if page.missing and location.other_url:
        return pages.get(location.other_url, location.source)
    return page


@dataclass(frozen=True)
class PipIndexes:
    """The indexes and find-links of pip's and uv's settings, as they apply to one package."""

    name: str
    settings: PipSettings
    pages: Pages
    is_vendors: Callable[[IndexLocation], bool]

    def location(self, place: IndexLocation) -> PageLocation:
        url = as_url(place.location)
        if place.flat:
            return PageLocation(url)
        return PageLocation(f"{url.rstrip('/')}/{self.name}/")

    def _page(self, place: IndexLocation) -> Page:
        return _read_page(self.pages, self.location(place))

    def links(self, place: IndexLocation) -> list[Link]:
        """Return the links to the package's files on one index."""
        return [link for link in self._page(place).links if parse_file(self.name, link)]

    def is_default(self, place: IndexLocation) -> bool:
        """Return whether it is the index of this machine's settings, or the one that pip uses with none."""
        return place.key in map(index_key, filter(None, [self.settings.configured_index, default_index()]))

    def only(self) -> list[IndexLocation]:
        """Return the indexes that uv's settings or a lock tie the package to. Empty if any index may serve it."""
        rules = self.settings.rules
        if self.name in rules.pinned:
            return [rules.pinned[self.name]]
        if origin := rules.origins.get(self.name):
            return self._for_locked(origin)
        if rules.strategy is not Strategy.FIRST_INDEX:
            return []
        return next(([place] for place in self._uv_indexes() if self._has_package(place)), [])

    def _uv_indexes(self) -> tuple[IndexLocation, ...]:
        if self.settings.no_index:
            return ()
        return self.settings.rules.first

    def _find_links(self) -> list[IndexLocation]:
        return [IndexLocation(link, flat=True) for link in self.settings.find_links]

    def _has_package(self, place: IndexLocation) -> bool:
        """Return whether one of uv's indexes lists the package. One that cannot be read may well have it."""
        folder = local_path(as_url(place.location))
        if folder and not os.path.exists(folder):
            raise unreachable(place.key, "there is no such folder", "Mount it, or take it out of uv's settings.")
        page = self._page(place)
        if page.status == 403 and place not in self.settings.rules.lenient and not self.is_vendors(place):
            raise HttpError(page.url, page.status)
        return bool(self.links(place))

    def groups(self) -> list[list[IndexLocation]]:
        """Return the indexes in groups. A later group is asked only if no earlier one has a suitable file."""
        rules = self.settings.rules
        if only := self.only():
            if self._is_pinned_or_locked():
                return self._in_turn(only)
            return self._with_find_links(only[0])
        groups = []
        if rules.strategy is Strategy.FIRST_MATCH:
            for place in filter(self._has_package, self._uv_indexes()):
                groups += self._with_find_links(place)
        groups += self._pip_groups()
        groups += [[place] for place in rules.last]
        return groups

    def _is_pinned_or_locked(self) -> bool:
        return self.name in self.settings.rules.pinned or self.name in self.settings.rules.origins

    def private_and_vendors(self, vendors: list[PageLocation], has_namesake: bool) -> Iterator[list[PageLocation]]:
        """Yield the groups of pages for a package that its vendor keeps off PyPI. A team's own builds of it count."""
        rules = self.settings.rules
        only = self.only()
        if self._is_pinned_or_locked():
            yield self._compiled_only(only)
            return
        candidates = only or [place for place in self.all() if not self.is_default(place)]
        private = self._compiled_only(filter(self._is_named_or_readable, candidates))
        if self.settings.no_index or rules.in_turn or only:
            yield private
            yield vendors
        else:
            yield private + vendors
        if not has_namesake:
            yield self._compiled_only(filter(self._is_readable_proxy, self.all()))
        for place in rules.last:
            yield self._compiled_only([place])

    def _compiled_only(self, places: Iterable[IndexLocation]) -> list[PageLocation]:
        """Return the package's pages. On an index, unlike under find-links, only platform-specific wheels count."""
        return [replace(self.location(place), compiled_only=not place.flat) for place in places]

    def _is_named_or_readable(self, place: IndexLocation) -> bool:
        """Return whether to ask an index. A vendor's package must not fail because of one that nobody named."""
        return place.flat or self.settings.rules.is_named(place) or self._is_readable(place)

    def _is_readable_proxy(self, place: IndexLocation) -> bool:
        """Return whether this machine uses the index in place of PyPI, and it has a page for the package."""
        return self.is_default(place) and place.key != index_key(default_index()) and self._is_readable(place)

    def _is_readable(self, place: IndexLocation) -> bool:
        with suppress(WheelfitError):
            return not self._page(place).missing
        return False

    def _pip_groups(self) -> list[list[IndexLocation]]:
        """Return pip's indexes as one group; or, for a lock, one after another with the default index last."""
        rules = self.settings.rules
        places = self.all()
        if not rules.in_turn:
            return [places]
        together = [place for place in places if place in rules.together]
        rest = self._in_turn(sorted((place for place in places if place not in together), key=self._default_last))
        return [together, *rest] if together else rest

    def _default_last(self, place: IndexLocation) -> tuple[bool, bool]:
        return self.is_default(place), place.key == index_key(default_index())

    def _with_find_links(self, index: IndexLocation) -> list[list[IndexLocation]]:
        """Return one of uv's indexes together with the find-links that uv would know of."""
        rules = self.settings.rules
        places = [page for page in self._find_links() if page in rules.beside or rules.is_named(page)]
        places.append(index)
        if rules.in_turn:
            return [[place] for place in places]
        return [places]

    def _in_turn(self, places: list[IndexLocation]) -> list[list[IndexLocation]]:
        """Return a group for each index. An unnamed one that only has copies of the default index's files joins it."""
        default = next(filter(self.is_default, places), None)
        unnamed = [place for place in places if not (self.is_default(place) or self.settings.rules.is_named(place))]
        copies = [place for place in unnamed if default and self._is_a_copy(place, default)]
        groups = []
        for place in places:
            if place == default:
                groups.append([*copies, place])
            elif place not in copies:
                groups.append([place])
        return groups

    def _is_a_copy(self, place: IndexLocation, original: IndexLocation) -> bool:
        """Return whether an index has files of the package, and ``original`` has every one of them too."""
        with suppress(WheelfitError, OSError):
            links = self.links(place)
            if not links:
                return False
            public = {link.filename: link.sha256 for link in self.links(original)}
            return all(_has_sha256(link, public.get(link.filename)) for link in links)
        return False

    def all(self) -> list[IndexLocation]:
        """Return the indexes and find-links that are asked for a package that is tied to none."""
        places = [*map(IndexLocation, self.settings.index_urls), *self._find_links()]
        if self.settings.rules.strategy is not Strategy.FIRST_INDEX:
            places = [*self._uv_indexes(), *places]
        return list(dict.fromkeys(places))

    def _for_locked(self, origin: LockedOrigin) -> list[IndexLocation]:
        """Return the index that a locked package came from. If nobody named that, newly named ones come first."""
        if origin.place:
            return [origin.place]
        places = [*self._uv_indexes(), *self.all(), *self.settings.rules.last]
        found = [*filter(self._may_move_to, places), *self._origins(origin, places)]
        if not found:
            asked = listed((place.key for place in places), 3) or "no index"
            message = f"{self.name} came from {origin.url}, and that is not on {asked}."
            fix = "Name its index with --extra-index-url; or, to move it, name the new one that way."
            raise failure(Cause.NOT_FOUND, message, self.name, fix)
        return list(dict.fromkeys(found))

    def _may_move_to(self, place: IndexLocation) -> bool:
        rules = self.settings.rules
        return place.key in rules.newly_named and place not in rules.last and bool(self.links(place))

    def _origins(self, origin: LockedOrigin, places: list[IndexLocation]) -> list[IndexLocation]:
        """Return the indexes that list the locked file, or else those whose files are in the same folder."""

        def has_the_file(place: IndexLocation) -> bool:
            return any(origin.url == link.url or origin.sha256 == link.sha256 for link in self.links(place))

        def has_the_folder(place: IndexLocation) -> bool:
            return self._files_folder(origin.url) in (self._files_folder(link.url) for link in self.links(place))

        return list(filter(has_the_file, places)) or list(filter(has_the_folder, places))

    def _files_folder(self, url: str) -> str:
        """Return the folder that an index's files share, whatever their hashes and versions."""
        own = re.sub("-", "[-_.]", self.name)
        return re.sub(rf"(?i)(/([0-9a-f]{{2,}}|\d[\w.+!%]*|{own}))*/[^/]*$", "", url.partition("?")[0])


def _has_sha256(link: Link, sha256: str | None) -> bool:
    """Return whether a file has this digest. A local file whose link states none is read to find out."""
    if not sha256:
        return False
    if link.sha256:
        return link.sha256 == sha256
    path = local_path(link.url)
    return path is not None and sha256_of(path) == sha256
