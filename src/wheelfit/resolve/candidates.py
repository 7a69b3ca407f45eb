"""The ways that a requirement can be met, in order of preference."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

from packaging.version import Version

from wheelfit.catalog.patches import patches_in
from wheelfit.catalog.requirements import (
    TORCH,
    Origin,
    Requirement,
    installed_versions,
    parse_declared,
)
from wheelfit.findings import WRONG_BUILD, Cause, Finding, WheelfitError
from wheelfit.index.files import DistFile, is_wheel_url, nearest_first
from wheelfit.index.finder import Finder
from wheelfit.index.wheels import Wheels
from wheelfit.network.urls import local_path
from wheelfit.resolve.dependencies import Dependencies
from wheelfit.resolve.file_checks import FileChecks
from wheelfit.resolve.file_order import FileOrder, public_version
from wheelfit.resolve.model import Candidate
from wheelfit.resolve.policy import Policy
from wheelfit.resolve.preferences import Prefer
from wheelfit.resolve.verdicts import CANDIDATES_FAULT, Filter, Verdicts
from wheelfit.target.installed import Distribution


class TorchWanted(Exception):
    """There is no torch, and the resolution has come to a package that cannot be chosen without one."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.name = name


class Candidates:
    """Finds and judges the candidates of each package.

    It outlives one resolution, so that what was learned about a candidate holds for the next attempt.
    """

    def __init__(
        self,
        finder: Finder,
        wheels: Wheels,
        policy: Policy,
        binary_filter: Filter | None = None,
        torch: Candidate | None = None,
        banned: Collection[str] = (),
    ) -> None:
        """``torch`` is the finder's, if that is not the installed one. ``banned`` holds the URLs of files to skip."""
        self.new_torch = torch
        self.finder = finder
        self.wheels = wheels
        self.policy = policy
        self.target = finder.target
        self.catalog = finder.catalog
        self.remarks: list[Finding] = []
        self.for_other_torches: dict[Candidate, list[Requirement]] = {}
        """The releases that the resolver came to, each with its requirements that this torch does not meet."""
        self.dependencies = Dependencies(finder, wheels, policy)
        self.verdicts = Verdicts(FileChecks(finder, wheels), self.dependencies, policy, binary_filter, banned)
        self._order = FileOrder(finder, policy)

    def present(self, name: str) -> Candidate | None:
        """Return the installed candidate. torch's version is the one in its own ``version.py``."""
        dist = self.target.packages.get(name)
        if name == TORCH and self.target.torch:
            return self.new_torch or Candidate(name, self.target.torch.version, installed=dist)
        return Candidate.of_installed(dist) if dist else None

    def is_fixed(self, name: str) -> bool:
        """Return whether a package cannot change: torch within one resolution, or an editable one that is not named."""
        dist = self.target.packages.get(name)
        editable = dist is not None and dist.checkout is not None and name not in self.policy.named
        return editable or (name == TORCH and self.target.torch is not None)

    def is_essential(self, name: str) -> bool:
        """Return whether a package is named, held back or in the catalog. It is never downgraded for a plain one."""
        is_held_back = self.policy.preferences.has(Prefer.HELD_BACK, name)
        return name in self.policy.named or is_held_back or self.catalog.package(name).known

    def fixed(self, name: str) -> Candidate | None:
        """Return the only candidate of a package that cannot change."""
        return self.present(name) if self.is_fixed(name) else None

    def on_another_torch(self, reqs: Iterable[Requirement]) -> list[Requirement]:
        """Return the requirements on torch that this resolution's torch does not meet."""
        torch = self.fixed(TORCH)
        return [req for req in reqs if torch and req.name == TORCH and not self.meets(torch, req)]

    def varies_with_torch(self, name: str) -> bool:
        """Return whether another torch may be given other files of a package."""
        package = self.catalog.package(name)
        return bool(self.catalog.indexes_for(name) or self.finder.allowed(name) or package.compiled)

    def meets(self, candidate: Candidate, req: Requirement) -> bool:
        if req.url and candidate.file and candidate.file.link.url != self.wheels.link(req).url:
            return False
        if candidate.installed:
            return self._installed_meets(candidate, req)
        return req.allows(candidate.version, self.catalog.package(candidate.name).match_release)

    def _installed_meets(self, present: Candidate, req: Requirement) -> bool:
        if req.url and self._is_a_new_dependency(req):
            return self._is_installed(self.wheels.direct(req), present)
        package = self.catalog.package(present.name)
        if package.is_namesakes(present.version) and req.origin is not Origin.METADATA:
            return package.is_asked_plain([req.specifier]) and req.allows(present.version)
        return req.allows(present.version, package.match_release)

    def _meets_all(self, candidate: Candidate, reqs: Iterable[Requirement]) -> bool:
        return all(self.meets(candidate, req) for req in reqs)

    def ordered(self, name: str, reqs: Sequence[Requirement]) -> Iterator[Candidate]:
        """Yield the candidates, best first, rejected ones included.

        No index is asked while the installed one will do.
        """
        if self.policy.chooses_torch and self.target.torch is None:
            self._require_no_torch(name, reqs)
        present = self.present(name)
        if present and not self._meets_all(present, reqs):
            present = None
        if not self.is_fixed(name):
            yield from self._ordered(name, reqs, present)
        elif present:
            yield present

    def _require_no_torch(self, name: str, reqs: Sequence[Requirement]) -> None:
        """Raise ``TorchWanted`` if the choice of a package depends on the torch."""
        if name != TORCH and not self._depends_on_torch(name, reqs):
            return
        for req in reqs:
            if req.url and local_path(req.url) and is_wheel_url(req.url):
                self.wheels.local(self.wheels.direct(req))  # raises if it is not there, and then no torch helps
        raise TorchWanted(name)

    def _depends_on_torch(self, name: str, reqs: Sequence[Requirement]) -> bool:
        package = self.catalog.package(name)
        return self.varies_with_torch(name) and not package.is_asked_plain(req.specifier for req in reqs)

    def _ordered(self, name: str, reqs: Sequence[Requirement], present: Candidate | None) -> Iterator[Candidate]:
        """Choose the order for a package that may change. ``present`` is the installed one, if that meets ``reqs``."""
        if direct := next((req for req in reqs if req.url), None):
            return self._from_a_url(direct, reqs, present)
        if present and self._lacks_a_patch(present):
            return map(Candidate.of, nearest_first(self.finder.matching(name, reqs), present.version))
        if (files := self._order.held_back(name, reqs)) is not None:
            return _in_place_of_its_version(present, files)
        if present is None:
            return self._published(name, reqs)
        return self._with_the_installed(present, reqs)

    def _with_the_installed(self, present: Candidate, reqs: Sequence[Requirement]) -> Iterator[Candidate]:
        if present.name in self.policy.rebuilt:
            yield from self._for_the_new_torch(present, reqs)
        elif present.name in self.policy.named:
            yield from self._named(present, reqs)
        else:
            yield present
            yield from self._published(present.name, reqs)

    def _for_the_new_torch(self, present: Candidate, reqs: Sequence[Requirement]) -> Iterator[Candidate]:
        """Return other builds of an extension: first those of the installed version, unless this is an upgrade."""
        files = self.finder.matching(present.name, reqs)
        if self.policy.upgrade:
            return self._with_vendors_builds(files, reqs)
        installed = Version(present.version.public)
        return self._with_vendors_builds(sorted(files, key=lambda file: public_version(file) != installed), reqs)

    def _published(self, name: str, reqs: Sequence[Requirement]) -> Iterator[Candidate]:
        files = self._order.preferred(name, reqs)
        if self.finder.indexes(name):
            return self._with_vendors_builds(list(files), reqs)
        return self._with_pure_builds(files, reqs)

    def _with_pure_builds(self, files: Iterable[DistFile], reqs: Sequence[Requirement]) -> Iterator[Candidate]:
        """Yield files. One whose binary does not fit is followed by its release's pure Python wheel, as in torchao."""
        for file in files:
            yield Candidate.of(file)
            yield from self._pure_builds(file, reqs)

    def _pure_builds(self, file: DistFile, reqs: Sequence[Requirement]) -> Iterator[Candidate]:
        if any(fault.cause in (*WRONG_BUILD, Cause.CPU_TORCH) for fault in self.verdicts.faults(Candidate.of(file))):
            yield from map(Candidate.of, self._order.pure_builds(file, reqs))

    def _with_vendors_builds(self, files: Sequence[DistFile], reqs: Sequence[Requirement]) -> Iterator[Candidate]:
        """Yield files. One that is rejected is followed by the vendor's, or by pip's, build of that version."""
        for file in files:
            candidate = Candidate.of(file)
            yield candidate
            if self.verdicts.is_rejected(candidate):
                others = [other for other in self._order.other_builds(file, reqs) if other not in files]
                yield from map(Candidate.of, others)
                for rejected in (file, *others):
                    yield from self._pure_builds(rejected, reqs)

    def _named(self, present: Candidate, reqs: Sequence[Requirement]) -> Iterator[Candidate]:
        """Yield the candidates of an installed package that the user named."""
        name = present.name
        if self.policy.upgrade:
            yield from self._around(present, list(self.finder.best_first(name, reqs)))
        elif self.policy.reinstall:
            yield from self._around(present, list(self._order.preferred(name, reqs)))
        elif self._has_vendors_builds(name):
            yield from self._around_if_reachable(present, reqs)
        else:
            yield present
            yield from self._with_pure_builds(self._order.preferred(name, reqs), reqs)

    def _has_vendors_builds(self, name: str) -> bool:
        """Return whether an installed package is to be compared with its vendor's builds."""
        by_release = self.catalog.package(name).match_release
        return bool(self.finder.indexes(name)) and not by_release and not self.policy.metadata_only

    def _around_if_reachable(self, present: Candidate, reqs: Sequence[Requirement]) -> Iterator[Candidate]:
        """Like ``_around``. An index that cannot be reached is only a warning while the installed package will do."""
        try:
            files = list(self._order.preferred(present.name, reqs))
        except WheelfitError as error:
            if error.cause is Cause.INDEX_UNREACHABLE:
                self.remarks.append(replace(error.findings[0].softened(), package=present.name))
                yield present
            raise
        yield from self._around(present, files)

    def _around(self, present: Candidate, files: Sequence[DistFile]) -> Iterator[Candidate]:
        """Yield the files that are to replace an installed package, then that package, and then the other files."""
        ahead = []
        for file in self._replacements(present, files):
            ahead.append(file)
            yield Candidate.of(file)
        if not self.policy.reinstall:
            yield present
        yield from (Candidate.of(file) for file in files if file not in ahead)

    def _replacements(self, present: Candidate, files: Sequence[DistFile]) -> Iterator[DistFile]:
        """Yield the newer files for an upgrade; then those of the installed version, if its build is to go."""
        version = Version(self.catalog.package(present.name).known_as(present.version).public)
        if self.policy.upgrade:
            yield from (file for file in files if public_version(file) > version)
        same = [file for file in files if public_version(file) == version]
        if self.policy.reinstall or self._is_another_build(present, same):
            yield from same

    def _is_another_build(self, present: Candidate, same: Sequence[DistFile]) -> bool:
        """Return whether a vendor has built the installed version, and what is installed is none of its files."""
        if not (self._has_vendors_builds(present.name) and any(file.link.source for file in same)):
            return False
        return not any(self._is_installed(file, present) for file in same)

    def _lacks_a_patch(self, present: Candidate) -> bool:
        """Return whether an installed package lacks a patch that it needs already, whatever else is installed now."""
        needed = (
            patch
            for patch in self.dependencies.patches_for(present)
            if patch.is_needed(installed_versions(self.target))
        )
        dist = present.installed
        return dist is not None and any(patch.name not in patches_in(dist) for patch in needed)

    def _is_installed(self, file: DistFile, present: Candidate) -> bool:
        try:
            return present.installed is not None and self.wheels.is_installed(file, present.installed)
        except WheelfitError as error:
            if error.cause not in CANDIDATES_FAULT:
                raise
            return False

    def _from_a_url(
        self, direct: Requirement, reqs: Sequence[Requirement], present: Candidate | None
    ) -> Iterator[Candidate]:
        if present and direct.name not in self.policy.named:
            yield present
        file = self.wheels.direct(direct)
        if not self._meets_all(Candidate.of(file), reqs):
            return
        must_install = self.policy.reinstall or file.to_compile
        if present and not must_install and self._is_installed(file, present):
            yield present
        yield Candidate.of(file)

    def _is_a_new_dependency(self, direct: Requirement) -> bool:
        """Return whether a URL is that of a dependency which no installed package declares so."""
        if direct.origin is not Origin.METADATA or self.is_fixed(direct.name) or direct.name in self.policy.named:
            return False
        return not any(_declares_url(dist, direct.url) for dist in self.target.packages.values())


def _in_place_of_its_version(present: Candidate | None, files: Iterable[DistFile]) -> Iterator[Candidate]:
    """Yield files, with the installed package in place of those of its version. It also comes last."""
    for file in files:
        if present and present.version == file.version:
            yield present
        else:
            yield Candidate.of(file)
    if present:
        yield present


def _declares_url(dist: Distribution, url: str | None) -> bool:
    declared = (parse_declared(text) for text in dist.requires if "@" in text)
    return any(req and req.url == url for req in declared)
