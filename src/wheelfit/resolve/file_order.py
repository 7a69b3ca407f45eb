"""Putting the published files of one package in the order that the preferences ask for."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from packaging.version import Version

from wheelfit.catalog.requirements import Requirement
from wheelfit.index.files import DistFile, nearest_first
from wheelfit.index.finder import Finder, Where
from wheelfit.resolve.policy import Policy
from wheelfit.resolve.preferences import Prefer


@dataclass(frozen=True)
class FileOrder:
    finder: Finder
    policy: Policy

    def held_back(self, name: str, reqs: Sequence[Requirement]) -> Iterable[DistFile] | None:
        """Return a package's files, first those of the version or the date that it is held to. None if it is not."""
        if version := self.policy.preferences.version(Prefer.HELD_BACK, name):
            return nearest_first(self.finder.matching(name, reqs), version)
        date = self.policy.preferences.date(Prefer.HELD_BACK, name)
        if date is None:
            return None
        return self.finder.dates.as_of(self.finder.matching(name, reqs), date)

    def preferred(self, name: str, reqs: Sequence[Requirement]) -> Iterable[DistFile]:
        """Return the files that meet ``reqs``, in the order of every preference but ``HELD_BACK``."""
        preferences = self.policy.preferences
        as_of = preferences.date(Prefer.AS_OF)
        if as_of and self._follows_the_date(name):
            return self.finder.dates.as_of(self.finder.matching(name, reqs), as_of)
        if as_of or preferences.has_a_version(name):
            return self._by_version(name, reqs)
        return self.finder.best_first(name, reqs)  # which reads older releases only on demand

    def other_builds(self, file: DistFile, reqs: Sequence[Requirement]) -> list[DistFile]:
        """Return the vendor's builds of a file from pip's index, or the wheels on pip's index of a vendor's file."""
        same = [*reqs, Requirement.pin(file.name, public_version(file))]
        if not file.link.source:
            return self.finder.matching(file.name, same, Where.VENDORS)
        if self.finder.catalog.is_vendors_only(file.name):
            return []
        return [other for other in self.finder.matching(file.name, same, Where.PIP) if other.is_wheel]

    def pure_builds(self, file: DistFile, reqs: Sequence[Requirement]) -> list[DistFile]:
        """Return the pure Python wheel of a compiled wheel's release. It shows that the ops are optional."""
        if not file.is_platform_specific or self.finder.catalog.package(file.name).compiled:
            return []
        same = [*reqs, Requirement.pin(file.name, file.version)]
        where = Where.VENDORS if file.link.source else Where.PIP
        wheels = (other for other in self.finder.file_list(file.name, same, where).meeting(same) if other.is_wheel)
        pure = (other for other in wheels if not other.is_platform_specific and other.link.yanked is None)
        return [
            other for other in pure if other.link.source == file.link.source and self.finder.dates.is_in_time(other)
        ][:1]

    def _follows_the_date(self, name: str) -> bool:
        return name not in self.policy.named and not self.finder.catalog.package(name).known

    def _by_version(self, name: str, reqs: Sequence[Requirement]) -> list[DistFile]:
        preferences = self.policy.preferences
        nearest = preferences.version(Prefer.NEAREST, name)
        files = self.finder.matching(name, reqs)
        first = self._pinned(name, reqs, preferences.version(Prefer.LOCKED, name)) + self._pinned(name, reqs, nearest)
        for version in preferences.versions(Prefer.OTHER_LOCK, name):
            first += [file for file in files if file.is_wheel and file.version == version]
        rest = nearest_first(files, nearest) if nearest else files
        return list(dict.fromkeys([*first, *rest]))

    def _pinned(self, name: str, reqs: Sequence[Requirement], version: Version | None) -> list[DistFile]:
        """Return the files of one version. As with any pin, they may be yanked or of a pre-release."""
        if version is None or not all(req.allows(version) for req in reqs):
            return []
        return list(self.finder.matching(name, [*reqs, Requirement.pin(name, version)]))


def public_version(file: DistFile) -> Version:
    """Return a file's version without its local label, such as ``+cu121``."""
    return Version(file.version.public)
