"""One plan from its announcement to its end: put in place, proved, and then kept or reversed."""

from __future__ import annotations

from contextlib import closing
from dataclasses import dataclass, replace

from wheelfit.catalog.requirements import TORCH, installed_requirements
from wheelfit.check.runner import Worker
from wheelfit.check.settings import CheckSettings
from wheelfit.check.verdict import Verdict
from wheelfit.findings import Cause, Finding, WheelfitError, errors
from wheelfit.index.wheels import Wheels
from wheelfit.install.flush import Flush
from wheelfit.install.swap import foreign_owners
from wheelfit.observer import Observer
from wheelfit.report import Report
from wheelfit.resolve.plan import Plan
from wheelfit.session.open import Session
from wheelfit.target.detect import detect
from wheelfit.target.model import LiveTarget
from wheelfit.text import plural
from wheelfit.transaction.access import Access
from wheelfit.transaction.apply import applied
from wheelfit.transaction.entries import entries
from wheelfit.transaction.prove import OwnProof, Prover


def preview(plan: Plan, wheels: Wheels, observer: Observer) -> Report:
    """Announce a plan, and report it as a dry run does."""
    report = Report(plan.target, entries(plan.steps, wheels), list(plan.binaries))
    owners = []
    if here := plan.target.environment:
        owners = list(foreign_owners(here, [step.old for step in plan.changes if step.old]))
    if errors(owners):
        return replace(report, findings=errors(owners))
    observer.planned(report.packages)
    return replace(report, findings=[*plan.not_judged, *plan.findings, *plan.patch_notes, *owners])


@dataclass(frozen=True)
class Transaction:
    access: Access
    session: Session
    wheels: Wheels
    settings: CheckSettings
    keep_undo: bool = True
    proof: OwnProof | None = None

    def carry_out(self, plan: Plan) -> tuple[Report, Verdict]:
        """Apply a plan and prove it. The change stays only if the verdict has no error."""
        before = self.access.target
        report = replace(preview(plan, self.wheels, self.session.observer), target=before)
        if not report.ok:
            return report, Verdict()
        try:
            after, verdict = self._change(plan)
        except WheelfitError as error:
            return replace(report, findings=list(error.findings)), Verdict()
        report = replace(report, packages=entries(plan.steps, self.wheels), checks=list(verdict.results))
        report.entry_points = list(verdict.entry_points)
        if faults := errors(verdict.findings):
            return replace(report, findings=faults), verdict
        if verdict.only_a_trial:
            not_kept = Finding(Cause.NOT_CHECKED, "This was a trial, so it was not kept.")
            return replace(report, findings=[not_kept]), verdict
        findings = report.findings
        if plan.new_torch:  # its libraries have been judged now
            findings = [finding for finding in findings if finding not in plan.not_judged]
        findings = [*findings, *verdict.findings]
        return replace(report, target=after, findings=findings, changed=bool(plan.changes)), verdict

    def _change(self, plan: Plan) -> tuple[LiveTarget, Verdict]:
        """Return the target with the plan in place, and the verdict of its proof."""
        before = self.access.target
        prover = Prover(self.session, self.settings, self.proof)
        if not plan.changes:
            return before, prover.prove(plan, before)
        store = self.access.required()
        worker = self.settings.early
        if worker:
            self._preload(plan, worker)
        self.session.observer.step(f"Installing {plural(len(plan.changes), 'package')}")
        compile_bytecode = self.session.settings.compile_bytecode
        with (
            applied(plan, self.access, self.wheels, self.session.link_mode, compile_bytecode) as (journal, findings),
            closing(Flush(journal.new_files, journal.changed_folders)) as flush,
        ):
            if worker:
                worker.note_change(journal.site, [file[0] for file in journal.added], journal.removed)
            after = replace(detect(before.environment.python), driver=before.driver, glibc=before.glibc)
            verdict = prover.prove(plan, after)
            if not errors(verdict.findings) and plan.is_only_tried(verdict.misses):
                verdict = replace(verdict, only_a_trial=True)
            elif not errors(verdict.findings):
                flush.wait()
                store.commit(self.keep_undo)
        return after, replace(verdict, findings=(*findings, *verdict.findings))

    def _preload(self, plan: Plan, worker: Worker) -> None:
        """Have the worker import the extensions that stay, such as torchvision, if all that they require stays too."""
        catalog = self.session.catalog
        changing = {step.name for step in plan.changes}
        if folder := self.settings.caching_in(self.session.cache).bytecode:
            worker.keep_compiled_in(folder)
        if TORCH in changing:
            worker.close()
        for step in plan.steps:
            dist = step.candidate.installed
            if dist is None or step.name in changing:
                continue
            required = [req.name for req in installed_requirements(dist, catalog, plan.target)]
            modules = catalog.package(dist.name).imports
            if modules and changing.isdisjoint(required):
                worker.preload(modules[0])
