"""Making a project's locks together, with plain packages at the same versions where they can be."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import asdict, replace

from packaging.utils import canonicalize_name
from packaging.version import Version

from wheelfit.check.verdict import Verdict
from wheelfit.findings import Cause, Finding, bad_input, note
from wheelfit.lock.locker import Locker, NewLock
from wheelfit.lock.model import Locked, LockedKind
from wheelfit.lock.origins import settings_to_lock
from wheelfit.lock.problem import as_of, kept_packages, undeclared_in
from wheelfit.lock.spec import LockSpec
from wheelfit.lock.write import save
from wheelfit.planner.problem import Problem
from wheelfit.report import Report
from wheelfit.resolve.plan import Plan
from wheelfit.session.settings import Settings
from wheelfit.session.targets import require_finished
from wheelfit.text import did_you_mean

MAX_ROUNDS = 3


def open_locker(spec: LockSpec, stack: ExitStack, may_compile: bool = True) -> Locker:
    """Return a spec's locker, whose session lasts as long as ``stack``. Compile first, if the user has allowed it."""
    require_finished(spec.target)
    session = stack.enter_context(spec.settings.open_session(settings_to_lock(spec)))
    if spec.target_name and not spec.settings.build:
        session = replace(session, built=None)  # a stated target takes nothing from this machine
    locker = Locker(spec, session)
    if may_compile and spec.settings.build:
        locker.compile()
    return locker


def require_locked(names: Iterable[str], specs: Sequence[LockSpec]) -> None:
    """Refuse ``--upgrade-package`` for a package that no earlier lock holds."""
    olds = [spec.old for spec in specs if spec.old]
    locked = sorted({package.name for old in olds for package in old.packages})
    for name in names:
        if olds and canonicalize_name(name) not in locked:
            raise bad_input(
                f"--upgrade-package {name}: {olds[0].path} has no such package.{did_you_mean(name, locked)}"
            )


def make_locks(lockers: Sequence[Locker], settings: Settings | None = None) -> list[NewLock] | Report:
    """Return every lock, or else the report of why one cannot be made. Nothing is written.

    Advice is for the command of ``settings``, or else for that of the spec.
    """
    specs = [locker.spec for locker in lockers]
    offered = [list(kept_packages(spec).values()) for spec in specs]
    for _ in range(MAX_ROUNDS):
        made = []
        for locker in lockers:
            problem = _starting_from_the_others(locker, specs, offered)
            result = make_lock(locker, problem, settings or locker.spec.settings)
            if isinstance(result, Report):
                return result
            made.append(result)
        before = _plain_versions(offered)
        offered = [list(new.lock.packages) for new in made]
        found = _plain_versions(offered)
        if found == before or all(len(versions) == 1 for versions in found.values()):
            break
    return made


def _starting_from_the_others(
    locker: Locker, specs: Sequence[LockSpec], offered: Sequence[Sequence[Locked]]
) -> Problem:
    """Return a target's problem, with the versions that each spec has ``offered``. A date counts for more."""
    if len(specs) == 1:
        return locker.problem({})
    date = as_of(locker.spec.inputs)
    alike = [packages for spec, packages in zip(specs, offered, strict=True) if date in ([], as_of(spec.inputs))]
    problem = locker.problem(_plain_versions(alike))
    if locker.spec.old:
        return problem
    found = [req for spec in specs if spec.old for req in undeclared_in(spec.old)]
    return replace(problem, requirements=(*problem.requirements, *dict.fromkeys(found)))


def make_lock(locker: Locker, problem: Problem, settings: Settings, advises: bool = True) -> NewLock | Report:
    """Return the lock that solves a problem, or else the report of why there is none."""
    made = []

    def record(problem: Problem, plan: Plan) -> tuple[Report, Verdict]:
        made.append(locker.lock_of(problem, plan))
        return Report(), Verdict()

    operation = locker.operation(settings, record)
    operation = replace(operation, is_last=True) if advises else replace(operation, offers=())
    report = operation.run(problem)
    if made:
        return replace(made[0], problem=problem)
    report.findings += which_target(locker.spec)
    return report


def which_target(spec: LockSpec) -> list[Finding]:
    """Return a note that names the target whose lock has failed, if the project states it."""
    if spec.target_name is None:
        return []
    return [note(Cause.LOCK_MISMATCH, f"That is for the target {spec.target_name}. No lock was written.")]


def _plain_versions(locks: Iterable[Iterable[Locked]]) -> dict[str, list[Version]]:
    """Return each plain package's versions, oldest first: that is the one that some target could not go beyond."""
    found: dict[str, set[Version]] = {}
    for packages in locks:
        for package in packages:
            if package.version and package.kind in (LockedKind.WHEEL, LockedKind.SDIST):
                found.setdefault(package.name, set()).add(package.version)
    return {name: sorted(versions) for name, versions in found.items()}


def save_all(made: Sequence[NewLock]) -> Report:
    """Write the locks. ``extra["locks"]`` has each with its changes, and ``extra["lock"]`` the last."""
    whole = Report()
    entries = []
    for new in made:
        saved = save(new.lock)
        whole.include(replace(new.report, extra={}))
        whole.include(saved)
        packages = [asdict(package) for package in new.report.packages]
        entry = {**saved.extra["lock"], "target": str(new.lock.target), "packages": packages}
        checks = [result.to_json() for result in new.report.checks]
        entries.append({**entry, **new.report.extra, "checks": checks})
    return replace(whole, extra={**whole.extra, "locks": entries})
