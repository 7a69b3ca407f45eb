"""What the indexes hold of one package, and which of those files meet some requirements."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

from packaging.version import Version

from wheelfit.catalog.requirements import Requirement
from wheelfit.index.files import DistFile, Release, release_of
from wheelfit.index.pages import Page
from wheelfit.network.links import Source


@dataclass(frozen=True)
class Shelf:
    """The files of some pages that the target can use. They can be thousands, so a release is read on demand."""

    releases: Sequence[Release]
    """All that the pages list, from the oldest."""
    files: Callable[[Release], list[DistFile]]
    """Best first."""

    def by_release(self, reqs: Sequence[Requirement]) -> Iterator[list[DistFile]]:
        """Yield the files that meet all requirements, from the newest release. None beyond the bounds is read."""
        start, end = 0, len(self.releases)
        for spec in (spec for req in reqs for spec in req.specifier if not spec.version.endswith("*")):
            if spec.operator in (">=", ">", "==", "~="):
                start = max(start, bisect_left(self.releases, release_of(Version(spec.version))))
            if spec.operator in ("<=", "<", "=="):
                end = min(end, bisect_right(self.releases, release_of(Version(spec.version))))
        limiting = [req for req in reqs if req.specifier or req.hashes]
        for release in reversed(self.releases[start:end]):
            yield [file for file in self.files(release) if _meets(file, limiting)]

    def meeting(self, reqs: Sequence[Requirement]) -> list[DistFile]:
        """List those files best first: wheels from newest to oldest, then the community's, then sdists."""
        return sorted(chain.from_iterable(self.by_release(reqs)), key=lambda f: (not f.is_wheel, f.link.is_community))


@dataclass(frozen=True)
class Offer:
    pages: tuple[Page, ...] = ()
    listed: Callable[[], Sequence[DistFile]] = tuple
    compiled: frozenset[str] = frozenset()
    """The versions that have compiled wheels for the target's system, if only for other Pythons."""
    shelves: tuple[Shelf, ...] = ()
    """One for each group of pages, in the order in which they were asked."""
    built: tuple[DistFile, ...] = ()
    """The wheels that were compiled here."""

    @cached_property
    def published(self) -> Sequence[DistFile]:
        """The files for any Python and platform, which are wanted only to explain a failure."""
        return self.listed()

    @cached_property
    def usable(self) -> list[DistFile]:
        return self.meeting(())

    def lists(self, version: Version) -> bool:
        """Tell whether a version's release is there, for any Python and platform."""
        return any(release_of(version) in shelf.releases for shelf in self.shelves)

    def is_compiled(self, file: DistFile) -> bool:
        """Tell whether a file is the sdist of a version that has compiled wheels."""
        return not file.is_wheel and file.version in self._compiled

    @cached_property
    def _compiled(self) -> frozenset[Version]:
        return frozenset(map(Version, self.compiled))

    def meeting(self, reqs: Sequence[Requirement]) -> list[DistFile]:
        """List the usable files that meet all requirements, best first. One built here follows its version's others."""
        files = [file for shelf in self.shelves for file in shelf.meeting(reqs)]
        for own in (file for file in self.built if _meets(file, reqs)):
            later = (n for n, other in enumerate(files) if not other.is_wheel or other.version < own.version)
            files.insert(next(later, len(files)), own)
        return files

    def __add__(self, other: Offer) -> Offer:
        if not self.pages:
            return other
        compiled, shelves = self.compiled | other.compiled, self.shelves + other.shelves
        return Offer(self.pages + other.pages, lambda: [*self.published, *other.published], compiled, shelves)


def one_of_each_build(files: Iterable[DistFile]) -> list[DistFile]:
    """Keep the first file of each version and source, followed by those that may hold another build of it."""
    best: dict[tuple[Version, Source | None], DistFile] = {}
    twins: dict[str, DistFile] = {}
    for file in files:
        link = file.link
        held = best.setdefault((file.version, link.source), file)
        if held.link.yanked is not None and link.yanked is None:
            best[file.version, link.source] = file
        elif file.is_wheel and _may_be_another_build(file, held):
            twins.setdefault(link.sha256 or link.url, file)
    return [f for held in best.values() for f in (held, *(t for t in twins.values() if _may_be_another_build(t, held)))]


def _meets(file: DistFile, reqs: Sequence[Requirement]) -> bool:
    sha256 = file.link.sha256
    for req in reqs:  # noqa: SIM110 (all() is slower, and this runs for thousands of files)
        if (req.hashes and sha256 and sha256 not in req.hashes) or not req.allows(file.version):
            return False
    return True


def _may_be_another_build(file: DistFile, held: DistFile) -> bool:
    """Tell whether a wheel has the version and tags of another, but may hold a build for another torch."""
    if file is held or (file.link.sha256 or file.link.url) == (held.link.sha256 or held.link.url):
        return False
    alike = (file.version, file.link.source, file.tags) == (held.version, held.link.source, held.tags)
    return alike and file.link.yanked is None and any(tag.platform != "any" for tag in file.tags)
