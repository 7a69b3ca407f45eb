"""What the retries changed to make one lock pass, and how the project's other locks follow that."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.version import Version

from wheelfit.catalog.requirements import TORCH, Requirement
from wheelfit.lock.locker import NewLock
from wheelfit.lock.model import Lock, Locked, LockedKind
from wheelfit.lock.scratch import without_folders
from wheelfit.planner.problem import Problem
from wheelfit.report import PackageEntry
from wheelfit.resolve.plan import Plan
from wheelfit.resolve.preferences import Prefer, Preference, Preferences
from wheelfit.text import printable, redact, without_home


@dataclass(frozen=True)
class Move:
    failed: Version | None
    """None for a package that the failed lock did not hold."""
    passed: Version

    def concerns(self, version: Version | None) -> bool:
        """Return whether another lock's version should follow. One beyond that which passed is out of harm's way."""
        if version is None or self.failed is None:
            return version != self.passed
        return not min(version, self.failed) <= self.passed <= max(version, self.failed)


@dataclass(frozen=True)
class Cure:
    moves: Mapping[str, Move]
    added: tuple[Requirement, ...]
    """What the packages were found to import without declaring it."""

    @classmethod
    def between(cls, failed: Lock, passed: NewLock) -> Cure:
        before = _versions(failed.packages)
        after = _versions(filter(_can_be_shared, passed.lock.packages))
        moves = {name: Move(before.get(name), after[name]) for name in after if after[name] != before.get(name)}
        added = [req for req in passed.problem.undeclared if req.argv()[-1] not in _undeclared_of(req, failed)]
        return cls(moves, tuple(added))

    def problem_for(self, other: NewLock) -> Problem | None:
        """Return another target's problem, preferring the versions that passed. None if that could change nothing."""
        held = _versions(other.lock.packages)
        moves = {name: move for name, move in self.moves.items() if move.concerns(held.get(name))}
        problem = other.problem
        added = [req for req in self.added if other.lock.get(req.parent or "") and req not in problem.requirements]
        if not (added or moves.keys() & held.keys()):
            return None
        first = [Preference(Prefer.OTHER_LOCK, name, move.passed) for name, move in moves.items()]
        second = [Preference(Prefer.OTHER_LOCK, name, held.get(name)) for name in moves]
        rest = [preference for preference in problem.policy.preferences if preference.name not in moves]
        policy = replace(problem.policy, preferences=Preferences([*first, *second, *rest]))
        return replace(problem, requirements=(*problem.requirements, *added), policy=policy)

    def still_failing_in(self, lock: Lock) -> list[Locked]:
        """Return a lock's packages that are at the very versions that were moved away from."""
        moved = [package for package in lock.packages if package.name in self.moves]
        return [package for package in moved if package.version == self.moves[package.name].failed]


def _versions(packages: Iterable[Locked]) -> dict[str, Version]:
    return {package.name: package.version for package in packages if package.version and package.is_file}


def _can_be_shared(package: Locked) -> bool:
    """Return whether a version means the same on another target. That of a build for one torch does not."""
    if package.kind in (LockedKind.WHEEL, LockedKind.SDIST):
        return True
    return package.name != TORCH and package.held_back is not None


def _undeclared_of(req: Requirement, lock: Lock) -> Sequence[str]:
    return lock.undeclared.get(req.parent or "", ())


def with_reasons_of(plan: Plan, new: NewLock, import_paths: Iterable[Path]) -> NewLock:
    """Return a lock with the reason for each version that a retry chose. That holds no path of this machine."""
    reasons = {}
    for step in plan.steps:
        if step.moved_because:
            line = " ".join(without_folders(step.moved_because, set(import_paths)).split())
            reasons[step.name] = printable(without_home(redact(line)))
    return _with_reasons(new, reasons)


def with_reasons_from(others: Iterable[Lock], new: NewLock, kept: Mapping[str, Locked]) -> NewLock:
    """Return a lock with the reason for each version that it shares with another lock, and has not just ``kept``."""
    taken = dict(_versions(new.lock.packages).items() - _versions(kept.values()).items())
    reasons: dict[str, str] = {}
    for other in (new.lock, *others):
        for package in other.packages:
            if package.held_back and taken.get(package.name) == package.version:
                reasons.setdefault(package.name, package.held_back)
    return _with_reasons(new, reasons)


def _with_reasons(new: NewLock, reasons: Mapping[str, str]) -> NewLock:
    def locked(package: Locked) -> Locked:
        return replace(package, held_back=reasons.get(package.name, package.held_back))

    def shown(entry: PackageEntry) -> PackageEntry:
        return replace(entry, reason="held back") if entry.name in reasons else entry

    lock = replace(new.lock, packages=tuple(map(locked, new.lock.packages)))
    return replace(new, lock=lock, report=replace(new.report, packages=[*map(shown, new.report.packages)]))
