"""How much of a lock a sync installs, and what it removes."""

from __future__ import annotations

from dataclasses import dataclass, replace

from wheelfit.catalog.sections import Section
from wheelfit.lock.leftovers import Removal
from wheelfit.lock.model import Lock
from wheelfit.lock.own_project import without_own_project
from wheelfit.lock.selection import Selection
from wheelfit.target.model import Target


@dataclass(frozen=True)
class Scope:
    """By default: every package of the lock, and nothing else."""

    selection: Selection | None = None
    """None for every extra and group."""
    edited: frozenset[Section] | None = None
    """For ``add`` and ``remove``: the sections to install too if the lock has them, beside any that are installed."""
    project: bool | None = None
    """Whether to install the project that the lock was made from. With None, that is done if the lock holds it."""
    exact: bool = False
    """Whether to remove what is not chosen."""
    removal: Removal | None = None

    def part_of(self, lock: Lock, target: Target) -> Lock:
        """Return the part of a lock that is to be installed."""
        if self.project is False:
            lock = without_own_project(lock)
        if self.selection is None:
            return lock
        wanted = self.selection.wanted
        if self.edited is not None:
            wanted |= (self.edited & lock.inputs.held.all) | _installed_sections(lock, target)
        return replace(self.selection, wanted=wanted).applied_to(lock)


def _installed_sections(lock: Lock, target: Target) -> set[Section]:
    """Return the sections that have packages of their own, all of which are installed."""
    present: set[Section] = set()
    incomplete: set[Section] = set()
    for package in lock.packages:
        if package.name in target.packages:
            present |= package.sections
        else:
            incomplete |= package.sections
    return present - incomplete
