"""Finding the last release of a dependency that had a name. A few are unpacked beside the environment, and asked."""

from __future__ import annotations

import json
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property, partial
from pathlib import Path

from packaging.version import Version

from wheelfit.catalog.requirements import TORCH, Requirement, installed_versions, is_met, release_requirements
from wheelfit.findings import WheelfitError
from wheelfit.index.files import DistFile
from wheelfit.index.finder import Finder
from wheelfit.index.wheel_names import has_name
from wheelfit.index.wheels import Wheels
from wheelfit.session.open import Session
from wheelfit.target.child import ChildError, Question
from wheelfit.target.detect import detect
from wheelfit.target.miss import Miss
from wheelfit.util.archives import open_wheel

LARGEST_WHEEL = 100 << 20
_SERIES_BACK = (0, 1, 3, 7)

Has = Callable[[Version], bool | None]
"""Whether a release has the name. None if it cannot be asked, which mostly means that it is too old."""


def last_with(releases: Sequence[Version], guess: Version, has: Has) -> Version | None:
    """Return a release that has a name which the next one lacks. ``releases`` come newest first.

    A name mostly goes with a new series. So the last of each is asked: from ``guess`` backwards, and then by halving.
    """
    by_series = {version.release[:2]: version for version in reversed(releases)}
    ends = sorted({*by_series.values(), releases[-1]}, reverse=True)
    start = sum(version.release[:2] > guess.release[:2] for version in ends)
    lacking = -1
    for position in sorted({min(start + back, len(ends) - 1) for back in _SERIES_BACK}):
        if has(ends[position]) is not False:
            return _exactly(releases, _first_not_lacking(ends[lacking + 1 : position + 1], has), has)
        lacking = position
    return None


def _first_not_lacking(releases: Sequence[Version], has: Has) -> Version:
    """Return the newest release that is not known to lack the name. The oldest is such a one."""
    return releases[bisect_left(releases, True, hi=len(releases) - 1, key=lambda version: has(version) is not False)]


def _exactly(releases: Sequence[Version], found: Version, has: Has) -> Version | None:
    """Return ``found``, or a release of the next series if the name went only within that."""
    newer = releases[: releases.index(found)]
    if not has(found):
        return None
    if not newer or has(newer[-1]) is False:
        return found
    found = _first_not_lacking([version for version in newer if version.release[:2] == newer[-1].release[:2]], has)
    return found if has(found) else None


@dataclass(frozen=True)
class EarlierReleases:
    """Those of one dependency, with a wheel for this Python."""

    misses: Sequence[Miss]
    """What its installed version lacks."""
    finder: Finder
    wheels: Wheels
    session: Session

    def last_with(self, name: str, worked: datetime | None) -> Version | None:
        """Return the last that has a name, if that can be found out. ``worked`` is when it is likely to have had it."""
        with suppress(WheelfitError, OSError):
            if releases := sorted(self._files, reverse=True):
                guess = next((version for version in releases if self._existed(version, worked)), releases[-1])
                return last_with(releases, guess, lambda version: self._answers(self._files[version]).get(name))
        return None

    def lacks(self, file: DistFile, name: str) -> bool:
        """Return whether a release of any age is seen to lack a name, both in its source and when it is imported."""
        with suppress(WheelfitError, OSError, ImportError):
            if file.is_wheel and (file.link.size or 0) <= LARGEST_WHEEL:
                return not self.wheels.peek(file, partial(has_name, name)) and self._answers(file).get(name) is False
        return False

    @cached_property
    def _files(self) -> dict[Version, DistFile]:
        miss = self.misses[0]
        files = self._small_wheels(Requirement(miss.dependency))
        return {file.version: file for file in reversed(files) if file.version < miss.version}

    def _small_wheels(self, req: Requirement) -> list[DistFile]:
        if req.name == TORCH or self.finder.catalog.package(req.name).compiled:
            return []
        files = self.finder.matching(req.name, [req])
        return [file for file in files if file.is_wheel and (file.link.size or 0) <= LARGEST_WHEEL]

    def _existed(self, version: Version, date: datetime | None) -> bool:
        uploaded = self.finder.dates.uploaded(self._files[version])
        return not (date and uploaded) or uploaded <= date

    def _answers(self, file: DistFile) -> dict[str, bool | None]:
        names = tuple(sorted({miss.name for miss in self.misses}))
        return self.session.tasks.get(("has names", file.link.url, names), partial(self._ask, file, names))

    def _ask(self, file: DistFile, names: Sequence[str]) -> dict[str, bool | None]:
        self.session.observer.step(f"Looking for {names[0]} in {file.name} {file.version}")
        with self.session.cache.scratch() as scratch, suppress(ChildError):
            folders = [self._unpacked(each, scratch.resolve()) for each in (file, *self._what_it_needs(file))]
            return dict(Question(self.misses[0].python, "has_names", json.dumps([folders, names])).answer())
        return {}

    def _what_it_needs(self, file: DistFile) -> Iterator[DistFile]:
        """Yield a wheel for each requirement of a release that the environment does not meet."""
        catalog = self.finder.catalog
        requires = self.wheels.metadata(file).requires
        for req in release_requirements(file.name, file.version, requires, "", catalog, self.finder.target):
            if not (req.url or is_met(req, self._installed, catalog)):
                yield from self._small_wheels(req)[:1]

    @cached_property
    def _installed(self) -> dict[str, Version]:
        return installed_versions(detect(self.misses[0].python))

    def _unpacked(self, file: DistFile, parent: Path) -> str:
        local = self.wheels.local(file)
        with open_wheel(local.path, local.filename) as wheel:
            wheel.extractall(parent / file.name)
        return str(parent / file.name)
