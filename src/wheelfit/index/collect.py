"""Reading one group of index pages, and picking out the files of a package that the target can use."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial

from wheelfit.catalog.model import Package
from wheelfit.catalog.versions import supports_python, within
from wheelfit.index.file_list import FileList, UsableFiles
from wheelfit.index.files import DistFile, Release, parse_files
from wheelfit.index.pages import Page, Pages
from wheelfit.index.pip_indexes import PageLocation, read_pages
from wheelfit.index.sift import SiftedPage, sifted
from wheelfit.network.client import HttpError
from wheelfit.network.links import Link
from wheelfit.network.urls import local_path
from wheelfit.target.model import Target

_FIRST_REAL_RELEASE = (0, 2)


@dataclass(frozen=True)
class FileCollector:
    name: str
    package: Package
    plain: bool
    """Whether the early releases, which have no compiled ops, are wanted in place of the others."""
    target: Target
    rank: Callable[[DistFile], int | None]
    pages: Pages
    has_placeholders: bool
    """Whether its earliest versions only hold the name."""

    def collect(self, locations: Sequence[PageLocation]) -> FileList:
        """Fetch the pages and return their files. The files of a release are parsed when they are first wanted."""
        pages = read_pages(self.pages, locations)
        located = list(zip(locations, pages, strict=True))
        self._raise_if_refused(located)
        sifted_pages = []
        releases: dict[Release, None] = {}  # unlike a set, it keeps them nearly sorted
        compiled: set[str] = set()
        for location, page in located:
            kept = sifted(self.name, page, location.source, self.target, self.pages.cache)
            sifted_pages.append((location, kept))
            releases.update(dict.fromkeys(kept.rows))
            compiled.update(kept.compiled)
        usable = UsableFiles(sorted(releases), cache(partial(self._usable, sifted_pages)))
        return FileList(tuple(pages), partial(self._published, located), frozenset(compiled), (usable,))

    def _raise_if_refused(self, pages: list[tuple[PageLocation, Page]]) -> None:
        """Raise if one of pip's indexes answered 403, and no other page has the package."""
        for location, page in pages:
            if page.status == 403 and not (location.index or location.compiled_only or self._published(pages)):
                raise HttpError(page.url, page.status)

    def _published(self, pages: list[tuple[PageLocation, Page]]) -> list[DistFile]:
        """Return the files for any Python and platform."""
        files: list[DistFile] = []
        for location, page in pages:
            files += self._wanted(location, page.links)
        return files

    def _usable(self, pages: list[tuple[PageLocation, SiftedPage]], release: Release) -> list[DistFile]:
        """Return the files of one release that the target can use, best first."""
        files: list[DistFile] = []
        for location, page in pages:
            files += filter(self._is_usable, self._wanted(location, page.links(release)))
        return sorted(files, key=self._sort_key, reverse=True)

    def _wanted(self, location: PageLocation, links: Sequence[Link]) -> Iterator[DistFile]:
        """Yield the files of the package that count on this page."""
        for file in parse_files(self.name, links):
            if file.is_variant and not self.package.compiled:
                continue  # only a binary can tell which variant fits
            if self.has_placeholders and file.version.release < _FIRST_REAL_RELEASE:
                continue
            if location.takes(file) and self.package.is_early(file.version) == self.plain:
                yield file

    def _is_usable(self, file: DistFile) -> bool:
        if self.rank(file) is None and (file.is_wheel or self.package.is_extension(file.version)):
            return False
        torch = self.target.torch
        built_for = self.package.built_for(file.version)
        if torch and built_for is not None and not within(torch.release, built_for):
            return False
        return supports_python(file.link.requires_python, self.target.markers["python_full_version"])

    def _sort_key(self, file: DistFile) -> tuple[object, ...]:
        """Return a key that is greater for a better file. Sorting is stable, so among equals the earlier index wins."""
        return (
            file.is_wheel,
            not file.link.is_community,
            file.version,
            not file.is_variant,
            -(self.rank(file) or 0),
            file.build,
            _is_local(file),
        )


def _is_local(file: DistFile) -> bool:
    return file.link.url.startswith("file:") and os.path.exists(local_path(file.link.url) or "")
