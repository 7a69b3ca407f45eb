"""``add`` and ``sync --fix``: the loop whose attempts make the locks, write them and install this machine's."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from wheelfit.check.verdict import Verdict
from wheelfit.findings import Cause, Finding, Fix, WheelfitError, failure, warning
from wheelfit.lock import pyproject
from wheelfit.lock.choose import for_this_machine
from wheelfit.lock.cure import with_reasons_of
from wheelfit.lock.locker import Locker, NewLock
from wheelfit.lock.model import Lock
from wheelfit.lock.opening import open_lock
from wheelfit.lock.project_files import ProjectFiles
from wheelfit.lock.proofs import KnownFailure, Locks, Proof, Proofs, marked
from wheelfit.lock.scope import Scope
from wheelfit.lock.spec import LockSpec
from wheelfit.lock.sync import install_lock, logins_in, read_inputs
from wheelfit.lock.update import make_lock, make_locks, open_locker, save_all
from wheelfit.observer import Observer
from wheelfit.operation.workspace import Workspace
from wheelfit.planner.problem import Problem
from wheelfit.report import Report
from wheelfit.resolve.plan import Plan


def lock_and_install(
    here: Workspace, specs: Sequence[LockSpec], files: ProjectFiles, edits: Mapping[Path, str], scope: Scope
) -> Report:
    """Make the locks, and install this machine's. They and the ``edits`` are written only if its proof passes."""
    may_compile = not here.settings.command.dry_run
    lockers = [open_locker(spec, here.stack, may_compile) for spec in specs]
    if len(lockers) == 1:
        attempts = _LockAndSync(here, Proofs(here.settings, here.stack), lockers[0], files, scope, edits)
        return lockers[0].operation(here.settings, attempts.apply).run(lockers[0].problem({}))
    made = make_locks(lockers, here.settings)
    if isinstance(made, Report):
        return made
    locks = [new.lock for new in made]
    own = lockers[locks.index(for_this_machine(locks, here.settings.options, None, here.settings.command.change_torch))]
    proofs = Proofs(here.settings, here.stack, spared=own)
    proved = proofs.of_all(dict(zip(lockers, made, strict=True)))
    if isinstance(proved, Report):
        return proved
    attempts = _LockAndSync(here, proofs, own, files, scope, edits, proved, proved[own].lock)
    return own.operation(here.settings, attempts.apply).run(proved[own].problem)


def fix_lock(
    here: Workspace, spec: LockSpec, failed: tuple[Report, Verdict], files: ProjectFiles, scope: Scope
) -> Report:
    """Go on from a lock whose proof has failed, with the retries of an install. The project's other locks follow."""
    assert spec.old
    locker = _locker_for(spec, here)
    others = {} if here.settings.command.dry_run else _other_locks(spec, here, files)
    proofs = Proofs(here.settings, here.stack)
    attempts = _LockAndSync(here, proofs, locker, files, scope, {}, others, spec.old, saves_all=False)
    operation = locker.operation(here.settings, KnownFailure(spec.old, failed, attempts.apply).apply)
    return replace(operation, offers=()).run(locker.problem({}))


def _locker_for(spec: LockSpec, here: Workspace) -> Locker:
    spec = replace(spec, settings=replace(spec.settings, observer=here.settings.observer))
    return open_locker(spec, here.stack, may_compile=False)


def _other_locks(own: LockSpec, here: Workspace, files: ProjectFiles) -> Locks:
    """Return the locks of the project's other targets, made again. One that cannot be made now is left out."""
    found: Locks = {}
    paths = here.settings.project.locks if own.target_name else {}
    for path in paths:
        if path.exists() and path.resolve() != own.path.resolve():
            files.note([path])
            try:
                found.update(_made_again(path, here))
            except WheelfitError as error:
                message = f"{path} cannot be locked again, so it stays as it is: {error}"
                here.settings.observer.warned(warning(Cause.NOT_CHECKED, message))
    return found


def _made_again(path: Path, here: Workspace) -> Locks:
    spec, _ = read_inputs(open_lock(path, here.settings.options), here.settings)
    if spec is None:
        raise failure(Cause.LOCK_STALE, "its inputs cannot be read.")
    locker = _locker_for(spec, here)
    made = make_lock(locker, locker.problem({}), here.settings, advises=False)
    if isinstance(made, Report):
        raise WheelfitError(*made.findings)
    return {locker: made}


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


@dataclass(frozen=True)
class _LockAndSync:
    here: Workspace
    proofs: Proofs
    own: Locker
    """That of the lock for this machine."""
    files: ProjectFiles
    scope: Scope
    edits: Mapping[Path, str] = field(default_factory=dict)
    together: Mapping[Locker, NewLock] = field(default_factory=dict)
    """The locks of a project with several targets, as they were before any retry."""
    first: Lock | None = None
    """This machine's, as it was then."""
    saves_all: bool = True
    """False to write only those of the other locks that have followed this machine's."""

    def apply(self, problem: Problem, plan: Plan) -> tuple[Report, Verdict]:
        own = with_reasons_of(plan, self.own.lock_of(problem, plan), self.here.live.environment.sys_path)
        made = [own] if plan.is_trial else self._with_the_others(own)
        with self.files.restored_unless(lambda: self.here.succeeded):
            saved = self._save(made)
            spec = self.own.spec
            report, verdict = install_lock(
                own.lock, spec.settings, self.here, logins_in(spec), self.scope, doubts=plan.is_only_tried
            )
            self.here.succeeded = report.ok
        if report.ok:
            report.include(Report(findings=saved.findings, extra=saved.extra))
        return report, verdict

    def _with_the_others(self, own: NewLock) -> list[NewLock]:
        """Return the locks to write. The others have the versions that this machine's proof has called for."""
        proof = Proof.PASSED if self.here.check.wanted else Proof.SKIPPED  # it is kept only if that is so
        locks = {**self.together, self.own: marked(own, proof)}
        if self.first:
            locks = self.proofs.following(self.own, self.first, locks)
        if self.saves_all:
            return list(locks.values())
        return [new for locker, new in locks.items() if locker is self.own or self._has_followed(locker, new)]

    def _has_followed(self, locker: Locker, new: NewLock) -> bool:
        return new.problem is not self.together[locker].problem

    def _save(self, made: Sequence[NewLock]) -> Report:
        if self.here.settings.command.dry_run:
            return Report()
        with self.files.writing():
            saved = save_all(made)
            for file, text in self.edits.items():
                pyproject.store(file, text)
        return saved
