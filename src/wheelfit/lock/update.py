"""Making a project's locks together, with plain packages at the same versions where they can be."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import asdict, replace

from packaging.version import Version

from wheelfit.findings import Cause, bad_input, note
from wheelfit.lock.create import Locking, Relocking
from wheelfit.lock.draft import Draft
from wheelfit.lock.homes import settings_to_lock
from wheelfit.lock.model import Kind, Lock
from wheelfit.lock.write import save
from wheelfit.observer import Observer
from wheelfit.report import Report
from wheelfit.session.open import open_session
from wheelfit.session.targets import require_finished
from wheelfit.text import did_you_mean

MAX_ROUNDS = 3


def make_locks(drafts: Sequence[Draft], how: Relocking, observer: Observer) -> tuple[list[tuple[Lock, Report]], Report]:
    """Make every lock, each with its report; or none, and a report of why. Nothing is written."""
    olds = [draft.old for draft in drafts if draft.old]
    names = sorted({package.name for old in olds for package in old.packages})
    if olds and (unknown := sorted(how.freed.difference(names))):
        raise bad_input(
            f"--upgrade-package {unknown[0]}: {olds[0].path} has no such package.{did_you_mean(unknown[0], names)}"
        )
    with ExitStack() as stack:
        lockings = [_locking(draft, how, observer, stack) for draft in drafts]
        shared = {name: versions for name, versions in _versions(olds).items() if drafts[1:] and not how.frees(name)}
        for _ in range(MAX_ROUNDS):
            made = []
            for locking in lockings:
                lock, report = locking.run(shared)
                if lock is None:
                    if name := locking.draft.project.target:
                        message = f"That is for the target {name}. No lock was written."
                        report.findings.append(note(Cause.LOCK_MISMATCH, message))
                    return [], report
                made.append((lock, report))
            found = _versions(lock for lock, _ in made)
            if found == shared or all(len(versions) == 1 for versions in found.values()):
                break
            shared = found
    return made, Report()


def _locking(draft: Draft, how: Relocking, observer: Observer, stack: ExitStack) -> Locking:
    require_finished(draft.target)
    how = replace(how, build=how.build or draft.project.build)
    options = replace(draft.options, refresh=draft.options.refresh or how.upgrade or bool(how.freed))
    session = stack.enter_context(open_session(options, settings_to_lock(draft), draft.catalog, observer))
    return Locking(draft, replace(session, built=None) if draft.project.target and not how.build else session, how)


def _versions(locks: Iterable[Lock]) -> dict[str, list[Version]]:
    """List each plain package's versions, oldest first: that is the one that some target could not go beyond."""
    found: dict[str, set[Version]] = {}
    for package in (package for lock in locks for package in lock.packages):
        if package.version and package.kind in (Kind.WHEEL, Kind.SDIST):
            found.setdefault(package.name, set()).add(package.version)
    return {name: sorted(versions) for name, versions in found.items()}


def save_all(made: Sequence[tuple[Lock, Report]]) -> Report:
    """Write the locks. ``extra["locks"]`` has each with its changes, and ``extra["lock"]`` the last."""
    whole, entries = Report(), []
    for lock, report in made:
        whole.include(report)
        whole.include(saved := save(lock))
        packages = [asdict(package) for package in report.packages]
        entries.append({**saved.extra["lock"], "target": str(lock.target), "packages": packages})
    return replace(whole, extra={**whole.extra, "locks": entries})
