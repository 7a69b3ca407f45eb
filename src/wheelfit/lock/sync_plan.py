"""Turning a lock into a plan: whether it fits, and which candidate stands for each of its entries."""

from __future__ import annotations

import re
import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version

from wheelfit.catalog.patches import patches_in
from wheelfit.catalog.requirements import TORCH, Requirement, release_requirements
from wheelfit.check.subjects import is_bound
from wheelfit.findings import (
    Cause,
    Finding,
    Fix,
    WheelfitError,
    bad_input,
    downgraded,
    error_finding,
    errors,
    failure,
    note,
)
from wheelfit.fit.variants import has_lost_its_code, overwritten_files
from wheelfit.index.files import DistFile, parse_file
from wheelfit.index.wheels import Wheels
from wheelfit.lock.declared import DeclaredProject
from wheelfit.lock.leftovers import Leftovers
from wheelfit.lock.model import Lock, Locked, LockedKind
from wheelfit.lock.own_project import OwnProject, installed_own_projects
from wheelfit.lock.stale import outgrown
from wheelfit.lock.sync_variants import with_one_variant_each
from wheelfit.resolve.binary_filter import BinaryFilter
from wheelfit.resolve.changes import Changes, Choice, Destination, extraneous, plan_changes
from wheelfit.resolve.model import Candidate
from wheelfit.resolve.plan import Action, Plan, Step
from wheelfit.resolve.policy import Policy
from wheelfit.session.open import Session
from wheelfit.target.detect import detect, missing_libraries
from wheelfit.target.installed import Distribution
from wheelfit.target.locate import locate, python_in
from wheelfit.target.model import LiveTarget, Target
from wheelfit.text import listed
from wheelfit.util.tasks import in_parallel

_OVERRIDE = re.compile(r"override=(?:no (?=[\w.-]+$))?\s*([\w.-]+)")  # a requirement, or "no NAME"


def python_for(lock: Lock, venv: Path) -> Path | None:
    """Find the lock's Python on this machine, to make a new environment with."""
    if python_in(venv):
        return None
    if lock.requires:
        message = (
            f"{lock.path} requires {listed(lock.prerequisites)} to be installed already, and {venv} would be empty."
        )
        raise failure(Cause.LOCK_MISMATCH, message, fix="Sync into an environment that has them, with --python.")
    for name in (lock.target.python_minor, sys.executable):
        with suppress(WheelfitError):
            python = locate(name)
            if not lock.differences(detect(python)):
                return python
    return None


def locked_file(package: Locked) -> DistFile:
    file = parse_file(package.name, package.link)
    if file is None:
        raise bad_input(f"The lock gives {package.filename} for {package}, which is not a file of it.")
    return replace(file, direct=package.kind is LockedKind.ARCHIVE)


@dataclass(frozen=True)
class BeyondTheLock:
    """What a sync changes beside the locked packages."""

    project: DeclaredProject | None
    """The project to install."""
    exact: bool
    """Whether to remove what the lock does not hold."""
    leftovers: Leftovers
    whole: Lock
    """With the extras and groups that were not chosen."""


