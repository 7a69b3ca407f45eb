"""After a proof that passed: take a dependency as it was, if a package uses a name that it has since lost.

Nobody knows whether that line will ever run, so this never ends in a refusal: if it is no cure, the first plan is kept.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from packaging.version import Version

from wheelfit.catalog.requirements import TORCH
from wheelfit.check.misses import miss_findings, outside_torch
from wheelfit.findings import Cause, Finding, WheelfitError, warning
from wheelfit.planner.problem import Problem, versions_after
from wheelfit.planner.revisions.base import History, Reviser, Revision
from wheelfit.planner.revisions.last_release import EarlierReleases
from wheelfit.planner.revisions.own_lines import OwnLines, goes_with_torch
from wheelfit.planner.revisions.releases import chosen_in, is_from_a_url
from wheelfit.resolve.plan import Failure, Plan
from wheelfit.resolve.preferences import Prefer, Preference
from wheelfit.target.miss import Miss
from wheelfit.text import listed

_MOST_TRACED = 4
_STILL_IN_USE = timedelta(days=365)
"""How much older than a package a dependency may be, and still be taken for the one that it was written for."""


@dataclass(frozen=True)
class _Curing(Revision):
    cures: tuple[Miss, ...] = ()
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
            uncured = {cure.name for cure in latest.cures}
            plan = _with_reasons(plan, latest.cures)
            return replace(plan, doubts=lambda misses: uncured <= {miss.name for miss in misses})
        if latest or history.last.revision.is_trial:
            return plan
        return replace(plan, doubts=lambda misses: bool(_Tracer(history, plan).cures(misses)))

    def diagnosed(self, history: History) -> Iterator[Finding]:
        """Name the repository's own line that the latest failure came from, and the last release that it works with."""
        for attempt in reversed(history.attempts):
            if attempt.faults and isinstance(attempt.result, Plan) and not attempt.revision.probes:
                misses = [clue.miss for clue in attempt.verdict.clues if clue.miss]
                yield from _Tracer(history, attempt.result).own_lines.findings(misses)
                return

    def concluded(self, history: History, plan: Plan, findings: list[Finding]) -> list[Finding]:
        """Add what takes an index to know: the last release that had a name, and which names torch has dropped."""
        tracer = _Tracer(history, plan)
        own = [miss for miss in history.last.verdict.misses if miss.is_own]
        findings = [*findings, *tracer.own_lines.findings(own)]
        misses = [miss for miss in history.last.verdict.misses if not miss.is_own]
        plain = outside_torch(misses)
        better = dict(zip(miss_findings(plain), miss_findings(tracer.traced(plain)), strict=True))
        dropped = [miss for miss in misses if miss.dependency == TORCH and tracer.is_older_than_torch(miss.package)]
        return [*(better.get(finding, finding) for finding in findings), *miss_findings(dropped)]


