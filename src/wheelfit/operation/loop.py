"""The loop: plan, build, apply, prove, revise, advise. Each command that plans is a configuration of it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

from wheelfit.check.verdict import Verdict
from wheelfit.findings import WheelfitError
from wheelfit.operation.builds import compile_builds
from wheelfit.operation.outcome import report_of
from wheelfit.planner.planner import Planner
from wheelfit.planner.problem import Problem
from wheelfit.planner.revisions import REVISERS
from wheelfit.planner.revisions.base import Attempt, History, Reviser, Revision
from wheelfit.planner.revisions.relax_pins import without_unpublished_pins
from wheelfit.report import Report
from wheelfit.resolve.plan import Failure, Plan
from wheelfit.session.settings import Settings
from wheelfit.transaction.access import Access

Apply = Callable[[Problem, Plan], tuple[Report, Verdict]]
"""Carries out a plan and proves it. Unless the report is ``ok``, it has changed nothing."""


def accept(problem: Problem, plan: Plan) -> tuple[Report, Verdict]:
    """Take a plan as it is, for a command that only wants to have one."""
    return Report(), Verdict()


@dataclass(frozen=True)
class Operation:
    settings: Settings
    planner: Planner
    apply: Apply = accept
    retries: Sequence[Reviser] = field(default_factory=lambda: REVISERS)
    """The revisers whose revisions may be tried."""
    offers: Sequence[Reviser] = field(default_factory=lambda: REVISERS)
    """Those whose alternatives may be offered."""
    access: Access | None = None
    """The environment that ``apply`` changes."""
    is_last: bool = False
    """Whether the command ends if this fails. A refusal is then shown before alternatives are looked for."""

    def run(self, problem: Problem) -> Report:
        """Return the report of the attempt that succeeded; or why none did, and what to do about it."""
        return self.report(self.attempt(problem))

    def report(self, history: History) -> Report:
        return report_of(history, self.settings, self.offers, self.is_last)

    def attempt(self, problem: Problem) -> History:
        """Try the problem, and then revisions of it, until one succeeds or none is left."""
        history = History(self.planner, problem)
        attempt: Attempt | None = self._first(problem)
        while attempt:
            history.attempts.append(attempt)
            result = attempt.result
            if isinstance(result, Failure):
                attempt = self._revise(history)
            elif result.builds and not self.settings.command.dry_run:
                attempt = self._build(history, result)
            else:
                attempt = self._complete(history, result) or self._carry_out(history, result)
        return history

    def _first(self, problem: Problem) -> Attempt:
        try:
            problem = without_unpublished_pins(problem, self.planner.sources.session.finder(problem.target))
        except WheelfitError as error:
            return Attempt(Revision(problem), Failure(error.findings))
        return Attempt(Revision(problem), self.planner.plan(problem))

    def _build(self, history: History, plan: Plan) -> Attempt | None:
        """Compile a plan's builds, and plan again: the new wheels are judged like any other."""
        if self.access:
            self.access.required()  # now, and not an hour from now
        report = compile_builds(plan, self.planner.sources, self.settings.command.jobs)
        if not report.ok:
            history.last.report = report
            return None
        history.builds.include(Report(findings=report.findings, extra=report.extra))
        problem = replace(history.problem, torch_first=False, from_source={})
        return Attempt(Revision(problem), self.planner.plan(problem))

    def _complete(self, history: History, plan: Plan) -> Attempt | None:
        attempts = (reviser.completed(history, plan) for reviser in self.retries)
        return next(filter(None, attempts), None)

    def _carry_out(self, history: History, plan: Plan) -> Attempt | None:
        """Apply and prove a plan. Return the next attempt if that fails."""
        for reviser in self.retries:
            plan = reviser.explained(history, plan)
        if history.last.revision.is_trial:
            plan = replace(plan, is_trial=True)
        report, verdict = self.apply(history.problem, plan)
        history.last.report = report
        history.last.verdict = verdict
        if report.ok:
            for reviser in self.retries:
                report.findings = reviser.concluded(history, plan, report.findings)
            return None
        attempt = self._revise(history)
        if attempt and attempt.revision.announcement:
            self.settings.observer.message(attempt.revision.announcement)
        return attempt

    def _revise(self, history: History) -> Attempt | None:
        """Return the first revision that is worth trying after the last attempt, planned. None if there is none."""
        for reviser in self.retries:
            if len(history.revisions_by(reviser)) < reviser.limit and (attempt := self._ask(reviser, history)):
                return attempt
        return None

    def _ask(self, reviser: Reviser, history: History) -> Attempt | None:
        try:
            for revision in _revisions(reviser, history):
                result = self.planner.plan(revision.problem)
                if revision.is_worth_trying(result, history):
                    return Attempt(revision, result, reviser)
        except WheelfitError as error:
            return Attempt(Revision(history.problem), Failure(error.findings), reviser, broke_off=True)
        return None


def _revisions(reviser: Reviser, history: History) -> Iterable[Revision]:
    result = history.last.result
    if isinstance(result, Failure):
        return reviser.after_no_plan(history, result)
    return reviser.after_failed_proof(history, result)
