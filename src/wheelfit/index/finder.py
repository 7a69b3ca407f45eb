"""Which files are published for a package, and which of them the target could take. Reads index pages only."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property, partial
from itertools import chain

from packaging.tags import Tag
from packaging.version import Version

from wheelfit.catalog.indexes import Index, placeholders
from wheelfit.catalog.model import Catalog, Package
from wheelfit.catalog.requirements import TORCH, Requirement
from wheelfit.catalog.versions import supports_python
from wheelfit.findings import WheelfitError
from wheelfit.index.built import BuiltWheels
from wheelfit.index.collect import FileCollector
from wheelfit.index.file_dates import FileDates
from wheelfit.index.file_list import FileList, one_of_each_build
from wheelfit.index.files import DistFile, parse_files
from wheelfit.index.named_vendors import with_named_vendors
from wheelfit.index.outages import Outages
from wheelfit.index.pages import Pages
from wheelfit.index.pip_indexes import PageLocation, PipIndexes, read_pages
from wheelfit.network.index_rules import IndexLocation, Strategy
from wheelfit.network.links import Link, Source
from wheelfit.network.pip_config import PipSettings
from wheelfit.network.urls import host, local_path
from wheelfit.target.jetson import takes_only_jetson_builds
from wheelfit.target.model import Target, Torch
from wheelfit.target.tags import ranked_tags, tags_key
from wheelfit.util.archives import dist_info, open_wheel, read_text
from wheelfit.util.tasks import Tasks

MAX_PROBES = 10


class Where(Enum):
    """Which indexes to search."""

    ANYWHERE = auto()
    PIP = auto()
    VENDORS = auto()


@dataclass(frozen=True, eq=False)
class Finder:
    target: Target
    catalog: Catalog
    settings: PipSettings
    pages: Pages
    tasks: Tasks
    built_wheels: BuiltWheels | None
    trusted: frozenset[str] = frozenset()
    """The titles of the community sources that may serve."""
    patch: bool = False
    """Whether packages may be patched."""
    vendor_first: bool = False
    """Whether a vendor's index is asked although pip's has the same build."""
    compiles: bool = True
    """Whether to fall back to the sdist of an ordinary package when none of its compiled wheels fits."""

    def on(self, torch: Torch | None) -> Finder:
        """Return a finder for the same target with another torch."""
        return replace(self, target=replace(self.target, torch=torch))

    @cached_property
    def dates(self) -> FileDates:
        return FileDates(self.catalog, self.settings, self.tasks, self.pip_indexes, self._pip_links)

    def rank(self, file: DistFile) -> int | None:
        """Return how specific the wheel's best tag is, 0 being most. None if the target cannot install it."""
        return min((self._ranks[tag] for tag in file.tags if tag in self._ranks), default=None)

    def indexes(self, name: str) -> list[Index]:
        """Return the catalog's indexes that may serve the package for the target's torch."""
        torch = self.target.torch
        indexes = [index for index in self.allowed(name) if torch and index.serves(torch, self.target.platform)]
        if torch and torch.cuda and takes_only_jetson_builds(self.target):
            return [index for index in indexes if index.jetpack is not None or not index.unless_pypi]
        return indexes

    def allowed(self, name: str) -> list[Index]:
        """Return the catalog's indexes that may serve the package for some torch."""
        indexes = [index for index in self.catalog.sources_of(name) if index.is_for_the_board(self.target)]
        return [index for index in indexes if not index.community or index.title in self.trusted]

    def trusting_all(self) -> Finder:
        return replace(self, trusted=self.catalog.community_sources())

    def pages_for(self, name: str, reqs: Sequence[Requirement], source: Source | None = None) -> list[str]:
        """Return the URLs of the vendors' pages for a package, or only those of one ``source``."""
        return [page.url for page in self._vendor_locations(name, reqs) if source in (None, page.source)]

    def prefetch(self, name: str, reqs: Sequence[Requirement]) -> None:
        for location in self._vendor_locations(name, reqs):
            self.pages.prefetch(location.url, location.source)

    def file_list(self, name: str, reqs: Sequence[Requirement], where: Where = Where.ANYWHERE) -> FileList:
        """Return a package's files. Groups of pages are read in turn, until one has a file that meets ``reqs``."""
        plain = self.catalog.package(name).is_asked_plain(req.specifier for req in reqs)
        if plain:
            where = Where.PIP
        file_list = FileList()
        outages = Outages(self.pages, is_pinned=any(req.is_pin for req in reqs))
        for locations in filter(None, self._page_groups(name, reqs, where)):
            more = self._collect(name, plain, outages.readable(locations))
            file_list += more
            found = next(filter(self._ends_the_search, chain.from_iterable(more.groups[0].by_release(reqs))), None)
            outages.after_a_group(found)
            if found:
                break
        else:
            outages.raise_any()
        if where is Where.ANYWHERE:
            return self._with_own_builds(name, file_list)
        return file_list

    def _collect(self, name: str, plain: bool, locations: Sequence[PageLocation]) -> FileList:
        """Return the files on one group of pages. Targets that can use the same files share the result."""
        package = self.catalog.package(name)
        torch_release = None
        if self.target.torch and package.torch_for.rows:
            torch_release = self.target.torch.release
        key = "offer", tags_key(self.target), self.target.python, torch_release, name, plain, tuple(locations)
        has_placeholders = self.catalog.torches.has_placeholders(name)
        collector = FileCollector(name, package, plain, self.target, self.rank, self.pages, has_placeholders)
        return self.tasks.get(key, partial(collector.collect, locations))

    def _ends_the_search(self, file: DistFile) -> bool:
        """Return whether a file ends the search. One that is too new does, unless uv is told to look further."""
        is_passed_over = self.settings.rules.strategy is Strategy.FIRST_MATCH and not self.dates.is_in_time(file)
        return self._supports_this_python(file) and not is_passed_over

    def _supports_this_python(self, file: DistFile) -> bool:
        """Return whether a wheel in a folder is for this Python. Unlike an index, a folder does not say."""
        if not (self.settings.rules.in_turn and file.is_wheel):
            return True
        path = local_path(file.link.url)
        if not path:
            return True
        with suppress(WheelfitError, OSError), open_wheel(path, file.link.filename) as wheel:
            stated = re.search(r"(?m)^Requires-Python: *(.*\S)", read_text(wheel, f"{dist_info(wheel)}/METADATA"))
            return not stated or supports_python(stated[1], self.target.markers["python_full_version"])
        return True

    def _with_own_builds(self, name: str, file_list: FileList) -> FileList:
        if not (self.built_wheels and self.target.torch):
            return file_list
        links = self.built_wheels.links(name, self.target.torch)
        built = tuple(file for file in parse_files(name, links) if self.rank(file) is not None)
        if not built:
            return file_list
        return replace(file_list, built=built)

    def matching(self, name: str, reqs: Sequence[Requirement], where: Where = Where.ANYWHERE) -> list[DistFile]:
        """Return the files that meet every requirement, best first: one for each version, source and build."""
        return list(self.best_first(name, reqs, where))

    def best_first(self, name: str, reqs: Sequence[Requirement], where: Where = Where.ANYWHERE) -> Iterator[DistFile]:
        """Yield what ``matching`` returns. Where the newest is simply the best, older releases are read on demand."""
        file_list = self.file_list(name, reqs, where)
        package = self.catalog.package(name)
        pinned = any(req.is_pin for req in reqs)
        allows_sdists = self._allows_sdists(name, pinned)
        pre = self.settings.pre or any(req.specifier.prereleases for req in reqs)

        def is_allowed(file: DistFile) -> bool:
            return (
                (file.is_wheel or allows_sdists)
                and (file.link.yanked is None or pinned)
                and self.dates.is_in_time(file)
            )

        def is_preferred(file: DistFile) -> bool:
            return (pre or not file.version.is_prerelease) and not file_list.is_compiled(file)

        allowed: list[DistFile] = []
        has_preferred = False
        for batch in self._batches(name, file_list, reqs):
            files = one_of_each_build(filter(is_allowed, batch))
            allowed += files
            if preferred := list(filter(is_preferred, files)):
                has_preferred = True
                yield from self._in_order(preferred, package)
        if not has_preferred:
            yield from self._in_order(self._last_resorts(allowed, file_list, bool(pre)), package)

    def _allows_sdists(self, name: str, pinned: bool) -> bool:
        if self.settings.is_only_binary(name):
            return False
        package = self.catalog.package(name)
        return pinned or not (package.version_asserts or package.pypi)

    def _batches(self, name: str, file_list: FileList, reqs: Sequence[Requirement]) -> Iterable[list[DistFile]]:
        """Return the matching files one release at a time if the newest is the best, and otherwise all at once."""
        has_other_order = (
            self._prefers_wheels(self.catalog.package(name))
            or self.settings.as_of
            or file_list.built
            or self.indexes(name)
        )
        if len(file_list.groups) == 1 and not has_other_order:
            return file_list.groups[0].by_release(reqs)
        return [file_list.meeting(reqs)]

    def _last_resorts(self, files: list[DistFile], file_list: FileList, pre: bool) -> list[DistFile]:
        """Return what to try when there are only pre-releases, and sdists that have to be compiled."""
        files = [file for file in files if pre or not file.version.is_prerelease] or files
        # Compiling what has wheels for other Pythons is slow and often fails, so it comes last of all.
        ready = [file for file in files if not file_list.is_compiled(file)]
        if ready or not self.compiles:
            return ready
        return files

    def _prefers_wheels(self, package: Package) -> bool:
        """Return whether an older wheel comes before a newer sdist."""
        return self.settings.prefer_binary or package.known

    def _in_order(self, files: list[DistFile], package: Package) -> list[DistFile]:
        if not self._prefers_wheels(package) and not all(file.is_wheel for file in files):
            files.sort(key=lambda file: (file.link.source is not None, file.version), reverse=True)
        torch = self.target.torch
        if torch and package.best_with.rows:
            files.sort(key=lambda file: not package.suits(file.version, torch))
        if self.settings.as_of:
            return self.dates.as_of(files, self.settings.as_of)
        return files

    def on_pip_index(self, name: str) -> list[DistFile]:
        """Return the files on pip's index, newest first, sdists of extensions included."""
        files = parse_files(name, (link for link in self._pip_links(name) if link.yanked is None))
        return sorted(filter(self.dates.is_in_time, files), key=lambda file: file.version, reverse=True)

    @cached_property
    def _ranks(self) -> dict[Tag, int]:
        return ranked_tags(self.target)

    @cached_property
    def _torch(self) -> Torch:
        """The target's torch. A described one is taken to have the C++ ABI of PyTorch's own build."""
        torch = self.target.torch
        assert torch
        if torch.cxx11_abi is None:
            return replace(torch, cxx11_abi=self.catalog.torches.cxx11_abi(torch, self.target))
        return torch

    def _page_groups(self, name: str, reqs: Sequence[Requirement], where: Where) -> Iterable[list[PageLocation]]:
        """Return the pages in groups. A later group is read only if no earlier one has a suitable file."""
        if where is Where.VENDORS:
            return [self._vendor_locations(name, reqs)]
        if where is Where.PIP:
            return self._pip_groups(name)
        indexes = self.indexes(name)
        if not indexes and (beside_torch := self._beside_torch(name, reqs)):
            return [*self._pip_groups(name), beside_torch]
        if not (indexes or self.catalog.is_vendors_only(name)):
            return self._pip_and_named_vendors(name, reqs)
        if indexes and all(index.has_rebuilt(name) for index in indexes):
            return self._rebuilds_then_pip(name, reqs)
        if any(index.unless_pypi for index in indexes):
            return self._pip_or_vendors_first(name, reqs)
        return self._pip_with_vendors(name, reqs)

    def _beside_torch(self, name: str, reqs: Sequence[Requirement]) -> list[PageLocation]:
        """Return the pages at torch's own source, for a pin whose label names torch's ROCm, as that on Triton does."""
        torch = self.target.torch
        labels = [req.pinned_version.local or "" for req in reqs if req.pinned_version]
        if self.settings.no_index or not (torch and torch.rocm and any(torch.device in label for label in labels)):
            return []
        values = placeholders(self.target, torch, name)
        return [PageLocation.of_vendor(each.template.format_map(values), each, values) for each in self.indexes(TORCH)]

    def _pip_and_named_vendors(self, name: str, reqs: Sequence[Requirement]) -> list[list[PageLocation]]:
        """Return the pages for a package that the catalog takes from no vendor."""
        on_pip = self._pip_groups(name)
        named = self.settings.rules.vendors
        if not named or self.settings.no_index or self.pip_indexes(name).only():
            return on_pip
        return with_named_vendors(on_pip, name, reqs, named, self.catalog, self.target)

    def _rebuilds_then_pip(self, name: str, reqs: Sequence[Requirement]) -> Iterator[list[PageLocation]]:
        """Yield the pages for a package on pip's index that a vendor rebuilds for each torch."""
        if not (self.pip_indexes(name).only() or self.settings.no_index):
            yield self._vendor_locations(name, reqs)
        yield from self._pip_and_named_vendors(name, reqs)

    def _pip_or_vendors_first(self, name: str, reqs: Sequence[Requirement]) -> list[list[PageLocation]]:
        """Return the pages for a package, such as torch, of which pip's index has one build and a vendor the rest."""
        is_pypis_build = self._torch.device == self.catalog.torches.pypi_device(self._torch, self.target)
        on_pip = self._pip_groups(name)
        vendors = self._vendor_locations(name, reqs)
        if name in self.settings.rules.pinned:
            return on_pip
        if (is_pypis_build and not self.vendor_first) or self.settings.no_index:
            return [*on_pip, vendors]
        return [vendors, *on_pip]

    def _pip_with_vendors(self, name: str, reqs: Sequence[Requirement]) -> Iterable[list[PageLocation]]:
        """Return the pages for a vendor's own package. PyPI counts only if it has the compiled wheels too."""
        package = self.catalog.package(name)
        pip = self.pip_indexes(name)
        if not package.pypi or self.settings.no_index:
            return pip.private_and_vendors(self._vendor_locations(name, reqs), bool(package.namesake))
        locations = self._pip_locations(name)
        if not pip.only():
            locations += self._vendor_locations(name, reqs)
        return [locations]

    def pip_indexes(self, name: str) -> PipIndexes:
        return PipIndexes(name, self.settings, self.pages, self._is_vendors)

    def _is_vendors(self, place: IndexLocation) -> bool:
        return host(place.location) in map(host, self.catalog.urls)

    def _pip_groups(self, name: str) -> list[list[PageLocation]]:
        pip = self.pip_indexes(name)
        return [list(map(pip.location, group)) for group in self.tasks.get(("places", name), pip.groups)]

    def _pip_locations(self, name: str) -> list[PageLocation]:
        """Return all the pages of pip's indexes that may have the package, or its dates or sdists."""
        pip = self.pip_indexes(name)
        if self.catalog.is_vendors_only(name):  # a private index may have its wheels and nothing else
            return [pip.location(place) for place in (*pip.only(), *pip.all())]
        return list(chain.from_iterable(self._pip_groups(name)))

    def _pip_links(self, name: str) -> Iterator[Link]:
        for page in read_pages(self.pages, self._pip_locations(name)):
            yield from page.links

    def _vendor_locations(self, name: str, reqs: Sequence[Requirement]) -> list[PageLocation]:
        locations = []
        for index in self.indexes(name):
            values = placeholders(self.target, self._torch, name)
            for url in self._vendor_urls(index, name, reqs, values):
                locations.append(PageLocation.of_vendor(url, index, values))
        return locations

    def _vendor_urls(self, index: Index, name: str, reqs: Sequence[Requirement], values: dict[str, str]) -> list[str]:
        """Return the URL of a vendor's page. If it has no pages, return those that its newest wheels would have."""
        if not index.builds:
            return [index.template.format_map(values)]
        if self.target.platform != "linux" and "linux" in index.template.rpartition("-")[2]:
            return []
        pins = list(filter(None, (req.pinned_version for req in reqs)))
        urls = []
        for version in pins or self._vendor_versions(index, name):
            if all(req.allows(version) for req in reqs):
                urls.append(index.file_for(version, self._torch, values))
        return list(filter(None, urls))[:MAX_PROBES]

    def _vendor_versions(self, index: Index, name: str) -> list[Version]:
        """Return the releases that the catalog lists and the later ones on PyPI, newest first."""
        versions = set(index.known)
        if not self.catalog.package(name).namesake:
            newest = max(index.known, default=Version("0"))
            for file in self.on_pip_index(name):
                if file.version > newest and not file.version.is_prerelease:
                    versions.add(file.version)
        return sorted(versions, reverse=True)
