"""Which release of one package to try next, given what came of those that were tried."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from packaging.version import Version

MAX_BLIND = 6
"""How many releases are tried before two that fail alike are taken to have none between them that works."""

Outcomes = Mapping[Version, str | None]
"""The error of each release that was tried, or None if it passed."""


@dataclass(frozen=True)
class Halving:
    """A search outwards from a release that fails, in steps that double; and then inwards, in steps that halve.

    A package mostly changes with a new series, such as 1.24, so the last release of each series is tried first.
    """

    releases: Sequence[Version]
    start: Version
    outcomes: Outcomes

    @property
    def best(self) -> Version | None:
        """The release nearest to the start that has passed."""
        passed = (version for version in [*self._later, *self._earlier] if self._has_passed(version))
        return next(passed, None)

    def next(self) -> Version | None:
        """Return the release to try. None if none is left, or if no nearer one than ``best`` is worth an attempt."""
        if best := self.best:
            return _middle(self.nearer_than(best))
        sides = sorted([self._later, self._earlier], key=lambda side: len(self._tried(side)))
        return next(filter(None, map(self._next_on, sides)), None) or self._blind_guess()

    def next_later(self) -> Version | None:
        """Return the later release to try, if one is left."""
        return self._next_on(self._later)

    def without(self, version: Version) -> Halving:
        """Return the search without a release that has no plan, and without its series if that is the last of it."""
        gone = [version]
        if self._last_of_their_series(gone) and _series(version) not in map(_series, self.outcomes):
            gone = [each for each in self.releases if _series(each) == _series(version)]
        return replace(self, releases=[each for each in self.releases if each not in gone])

    def nearer_than(self, version: Version) -> list[Version]:
        """Return the releases that are worth trying if ``version`` passes: those back to the nearest that failed."""
        side = self._later if version > self.start else self._earlier
        inner = side[: side.index(version)]
        failed = [self.start, *self._tried(inner)][-1]
        between = _between(side, failed, version)
        if _series(failed) == _series(version):
            return between
        return self._last_of_their_series(between)

    @property
    def _later(self) -> list[Version]:
        return sorted(version for version in {*self.releases, *self.outcomes} if version > self.start)

    @property
    def _earlier(self) -> list[Version]:
        return sorted((version for version in {*self.releases, *self.outcomes} if version < self.start), reverse=True)

    def _has_passed(self, version: Version) -> bool:
        return version in self.outcomes and self.outcomes[version] is None

    def _tried(self, side: Sequence[Version]) -> list[Version]:
        return [version for version in side if version in self.outcomes]

    def _next_on(self, side: Sequence[Version]) -> Version | None:
        """Return the best guess among the releases on one side of the start, which come nearest first."""
        # Where the error changes, one fault ends and another begins. What works lies between those.
        changes = self._gaps(side, alike=False)
        for gap in changes:
            if version := _middle(self._last_of_their_series(gap)):
                return version
        return self._further(side) or next(map(_middle, changes), None)

    def _gaps(self, side: Sequence[Version], alike: bool) -> list[list[Version]]:
        """Return the runs of untried releases between two that failed ``alike``, or else between two that did not."""
        pairs = pairwise([self.start, *self._tried(side)])
        gaps = (_between(side, a, b) for a, b in pairs if (self.outcomes[a] == self.outcomes[b]) == alike)
        return list(filter(None, gaps))

    def _further(self, side: Sequence[Version]) -> Version | None:
        """Return a release beyond all that were tried. Of the later ones, those are the nearest and then the newest."""
        tried = self._tried(side)
        beyond = side[side.index(tried[-1]) + 1 :] if tried else side
        if not beyond:
            return None
        if tried and beyond[0] > self.start:
            return beyond[-1]
        stops = self._last_of_their_series(beyond) or beyond
        return stops[: 2 ** len(tried)][-1]

    def _blind_guess(self) -> Version | None:
        """Return the middle of the widest gap. A name that came and went is missing alike before and after."""
        if len(self.outcomes) > MAX_BLIND:
            return None
        gaps = [*self._gaps(self._later, alike=True), *self._gaps(self._earlier, alike=True)]
        widest = max(map(self._last_of_their_series, gaps), key=len, default=[])
        return _middle(widest or max(gaps, key=len, default=[]))

    def _last_of_their_series(self, versions: Sequence[Version]) -> list[Version]:
        last = {_series(version): version for version in sorted({*self.releases, *self.outcomes})}
        return [version for version in versions if last[_series(version)] == version]


def _series(version: Version) -> tuple[int, int]:
    return version.major, version.minor


def _between(side: Sequence[Version], one: Version, other: Version) -> list[Version]:
    return [version for version in side if min(one, other) < version < max(one, other)]


def _middle(versions: Sequence[Version]) -> Version | None:
    return versions[len(versions) // 2] if versions else None
