"""What the indexes hold of one package, and which of those files meet some requirements."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter

from packaging.version import Version

from wheelfit.catalog.requirements import Requirement
from wheelfit.index.files import DistFile
from wheelfit.index.pages import Page
from wheelfit.network.links import Source

_Release = tuple[int, ...]


@dataclass(frozen=True)
class Offer:
    pages: tuple[Page, ...] = ()
    listed: Callable[[], Sequence[DistFile]] = tuple
    compiled: frozenset[Version] = frozenset()
    """The versions that have compiled wheels for the target's system, if only for other Pythons."""
    usable: tuple[DistFile, ...] = ()
    """For the target, best first: wheels from newest to oldest, then sdists."""

    @cached_property
    def published(self) -> Sequence[DistFile]:
        """The files for any Python and platform. They can be thousands, and are wanted only to explain a failure."""
        return self.listed()

    def is_compiled(self, file: DistFile) -> bool:
        """Tell whether a file is the sdist of a version that has compiled wheels."""
        return not file.is_wheel and file.version in self.compiled

    def meeting(self, reqs: Sequence[Requirement]) -> Iterator[DistFile]:
        """Yield the usable files that meet all requirements, best first. Only those between the bounds are tested."""
        rows, release = self._by_release, itemgetter(0)
        start, end = 0, len(rows)
        for spec in (spec for req in reqs for spec in req.specifier if not spec.version.endswith("*")):
            if spec.operator in (">=", ">", "==", "~="):
                start = max(start, bisect_left(rows, _release(Version(spec.version)), key=release))
            if spec.operator in ("<=", "<", "=="):
                end = min(end, bisect_right(rows, _release(Version(spec.version)), key=release))
        limiting = [req for req in reqs if req.specifier or req.hashes]
        files = (self.usable[place] for place in sorted(map(itemgetter(1), rows[start:end])))
        return (file for file in files if _meets(file, limiting))

    @cached_property
    def _by_release(self) -> list[tuple[_Release, int]]:
        return sorted((_release(file.version), place) for place, file in enumerate(self.usable))

    def __add__(self, other: Offer) -> Offer:
        if not self.pages:
            return other
        compiled, usable = self.compiled | other.compiled, self.usable + other.usable
        return Offer(self.pages + other.pages, lambda: [*self.published, *other.published], compiled, usable)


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


def _release(version: Version) -> _Release:
    """Give the epoch and the numbers, without the zeros at the end: 2.1 is 2.1.0."""
    numbers = version.release
    while numbers[-1:] == (0,):
        numbers = numbers[:-1]
    return version.epoch, *numbers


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
