"""Which files are published for a package, and which of them the target could take. Reads index pages only."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cached_property, partial

from packaging.tags import Tag, parse_tag
from packaging.utils import canonicalize_name
from packaging.version import Version

from wheelfit.catalog.indexes import Index, placeholders
from wheelfit.catalog.model import Catalog, Package
from wheelfit.catalog.requirements import Requirement
from wheelfit.catalog.versions import supports_python, within
from wheelfit.index.built import BuiltWheels
from wheelfit.index.files import DistFile, is_sdist, parse_file
from wheelfit.index.pages import Page, Pages
from wheelfit.network.client import HttpError
from wheelfit.network.links import Link, Source, SourceKind
from wheelfit.network.pip_config import PipSettings
from wheelfit.network.urls import as_url, local_path
from wheelfit.target.model import Target, Torch
from wheelfit.target.tags import ranked_tags, tags_key
from wheelfit.util.tasks import Tasks

MAX_PROBES = 10


@dataclass(frozen=True)
class Offer:
    """What the indexes hold of one package."""

    pages: tuple[Page, ...]
    listed: Callable[[], Sequence[DistFile]]
    compiled: bool
    """Whether any of its wheels is for one platform."""
    usable: tuple[DistFile, ...]
    """For the target, best first: wheels from newest to oldest, then sdists."""

    @cached_property
    def published(self) -> Sequence[DistFile]:
        """The files for any Python and platform. They can be thousands, and are wanted only to explain a failure."""
        return self.listed()

    def __add__(self, other: Offer) -> Offer:
        compiled, usable = self.compiled or other.compiled, self.usable + other.usable
        return Offer(self.pages + other.pages, lambda: [*self.published, *other.published], compiled, usable)


@dataclass(frozen=True)
class _Location:
    """A page to read."""

    url: str
    index: Index | None = field(default=None, compare=False)
    source: Source | None = None
    label: str | None = None
    """Of a page that mixes builds, the part that is this target's."""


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
    built_wheels: BuiltWheels
    community: bool = False
    vendor_first: bool = False
    """Whether a vendor's index is asked although pip's has the same build."""

    def on(self, torch: Torch | None) -> Finder:
        return replace(self, target=replace(self.target, torch=torch))

    def rank(self, file: DistFile) -> int | None:
        """Tell how specific the wheel's best tag is, 0 being most; None if the target cannot take it."""
        return min((self._ranks[tag] for tag in file.tags if tag in self._ranks), default=None)

    def indexes(self, name: str) -> list[Index]:
        """List those that may serve the package for the target's torch."""
        torch = self.target.torch
        allowed = (index for index in self.catalog.indexes_for(name) if self.community or not index.community)
        return [index for index in allowed if torch and index.serves(torch)]

    def pages_for(self, name: str, reqs: Sequence[Requirement], source: Source | None = None) -> list[str]:
        return [place.url for place in self._vendor_locations(name, reqs) if source in (None, place.source)]

    def prefetch(self, name: str, reqs: Sequence[Requirement]) -> None:
        for place in self._vendor_locations(name, reqs):
            self.pages.prefetch(place.url, place.source)

    def offer(self, name: str, reqs: Sequence[Requirement], where: Where = Where.ANYWHERE) -> Offer:
        """Ask the places in turn, until one has a file that meets the requirements."""
        package = self.catalog.package(name)
        plain = _wants_plain_release(package, reqs)
        torch = self.target.torch and package.torch_for.rows and self.target.torch.release
        offer = Offer((), tuple, False, ())
        for locations in filter(None, self._places(name, reqs, Where.PIP if plain else where)):
            key = "offer", tags_key(self.target), self.target.python, torch, name, plain, tuple(locations)
            more = self.tasks.get(key, partial(self._offer, name, plain, locations))
            offer += more
            if any(_meets(file, reqs) for file in more.usable):
                break
        return self._with_own_builds(name, offer) if where is Where.ANYWHERE and not plain else offer

    def _with_own_builds(self, name: str, offer: Offer) -> Offer:
        """Add the wheels that were compiled here, each after the published ones of its version."""
        links = self.built_wheels.links(name, self.target.torch) if self.target.torch else ()
        usable = list(offer.usable)
        for own in filter(None, (parse_file(name, link) for link in links)):
            if self.rank(own) is not None:
                later = (n for n, other in enumerate(usable) if not other.is_wheel or other.version < own.version)
                usable.insert(next(later, len(usable)), own)
        return replace(offer, usable=tuple(usable))

    def matching(self, name: str, reqs: Sequence[Requirement], where: Where = Where.ANYWHERE) -> list[DistFile]:
        """Return the releases that meet every requirement, best first, one file for each version and vendor."""
        offer, pinned = self.offer(name, reqs, where), any(req.is_pin for req in reqs)
        # A project that ships compiled wheels is not compiled here merely because this Python has none.
        archives = pinned or not (offer.compiled or self.catalog.package(name).version_asserts)
        if {":all:", name} & set(map(canonicalize_name, self.settings.only_binary)):
            archives = False
        best: dict[tuple[Version, Source | None], DistFile] = {}
        for file in offer.usable:
            link = file.link
            if (file.is_wheel or archives) and (link.yanked is None or pinned) and _meets(file, reqs):
                held = best.setdefault((file.version, link.source), file)
                if held.link.yanked is not None and link.yanked is None:
                    best[file.version, link.source] = file
        found = list(best.values())
        if self.settings.pre or any(req.specifier.prereleases for req in reqs):
            return found
        return [file for file in found if not file.version.is_prerelease] or found

    def on_pip_index(self, name: str) -> list[DistFile]:
        """List all that pip's index lists, sdists of extensions included, newest first."""
        links = (link for page in self._read(self._pip_locations(name)) for link in page.links if link.yanked is None)
        found = filter(None, (parse_file(name, link) for link in links))
        return sorted(found, key=lambda file: file.version, reverse=True)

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

    def _places(self, name: str, reqs: Sequence[Requirement], where: Where) -> Iterator[list[_Location]]:
        indexes, links = self.indexes(name), [_Location(as_url(location)) for location in self.settings.find_links]
        if where is Where.VENDORS:
            yield self._vendor_locations(name, reqs)
        elif where is Where.PIP or not (indexes or self.catalog.is_vendors_only(name)):
            yield self._pip_locations(name)
        elif any(index.unless_pypi for index in indexes):
            same = self._torch.device == self.catalog.torches.pypi_device(self._torch, self.target)
            places = [self._pip_locations(name), self._vendor_locations(name, reqs)]
            yield from places if (same and not self.vendor_first) or self.settings.no_index else reversed(places)
        elif self.settings.no_index:
            yield links
            yield self._vendor_locations(name, reqs)
        else:
            others = self._pip_locations(name) if self.catalog.package(name).pypi else links
            yield [*others, *self._vendor_locations(name, reqs)]

    def _pip_locations(self, name: str) -> list[_Location]:
        pages = (f"{as_url(index).rstrip('/')}/{name}/" for index in self.settings.index_urls)
        return [_Location(url) for url in (*pages, *map(as_url, self.settings.find_links))]

    def _vendor_locations(self, name: str, reqs: Sequence[Requirement]) -> list[_Location]:
        locations = []
        for index in self.indexes(name):
            source = Source(index.title, SourceKind.COMMUNITY if index.community else SourceKind.VENDOR)
            values = placeholders(self.target, self._torch, name)
            urls = self._files(index, name, reqs, values) if index.builds else [index.template.format_map(values)]
            locations += [_Location(url, index, source, index.label and index.label.format_map(values)) for url in urls]
        return locations

    def _files(self, index: Index, name: str, reqs: Sequence[Requirement], values: dict[str, str]) -> list[str]:
        """List the URLs that the newest releases of a vendor with no pages would have.

        PyPI knows the later releases.
        """
        if self.target.platform != "linux" and "linux" in index.template.rpartition("-")[2]:
            return []
        if not (versions := [version for req in reqs if (version := req.pinned_version)]):
            newest = max(index.known, default=Version("0"))
            later = {r.version for r in self.on_pip_index(name) if r.version > newest and not r.version.is_prerelease}
            versions = sorted({*index.known, *later}, reverse=True)
        allowed = (version for version in versions if all(req.allows(version) for req in reqs))
        return list(filter(None, (index.file_for(version, self._torch, values) for version in allowed)))[:MAX_PROBES]

    def _read(self, locations: Sequence[_Location]) -> list[Page]:
        def is_named_file(place: _Location) -> bool:
            """find-links may name a single file in place of a page."""
            return not place.index and (place.url.endswith(".whl") or is_sdist(place.url))

        for place in locations[1:]:
            if not is_named_file(place):
                self.pages.prefetch(place.url, place.source)
        return [
            Page(s.url, partial(list, [Link.to(s.url)])) if is_named_file(s) else self.pages.get(s.url, s.source)
            for s in locations
        ]

    def _offer(self, name: str, plain: bool, locations: Sequence[_Location]) -> Offer:
        package, pages = self.catalog.package(name), self._read(locations)

        def meant(place: _Location, links: Sequence[Link]) -> Iterator[DistFile]:
            values = placeholders(self.target, self._torch, name) if place.index else {}
            for file in filter(None, (parse_file(name, link) for link in links)):
                taken = place.index is None or place.index.takes(file.version, values)
                if taken and package.is_early(file.version) == plain:
                    yield file

        def listed() -> list[DistFile]:
            return [file for place, page in zip(locations, pages, strict=True) for file in meant(place, page.links)]

        compatible = [
            self._compatible_links(name, page, place.source) for place, page in zip(locations, pages, strict=True)
        ]
        published = [
            file for place, (links, _) in zip(locations, compatible, strict=True) for file in meant(place, links)
        ]
        for place, page in zip(locations, pages, strict=True):
            if page.status == 403 and not place.index and not listed():
                raise HttpError(page.url, page.status)

        def merit(r: DistFile) -> tuple[object, ...]:
            """Sorting is stable, so among equals the earlier index wins; a file on this machine beats a download."""
            return r.is_wheel, not r.link.is_community, r.version, -(self.rank(r) or 0), r.build, _is_local(r)

        usable = sorted((file for file in published if self._is_usable(file, package)), key=merit, reverse=True)
        compiled = any(compiled for _, compiled in compatible)
        if compiled and package.compiled_since:
            compiled = any(tag.platform != "any" for file in (listed() if plain else published) for tag in file.tags)
        return Offer(tuple(pages), listed, compiled, tuple(usable))

    def _compatible_links(self, name: str, page: Page, source: Source | None) -> tuple[list[Link], bool]:
        """Drop the wheels for other Pythons and platforms, which are most; and tell whether any is compiled."""
        key = f"{page.digest} {page.url} {name} {tags_key(self.target)}"
        if page.digest and (kept := self.pages.cache.get("links", key)):
            return [Link(**row, source=source) for row in kept["links"]], kept["compiled"]
        links, compiled, fits = [], False, dict[str, bool]()
        for link in page.links:
            if link.filename.endswith(".whl"):
                tag = "-".join(link.filename[:-4].split("-")[-3:])
                if tag not in fits:
                    fits[tag] = False
                    with suppress(ValueError):
                        fits[tag] = any(each in self._ranks for each in parse_tag(tag))
                compiled = compiled or (not tag.endswith("-any") and parse_file(name, link) is not None)
                if not fits[tag]:
                    continue
            links.append(link)
        if page.digest:
            rows = [{field: value for field, value in vars(link).items() if field != "source"} for link in links]
            self.pages.cache.put("links", key, {"links": rows, "compiled": compiled})
        return links, compiled

    def _is_usable(self, file: DistFile, package: Package) -> bool:
        if self.rank(file) is None and (file.is_wheel or package.is_extension(file.version)):
            return False
        torch, built_for = (
            self.target.torch,
            package.torch_for.get(Version(file.version.base_version)) if package.torch_for.rows else None,
        )
        if torch and built_for is not None and not within(torch.release, built_for):
            return False
        return supports_python(file.link.requires_python, self.target.markers["python_full_version"])


def _meets(file: DistFile, reqs: Sequence[Requirement]) -> bool:
    sha256 = file.link.sha256
    for req in reqs:  # noqa: SIM110 (all() is slower, and this runs for thousands of files)
        if (req.hashes and sha256 and sha256 not in req.hashes) or not req.allows(file.version):
            return False
    return True


def _is_local(file: DistFile) -> bool:
    return file.link.url.startswith("file:") and os.path.exists(local_path(file.link.url) or "")


def _wants_plain_release(package: Package, reqs: Sequence[Requirement]) -> bool:
    """Tell whether ``reqs`` ask for one of the package's early releases without ops, as ``mmcv==1.7.1`` does."""
    if package.compiled_since is None:
        return False
    first = Version(package.compiled_since.base_version)
    for spec in (spec for req in reqs for spec in req.specifier if spec.operator in ("==", "~=", "<=", "<")):
        bound = Version(spec.version.removesuffix(".*"))
        if spec.operator == "<" and bound == first:
            return True
        if bound < package.compiled_since and not spec.contains(first):
            return True
    return False
