"""After a proof that passed: take a dependency as it was, if a package uses a name that it has since lost.

Nobody knows whether that line will ever run, so this never ends in a refusal: if it is no cure, the first plan is kept.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import timedelta

from packaging.version import Version

from wheelfit.findings import Cause, WheelfitError, warning
from wheelfit.index.finder import Finder
from wheelfit.planner.problem import Problem, versions_after
from wheelfit.planner.revisions.base import History, Reviser, Revision
from wheelfit.resolve.plan import Failure, Plan, Step
from wheelfit.resolve.preferences import Prefer, Preference
from wheelfit.target.miss import Miss
from wheelfit.text import listed


@dataclass(frozen=True)
class _Cure:
    miss: Miss
    first: Version
    """The dependency's version that lacks the name."""
    earlier: Version
    """Its version when the package was released."""

    @property
    def reason(self) -> str:
        return f"{self.miss.use}, which {self.miss.dependency} {self.first} lacks"


@dataclass(frozen=True)
class _Curing(Revision):
    cures: tuple[_Cure, ...] = ()
    doubted: Problem | None = None
    """The problem whose plan had passed."""


class _GivingUp(Revision):
    """The problem whose plan had passed, to be kept this time."""


class LostNames(Reviser):
    limit = 2

    def after_failed_proof(self, history: History, plan: Plan) -> Iterator[Revision]:
        if _latest(history):
            yield from _giving_up(history)
        elif history.last.verdict.only_a_trial and not history.last.revision.is_trial:
            yield from _curing(history, plan)
            yield _GivingUp(history.problem)

    def after_no_plan(self, history: History, failure: Failure) -> Iterator[Revision]:
        return _giving_up(history)

    def explained(self, history: History, plan: Plan) -> Plan:
        """Say which misses are worth reversing a plan for, and what an earlier one has changed in it."""
        latest = _latest(history)
        if isinstance(latest, _Curing):
            uncured = {cure.miss.name for cure in latest.cures}
            plan = _with_reasons(plan, latest.cures)
            return replace(plan, doubts=lambda misses: uncured <= {miss.name for miss in misses})
        if latest or history.last.revision.is_trial:
            return plan
        finder = history.session.finder(plan.target)
        return replace(plan, doubts=lambda misses: bool(_cures(misses, plan, finder)))


def _latest(history: History) -> Revision | None:
    revisions = [attempt.revision for attempt in reversed(history.attempts)]
    return next((revision for revision in revisions if isinstance(revision, (_Curing, _GivingUp))), None)


def _giving_up(history: History) -> Iterator[Revision]:
    latest = _latest(history)
    if isinstance(latest, _Curing) and latest.doubted:
        yield _GivingUp(latest.doubted, "That was no cure; going back to the versions that passed")


def _curing(history: History, plan: Plan) -> Iterator[Revision]:
    """Yield the revision with the earlier dependencies, if it has a plan that disturbs nothing else of the user's."""
    cures = _cures(history.last.verdict.misses, plan, history.session.finder(plan.target))
    held = [Preference(Prefer.HELD_BACK, cure.miss.dependency, cure.earlier) for cure in cures]
    problem = replace(history.problem, policy=history.problem.policy.preferring(held))
    revised = None
    with suppress(WheelfitError):
        revised = history.planner.plan(problem)
    if cures and isinstance(revised, Plan) and _moves_only(cures, plan, revised):
        earlier = listed(dict.fromkeys(f"{cure.miss.dependency} {cure.earlier}" for cure in cures))
        yield _Curing(problem, f"{cures[0].reason}; trying {earlier}", cures=tuple(cures), doubted=history.problem)


def _cures(misses: Sequence[Miss], plan: Plan, finder: Finder) -> list[_Cure]:
    """Return the misses of new packages in code that was loaded, whose dependency has had a feature release since."""
    new = {step.name: step for step in plan.changes}
    steps = {step.name: step for step in plan.steps}
    cures = []
    for miss in misses:
        if miss.is_loaded and miss.package in new and miss.dependency in steps:
            first = steps[miss.dependency].candidate.version
            earlier = _version_then(steps[miss.dependency], new[miss.package], finder)
            if earlier and earlier.release[:2] < first.release[:2]:
                cures.append(_Cure(miss, first, earlier))
    return cures


def _version_then(dependency: Step, package: Step, finder: Finder) -> Version | None:
    """Return the dependency's newest allowed version with a wheel when the package was released, if that is known."""
    if finder.catalog.package(dependency.name).compiled:
        return None
    with suppress(WheelfitError):
        released = finder.released(package.name, package.candidate.version)
        if released is None:
            return None
        versions = []
        # What other dependencies require does not count, as they may go back too.
        required = [req for req in dependency.required if req.parent in (None, package.name)]
        for file in finder.matching(dependency.name, required):
            uploaded = finder.uploaded(file)
            if file.is_wheel and uploaded and uploaded <= released + timedelta(days=1):
                versions.append(file.version)
        return max((version for version in versions if not version.is_prerelease), default=None)
    return None


def _moves_only(cures: Sequence[_Cure], plan: Plan, revised: Plan) -> bool:
    """Return whether a revised plan has earlier dependencies, and moves nothing else that is named or installed."""
    before = versions_after(plan)
    after = versions_after(revised)
    held = {cure.miss.dependency for cure in cures}
    moved = {name for name, version in before.items() if after.get(name, version) != version}
    staying = {*plan.policy.named, *plan.target.packages} - held
    return bool(moved & held) and moved.isdisjoint(staying) and not revised.builds


def _with_reasons(plan: Plan, cures: Sequence[_Cure]) -> Plan:
    by_dependency = {cure.miss.dependency: cure for cure in reversed(cures)}
    steps = []
    findings = []
    for step in plan.steps:
        cure = by_dependency.get(step.name)
        if cure and step.candidate.version < cure.first:
            step = replace(step, reason=f"held back from {cure.first}", moved_because=cure.reason)
            findings.append(warning(Cause.PYTHON_DEPENDENCY, f"Held back {step.candidate}: {cure.reason}.", step.name))
        steps.append(step)
    return replace(plan, steps=tuple(steps), findings=(*findings, *plan.findings))