@dataclass(frozen=True)
class SyncPlanner:
    lock: Lock
    target: LiveTarget
    session: Session
    wheels: Wheels
    policy: Policy
    beyond: BeyondTheLock

    def plan(self, change_torch: bool) -> Plan:
        """Plan the locked files, or raise why they do not fit."""
        destination = self._destination(change_torch)
        findings = self._require_a_fit(destination)

        self.session.observer.step("Fetching the locked files")
        chooser = _Chooser(self.lock, self.target, self.session, self.wheels, destination.changes_torch)
        choices, destination, warnings = with_one_variant_each(chooser.choices(), destination, self.wheels)
        own, notes = self._own_project()
        choices += own
        changes = self._changes(choices, destination)
        restored = [chooser.with_its_own_files(choice, changes.removed) for choice in choices]
        if restored != choices:
            changes = self._changes(restored, destination)
        findings += [*chooser.notes, *warnings, *notes, *self._require_no_breakage(changes, destination)]
        findings += self.beyond.leftovers.remarks(changes.removed, self.target)

        steps = sorted(changes.steps, key=lambda step: step.name not in self.policy.named)
        return self._with_binaries_judged(Plan(destination.target, self.policy, tuple(steps), tuple(findings)))

    def _own_project(self) -> tuple[list[Choice], list[Finding]]:
        """Return the choice for the project itself, if it is to be installed; or else why that cannot be done."""
        if self.beyond.project is None:
            return [], []
        own = OwnProject(self.beyond.project, self.target, self.session, self.wheels)
        return own.choices(), own.notes

    def _changes(self, choices: Sequence[Choice], destination: Destination) -> Changes:
        changes = plan_changes(choices, destination, self.beyond.exact)
        leftovers = self.beyond.leftovers.to_remove([step.name for step in changes.steps], destination)
        removals = [Step(Candidate.of_installed(dist), Action.REMOVE, "no longer required", dist) for dist in leftovers]
        return replace(changes, steps=(*changes.steps, *removals))

    def _destination(self, change_torch: bool) -> Destination:
        lock = self.lock
        target = self.target
        prerequisites = list(lock.requires)
        may_install_torch = target.torch is None or (change_torch and lock.torch_difference(target.torch) is not None)
        changes_torch = lock.get(TORCH) is not None and may_install_torch
        if changes_torch:
            target = replace(target, torch=lock.target.torch)
        elif lock.get(TORCH):
            prerequisites.append(TORCH)
        # The locked version stands in for every declared requirement on a package that was overridden.
        policy = replace(self.policy, overrides=dict.fromkeys(_overridden(lock), ()))
        exempt = {*(package.name for package in lock.packages), *installed_own_projects(lock, target)}
        return Destination(target, self.session.catalog, policy, changes_torch, prerequisites, exempt)

    def _require_a_fit(self, destination: Destination) -> list[Finding]:
        """Raise if the lock is not for this environment. Return, as warnings, the errors that are ignored."""
        found = downgraded([*self._other_target(destination), *self._in_the_way(destination)], self.policy.ignored)
        if errors(found):
            raise WheelfitError(*found)
        return found

    def _other_target(self, destination: Destination) -> Iterator[Finding]:
        reasons = self.lock.differences(self.target)
        hint = ""
        other_torch = self.lock.torch_difference(self.target.torch)
        if other_torch and not destination.changes_torch:
            reasons.append(other_torch)
            if self.lock.get(TORCH):
                hint = ", or let torch move with --change-torch"
        if not reasons:
            reasons = [*self._missing_prerequisites(), *self._unsupported_wheels()]
        if reasons:
            yield self._mismatch(reasons, hint)

    def _missing_prerequisites(self) -> Iterator[str]:
        for name, version in self.lock.requires.items():
            dist = self.target.packages.get(name)
            by_release = self.session.catalog.package(name).match_release
            if name == TORCH or (dist and Requirement.pin(name, version).allows(dist.version, by_release)):
                continue
            found = f"this is {dist}" if dist else "it is not"
            yield f"it requires {name} {version} to be installed already, and {found}"

    def _unsupported_wheels(self) -> Iterator[str]:
        finder = self.session.finder(self.target)
        wheels = [package for package in self.lock.packages if _is_a_wheel(package)]
        if unfit := [package.filename for package in wheels if finder.rank(locked_file(package)) is None]:
            yield f"{listed(unfit, 3)} cannot be installed with glibc {self.target.glibc}"

    def _mismatch(self, reasons: Sequence[str], hint: str = "") -> Finding:
        message = f"{self.lock.path} does not fit this target: {'; '.join(reasons)}."
        fix = f"Make a lock for this one with wheelfit lock -o pylock.NAME.toml{hint}."
        return Finding(Cause.LOCK_MISMATCH, message, fix=fix)

    def _in_the_way(self, destination: Destination) -> Iterator[Finding]:
        """Yield a conflict for each unlocked extension that the lock would replace, or leave with the wrong torch."""
        leaving = self.beyond.leftovers.to_remove((), destination)
        if self.beyond.exact:
            leaving = extraneous((), destination)
        replaces_torch = destination.changes_torch and self.target.torch is not None
        for name, dist in self.target.packages.items():
            if self.lock.get(name) or dist in leaving:
                continue
            variant = next(filter(None, map(self.lock.get, destination.catalog.variants_of(name))), None)
            if variant and destination.is_exclusive(name):
                message = f"The locked {variant} installs the same files as {dist}, which is installed."
                yield Finding(Cause.CONFLICT, message, name, f"Uninstall {name} first, or add --exact.")
            elif replaces_torch and is_bound(dist, destination.catalog):
                message = f"{dist} is not in the lock, and would stop working with another torch."
                fix = Fix("Lock it too. To go on regardless, add --ignore conflict", again=("--ignore", "conflict"))
                yield error_finding(Cause.CONFLICT, message, name, fix)

    def _require_no_breakage(self, changes: Changes, destination: Destination) -> list[Finding]:
        """Raise if the changes would break an installed package. Return the warnings about such packages."""
        removable = {dist.name for dist in extraneous((), destination)} if changes.breakages else set()
        findings = []
        for breakage in changes.breakages:
            remedy = f"Add {breakage.dependent} to the lock"
            if (unchosen := self.beyond.whole.get(breakage.dependent)) and unchosen.sections:
                remedy = f"Sync with --{min(unchosen.sections)}, which has {breakage.dependent}"
            if breakage.dependent in removable:
                remedy += ", or have sync --exact remove it"
            findings.append(breakage.finding(remedy, self.policy.ignored))
        if errors(findings):
            raise WheelfitError(*errors(findings))
        changes.refuse_displaced_editables()
        return findings

    def _with_binaries_judged(self, plan: Plan) -> Plan:
        """Return the plan with what its binaries show, or raise if one of them cannot run here."""
        binary_filter = BinaryFilter(plan.target, self.wheels, self.session, self.policy)
        found = []
        for file in plan.files:
            found += downgraded(self._judge(file, plan.target, binary_filter), self.policy.ignored)
        if faults := errors(found):
            names = listed(dict.fromkeys(fault.package for fault in faults))
            raise WheelfitError(self._mismatch([f"{names} cannot run here"]), *faults)
        judged = binary_filter.with_results(replace(plan, findings=(*plan.findings, *found)))
        return replace(judged, not_judged=())

    def _judge(self, file: DistFile, target: Target, binary_filter: BinaryFilter) -> list[Finding]:
        locked = self.lock.get(file.name)
        is_archive = locked is not None and locked.kind is LockedKind.ARCHIVE
        if not file.is_wheel:
            return []
        if self.lock.target.torch and not is_archive:  # its extensions were judged for that torch
            return binary_filter.without_torch(Candidate.of(file))
        requires = self.wheels.metadata(file).requires
        reqs = release_requirements(file.name, file.version, requires, "", self.session.catalog, target)
        try:
            candidate = Candidate.of(file)
            return binary_filter.by_range(candidate, reqs) or binary_filter(candidate, reqs)
        except WheelfitError as error:
            if error.findings[0].package != TORCH:
                raise
            return list(error.findings)


