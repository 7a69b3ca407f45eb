"""Proving a project's locks: the loop, whose attempts are syncs into a scratch environment."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from enum import Enum

from wheelfit.check.verdict import Verdict
from wheelfit.findings import Cause, Finding, note, warning
from wheelfit.lock.cure import Cure, with_reasons_from, with_reasons_of
from wheelfit.lock.hosts import CannotRun
from wheelfit.lock.locker import Locker, NewLock
from wheelfit.lock.model import Lock
from wheelfit.lock.problem import kept_packages
from wheelfit.lock.scratch import Outcome, Scratch
from wheelfit.lock.update import make_lock, which_target
from wheelfit.operation.loop import Apply
from wheelfit.operation.workspace import check_settings
from wheelfit.planner.problem import Problem
from wheelfit.report import Report
from wheelfit.resolve.plan import Plan
from wheelfit.session.settings import Settings
from wheelfit.text import listed

Locks = dict[Locker, NewLock]


class Proof(str, Enum):
    """What became of a lock's proof. The values are part of the JSON contract."""

    PASSED = "passed"
    NOT_RUN = "not-run"
    SKIPPED = "skipped"
    UNCHANGED = "unchanged"


@dataclass
class Proofs:
    settings: Settings
    """Those of the command, which say how to prove and for which the advice is."""
    stack: ExitStack
    spared: Locker | None = None
    """That of a lock which is proved in the user's own environment. It only follows the others."""
    _scratches: dict[Locker, Scratch] = field(default_factory=dict)

    def of_all(self, made: Mapping[Locker, NewLock]) -> Locks | Report:
        """Return the locks with versions that pass; or the report of one that no retry cures."""
        locks = dict(made)
        for locker in sorted(locks, key=lambda locker: self._is_costly(locker, locks[locker])):
            first = locks[locker]
            if locker is self.spared or "proof" in first.report.extra:
                continue
            result = self._with_retries(locker, first)
            if isinstance(result, Report):
                result.findings += which_target(locker.spec)
                return result
            locks = self.following(locker, first.lock, {**locks, locker: result})
        return locks

    def following(self, leader: Locker, failed: Lock, locks: Locks) -> Locks:
        """Return the locks, in which the others share what was changed in the leader's since it ``failed``."""
        cure = Cure.between(failed, locks[leader])
        shared = {locker: new if locker is leader else self._follow(locker, new, cure) for locker, new in locks.items()}
        known = [new.lock for new in (*shared.values(), *locks.values())]
        return {locker: with_reasons_from(known, new, kept_packages(locker.spec)) for locker, new in shared.items()}

    def _follow(self, locker: Locker, earlier: NewLock, cure: Cure) -> NewLock:
        """Return a lock with the cure, unless it cannot be made or fails its own proof so."""
        problem = cure.problem_for(earlier)
        if problem is None:
            return earlier
        new = make_lock(locker, problem, self.settings, advises=False)
        if isinstance(new, Report) or _holds_the_same(new.lock, earlier.lock):
            return _saying(earlier, _left_behind(earlier.lock, cure))
        if locker is self.spared:
            return new
        proved, _ = self._once(locker, new)
        return proved or earlier

    def _with_retries(self, locker: Locker, first: NewLock) -> NewLock | Report:
        proved, outcome = self._once(locker, first)
        if proved and not outcome[1].misses:
            return proved
        scratch = self._scratch(locker)
        passed = []

        def apply(problem: Problem, plan: Plan) -> Outcome:
            new = with_reasons_of(plan, locker.lock_of(problem, plan), scratch.import_paths)
            is_the_first = proved and _holds_the_same(new.lock, first.lock)
            try:
                report, verdict = outcome if is_the_first else scratch.prove(new.lock)
            except CannotRun:  # the failure that was seen still stands
                return outcome[0], Verdict()
            if report.ok and plan.is_only_tried(verdict.misses):
                not_kept = Finding(Cause.NOT_CHECKED, "This was a trial, so it was not kept.")
                return replace(report, findings=[not_kept]), replace(verdict, only_a_trial=True)
            if report.ok:
                passed.append(first if is_the_first else new)
            return report, verdict

        known = apply if proved else KnownFailure(first.lock, outcome, apply).apply
        report = locker.operation(self.settings, known).run(first.problem)
        return marked(passed[0], Proof.PASSED, report) if passed else proved or report

    def _once(self, locker: Locker, new: NewLock) -> tuple[NewLock | None, Outcome]:
        """Return a lock with what became of its proof, or None if that failed; and the proof's outcome."""
        nothing = Report(), Verdict()
        if not self._needs_a_proof(locker, new.lock):
            return marked(new, Proof.UNCHANGED), nothing
        if not self.settings.command.check or self.settings.command.dry_run:
            return marked(new, Proof.SKIPPED), nothing
        try:
            report, verdict = self._scratch(locker).prove(new.lock)
        except CannotRun as reason:
            findings = [_not_run(new.lock, str(reason)), *_holds_given_up(locker.spec.old, new.lock)]
            return marked(new, Proof.NOT_RUN, Report(findings=findings)), nothing
        if report.ok:
            return marked(new, Proof.PASSED, report), (report, verdict)
        return None, (report, verdict)

    def _needs_a_proof(self, locker: Locker, lock: Lock) -> bool:
        """Return whether a lock is new or has changed; or the user has asked for its versions to be chosen anew."""
        old = locker.spec.old
        given = self.settings.command
        if old is None or given.upgrade or given.upgrade_packages or (given.test and given.verb == "lock"):
            return True
        return not _holds_the_same(lock, old) or lock.inputs.expanded != old.inputs.expanded

    def _is_costly(self, locker: Locker, new: NewLock) -> bool:
        """Return whether a proof has to install a torch. It comes last, when the others have found the versions."""
        is_wanted = self.settings.command.check and locker is not self.spared and self._needs_a_proof(locker, new.lock)
        return is_wanted and self._scratch(locker).needs_a_torch(new.lock)

    def _scratch(self, locker: Locker) -> Scratch:
        if locker not in self._scratches:
            check = check_settings(replace(locker.spec.settings, command=self.settings.command))
            check = replace(check, require_gpu=False)  # that is about the user's own environment
            self._scratches[locker] = Scratch(locker.spec, locker.session, check, self.stack)
        return self._scratches[locker]


