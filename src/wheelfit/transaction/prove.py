"""The proof of a plan that is in place: which packages it covers, and which of its failures count."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Protocol

from wheelfit.catalog.requirements import TORCH
from wheelfit.check import judge
from wheelfit.check.headers import missing_headers
from wheelfit.check.settings import CheckSettings
from wheelfit.check.shadows import hidden_by_checkouts
from wheelfit.check.subjects import Subject, is_bound, subjects_among
from wheelfit.check.verdict import Verdict
from wheelfit.findings import Cause, Finding, Fix, downgraded, errors, note
from wheelfit.fit.gather import Fitting
from wheelfit.resolve.plan import Plan
from wheelfit.session.open import Session
from wheelfit.target.installed import Distribution
from wheelfit.target.model import LiveTarget
from wheelfit.text import listed


class OwnProof(Protocol):
    """A proof of what a repository uses, in place of one of every package that its files name."""

    def uses(self, dist: Distribution) -> bool: ...

    def run(self, target: LiveTarget, settings: CheckSettings) -> Verdict: ...

    def fails_again(self, target: LiveTarget) -> Verdict | None:
        """Return the last failure, if a short part of the proof shows that a retry has not cured it."""


@dataclass(frozen=True)
class Prover:
    session: Session
    settings: CheckSettings
    own: OwnProof | None

    def prove(self, plan: Plan, target: LiveTarget) -> Verdict:
        """Return the verdict on ``target``, which has the plan in place."""
        if plan.new_torch and (faults := self._misfits(plan, target)):
            return Verdict((), tuple(faults), tuple(fault.package for fault in faults if fault.package))
        if not self.settings.wanted:
            not_run = note(Cause.NOT_CHECKED, "Nothing was run, as --no-check asked.", fix=Fix.run("check"))
            return Verdict(findings=(not_run,))
        headers = self._missing_headers(plan, target)
        if errors(headers):
            return Verdict(findings=tuple(headers))
        if self.own and (again := self.own.fails_again(target)):
            return _joined(Verdict(), again, plan)
        verdict = self._check_packages(plan, target)
        verdict = replace(verdict, findings=(*verdict.findings, *headers))
        if self.own and not errors(verdict.findings):
            verdict = _joined(verdict, self.own.run(target, self.settings.caching_in(self.session.cache)), plan)
        test = self.settings.test
        if test and not errors(verdict.findings):
            tested = test.run(target, self.session.catalog, self.settings.timeout, self.session.observer)
            verdict = replace(_joined(verdict, tested, plan), misses=())  # it shows what the user needs
        return verdict

    def _misfits(self, plan: Plan, target: LiveTarget) -> list[Finding]:
        """Judge a new torch and its extensions by their real libraries, as it was chosen from tables."""
        fitting = Fitting(target, self.session.catalog, self.session.cache)
        found = fitting.judge_torch()
        if not errors(found):
            for step in plan.steps:
                dist = target.packages.get(step.name)
                if dist and is_bound(dist, self.session.catalog):
                    found += plan.policy.counted(fitting.judge_installed(dist)[1])
        return errors(downgraded(found, plan.policy.ignored))

    def _missing_headers(self, plan: Plan, target: LiveTarget) -> list[Finding]:
        names = [step.name for step in plan.steps if step.name in target.packages]
        found = missing_headers(names, self._named(plan, target), target, self.session.catalog)
        return downgraded(found, plan.policy.ignored)

    def _check_packages(self, plan: Plan, target: LiveTarget) -> Verdict:
        subjects = self._subjects(plan, target)
        if not subjects:
            return Verdict()
        self.session.observer.step(f"Checking {listed(subject.dist.name for subject in subjects)}")
        verdict = judge.check(target, subjects, self.session.catalog, self.settings.caching_in(self.session.cache))
        hidden = [finding.softened() for finding in hidden_by_checkouts(subjects, target.environment)]
        findings = plan.policy.counted(downgraded(verdict.findings, self._waived(plan)))
        return replace(verdict, findings=(*findings, *hidden))

    def _subjects(self, plan: Plan, target: LiveTarget) -> list[Subject]:
        """Return what to check: each package that is new, named or in the catalog."""
        catalog = self.session.catalog
        named = self._named(plan, target)
        names = []
        for step in plan.steps:
            if step.candidate.file or step.name in named or catalog.package(step.name).known:
                names.append(step.name)
        if self.settings.require_gpu and TORCH not in names:
            names.append(TORCH)
        by_extra = [step.name for step in plan.steps if any(r.of_extra and r.parent in named for r in step.required)]
        return subjects_among(names, () if plan.policy.no_deps else named, target, catalog, by_extra)

    def _named(self, plan: Plan, target: LiveTarget) -> frozenset[str]:
        """Return the packages that get the whole proof."""
        named = plan.policy.named | plan.policy.proved
        if self.own is None:
            return named
        return frozenset(name for name in named if name in target.packages and self.own.uses(target.packages[name]))

    def _waived(self, plan: Plan) -> set[Cause]:
        """Return the causes that are no reason to reverse this plan."""
        waived = set(plan.policy.ignored)
        if all(step.name != "numpy" for step in plan.steps):  # it was wrong before, and the plan has no say in it
            waived.add(Cause.NUMPY_ABI)
        if not self.settings.require_gpu:  # what plain torch cannot do on a GPU, no other wheel can mend
            waived |= {Cause.GPU_UNUSABLE, Cause.TORCH_ARCH_NOT_BUILT}
        return waived


def _joined(earlier: Verdict, later: Verdict, plan: Plan) -> Verdict:
    """Return the verdict of a later part of the proof, with the results and findings of the earlier part first."""
    done = {(result.package, result.op) for result in earlier.results}
    more = [result for result in later.results if (result.package, result.op) not in done]
    findings = (*earlier.findings, *downgraded(later.findings, plan.policy.ignored))
    joined = replace(
        later, results=(*earlier.results, *more), findings=findings, misses=(*earlier.misses, *later.misses)
    )
    return replace(joined, entry_points=(*earlier.entry_points, *later.entry_points))
