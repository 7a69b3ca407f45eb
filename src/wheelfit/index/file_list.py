"""The files that the indexes list for one package, and which of them meet some requirements."""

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
class UsableFiles:
    """The files on some pages that the target can use. There can be thousands, so each release is read on demand."""

    releases: Sequence[Release]
    """Every release on the pages, oldest first."""
    files: Callable[[Release], list[DistFile]]
    """Returns the files of one release, best first."""

    def by_release(self, reqs: Sequence[Requirement]) -> Iterator[list[DistFile]]:
        """Yield each release's files that meet all requirements, newest release first."""
        limiting = [req for req in reqs if req.specifier or req.hashes]
        for release in reversed(self._releases_within(reqs)):
            yield [file for file in self.files(release) if _meets(file, limiting)]

    def _releases_within(self, reqs: Sequence[Requirement]) -> Sequence[Release]:
        """Return the releases between the requirements' lower and upper bounds, so that no others are read."""
        start = 0
        end = len(self.releases)
        for spec in chain.from_iterable(req.specifier for req in reqs):
            if spec.version.endswith("*"):
                continue
            if spec.operator in (">=", ">", "==", "~="):
                start = max(start, bisect_left(self.releases, release_of(Version(spec.version))))
            if spec.operator in ("<=", "<", "=="):
                end = min(end, bisect_right(self.releases, release_of(Version(spec.version))))
        return self.releases[start:end]

    def meeting(self, reqs: Sequence[Requirement]) -> list[DistFile]:
        """Return the files that meet all requirements: wheels from newest to oldest, the community's, then sdists."""
        files = chain.from_iterable(self.by_release(reqs))
        return sorted(files, key=lambda file: (not file.is_wheel, file.link.is_community))


@dataclass(frozen=True)
class FileList:
    """Everything that was found for one package: the pages that were read, and the files on them."""

    pages: tuple[Page, ...] = ()
    listed: Callable[[], Sequence[DistFile]] = tuple
    compiled: frozenset[str] = frozenset()
    """The versions that have compiled wheels for the target's system, if only for other Pythons."""
    groups: tuple[UsableFiles, ...] = ()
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
        """Return whether a version's release is there, for any Python and platform."""
        return any(release_of(version) in group.releases for group in self.groups)

    def is_compiled(self, file: DistFile) -> bool:
        """Return whether a file is the sdist of a version that has compiled wheels."""
        return not file.is_wheel and file.version in self._compiled

    @cached_property
    def _compiled(self) -> frozenset[Version]:
        return frozenset(map(Version, self.compiled))

    def meeting(self, reqs: Sequence[Requirement]) -> list[DistFile]:
        """Return the usable files that meet all requirements, best first.

        A wheel that was built here comes after the published wheels of its version.
        """
        files = list(chain.from_iterable(group.meeting(reqs) for group in self.groups))
        for built in self.built:
            if _meets(built, reqs):
                worse = (n for n, other in enumerate(files) if not other.is_wheel or other.version < built.version)
                files.insert(next(worse, len(files)), built)
        return files

    def __add__(self, other: FileList) -> FileList:
        if not self.pages:
            return other
        return FileList(
            self.pages + other.pages,
            lambda: [*self.published, *other.published],
            self.compiled | other.compiled,
            self.groups + other.groups,
        )


def one_of_each_build(files: Iterable[DistFile]) -> list[DistFile]:
    """Return the first file of each version and source, each followed by those that may hold another build of it."""
    best: dict[tuple[Version, Source | None], DistFile] = {}
    other_builds: dict[str, DistFile] = {}
    for file in files:
        link = file.link
        first = best.setdefault((file.version, link.source), file)
        if first.link.yanked is not None and link.yanked is None:
            best[file.version, link.source] = file
        elif file.is_wheel and _may_be_another_build(file, first):
            other_builds.setdefault(link.sha256 or link.url, file)
    kept = []
    for first in best.values():
        kept.append(first)
        kept += [other for other in other_builds.values() if _may_be_another_build(other, first)]
    return kept


def _meets(file: DistFile, reqs: Sequence[Requirement]) -> bool:
    sha256 = file.link.sha256
    for req in reqs:  # noqa: SIM110 (all() is slower, and this runs for thousands of files)
        if (req.hashes and sha256 and sha256 not in req.hashes) or not req.allows(file.version):
            return False
    return True


def _may_be_another_build(file: DistFile, first: DistFile) -> bool:
    """Return whether a wheel has the version and tags of another, but may hold a build for another torch."""
    if file is first or (file.link.sha256 or file.link.url) == (first.link.sha256 or first.link.url):
        return False
    alike = (file.version, file.link.source, file.tags) == (first.version, first.link.source, first.tags)
    return alike and file.link.yanked is None and file.is_platform_specific
