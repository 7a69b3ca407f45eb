"""The installed packages that go when requirements are removed from a project."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from wheelfit.catalog.model import Catalog
from wheelfit.catalog.requirements import required_by
from wheelfit.findings import Cause, Finding, note
from wheelfit.lock.model import Lock
from wheelfit.resolve.changes import Destination, extraneous
from wheelfit.target.installed import Distribution
from wheelfit.target.model import Target
from wheelfit.text import listed


@dataclass(frozen=True)
class Leftovers:
    """The packages that the chosen part of a lock has lost."""

    named: frozenset[str] = frozenset()
    """Those whose requirement was removed."""
    dependencies: frozenset[str] = frozenset()

    def to_remove(self, chosen: Collection[str], destination: Destination) -> list[Distribution]:
        """Return the installed ones that nothing else needs, and that the user did not install in some other way."""
        if not (self.named or self.dependencies):
            return []
        candidates = [dist for dist in extraneous(chosen, destination) if self._came_with_the_lock(dist)]
        accounted_for = {*chosen, *destination.exempt, *(dist.name for dist in candidates)}
        others = destination.target.packages.keys() - accounted_for
        needed = required_by(sorted(others), destination.target, destination.catalog)
        return [dist for dist in candidates if dist.name not in needed]

    def _came_with_the_lock(self, dist: Distribution) -> bool:
        if dist.name in self.named:
            return True
        was_asked_for = (dist.info / "REQUESTED").exists()
        return dist.name in self.dependencies and dist.installer == "wheelfit" and not was_asked_for

    def remarks(self, removed: Iterable[Distribution], target: Target) -> list[Finding]:
        """Return a note on those that stay installed."""
        staying = ((self.named | self.dependencies) & target.packages.keys()) - {dist.name for dist in removed}
        if not staying:
            return []
        message = f"Not uninstalled: {listed(sorted(staying))}. Another package needs that, or no sync installed it."
        return [note(Cause.LEFT_OUT, message, fix="sync --exact removes all that is not locked.")]


@dataclass(frozen=True)
class Removal:
    names: frozenset[str]
    """The packages whose requirements were removed."""
    earlier: Mapping[Path, Lock]
    """The project's locks before that."""

    def leftovers(self, lock: Lock, target: Target, catalog: Catalog) -> Leftovers:
        """Return what the removed requirements brought into the earlier lock, and is not in ``lock``."""
        still_locked = {*lock.requires, *_names_in(lock)}
        old = self.earlier.get(lock.path)
        if old is None:
            return Leftovers(self.names - still_locked)
        named = self.names | {each.name for each in old.packages if self.names & set(each.stands_in_for)}
        named |= {each.fallback.name for each in old.packages if each.name in named and each.fallback}
        brought = _with_dependencies(named, old) | set(required_by(named, target, catalog))
        return Leftovers(named - still_locked, frozenset(brought & _names_in(old)) - named - still_locked)


def _names_in(lock: Lock) -> set[str]:
    """Return the names of a lock's packages, and of their fallbacks."""
    fallbacks = (package.fallback for package in lock.packages if package.fallback)
    return {package.name for package in (*lock.packages, *fallbacks)}


def _with_dependencies(names: Iterable[str], lock: Lock) -> set[str]:
    found = list(names)
    for name in found:
        if package := lock.get(name):
            fallback = [package.fallback.name] if package.fallback else []
            found += [other for other in (*package.dependencies, *fallback) if other not in found]
    return set(found)
