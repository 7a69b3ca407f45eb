"""Which files are published for a package, and which of them the target could take. Reads index pages only."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from enum import Enum, auto
from functools import cache, cached_property, partial

from packaging.tags import Tag
from packaging.utils import canonicalize_name
from packaging.version import Version

from wheelfit.catalog.indexes import Index, placeholders
from wheelfit.catalog.model import Catalog, Package
from wheelfit.catalog.requirements import TORCH, Requirement
from wheelfit.catalog.versions import supports_python, within
from wheelfit.findings import WheelfitError
from wheelfit.index.built import BuiltWheels
from wheelfit.index.files import DistFile, Release, is_sdist, parse_file
from wheelfit.index.offer import Offer, Shelf, one_of_each_build
from wheelfit.index.pages import Page, Pages
from wheelfit.index.places import Location, PipPlaces
from wheelfit.index.sift import sifted
from wheelfit.network.client import HttpError
from wheelfit.network.index_rules import Place, Strategy
from wheelfit.network.links import Link, Source, SourceKind
from wheelfit.network.pip_config import PipSettings, default_index
from wheelfit.network.urls import host, index_key, local_path
from wheelfit.target.model import Target, Torch
from wheelfit.target.tags import ranked_tags, tags_key
from wheelfit.util.archives import dist_info, open_wheel, read_text
from wheelfit.util.dates import timestamp
from wheelfit.util.tasks import Tasks

MAX_PROBES = 10


class Where(Enum):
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
    """Whether the sdist of a plain package with compiled wheels is offered where none of those fits."""

    def on(self, torch: Torch | None) -> Finder:
        return replace(self, target=replace(self.target, torch=torch))

    def rank(self, file: DistFile) -> int | None:
        """Tell how specific the wheel's best tag is, 0 being most; None if the target cannot take it."""
        return min((self._ranks[tag] for tag in file.tags if tag in self._ranks), default=None)

    def indexes(self, name: str) -> list[Index]:
        """List those that may serve the package for the target's torch."""
        torch = self.target.torch
        return [index for index in self.allowed(name) if torch and index.serves(torch)]

    def allowed(self, name: str) -> list[Index]:
        """List those that may serve the package for some torch."""
        return [index for index in self.catalog.sources_of(name) if not index.community or index.title in self.trusted]

    def trusting_all(self) -> Finder:
        return replace(self, trusted=self.catalog.community_sources())

    def pages_for(self, name: str, reqs: Sequence[Requirement], source: Source | None = None) -> list[str]:
        return [place.url for place in self._vendor_locations(name, reqs) if source in (None, place.source)]

    def prefetch(self, name: str, reqs: Sequence[Requirement]) -> None:
        for place in self._vendor_locations(name, reqs):
            self.pages.prefetch(place.url, place.source)

    def offer(self, name: str, reqs: Sequence[Requirement], where: Where = Where.ANYWHERE) -> Offer:
        """Ask the places in turn, until one has a file that meets the requirements."""
        package = self.catalog.package(name)
        plain = package.is_asked_plain(req.specifier for req in reqs)
        torch = self.target.torch and package.torch_for.rows and self.target.torch.release
        offer = Offer()
        for locations in filter(None, self._places(name, reqs, Where.PIP if plain else where)):
            key = "offer", tags_key(self.target), self.target.python, torch, name, plain, tuple(locations)
            more = self.tasks.get(key, partial(self._offer, name, plain, locations))
            offer += more
            if any(self._will_do(file) for files in more.shelves[0].by_release(reqs) for file in files):
                break
        return self._with_own_builds(name, offer) if where is Where.ANYWHERE and not plain else offer

    def _will_do(self, file: DistFile) -> bool:
        """Return whether a file ends the search. One that is too new does, unless uv is told to look further."""
        is_passed_over = self.settings.rules.strategy is Strategy.FIRST_MATCH and not self.is_in_time(file)
        return self._runs_here(file) and not is_passed_over

    def _runs_here(self, file: DistFile) -> bool:
        """Tell whether a wheel in a folder is for this Python. Unlike an index, a folder does not say."""
        if not (self.settings.rules.in_turn and file.is_wheel and (path := local_path(file.link.url))):
            return True
        with suppress(WheelfitError, OSError), open_wheel(path, file.link.filename) as wheel:
            stated = re.search(r"(?m)^Requires-Python: *(.*\S)", read_text(wheel, f"{dist_info(wheel)}/METADATA"))
            return supports_python(stated and stated[1], self.target.markers["python_full_version"])
        return True

    def _with_own_builds(self, name: str, offer: Offer) -> Offer:
        links = self.built_wheels.links(name, self.target.torch) if self.built_wheels and self.target.torch else ()
        built = tuple(file for link in links if (file := parse_file(name, link)) and self.rank(file) is not None)
        return replace(offer, built=built) if built else offer

    def matching(self, name: str, reqs: Sequence[Requirement], where: Where = Where.ANYWHERE) -> list[DistFile]:
        """List the files that meet every requirement, best first: one for each version, source and build."""
        return list(self.best_first(name, reqs, where))

    def best_first(self, name: str, reqs: Sequence[Requirement], where: Where = Where.ANYWHERE) -> Iterator[DistFile]:
        """Yield what ``matching`` lists. Where the newest is simply the best, older releases are read on demand."""
        offer, package, settings = self.offer(name, reqs, where), self.catalog.package(name), self.settings
        pinned = any(req.is_pin for req in reqs)
        only_wheels = {":all:", name} & set(map(canonicalize_name, settings.only_binary))
        sdists = not only_wheels and (pinned or not (package.version_asserts or package.pypi))
        pre = settings.pre or any(req.specifier.prereleases for req in reqs)
        has_other_order = package.known or settings.prefer_binary or settings.as_of or offer.built or self.indexes(name)
        is_newest_best = len(offer.shelves) == 1 and not has_other_order
        seen, has_good = list[DistFile](), False
        for files in offer.shelves[0].by_release(reqs) if is_newest_best else [offer.meeting(reqs)]:
            found = one_of_each_build(
                file
                for file in files
                if (file.is_wheel or sdists) and (file.link.yanked is None or pinned) and self.is_in_time(file)
            )
            good = [file for file in found if (pre or not file.version.is_prerelease) and not offer.is_compiled(file)]
            seen += found
            has_good |= bool(good)
            yield from self._in_order(good, package)
        if not has_good:
            found = [file for file in seen if pre or not file.version.is_prerelease] or seen
            # Compiling what has wheels for other Pythons is slow and often fails, so it is the last resort.
            found = [file for file in found if not offer.is_compiled(file)] or (found if self.compiles else [])
            yield from self._in_order(found, package)

    def _in_order(self, files: list[DistFile], package: Package) -> list[DistFile]:
        if not (self.settings.prefer_binary or package.known) and not all(file.is_wheel for file in files):
            files.sort(key=lambda file: (file.link.source is not None, file.version), reverse=True)
        if (torch := self.target.torch) and package.best_with.rows:
            files.sort(key=lambda file: not package.suits(file.version, torch))
        return self.as_of(files, self.settings.as_of) if self.settings.as_of else files

    def uploaded(self, file: DistFile) -> datetime | None:
        """Tell when a file was published. Vendors do not say, so theirs have that version's date on pip's index."""
        if file.link.uploaded or file.direct or (file.link.source and file.link.source.kind is SourceKind.BUILT_HERE):
            return timestamp(file.link.uploaded or "")
        return self.released(file.name, file.version)

    def released(self, name: str, version: Version) -> datetime | None:
        """Tell when the first file of a version came to pip's index; for torch, else when its series began."""

        def dates() -> dict[str, datetime]:
            links = (link for page in self._read(self._pip_locations(name)) for link in page.links if link.uploaded)
            dated = ((file, timestamp(link.uploaded or "")) for link in links if (file := parse_file(name, link)))
            pairs = sorted(((when, file.version.public) for file, when in dated if when), reverse=True)
            return {public: when for when, public in pairs}

        known = self.tasks.get(("dates", name, self.settings.index_urls), dates).get(
            self.catalog.package(name).known_as(version).public
        )
        span = self.catalog.torches.time_of(Torch(version)) if name == TORCH and not known else None
        return span[0] if span else known

    def is_in_time(self, file: DistFile) -> bool:
        """Tell whether ``--exclude-newer`` allows a file. One whose date is unknown is allowed."""
        limit = self._age_limit(file)
        return limit is None or (when := self.uploaded(file)) is None or when < limit

    def _age_limit(self, file: DistFile) -> datetime | None:
        if self.settings.exclude_newer_places and file.name not in self.settings.exclude_newer_packages:
            limits = self.tasks.get(("age limits", file.name), partial(self._limits_by_url, file.name))
            return limits.get(file.link.url, self.settings.exclude_newer)
        return self.settings.age_limit(file.name)

    def _limits_by_url(self, name: str) -> dict[str, datetime | None]:
        """Return the limit for each file of a package that lies on an index with a limit of its own."""
        pip, limits = self.pip_places(name), self.settings.exclude_newer_places
        places = [place for group in pip.groups() for place in group if place.key in limits]
        return {link.url: limits[place.key] for place in reversed(places) for link in pip.links(place)}

    def as_of(self, files: Sequence[DistFile], limit: datetime) -> list[DistFile]:
        """Put first the files that existed before ``limit``, in their order, and then the others from the earliest."""
        dates = {file: when if (when := self.uploaded(file)) and when >= limit else None for file in files}
        later = sorted((when, file.version, n) for n, file in enumerate(files) if (when := dates[file]))
        return [*(file for file in files if not dates[file]), *(files[n] for *_, n in later)]

    def on_pip_index(self, name: str) -> list[DistFile]:
        """List all that pip's index lists, sdists of extensions included, newest first."""
        links = (link for page in self._read(self._pip_locations(name)) for link in page.links if link.yanked is None)
        found = filter(None, (parse_file(name, link) for link in links))
        return sorted(filter(self.is_in_time, found), key=lambda file: file.version, reverse=True)

    @cached_property
    def _ranks(self) -> dict[Tag, int]:
        return ranked_tags(self.target)

    @cached_property
    def _torch(self) -> Torch:
        """The target's torch. A described one is taken to have the C++ ABI of PyTorch's own build."""
        torch = self.target.torch
        assert torch
        usual = self.catalog.torches.cxx11_abi(torch, self.target)
        return replace(torch, cxx11_abi=usual) if torch.cxx11_abi is None else torch

    def _places(self, name: str, reqs: Sequence[Requirement], where: Where) -> Iterator[list[Location]]:
        """Yield the pages in groups. A later group is read only if no earlier one has a file that will do."""
        indexes, pip = self.indexes(name), self.pip_places(name)
        if where is Where.VENDORS:
            yield self._vendor_locations(name, reqs)
        elif where is Where.PIP or not (indexes or self.catalog.is_vendors_only(name)):
            yield from self._pip_groups(name)
        elif indexes and all(name in index.rebuilds for index in indexes):
            yield from [] if pip.only() or self.settings.no_index else [self._vendor_locations(name, reqs)]
            yield from self._pip_groups(name)
        elif any(index.unless_pypi for index in indexes):
            same = self._torch.device == self.catalog.torches.pypi_device(self._torch, self.target)
            on_pip, vendors = self._pip_groups(name), [self._vendor_locations(name, reqs)]
            first = (same and not self.vendor_first) or self.settings.no_index
            yield from on_pip if name in self.settings.rules.pinned else on_pip + vendors if first else vendors + on_pip
        elif self.catalog.package(name).pypi and not self.settings.no_index:
            yield [*self._pip_locations(name), *([] if pip.only() else self._vendor_locations(name, reqs))]
        else:
            yield from self._team_and_vendors(pip, self._vendor_locations(name, reqs))

    def _team_and_vendors(self, pip: PipPlaces, vendors: list[Location]) -> Iterator[list[Location]]:
        """Yield the pages for a package that its vendor keeps off PyPI. A team's own builds of it count."""

        def own(places: Iterable[Place]) -> list[Location]:
            return [replace(pip.location(place), compiled_only=not place.flat) for place in places]

        only, rules = pip.only(), self.settings.rules
        if pip.name in rules.pinned or pip.name in rules.homes:
            yield own(only)
            return
        private = only or [place for place in pip.all() if not pip.is_default(place)]
        teams = own(place for place in private if place.flat or rules.is_named(place) or self._answers(pip, place))
        yield from [teams, vendors] if self.settings.no_index or rules.in_turn or only else [teams + vendors]
        proxies = (p for p in pip.all() if pip.is_default(p) and p.key != index_key(default_index()))
        yield own(
            place for place in proxies if not self.catalog.package(pip.name).namesake and self._answers(pip, place)
        )
        yield from (own([place]) for place in rules.last)

    def _answers(self, pip: PipPlaces, place: Place) -> bool:
        """Tell whether an index can be read. A vendor's package does not depend on one that nobody named."""
        with suppress(WheelfitError):
            return not self._read([pip.location(place)])[0].missing
        return False

    def pip_places(self, name: str) -> PipPlaces:
        return PipPlaces(name, self.settings, self._read, self._is_vendors)

    def _is_vendors(self, place: Place) -> bool:
        return host(place.location) in map(host, self.catalog.urls)

    def _pip_groups(self, name: str) -> list[list[Location]]:
        pip = self.pip_places(name)
        return [list(map(pip.location, group)) for group in self.tasks.get(("places", name), pip.groups)]

    def _pip_locations(self, name: str) -> list[Location]:
        """List all the pages that may have the package, or its dates or sdists."""
        pip = self.pip_places(name)
        if self.catalog.is_vendors_only(name):  # a team's index may have its wheels alone
            return [pip.location(place) for place in (*pip.only(), *pip.all())]
        return [location for group in self._pip_groups(name) for location in group]

    def _vendor_locations(self, name: str, reqs: Sequence[Requirement]) -> list[Location]:
        locations = []
        for index in self.indexes(name):
            kind = SourceKind.COMMUNITY if index.community else SourceKind.VENDOR
            source, values = (
                Source(index.title, kind, is_list=index.is_list),
                placeholders(self.target, self._torch, name),
            )
            urls = self._files(index, name, reqs, values) if index.builds else [index.template.format_map(values)]
            labels = (values["torch"], values["device"], *index.labels) if index.labels else ()
            other = index.other_page and index.other_page.format_map(values)
            locations += [Location(url, index, source, labels, other_url=other) for url in urls]
        return locations

    def _files(self, index: Index, name: str, reqs: Sequence[Requirement], values: dict[str, str]) -> list[str]:
        """List the URLs that the newest releases of a vendor with no pages would have.

        PyPI knows the later releases.
        """
        if self.target.platform != "linux" and "linux" in index.template.rpartition("-")[2]:
            return []
        if not (versions := [version for req in reqs if (version := req.pinned_version)]):
            newest = max(index.known, default=Version("0"))
            on_pypi = [] if self.catalog.package(name).namesake else self.on_pip_index(name)
            later = {file.version for file in on_pypi if file.version > newest and not file.version.is_prerelease}
            versions = sorted({*index.known, *later}, reverse=True)
        allowed = (version for version in versions if all(req.allows(version) for req in reqs))
        return list(filter(None, (index.file_for(version, self._torch, values) for version in allowed)))[:MAX_PROBES]

    def _read(self, locations: Sequence[Location]) -> list[Page]:
        def is_named_file(place: Location) -> bool:
            """find-links may name a single file in place of a page."""
            return not place.index and (place.url.endswith(".whl") or is_sdist(place.url))

        def read(place: Location) -> Page:
            if is_named_file(place):
                return Page(place.url, partial(list, [Link.to(place.url)]))
            page = self.pages.get(place.url, place.source)
            return self.pages.get(place.other_url, place.source) if page.missing and place.other_url else page

        for place in locations[1:]:
            if not is_named_file(place):
                self.pages.prefetch(place.url, place.source)
        return list(map(read, locations))

    def _offer(self, name: str, plain: bool, locations: Sequence[Location]) -> Offer:
        package, pages = self.catalog.package(name), self._read(locations)

        def meant(place: Location, links: Sequence[Link]) -> Iterator[DistFile]:
            values = placeholders(self.target, self._torch, name) if place.index else {}
            for file in filter(None, (parse_file(name, link) for link in links)):
                taken = place.index is None or place.index.takes(file.version, values)
                taken &= not place.compiled_only or any(tag.platform != "any" for tag in file.tags)
                taken &= bool(package.compiled) or not file.is_variant  # only a binary can tell which variant fits
                if taken and package.is_early(file.version) == plain:
                    yield file

        def listed() -> list[DistFile]:
            return [file for place, page in zip(locations, pages, strict=True) for file in meant(place, page.links)]

        for place, page in zip(locations, pages, strict=True):
            if page.status == 403 and not (place.index or place.compiled_only or listed()):
                raise HttpError(page.url, page.status)
        kept = [
            (place, sifted(name, page, place.source, self.target, self.pages.cache))
            for place, page in zip(locations, pages, strict=True)
        ]

        @cache
        def usable(release: Release) -> list[DistFile]:
            files = (file for place, page in kept for file in meant(place, page.links(release)))
            return sorted((file for file in files if self._is_usable(file, package)), key=self._merit, reverse=True)

        shelf = Shelf(sorted({release: None for _, page in kept for release in page.rows}), usable)
        return Offer(tuple(pages), listed, frozenset(v for _, page in kept for v in page.compiled), (shelf,))

    def _merit(self, file: DistFile) -> tuple[object, ...]:
        """Sorting is stable, so among equals the earlier index wins; a file on this machine beats a download."""
        source = file.is_wheel, not file.link.is_community
        return *source, file.version, not file.is_variant, -(self.rank(file) or 0), file.build, _is_local(file)

    def _is_usable(self, file: DistFile, package: Package) -> bool:
        if self.rank(file) is None and (file.is_wheel or package.is_extension(file.version)):
            return False
        torch, built_for = self.target.torch, package.built_for(file.version)
        if torch and built_for is not None and not within(torch.release, built_for):
            return False
        return supports_python(file.link.requires_python, self.target.markers["python_full_version"])


def _is_local(file: DistFile) -> bool:
    return file.link.url.startswith("file:") and os.path.exists(local_path(file.link.url) or "")
