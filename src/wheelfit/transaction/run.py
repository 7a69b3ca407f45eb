"""One plan from its announcement to its end: put in place, checked, and then kept or reversed."""

from __future__ import annotations

from contextlib import closing
from dataclasses import dataclass, replace
from typing import Protocol

from wheelfit.catalog.requirements import TORCH, installed_requirements
from wheelfit.check import judge
from wheelfit.check.runner import Worker
from wheelfit.check.settings import CheckSettings
from wheelfit.check.shadows import hidden_by_checkouts
from wheelfit.check.subjects import is_bound, subjects_among
from wheelfit.check.verdict import Verdict
from wheelfit.findings import Cause, Fix, WheelfitError, downgraded, errors, note
from wheelfit.fit.gather import Fitting
from wheelfit.index.wheels import Wheels
from wheelfit.install.flush import Flush
from wheelfit.install.swap import foreign_owners
from wheelfit.observer import Observer
from wheelfit.report import Report
from wheelfit.resolve.plan import Plan
from wheelfit.session.open import Session
from wheelfit.target.detect import detect
from wheelfit.target.installed import Distribution
from wheelfit.target.model import LiveTarget
from wheelfit.text import listed, plural
from wheelfit.transaction.access import Access
from wheelfit.transaction.apply import applied, entries


def preview(plan: Plan, wheels: Wheels, observer: Observer) -> Report:
    """Announce a plan, and report it as a dry run does."""
    here, packages = plan.target.environment, entries(plan.steps, wheels)
    owners = list(foreign_owners(here, [step.old for step in plan.changes if step.old])) if here else []
    if not errors(owners):
        observer.planned(packages)
    findings = errors(owners) or [*plan.not_judged, *plan.findings, *plan.patch_notes, *owners]
    return Report(plan.target, packages, list(plan.binaries), findings=findings)


class OwnProof(Protocol):
    """A proof of what a repository uses, in place of one of every package that its files name."""

    def uses(self, dist: Distribution) -> bool: ...

    def run(self, target: LiveTarget, settings: CheckSettings) -> Verdict: ...


@dataclass(frozen=True)
class Transaction:
    access: Access
    session: Session
    wheels: Wheels
    settings: CheckSettings
    keep_undo: bool = True
    proof: OwnProof | None = None

    def carry_out(self, plan: Plan) -> tuple[Report, Verdict]:
        """Apply a plan and check it. The change stays only if the verdict has no error."""
        target, report = self.access.target, preview(plan, self.wheels, self.session.observer)
        try:
            if not report.ok:
                raise WheelfitError(*report.findings)
            after, verdict = self._change(plan) if plan.changes else (target, self._check(plan, target))
        except WheelfitError as error:
            return replace(report, target=target, findings=list(error.findings)), Verdict()
        report.packages, report.checks = entries(plan.steps, self.wheels), list(verdict.results)
        if faults := errors(verdict.findings):
            return replace(report, target=target, findings=faults), verdict
        judged = plan.not_judged if plan.new_torch else ()  # its libraries are here now
        findings = [*(finding for finding in report.findings if finding not in judged), *verdict.findings]
        return replace(report, target=after, findings=findings, changed=bool(plan.changes)), verdict

    def _change(self, plan: Plan) -> tuple[LiveTarget, Verdict]:
        target, store, early = self.access.target, self.access.required(), self.settings.early
        if early:
            self._preload(plan, early)
        self.session.observer.step(f"Installing {plural(len(plan.changes), 'package')}")
        with (
            applied(plan, target, store, self.wheels, self.session.link_mode) as (journal, findings),
            closing(Flush(journal.new_files, journal.changed_folders)) as flush,
        ):
            if early:
                early.note_change(journal.site, [file[0] for file in journal.added], journal.removed)
            after = replace(detect(target.environment.python), driver=target.driver, glibc=target.glibc)
            verdict = self._misfits(plan, after) or self._check(plan, after)
            if not errors(verdict.findings):
                flush.wait()
                store.commit(self.keep_undo)
        return after, replace(verdict, findings=(*findings, *verdict.findings))

    def _preload(self, plan: Plan, worker: Worker) -> None:
        """Have the worker import the extensions that stay, such as torchvision, if all that they require stays too."""
        catalog, changing = self.session.catalog, {step.name for step in plan.changes}
        if folder := self.settings.caching_in(self.session.cache).bytecode:
            worker.keep_compiled_in(folder)
        if TORCH in changing:
            worker.close()
        for dist in (step.candidate.installed for step in plan.steps if step.name not in changing):
            if dist and changing.isdisjoint(req.name for req in installed_requirements(dist, catalog, plan.target)):
                for module in catalog.package(dist.name).imports[:1]:
                    worker.preload(module)

    def _misfits(self, plan: Plan, after: LiveTarget) -> Verdict | None:
        """Judge a new torch and its extensions by their real libraries, as it was chosen from tables."""
        if not plan.new_torch:
            return None
        fitting = Fitting(after, self.session.catalog, self.session.cache)
        if not errors(found := fitting.judge_torch()):
            for dist in filter(None, (after.packages.get(step.name) for step in plan.steps)):
                found += fitting.judge_installed(dist)[1] if is_bound(dist, self.session.catalog) else []
        faults = errors(downgraded(found, plan.policy.ignored))
        return Verdict((), tuple(faults), tuple(f.package for f in faults if f.package)) if faults else None

    def _check(self, plan: Plan, target: LiveTarget) -> Verdict:
        if not self.settings.wanted:
            return Verdict(
                findings=(note(Cause.NOT_CHECKED, "Nothing was run, as --no-check asked.", fix=Fix.run("check")),)
            )
        verdict = self._check_packages(plan, target)
        if self.proof is None or errors(verdict.findings):
            return verdict
        own = self.proof.run(target, self.settings)
        done = {(result.package, result.op) for result in verdict.results}
        more = (result for result in own.results if (result.package, result.op) not in done)
        findings = (*verdict.findings, *downgraded(own.findings, plan.policy.ignored))
        return replace(own, results=(*verdict.results, *more), findings=findings)

    def _check_packages(self, plan: Plan, target: LiveTarget) -> Verdict:
        catalog, named = self.session.catalog, plan.policy.named | plan.policy.proved
        if self.proof:
            named = frozenset(n for n in named if n in target.packages and self.proof.uses(target.packages[n]))
        names = [s.name for s in plan.steps if s.candidate.file or s.name in named or catalog.package(s.name).known]
        names += [TORCH] if self.settings.require_gpu and TORCH not in names else []
        if not (subjects := subjects_among(names, () if plan.policy.no_deps else named, target, catalog)):
            return Verdict()
        self.session.observer.step(f"Checking {listed(s.dist.name for s in subjects)}")
        verdict = judge.check(target, subjects, catalog, self.settings.caching_in(self.session.cache))
        # A numpy that was wrong before, and that this install has no say in, is no reason to reverse it.
        excused = plan.policy.ignored | (set() if any(s.name == "numpy" for s in plan.steps) else {Cause.NUMPY_ABI})
        if not self.settings.require_gpu:  # what plain torch cannot do on a GPU, no other wheel can mend
            excused |= {Cause.GPU_UNUSABLE, Cause.TORCH_ARCH_NOT_BUILT}
        hidden = (finding.softened() for finding in hidden_by_checkouts(subjects, target.environment))
        return replace(verdict, findings=(*downgraded(verdict.findings, excused), *hidden))
