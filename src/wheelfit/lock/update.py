"""Making a project's locks together, with plain packages at the same versions where they can be."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, replace

from packaging.utils import canonicalize_name
from packaging.version import Version

from wheelfit.check.verdict import Verdict
from wheelfit.findings import Cause, bad_input, note
from wheelfit.lock.locker import Locker, NewLock
from wheelfit.lock.model import Lock, LockedKind
from wheelfit.lock.origins import settings_to_lock
from wheelfit.lock.problem import is_upgraded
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
    shared = _earlier_versions([locker.spec for locker in lockers])
    for _ in range(MAX_ROUNDS):
        made = []
        for locker in lockers:
            result = make_lock(locker, locker.problem(shared), settings or locker.spec.settings)
            if isinstance(result, Report):
                return result
            made.append(result)
        found = _plain_versions(new.lock for new in made)
        if found == shared or all(len(versions) == 1 for versions in found.values()):
            break
        shared = found
    return made


def make_lock(locker: Locker, problem: Problem, settings: Settings) -> NewLock | Report:
    """Return the lock that solves a problem, or else the report of why there is none."""
    made = []

    def record(problem: Problem, plan: Plan) -> tuple[Report, Verdict]:
        made.append(locker.lock_of(problem, plan))
        return Report(), Verdict()

    report = locker.operation(settings, record).run(problem)
    if made:
        return replace(made[0], problem=problem)
    if name := locker.spec.target_name:
        report.findings.append(note(Cause.LOCK_MISMATCH, f"That is for the target {name}. No lock was written."))
    return report


def _earlier_versions(specs: Sequence[LockSpec]) -> Mapping[str, Sequence[Version]]:
    """Return the versions that several targets start from."""
    if len(specs) == 1:
        return {}
    versions = _plain_versions(spec.old for spec in specs if spec.old)
    return {name: versions[name] for name in versions if not is_upgraded(name, specs[0])}


def _plain_versions(locks: Iterable[Lock]) -> dict[str, list[Version]]:
    """Return each plain package's versions, oldest first: that is the one that some target could not go beyond."""
    found: dict[str, set[Version]] = {}
    for lock in locks:
        for package in lock.packages:
            if package.version and package.kind in (LockedKind.WHEEL, LockedKind.SDIST):
                found.setdefault(package.name, set()).add(package.version)
    return {name: sorted(versions) for name, versions in found.items()}


def save_all(made: Sequence[NewLock]) -> Report:
    """Write the locks. ``extra["locks"]`` has each with its changes, and ``extra["lock"]`` the last."""
    whole = Report()
    entries = []
    for new in made:
        saved = save(new.lock)
        whole.include(new.report)
        whole.include(saved)
        packages = [asdict(package) for package in new.report.packages]
        entries.append({**saved.extra["lock"], "target": str(new.lock.target), "packages": packages})
    return replace(whole, extra={**whole.extra, "locks": entries})
