"""The search through one package's releases, as far as the attempts so far have brought it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from packaging.version import Version

from wheelfit.catalog.requirements import Requirement, installed_requirements
from wheelfit.check.verdict import Clue
from wheelfit.index.files import DistFile
from wheelfit.planner.problem import versions_after, versions_in
from wheelfit.planner.revisions.halving import Halving
from wheelfit.planner.revisions.holds import Hold, Holding, Tried, gist
from wheelfit.planner.revisions.own_lines import OwnLines
from wheelfit.resolve.model import Candidate
from wheelfit.resolve.plan import Plan

MAX_PER_PACKAGE = 12
MAX_PROBES = 20
_MAX_WITHOUT_A_PLAN = 8
_FIRST_REAL_RELEASE = Version("0.1")  # one before it often only reserves the name


class ReleaseSearch:
    def __init__(self, name: str, failure: Tried, clue: Clue, tried: Sequence[Tried], own_lines: OwnLines) -> None:
        """``failure`` is the attempt to cure, and ``tried`` are all so far."""
        self._name = name
        self._failure = failure
        self._own_lines = own_lines
        self._finder = own_lines.finder
        self._probes = [each.attempt.revision.probes for each in tried if each.attempt.revision.probes]
        others = self._of_others(failure.cures)
        comparable = [each for each in tried if self._of_others(each.holds) == others and self._version(each)]
        self._first = next(iter(comparable), failure)
        self._start = versions_after(self._first.plan)[name]
        self._by_version = {versions_after(each.plan)[name]: each for each in [self._first, *comparable]}
        self._clue = self._by_version[self._start].clue or clue

    def later(self) -> Iterator[Holding]:
        """Yield the revisions that try a later release, best first."""
        return self._probing(Halving.next_later)

    def anywhere(self) -> Iterator[Holding]:
        """Yield the revisions that try any other release, best first."""
        return self._probing(Halving.next)

    def to_the_end(self) -> Iterator[Holding]:
        """Yield, now that a release has passed, those that try a nearer one; and last the one that keeps it."""
        yield from self.anywhere()
        if best := self._halving().best:
            revision = self._revision(best, f"Keeping {self._name} {best}, which passed")
            yield replace(revision, problem=self._by_version[best].attempt.revision.problem)

    def _probing(self, choose: Callable[[Halving], Version | None]) -> Iterator[Holding]:
        """Yield a revision for the release to try. To be asked for another means that it has no plan."""
        if len(self._probes) >= MAX_PROBES or sum(self._name in each for each in self._probes) >= MAX_PER_PACKAGE:
            return
        halving = self._halving()
        for _ in range(_MAX_WITHOUT_A_PLAN):
            halving = self._past_the_futile(halving, choose)
            version = choose(halving)
            if version is None:
                return
            revision = self._revision(version, self._announcement(version, halving.best))
            yield replace(revision, is_trial=bool(halving.nearer_than(version)))
            halving = halving.without(version)

    def _past_the_futile(self, halving: Halving, choose: Callable[[Halving], Version | None]) -> Halving:
        """Return the search as if those of its next releases had been tried that are seen to lack the missing name."""
        miss = self._clue.miss
        if miss is None or miss.dependency != self._name:
            return halving
        files = {file.version: file for file in reversed(self._files())}
        while (version := choose(halving)) and self._own_lines.would_fail_with(miss, files[version]):
            halving = replace(halving, outcomes={**halving.outcomes, version: gist(self._clue)})
        return halving

    def _announcement(self, version: Version, passed: Version | None) -> str:
        if passed:
            return f"{self._name} {passed} passed; trying {version}, which is nearer to {self._start}"
        return f"{self._clue.package} failed the check; trying {self._name} {version}"

    def _revision(self, version: Version, announcement: str) -> Holding:
        revision = self._failure.revised(Hold((self._name,), version, self._clue), announcement)
        return replace(revision, probes={self._name: version})

    def _halving(self) -> Halving:
        outcomes = {version: each.error for version, each in self._by_version.items()}
        return Halving([file.version for file in self._files()], self._start, outcomes)

    def _files(self) -> list[DistFile]:
        """Return the files that nothing rules out. A release without a wheel counts only if no other has one."""
        if is_from_a_url(chosen_in(self._first.plan, self._name)):
            return []
        files = self._finder.matching(self._name, [req for req in self._requirements() if req.name == self._name])
        wheels = [file for file in files if file.is_wheel]
        oldest = self._oldest()
        return [file for file in wheels or files if file.version >= oldest]

    def _oldest(self) -> Version:
        """Return how far a package may go back. Its own proof is no evidence that an early release is any use."""
        if not self._first.failed_in_the_proof_of(self._name) or self._start < _FIRST_REAL_RELEASE:
            return Version("0")
        if self._clue.wants_other_torch:
            return _FIRST_REAL_RELEASE
        return max(_FIRST_REAL_RELEASE, Version(str(self._start.major)))

    def _requirements(self) -> Iterator[Requirement]:
        """Yield what the user, the plan's packages and the other installed ones require."""
        plan = self._first.plan
        yield from self._first.attempt.revision.problem.constraints
        for step in plan.steps:
            yield from step.required
        for name in plan.target.packages.keys() - versions_in(plan).keys():
            reqs = installed_requirements(plan.target.packages[name], self._finder.catalog, plan.target)
            yield from (req for req in plan.policy.in_force(reqs) if req.allows(self._start))

    def _of_others(self, holds: Sequence[Hold]) -> list[Hold]:
        return [hold for hold in holds if not hold.is_only_of(self._name)]

    def _version(self, tried: Tried) -> Version | None:
        return versions_after(tried.plan).get(self._name)


def chosen_in(plan: Plan, name: str) -> Candidate | None:
    """Return the release of a package that a plan has, or else the installed one."""
    for step in plan.steps:
        if step.name == name:
            return step.candidate
    dist = plan.target.packages.get(name)
    return Candidate.of_installed(dist) if dist else None


def is_from_a_url(candidate: Candidate | None) -> bool:
    """Return whether a package is from a folder or a URL. On an index, its name may be a stranger's."""
    if candidate and candidate.installed:
        dist = candidate.installed
        return dist.source is not None and dist.installer != "conda"  # conda records the folder of its own build
    return bool(candidate and candidate.file and candidate.file.direct)