class _Chooser:
    """Chooses, for each entry of a lock, between the locked file and the package that is installed."""

    def __init__(self, lock: Lock, target: LiveTarget, session: Session, wheels: Wheels, changes_torch: bool) -> None:
        self._lock = lock
        self._target = target
        self._session = session
        self._wheels = wheels
        self._changes_torch = changes_torch
        self._entries: dict[str, Locked] = {}
        self.notes: list[Finding] = []

    def choices(self) -> list[Choice]:
        """Return a choice for each entry and each prerequisite. The locked files among them are downloaded."""
        packages = list(self._lock.packages)
        if self._lock.get(TORCH) and not self._changes_torch:  # it keeps the libraries that it was built with
            packages = [package for package in packages if not self._session.catalog.torches.is_companion(package.name)]
        self._entries = {entry.name: entry for entry in map(self._or_its_fallback, packages)}
        choices = list(in_parallel(self._choice, list(self._entries.values())))
        for dist in filter(None, map(self._target.packages.get, self._lock.requires)):
            choices.append(Choice(Candidate.of_installed(dist), "a prerequisite"))
        return choices

    def with_its_own_files(self, choice: Choice, removed: Collection[Distribution]) -> Choice:
        """Choose the locked file after all, if a kept package has lost its files, or a removed one overwrote them."""
        dist = choice.candidate.installed
        package = self._entries.get(choice.name)
        if dist is None or package is None or dist.name == TORCH or not self._target.environment.owns(dist):
            return choice
        if not (has_lost_its_code(dist) or overwritten_files(dist, removed)):
            return choice
        again = self._install(package, self._file(package))
        return replace(again, reason="locked; it has lost files to another package")

    def _or_its_fallback(self, package: Locked) -> Locked:
        """Choose between a locked package and its fallback, by what is installed and the system's libraries."""
        fallback = package.fallback
        family = self._session.catalog.family(package.name)
        if fallback is None or family is None or package.name in self._target.packages:
            return package
        if fallback.name in self._target.packages:
            return fallback
        missing = missing_libraries(self._target.environment, family.system_libraries)
        if not missing:
            return package
        message = f"This machine has no {listed(missing)}, so the lock's {fallback.name} stands in for {package.name}."
        self.notes.append(note(Cause.SYSTEM_LIB, message, fallback.name))
        return fallback

    def _choice(self, package: Locked) -> Choice:
        dist = self._target.packages.get(package.name)
        if dist and _was_built_from(dist, package):
            return Choice(Candidate.of_installed(dist), "locked")
        file = self._file(package)
        if dist and self._is_installed(file, dist) and set(patches_in(dist)) == set(package.patches):
            return Choice(Candidate.of_installed(dist), "locked")
        if package.name == TORCH and not self._changes_torch:  # it is on the import path, with no metadata
            return Choice(Candidate(TORCH, file.version), "locked")
        return self._install(package, file)

    def _file(self, package: Locked) -> DistFile:
        """Return an entry's file. Source code is built, and must require nothing that the lock lacks."""
        if not _is_source_tree(package):
            return locked_file(package)
        file = self._wheels.direct(Requirement(package.name, url=package.pip_url, editable=package.editable))
        if gained := list(outgrown(self._lock, package, self._wheels.metadata(file).requires)):
            fix = Fix.run("lock", "-o", self._lock.path, text="Lock again")
            raise failure(Cause.LOCK_STALE, f"{self._lock.path} is stale: {'; '.join(gained)}.", package.name, fix)
        return file

    def _install(self, package: Locked, file: DistFile) -> Choice:
        if not file.tree:
            self._session.downloads.get(file.link)
        reason = "locked"
        dist = self._target.packages.get(package.name)
        if dist and _have_one_public_version(dist, file):
            reason += "; another build was installed"
        if package.community:
            reason += f"; built by {package.vendor}"
        return Choice(Candidate.of(file), reason, patches=package.patches_from(self._session.catalog))

    def _is_installed(self, file: DistFile, dist: Distribution) -> bool:
        if file.name == TORCH:
            return not self._changes_torch
        if bool(dist.checkout) != bool(file.tree and file.tree.editable):
            return False
        is_ours = dist.installer == "wheelfit"
        if self._session.catalog.package(file.name).match_release and not (self._changes_torch or is_ours):
            return Requirement.pin(file.name, file.version).allows(dist.version, True)  # it came with its torch
        if not _have_one_public_version(dist, file):
            return False
        return self._is_same_build(file, dist)

    def _is_same_build(self, file: DistFile, dist: Distribution) -> bool:
        """Return whether a package came from a file. Of another installer's plain package, the version is enough."""
        if file.direct:
            return self._wheels.is_installed(file, dist)
        return dist.version == file.version and (dist.installer != "wheelfit" or dist.sha256 == file.link.sha256)


def _is_a_wheel(package: Locked) -> bool:
    return package.is_file and package.filename.endswith(".whl")


def _is_source_tree(package: Locked) -> bool:
    return not package.is_file or (package.kind is LockedKind.ARCHIVE and not _is_a_wheel(package))


def _was_built_from(dist: Distribution, package: Locked) -> bool:
    """Return whether a package was built from the locked commit or source archive. A folder may have changed."""
    if not _is_source_tree(package) or package.kind is LockedKind.DIRECTORY:
        return False
    commit = dist.origin.vcs_info.commit_id if dist.origin and dist.origin.vcs_info else None
    return dist.sha256 == package.sha256 and commit == package.commit


def _have_one_public_version(dist: Distribution, file: DistFile) -> bool:
    return Version(dist.version.public) == Version(file.version.public)


def _overridden(lock: Lock) -> list[str]:
    """Return the packages that ``--override`` or the project's files overrode when the lock was made."""
    matches = map(_OVERRIDE.match, (*lock.inputs.switches, *lock.inputs.project))
    return [canonicalize_name(match[1]) for match in matches if match]
