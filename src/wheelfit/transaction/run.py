"""One plan from its announcement to its end: put in place, proved, and then kept or reversed."""

from __future__ import annotations

from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field, replace

from wheelfit.catalog.requirements import TORCH, installed_requirements
from wheelfit.check import judge
from wheelfit.check.judge import require_timeout
from wheelfit.check.runner import Worker
from wheelfit.check.subjects import is_bound, subjects_among
from wheelfit.check.verdict import Verdict
from wheelfit.findings import Cause, Finding, WheelfitError, bad_input, errors, failure, note
from wheelfit.fit.gather import Fitting
from wheelfit.index.wheels import Wheels
from wheelfit.install.pending import unfinished
from wheelfit.install.store import Store, locked
from wheelfit.install.swap import foreign_owners
from wheelfit.observer import Observer
from wheelfit.options import Options
from wheelfit.report import Report
from wheelfit.resolve.candidates import Policy
from wheelfit.resolve.plan import Plan
from wheelfit.session.open import Session
from wheelfit.session.targets import local_target
from wheelfit.target.detect import detect
from wheelfit.target.model import Environment, Target
from wheelfit.text import listed, plural
from wheelfit.transaction.apply import applied, entries


def open_for_writing(
    options: Options, stack: ExitStack, findings: list[Finding], observer: Observer
) -> tuple[Target, Store | WheelfitError]:
    """The target as it is under the lock. If there can be no lock, that matters only once something must change."""
    target, environment = local_target(options, findings)
    try:
        store = stack.enter_context(locked(environment, observer))
    except WheelfitError as error:
        if unfinished(environment):
            raise
        return target, error
    if recovered := store.recover():
        findings.append(recovered[1])
    return local_target(options, [])[0] if recovered or store.waited else target, store


def unless_managed(store: Store | WheelfitError, environment: Environment, regardless: bool) -> Store | WheelfitError:
    if regardless or not environment.externally_managed:
        return store
    message = f"{environment.python} is managed by the system's package manager (EXTERNALLY-MANAGED)."
    fix = "Install into a new environment with --venv DIR, or go on regardless with --break-system-packages."
    return failure(Cause.ENVIRONMENT_UNWRITABLE, message, fix=fix)


@dataclass(frozen=True)
class CheckSettings:
    wanted: bool
    require_gpu: bool
    timeout: float
    early: Worker | None = None

    def begun(self, target: Target, stack: ExitStack) -> CheckSettings:
        """With torch's import under way. Windows would lock the libraries that an install must replace."""
        if not (self.wanted and target.torch and target.environment) or target.platform == "windows":
            return self
        worker = stack.enter_context(closing(Worker(target.environment.python)))
        worker.preload(TORCH)
        return replace(self, early=worker)

    def __post_init__(self) -> None:
        if self.require_gpu and not self.wanted:
            raise bad_input("--require-gpu asks for a check, and --no-check for none.")
        require_timeout(self.timeout)


@dataclass
class Transaction:
    plan: Plan
    target: Target
    """With the torch that the plan is for."""
    policy: Policy
    session: Session
    wheels: Wheels
    report: Report
    findings: list[Finding] = field(default_factory=list)
    """What is worth saying if the plan is kept."""

    def announce(self) -> None:
        self.report.packages = entries(self.plan, self.wheels)
        environment = self.target.environment
        owners = list(foreign_owners(environment, [s.old for s in self.plan.changes if s.old])) if environment else []
        if errors(owners):
            raise WheelfitError(*errors(owners))
        self.findings = [*self.plan.findings, *owners]
        self.session.observer.planned(self.report.packages)

    def carry_out(self, store: Store | WheelfitError, proof: CheckSettings, keep_undo: bool) -> Verdict:
        """The change stays only if the verdict has no error."""
        plan, environment = self.plan, self.target.environment
        assert environment
        if not plan.changes:
            return self._check(self.target, proof)
        if isinstance(store, WheelfitError):
            raise store
        if proof.early:
            self._preload(proof.early)
        self.session.observer.step(f"Installing {plural(len(plan.changes), 'package')}")
        with applied(plan, self.target, environment, store, self.wheels, self.policy.named) as (journal, findings):
            if proof.early:
                proof.early.note_change(journal.site, [file[0] for file in journal.added], journal.removed)
            self.findings += findings
            self.report.packages = entries(plan, self.wheels)
            after = replace(detect(environment.python), driver=self.target.driver, glibc=self.target.glibc)
            verdict = self._misfits(after) or self._check(after, proof)
            if not errors(verdict.findings):
                store.commit(keep_undo)
                self.report.changed, self.report.target = True, after
        return verdict

    def _preload(self, worker: Worker) -> None:
        """The extensions that stay, such as torchvision, if all that they need stays too."""
        catalog, changing = self.session.catalog, {step.name for step in self.plan.changes}
        with suppress(OSError):
            worker.keep_compiled_in(self.session.cache.subfolder("compiled"))
        if TORCH in changing:
            worker.close()
        for dist in (step.candidate.installed for step in self.plan.steps if step.name not in changing):
            if dist and changing.isdisjoint(req.name for req in installed_requirements(dist, catalog, self.target)):
                for module in catalog.package(dist.name).imports[:1]:
                    worker.preload(module)

    def _misfits(self, after: Target) -> Verdict | None:
        """A new torch was chosen from tables. Now that its libraries are here, they have the last word."""
        if not any(step.name == TORCH for step in self.plan.changes):
            return None
        fitting = Fitting(after, self.session.catalog, self.session.cache)
        found = fitting.judge_torch()
        dists = [after.packages[step.name] for step in self.plan.steps if step.name in after.packages]
        for dist in [] if errors(found) else dists:
            if is_bound(dist, self.session.catalog):
                found += fitting.judge_installed(dist)[1]
        faults = [finding for finding in errors(found) if finding.cause not in self.policy.ignored]
        return Verdict((), tuple(faults), tuple(f.package for f in faults if f.package)) if faults else None

    def _check(self, target: Target, proof: CheckSettings) -> Verdict:
        assert target.environment
        if not proof.wanted:
            skipped = note(Cause.NOT_CHECKED, "No op was run, as --no-check asked.", fix="wheelfit check")
            return Verdict(findings=(skipped,))
        catalog, steps = self.session.catalog, self.plan.steps
        names = [
            s.name for s in steps if s.candidate.file or s.name in self.policy.named or catalog.package(s.name).known
        ]
        names += [TORCH] if proof.require_gpu and TORCH not in names else []
        if not (subjects := subjects_among(names, (), target, catalog)):
            return Verdict()
        self.session.observer.step(f"Checking {listed(s.dist.name for s in subjects)}")
        verdict = judge.check(target, target.environment, subjects, proof.require_gpu, proof.timeout, early=proof.early)
        self.report.checks[:] = verdict.results
        # A numpy that was wrong before, and that this install has no say in, is no reason to reverse it.
        excused = self.policy.ignored | (set() if any(s.name == "numpy" for s in steps) else {Cause.NUMPY_ABI})
        findings = [f.softened() if f.cause in excused else f for f in verdict.findings]
        return replace(verdict, findings=(*findings, *judge.unchecked_gpus(target, target.environment)))
