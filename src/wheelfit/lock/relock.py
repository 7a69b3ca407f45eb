"""``add`` and ``sync --fix``: the loop whose attempts make the locks, write them and install this machine's."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from wheelfit.check.verdict import Verdict
from wheelfit.findings import Finding, Fix, WheelfitError
from wheelfit.lock import pyproject
from wheelfit.lock.choose import for_this_machine
from wheelfit.lock.locker import Locker, NewLock
from wheelfit.lock.project_files import ProjectFiles
from wheelfit.lock.scope import Scope
from wheelfit.lock.spec import LockSpec
from wheelfit.lock.sync import install_lock, logins_in
from wheelfit.lock.update import make_lock, make_locks, open_locker, save_all
from wheelfit.observer import Observer
from wheelfit.operation.loop import Apply
from wheelfit.operation.workspace import Workspace
from wheelfit.planner.problem import Problem
from wheelfit.report import Report
from wheelfit.resolve.plan import Plan
from wheelfit.resolve.preferences import Prefer


def lock_and_install(
    here: Workspace, specs: Sequence[LockSpec], files: ProjectFiles, edits: Mapping[Path, str], scope: Scope
) -> Report:
    """Make the locks, and install this machine's. They and the ``edits`` are written only if its proof passes."""
    may_compile = not here.settings.command.dry_run
    lockers = [open_locker(spec, here.stack, may_compile) for spec in specs]
    if len(lockers) == 1:
        attempts = _LockAndSync(here, lockers[0], files, edits, scope=scope)
        return lockers[0].operation(here.settings, attempts.apply).run(lockers[0].problem({}))
    made = make_locks(lockers, here.settings)
    if isinstance(made, Report):
        return made
    locks = [new.lock for new in made]
    own = locks.index(for_this_machine(locks, here.settings.options, None, here.settings.command.change_torch))
    attempts = _LockAndSync(here, lockers[own], files, edits, dict(zip(lockers, made, strict=True)), scope)
    return lockers[own].operation(here.settings, attempts.apply).run(made[own].problem)


def fix_lock(
    here: Workspace, spec: LockSpec, failed: tuple[Report, Verdict], files: ProjectFiles, scope: Scope
) -> Report:
    """Go on from a lock whose proof has failed, with the retries of an install."""
    spec = replace(spec, settings=replace(spec.settings, observer=here.settings.observer))
    locker = open_locker(spec, here.stack, may_compile=False)
    attempts = _LockAndSync(here, locker, files, scope=scope)
    operation = locker.operation(here.settings, _KnownFailure(spec, failed, attempts.apply).apply)
    return replace(operation, offers=()).run(locker.problem({}))


def advise_a_fix(here: Workspace, spec: LockSpec, failed: tuple[Report, Verdict], scope: Scope) -> Report:
    """Return the report of a lock whose proof has failed. It advises ``--fix`` if a dry run of that finds a retry."""
    here.settings.observer.step("Looking for versions that may pass")
    quiet = replace(here.settings, command=replace(here.settings.command, dry_run=True), observer=Observer())
    with suppress(WheelfitError):
        if fix_lock(replace(here, settings=quiet, access=None), spec, failed, ProjectFiles(Report()), scope).ok:
            return _advising_a_fix(failed[0])
    return failed[0]


def _advising_a_fix(report: Report) -> Report:
    def advising(finding: Finding) -> Finding:
        if not finding.is_error:
            return finding
        return finding.with_fix(Fix("To lock again with versions that pass, and install those", again=("--fix",)))

    return replace(report, findings=[*map(advising, report.findings)])


@dataclass
class _KnownFailure:
    """Spares the first attempt its proof, if it has the versions of the lock that has just failed."""

    spec: LockSpec
    outcome: tuple[Report, Verdict]
    otherwise: Apply
    _is_first: bool = True

    def apply(self, problem: Problem, plan: Plan) -> tuple[Report, Verdict]:
        is_first = self._is_first
        self._is_first = False
        planned = {file.name: file.version for file in plan.files}
        packages = self.spec.old.packages if self.spec.old else ()
        locked = {package.name: package.version or planned.get(package.name) for package in packages}
        if is_first and planned == locked:
            return self.outcome
        return self.otherwise(problem, plan)


@dataclass(frozen=True)
class _LockAndSync:
    here: Workspace
    own: Locker
    """That of the lock for this machine."""
    files: ProjectFiles
    edits: Mapping[Path, str] = field(default_factory=dict)
    together: Mapping[Locker, NewLock] = field(default_factory=dict)
    """The locks of a project with several targets, as they were before any retry."""
    scope: Scope = field(default_factory=Scope)

    def apply(self, problem: Problem, plan: Plan) -> tuple[Report, Verdict]:
        own = self.own.lock_of(problem, plan)
        made = []
        for locker in self.together or [self.own]:
            new = own if locker is self.own else self._other_lock(locker, problem)
            if isinstance(new, Report):
                return new, Verdict()
            made.append(new)
        with self.files.restored_unless(lambda: self.here.succeeded):
            saved = self._save(made)
            spec = self.own.spec
            report, verdict = install_lock(
                own.lock, spec.settings, self.here, logins_in(spec), self.scope, is_trial=plan.is_trial
            )
            self.here.succeeded = report.ok
        if report.ok:
            report.include(Report(findings=saved.findings, extra=saved.extra))
        return report, verdict

    def _other_lock(self, locker: Locker, revised: Problem) -> NewLock | Report:
        """Return another target's lock, with the holds and the additions that this machine's proof has called for."""
        earlier = self.together[locker]
        problem = earlier.problem
        holds = [each for each in revised.policy.preferences if each.kind in (Prefer.HELD_BACK, Prefer.AS_OF)]
        added = [req for req in revised.undeclared if req not in problem.requirements]
        if not (holds or added):
            return earlier
        problem = replace(
            problem, requirements=(*problem.requirements, *added), policy=problem.policy.preferring(holds)
        )
        return make_lock(locker, problem, self.here.settings)

    def _save(self, made: Sequence[NewLock]) -> Report:
        if self.here.settings.command.dry_run:
            return Report()
        with self.files.writing():
            saved = save_all(made)
            for file, text in self.edits.items():
                pyproject.store(file, text)
        return saved
