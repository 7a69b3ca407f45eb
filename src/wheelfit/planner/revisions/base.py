"""A revision of a problem, the attempts that led to it, and the interface of the code that proposes one."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from packaging.version import Version

from wheelfit.check.verdict import Clue, Verdict
from wheelfit.findings import Finding, errors
from wheelfit.planner.planner import Planner
from wheelfit.planner.problem import Problem, versions_after
from wheelfit.report import Report
from wheelfit.resolve.plan import Failure, Plan
from wheelfit.session.open import Session

if TYPE_CHECKING:
    from wheelfit.planner.revisions.search import Proposal, Search


@dataclass(frozen=True)
class Revision:
    """The problem to try next."""

    problem: Problem
    announcement: str = ""
    """What the user is told when it is tried."""
    tentative: bool = False
    """Whether to drop it unless it has a plan, with other versions than the plans that have failed."""
    probes: Mapping[str, Version] = field(default_factory=dict)
    """The versions that a search wants to know about. A plan that lacks one is dropped."""
    is_trial: bool = False
    """Whether to reverse it even if it passes, as a better one may pass too."""

    def is_worth_trying(self, result: Plan | Failure, history: History) -> bool:
        if not self.tentative:
            return True
        if isinstance(result, Failure):
            return False
        versions = versions_after(result)
        return self.probes.items() <= versions.items() and versions not in history.failed_versions


@dataclass
class Attempt:
    """One turn of the loop."""

    revision: Revision
    result: Plan | Failure
    reviser: Reviser | None = None
    report: Report | None = None
    """What came of carrying out the plan. None if it was not carried out."""
    verdict: Verdict = field(default_factory=Verdict)
    broke_off: bool = False
    """Whether its reviser met an error, so that there was no revision to plan."""

    @property
    def faults(self) -> list[Finding]:
        """Why it has no plan, or why its plan failed."""
        if isinstance(self.result, Failure):
            return errors(self.result.findings)
        if self.report is None or self.verdict.only_a_trial:
            return []
        return errors(self.report.findings)


@dataclass
class History:
    """The attempts of one command so far."""

    planner: Planner
    asked: Problem
    """The problem before any revision."""
    attempts: list[Attempt] = field(default_factory=list)
    builds: Report = field(default_factory=Report)
    """What compiling has reported."""

    @property
    def last(self) -> Attempt:
        return self.attempts[-1]

    @property
    def problem(self) -> Problem:
        """The problem of the last attempt."""
        return self.last.revision.problem

    @property
    def session(self) -> Session:
        return self.planner.sources.session

    @property
    def clues(self) -> tuple[Clue, ...]:
        """The failures of the last proof that other plain packages may cure. None count if a build is to blame."""
        if self.last.verdict.blamed or self.problem.policy.no_deps:
            return ()
        return self.last.verdict.clues

    @property
    def failed_versions(self) -> list[dict[str, Version]]:
        """The versions that the environment had under each plan that was carried out and failed."""
        failed = [attempt.result for attempt in self.attempts if attempt.faults]
        return [versions_after(plan) for plan in failed if isinstance(plan, Plan)]

    def revisions_by(self, reviser: Reviser) -> list[Revision]:
        return [attempt.revision for attempt in self.attempts if attempt.reviser is reviser]


class Reviser:
    """Proposes one kind of revision. A subclass overrides the methods that it has an answer for."""

    limit = 1
    """How many of its revisions one command may try."""

    def after_no_plan(self, history: History, failure: Failure) -> Iterable[Revision]:
        """Yield the revisions to try when the problem has no plan, best first."""
        return ()

    def completed(self, history: History, plan: Plan) -> Attempt | None:
        """Return an attempt to make in place of a plan that is seen to lack something before it is carried out."""
        return None

    def after_failed_proof(self, history: History, plan: Plan) -> Iterable[Revision]:
        """Yield the revisions to try when a plan has failed its proof, best first."""
        return ()

    def alternative(self, search: Search) -> Proposal | None:
        """Return a revision that would have a plan, but that needs the user's consent. It is offered, not tried."""
        return None

    def explained(self, history: History, plan: Plan) -> Plan:
        """Return a plan with findings that say what this reviser has changed in it."""
        return plan

    def diagnosed(self, history: History) -> Iterable[Finding]:
        """Yield what this reviser can add to the errors, when no attempt has passed."""
        return ()

    def concluded(self, history: History, plan: Plan, findings: list[Finding]) -> list[Finding]:
        """Return the findings of a plan that has passed and stays, with what this reviser can add to them."""
        return findings
