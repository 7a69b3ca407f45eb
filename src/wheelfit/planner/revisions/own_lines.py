"""Finding the last release of a dependency with which a line of a repository's own code works."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, timezone
from functools import cache, partial

from packaging.version import Version

from wheelfit.catalog.model import Catalog
from wheelfit.catalog.requirements import TORCH
from wheelfit.findings import Cause, Finding, WheelfitError, warning
from wheelfit.index.files import DistFile
from wheelfit.index.finder import Finder
from wheelfit.index.wheel_names import has_name
from wheelfit.planner.revisions.base import History
from wheelfit.planner.revisions.last_release import LARGEST_WHEEL, EarlierReleases, last_with
from wheelfit.target.miss import Miss
from wheelfit.text import listed

_SERIES_AT_A_TIME = 8
_LONG_AGO = datetime(2000, 1, 1, tzinfo=timezone.utc)
_MOST_NAMED = 4


def goes_with_torch(name: str, catalog: Catalog) -> bool:
    """Return whether a package cannot go back unless torch does."""
    package = catalog.package(name)
    return name == TORCH or bool(package.torch_for.rows or package.compiled)


@dataclass(frozen=True)
class OwnLines:
    history: History
    finder: Finder

    def traced(self, miss: Miss, others: Sequence[Miss] = ()) -> Miss:
        """Return a miss with its last release, if that can be found out."""
        found = []
        with suppress(WheelfitError, OSError, ImportError):
            files = [file for file in self.finder.on_pip_index(miss.dependency) if file.is_wheel]
            earlier = {file.version: file for file in files if file.version < Version(miss.version.public)}
            earlier = {version: file for version, file in earlier.items() if not version.is_prerelease}
            found.append(next((version for version in earlier if _avoids_the_line(miss, version)), None))
            if miss.name and earlier:
                found.append(self._last_with_the_name(miss, others, earlier))
        return replace(miss, last=max(filter(None, found), default=None))

    def would_fail_with(self, miss: Miss, file: DistFile) -> bool:
        """Return whether a line would miss its name in this release of the dependency too. Nothing is installed."""
        if miss.tests or not miss.name or self._wants_hashes or goes_with_torch(file.name, self.finder.catalog):
            return False
        return self._releases([miss]).lacks(file, miss.name)

    def findings(self, misses: Sequence[Miss]) -> Iterator[Finding]:
        """Yield a warning for each of the first few lines, and one for the rest."""
        for miss in misses[:_MOST_NAMED]:
            yield self._finding(self.traced(miss, misses))
        if rest := misses[_MOST_NAMED:]:
            yield warning(Cause.PYTHON_DEPENDENCY, f"These fail likewise: {listed(miss.use for miss in rest)}.")

    def _finding(self, miss: Miss) -> Finding:
        message = f"{miss}."
        if miss.tests and miss.name:
            message += f" The version test in line {miss.tests[0].condition.lineno} leads there."
        if miss.last is None:
            return warning(Cause.PYTHON_DEPENDENCY, message, miss.dependency, "That line has to change.")
        message += f" {miss.dependency} {miss.last} is the last that this line works with."
        fix = f"Change that line, or hold the package there with --override {miss.dependency}=={miss.last}"
        if goes_with_torch(miss.dependency, self.finder.catalog):
            fix = "Change that line; or, on a GPU that it runs on, use the torch of that time."
        return warning(Cause.PYTHON_DEPENDENCY, message, miss.dependency, fix)

    def _last_with_the_name(self, miss: Miss, others: Sequence[Miss], files: dict[Version, DistFile]) -> Version | None:
        """Ask the releases themselves; or read them, if they are bound to another torch."""
        if not goes_with_torch(miss.dependency, self.finder.catalog):
            if self._wants_hashes:
                return None
            alike = [miss, *(other for other in others if other.dependency == miss.dependency and other.name)]
            releases = self._releases(alike)
            return releases.last_with(miss.name, miss.written) or releases.last_with(miss.name, _LONG_AGO)
        has = cache(lambda version: self._has(files[version], miss.name))
        series = list({version.release[:2]: version for version in reversed(files)}.values())[::-1]
        return next(filter(None, (last_with(list(files), guess, has) for guess in series[::_SERIES_AT_A_TIME])), None)

    @property
    def _wants_hashes(self) -> bool:
        """Whether no file may run that the user has not vouched for."""
        problem = self.history.problem
        return any(req.has_hash for req in (*problem.requirements, *problem.constraints))

    def _releases(self, misses: Sequence[Miss]) -> EarlierReleases:
        return EarlierReleases(misses, self.finder, self.history.planner.sources.wheels, self.history.session)

    def _has(self, file: DistFile, name: str) -> bool | None:
        self.history.session.observer.step(f"Looking for {name} in {file.name} {file.version}")
        wheels = self.history.planner.sources.wheels
        read = wheels.peek if (file.link.size or 0) <= LARGEST_WHEEL and file.name != TORCH else wheels.read_by_range
        return read(file, partial(has_name, name))


def _avoids_the_line(miss: Miss, version: Version) -> bool:
    return any(test.leads_there(version) is False for test in miss.tests)
