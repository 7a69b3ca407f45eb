"""Carrying out plans until one passes its check."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from wheelfit.findings import Finding, WheelfitError, errors
from wheelfit.install.store import Store
from wheelfit.planner.builds import Fallback
from wheelfit.planner.planner import Planned, Planner
from wheelfit.report import Report
from wheelfit.text import listed
from wheelfit.transaction.run import CheckSettings, Transaction

MAX_ATTEMPTS = 3


@dataclass
class Installation:
    planner: Planner
    names: Sequence[str]
    store: Store | WheelfitError | None
    """None for a dry run; an error where the environment may not be changed."""
    report: Report
    proof: CheckSettings
    keep_undo: bool
    fallback: Fallback | None = None

    def run(self) -> None:
        failures: list[Finding] = []
        session = self.planner.session
        for attempt in range(1, MAX_ATTEMPTS + 1):
            session.observer.step(f"Resolving {listed(self.names, 4)}")
            try:
                planned = self._plan()
            except WheelfitError as error:
                # With the candidates used up, why they failed is the answer.
                unreachable = [f for f in error.findings if f.cause.exit_code != 1]
                raise WheelfitError(*(failures + unreachable if failures else error.findings)) from None
            plan, policy = planned.plan, planned.candidates.policy
            self.report.binaries = [
                b for step in plan.steps for b in planned.binary_filter.binaries.get(step.candidate, ())
            ]
            job = Transaction(plan, planned.target, policy, session, self.planner.wheels, self.report)
            job.announce()
            if self.store is None:
                self.report.target = planned.target
                self.report.findings += [*planned.binary_filter.gaps(), *job.findings]
                return
            verdict = job.carry_out(self.store, self.proof, self.keep_undo)
            if not (faults := errors(verdict.findings)):
                self.report.findings += [
                    *([] if planned.candidates.new_torch else planned.binary_filter.gaps()),
                    *job.findings,
                    *verdict.findings,
                ]
                return
            failures += [replace(f, fix=self._way_out(f)) for f in faults]
            blamed = [step.candidate for step in plan.steps if step.name in verdict.blamed]
            if not blamed or attempt == MAX_ATTEMPTS:
                raise WheelfitError(*failures)
            for candidate in blamed:
                planned.candidates.reject(candidate, [f for f in faults if f.package == candidate.name] or faults)
            session.observer.message(f"{listed(blamed)} failed the check; looking for another build")

    def _plan(self) -> Planned:
        while True:
            try:
                return self.planner.plan()
            except WheelfitError as error:
                if not (self.fallback and self.fallback.mend(self.planner, error)):
                    raise

    @staticmethod
    def _way_out(finding: Finding) -> str | None:
        """A check advises an install, and that is what just failed."""
        if finding.fix and finding.fix.startswith("wheelfit install"):
            return f"Ask for another version, or keep this one regardless with --ignore {finding.cause.value}."
        return finding.fix