class _Tracer:
    """What the index tells of the misses under one plan."""

    def __init__(self, history: History, plan: Plan) -> None:
        self._history = history
        self._plan = plan
        self._finder = history.session.finder(plan.target)
        self.own_lines = OwnLines(history, self._finder)

    def traced(self, misses: Sequence[Miss]) -> list[Miss]:
        """Return the misses, the first few with the last release that had the name."""
        problem = self._history.problem
        if any(req.has_hash for req in (*problem.requirements, *problem.constraints)):
            return list(misses)  # no file may run that the user has not vouched for
        first = misses[:_MOST_TRACED]
        return [*(replace(miss, last=self._last_with(miss, misses)) for miss in first), *misses[_MOST_TRACED:]]

    def cures(self, misses: Sequence[Miss]) -> list[Miss]:
        """Return the misses of new packages in code that was loaded, for which a dependency may go back."""
        new = {step.name for step in self._plan.changes}
        catalog = self._finder.catalog
        movable = [miss for miss in misses if not (miss.is_own and goes_with_torch(miss.dependency, catalog))]
        traced = self.traced(outside_torch(movable))
        new_ones = [miss for miss in traced if (miss.dependency if miss.is_own else miss.package) in new]
        return [miss for miss in new_ones if miss.is_loaded and self._may_go_back(miss)]

    def is_older_than_torch(self, package: str) -> bool:
        """Return whether a package came out before this series of torch, so that it knows of no later one."""
        torch = self._plan.target.torch
        span = self._finder.catalog.torches.time_of(torch) if torch else None
        released = self._released(package)
        return bool(span and released and released < span[0])

    def _last_with(self, miss: Miss, misses: Sequence[Miss]) -> Version | None:
        if miss.is_own:
            return self.own_lines.traced(miss, misses).last
        history = self._history
        alike = [other for other in misses if other.dependency == miss.dependency and other.name]
        earlier = EarlierReleases(alike, self._finder, history.planner.sources.wheels, history.session)
        return earlier.last_with(miss.name, self._released(miss.package))

    def _may_go_back(self, miss: Miss) -> bool:
        """Return whether the last release with the name is allowed, and is of the package's time."""
        step = next((step for step in self._plan.steps if step.name == miss.dependency), None)
        if not (step and miss.last):
            return False
        # What other dependencies require does not count, as they may go back too.
        if not all(req.allows(miss.last) for req in step.required if req.parent in (None, miss.package)):
            return False
        released = miss.written if miss.is_own else self._released(miss.package)
        last = self._released(miss.dependency, miss.last)
        return bool(released and last and last >= released - _STILL_IN_USE)

    def _released(self, name: str, version: Version | None = None) -> datetime | None:
        """Return the date of a release; by default, of the one that the plan leaves installed."""
        if version is None and is_from_a_url(chosen_in(self._plan, name)):
            return None
        with suppress(WheelfitError, KeyError):
            return self._finder.dates.released(name, version or versions_after(self._plan)[name])
        return None


def _latest(history: History) -> Revision | None:
    revisions = [attempt.revision for attempt in reversed(history.attempts)]
    return next((revision for revision in revisions if isinstance(revision, (_Curing, _GivingUp))), None)


def _giving_up(history: History) -> Iterator[Revision]:
    latest = _latest(history)
    if isinstance(latest, _Curing) and latest.doubted:
        yield _GivingUp(latest.doubted, "That was no cure; going back to the versions that passed")


def _curing(history: History, plan: Plan) -> Iterator[Revision]:
    """Yield the revision with the earlier dependencies, if it has a plan that disturbs nothing else of the user's."""
    cures = _Tracer(history, plan).cures(history.last.verdict.misses)
    deciding = _deciding(cures)
    held = [Preference(Prefer.HELD_BACK, name, cure.last) for name, cure in deciding.items()]
    problem = replace(history.problem, policy=history.problem.policy.preferring(held))
    revised = None
    with suppress(WheelfitError):
        revised = history.planner.plan(problem)
    if cures and isinstance(revised, Plan) and _moves_only(cures, plan, revised):
        earlier = listed(f"{name} {cure.last}" for name, cure in deciding.items())
        yield _Curing(problem, f"{cures[0]}; trying {earlier}", cures=tuple(cures), doubted=history.problem)


def _deciding(cures: Sequence[Miss]) -> dict[str, Miss]:
    """Return for each dependency the miss that takes it furthest back."""
    return {cure.dependency: cure for cure in sorted(cures, key=lambda cure: cure.last or cure.version)[::-1]}


def _moves_only(cures: Sequence[Miss], plan: Plan, revised: Plan) -> bool:
    """Return whether a revised plan has earlier dependencies, and moves nothing else that is named or installed."""
    before = versions_after(plan)
    after = versions_after(revised)
    held = {cure.dependency for cure in cures}
    moved = {name for name, version in before.items() if after.get(name, version) != version}
    staying = {*plan.policy.named, *plan.target.packages} - held
    return bool(moved & held) and moved.isdisjoint(staying) and not revised.builds


def _with_reasons(plan: Plan, cures: Sequence[Miss]) -> Plan:
    deciding = _deciding(cures)
    steps = []
    findings = []
    for step in plan.steps:
        cure = deciding.get(step.name)
        if cure and step.candidate.version < cure.version:
            step = replace(step, reason=f"held back from {cure.version}", moved_because=str(cure))
            message = f"Held back {step.candidate}: {cure}. {step.name} {cure.last} is the last that had it."
            findings.append(warning(Cause.PYTHON_DEPENDENCY, message, step.name))
        steps.append(step)
    return replace(plan, steps=tuple(steps), findings=(*findings, *plan.findings))