@dataclass
class KnownFailure:
    """Spares the first attempt its proof, if it has the versions of the lock that has just failed."""

    lock: Lock
    outcome: Outcome
    otherwise: Apply
    _is_first: bool = True

    def apply(self, problem: Problem, plan: Plan) -> Outcome:
        is_first = self._is_first
        self._is_first = False
        planned = {file.name: file.version for file in plan.files}
        locked = {package.name: package.version or planned.get(package.name) for package in self.lock.packages}
        if is_first and planned == locked:
            return self.outcome
        return self.otherwise(problem, plan)


def _holds_the_same(one: Lock, other: Lock) -> bool:
    """Return whether two locks put the same code on the same Python and torch."""

    def content(lock: Lock) -> object:
        files = {package.name: (package.sha256 or package.pip_url, package.patches) for package in lock.packages}
        return files, dict(lock.requires), str(lock.target)

    return content(one) == content(other)


def marked(new: NewLock, proof: Proof, report: Report | None = None) -> NewLock:
    """Return a lock whose report says what became of its proof."""
    report = report or Report()
    own = replace(new.report, checks=report.checks, extra={"proof": proof.value})
    return _saying(replace(new, report=own), report.findings)


def _saying(new: NewLock, findings: Iterable[Finding]) -> NewLock:
    return replace(new, report=replace(new.report, findings=[*new.report.findings, *findings]))


def _not_run(lock: Lock, reason: str) -> Finding:
    message = f"{lock.path} was not run, as {reason}."
    return note(Cause.NOT_CHECKED, message, fix="sync proves it on its own machine, and sync --fix mends it there.")


def _left_behind(lock: Lock, cure: Cure) -> list[Finding]:
    """Return a warning if a lock cannot leave versions with which another has failed."""
    packages = cure.still_failing_in(lock)
    if not packages:
        return []
    message = f"{lock.path} cannot share the versions that passed. It keeps {listed(packages)}, which another gave up."
    return [warning(Cause.NOT_CHECKED, message, packages[0].name)]


def _holds_given_up(old: Lock | None, lock: Lock) -> Iterable[Finding]:
    """Yield a warning for each package that was held back, and has moved with no proof."""
    for before in old.packages if old else ():
        now = lock.get(before.name)
        if before.held_back and now and now.version != before.version:
            message = f"{lock.path} now has {now}, which was not run. It had {before}, because {before.held_back}"
            yield warning(Cause.NOT_CHECKED, message, now.name)
