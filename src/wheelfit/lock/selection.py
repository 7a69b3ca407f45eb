"""Choosing among a lock's extras and groups."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from wheelfit.catalog.requirements import TORCH, parse_declared
from wheelfit.catalog.sections import Section, names_of, sections_named
from wheelfit.command import written
from wheelfit.findings import Fix, WheelfitError, bad_input
from wheelfit.lock.declared import DeclaredProject
from wheelfit.lock.model import Lock
from wheelfit.options import Options
from wheelfit.text import did_you_mean, listed


@dataclass(frozen=True)
class Selection:
    """What ``--extra``, ``--group``, ``--no-extra`` and ``--no-group`` say."""

    wanted: frozenset[Section] = frozenset()
    unwanted: frozenset[Section] = frozenset()
    """As in uv, these stay out even if they are wanted too."""
    default_groups: bool = True
    """False for an image, which takes only the groups that are wanted."""

    @classmethod
    def of(cls, options: Options, no_extras: Sequence[str], no_groups: Sequence[str]) -> Selection:
        return cls(sections_named(options.extras, options.groups), sections_named(no_extras, no_groups))

    def applied_to(self, lock: Lock) -> Lock:
        """Return one of wheelfit's locks with only what is chosen. Another tool's was narrowed as it was read."""
        if not lock.is_ours:
            return lock
        self.require_in(lock)
        defaults = lock.inputs.held.defaults
        if not self.default_groups:
            defaults = frozenset(section for section in defaults if section.kind != "group")
        return _narrowed(lock, (defaults | self.wanted) - self.unwanted)

    def of_another_tool(self, path: Path, known: frozenset[Section], defaults: frozenset[Section]) -> set[Section]:
        """Return the sections to take from another tool's lock. Its default groups may hold all of the project."""
        for section in sorted((self.wanted | self.unwanted) - known):
            raise _unknown(section, path, known)
        return set((defaults | self.wanted) - self.unwanted)

    def require_in(self, lock: Lock) -> None:
        """Refuse a section that the lock lacks. One that the project has can always be left out, though."""
        if not lock.is_ours:
            return
        blended = blended_sections(lock)
        for section in sorted(self.unwanted & blended):
            message = f"{lock.path} does not say which of its packages are only for the {section}."
            raise bad_input(
                message, Fix.run("lock", "-o", lock.path, text="If an earlier wheelfit made it, lock again")
            )
        held = lock.inputs.held.all | blended
        for section in sorted((self.wanted | self.unwanted) - held):
            project = DeclaredProject.of(lock)
            if project is None or section not in project.sections:
                raise _unknown(section, lock.path, held)
            if section not in self.unwanted:
                raise _unknown(section, lock.path, held, _locking_too(section, lock))


def blended_sections(lock: Lock) -> frozenset[Section]:
    """Return the sections that a lock was made with, and whose packages it does not mark, as in a lock of 0.1.0."""
    inputs = lock.inputs
    stated = [entry.partition("=") for entry in inputs.project]
    extras = [name for key, _, name in stated if key == "extra"]
    groups = [name for key, _, name in stated if key == "group"]
    return sections_named([*inputs.extras, *extras], [*inputs.groups, *groups]) - inputs.held.all


def _unknown(section: Section, path: Path, known: Collection[Section], fix: Fix | None = None) -> WheelfitError:
    names = names_of(section.kind, known)
    others = f"It has {listed(names, len(names))}." if names else f"It has no {section.kind} at all."
    return bad_input(f"{path} has no {section}. {others}{did_you_mean(section.name, names)}", fix)


def _locking_too(section: Section, lock: Lock) -> Fix:
    named = sections_named(lock.inputs.extras, lock.inputs.groups) | {section}
    options = written({"--extra": names_of("extra", named), "--group": names_of("group", named)})
    return Fix.run("lock", "-o", lock.path, *options, text="Lock it too")


def _narrowed(lock: Lock, chosen: frozenset[Section]) -> Lock:
    """Return a lock without the packages and the requirements that only other sections have."""
    unasked = {text for text, sections in lock.inputs.sections_by_requirement.items() if sections.isdisjoint(chosen)}
    expanded = tuple(text for text in lock.inputs.expanded if text not in unasked)
    unneeded = {package.name for package in lock.packages if package.sections and package.sections.isdisjoint(chosen)}
    return without_packages(replace(lock, inputs=replace(lock.inputs, expanded=expanded)), unneeded)


def without_packages(lock: Lock, names: Collection[str]) -> Lock:
    """Return a lock that neither holds some packages nor asks for them."""
    if not names:
        return lock
    packages = []
    for package in lock.packages:
        if package.name not in names:
            dependencies = tuple(name for name in package.dependencies if name not in names)
            packages.append(replace(package, dependencies=dependencies))
    expanded = tuple(text for text in lock.inputs.expanded if not _asks_for_one_of(text, names))
    lock = replace(lock, packages=tuple(packages), inputs=replace(lock.inputs, expanded=expanded))
    if TORCH in names:
        return replace(lock, target=replace(lock.target, torch=None))
    return lock


def _asks_for_one_of(text: str, names: Collection[str]) -> bool:
    req = parse_declared(text)
    return req is not None and req.name in names
