"""Turning a lock into a plan."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.version import Version

from wheelfit.catalog.patches import patches_in
from wheelfit.catalog.requirements import TORCH, Requirement, release_requirements, required_by
from wheelfit.check.subjects import is_bound
from wheelfit.findings import Cause, Finding, Fix, WheelfitError, bad_input, downgraded, errors, failure, note
from wheelfit.fit.variants import has_lost_its_code, overwritten_files
from wheelfit.index.files import DistFile, parse_file
from wheelfit.index.wheels import Wheels
from wheelfit.install.owners import is_condas
from wheelfit.lock.model import Kind, Lock, Locked
from wheelfit.lock.stale import outgrown
from wheelfit.lock.sync_variants import with_one_variant_each
from wheelfit.resolve.binary_filter import BinaryFilter
from wheelfit.resolve.candidates import Candidate
from wheelfit.resolve.plan import Action, Plan, Step
from wheelfit.resolve.policy import Policy
from wheelfit.resolve.rivals import Rivals
from wheelfit.session.open import Session
from wheelfit.target.detect import detect, missing_libraries
from wheelfit.target.installed import Distribution
from wheelfit.target.locate import locate, python_in
from wheelfit.target.model import LiveTarget, Target
from wheelfit.text import listed
from wheelfit.util.tasks import in_parallel

_INSTALLERS = ("pip", "setuptools", "wheel", "uv", "wheelfit")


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
            if not lock.differences(detect(python := locate(name))):
                return python
    return None


def locked_file(package: Locked) -> DistFile:
    if (file := parse_file(package.name, package.link)) is None:
        raise bad_input(f"The lock gives {package.filename} for {package}, which is not a file of it.")
    return replace(file, direct=package.kind is Kind.ARCHIVE)


@dataclass(frozen=True)
class SyncPlanner:
    lock: Lock
    target: LiveTarget
    session: Session
    wheels: Wheels
    policy: Policy
    exact: bool = False
    """Whether to remove what the lock does not hold."""

    def plan(self, change_torch: bool) -> Plan:
        """Plan the locked files, or raise why they do not fit."""
        lock, catalog, old = self.lock, self.session.catalog, self.target.torch
        other = lock.torch_difference(old)
        moves = lock.get(TORCH) is not None and (old is None or (other is not None and change_torch))
        remarks = self._refuse_misfits(None if moves else other, moves)
        self.session.observer.step("Fetching the locked files")
        keeps_libraries = lock.get(TORCH) and not moves  # a torch that stays has those that it was built with
        wanted = [
            self._variant(p, remarks)
            for p in lock.packages
            if not (keeps_libraries and catalog.torches.is_companion(p.name))
        ]
        steps = in_parallel(lambda package: self._step(package, moves), wanted)
        steps, stand_ins = with_one_variant_each(steps, self.target, Rivals(self.wheels, catalog), self.policy.named)
        remarks += stand_ins
        for dist in filter(None, map(self.target.packages.get, lock.requires)):
            steps.append(Step(Candidate(dist.name, dist.version, installed=dist), Action.KEEP, "a prerequisite"))
        kept = {step.name for step in steps}
        for dist in (dist for dist in self._extraneous(moves) if dist.name not in kept):
            steps.append(
                Step(Candidate(dist.name, dist.version, installed=dist), Action.REMOVE, "not in the lock", dist)
            )
        steps = self._with_lost_files_restored(steps, wanted)
        target = replace(self.target, torch=lock.target.torch) if moves else self.target
        plan = Plan(target, self.policy, tuple(sorted(steps, key=lambda step: step.name not in self.policy.named)))
        binary_filter = BinaryFilter(target, self.wheels, self.session, self.policy)
        found = downgraded(
            (f for file in plan.files for f in self._judge(file, target, binary_filter)), self.policy.ignored
        )
        if faults := errors(found):
            raise WheelfitError(
                self._mismatch([f"{listed(dict.fromkeys(f.package for f in faults))} cannot run here"]), *faults
            )
        return replace(binary_filter.with_results(replace(plan, findings=(*remarks, *found))), not_judged=())

    def _with_lost_files_restored(self, steps: list[Step], wanted: Sequence[Locked]) -> list[Step]:
        """Install a kept package again if it has lost its files, or if one that is now removed has overwritten them."""
        removed = [step.old for step in steps if step.action is Action.REMOVE and step.old]
        packages = {package.name: package for package in wanted if package.name != TORCH}
        restored = []
        for step in steps:
            dist = step.candidate.installed if step.action is Action.KEEP and step.name in packages else None
            if (
                dist
                and self.target.environment.owns(dist)
                and (has_lost_its_code(dist) or overwritten_files(dist, removed))
            ):
                again = self._step(packages[step.name], moves=False, reinstall=True)
                step = replace(again, reason="locked; it has lost files to another package")
            restored.append(step)
        return restored

    def _judge(self, file: DistFile, target: Target, binary_filter: BinaryFilter) -> list[Finding]:
        locked = self.lock.get(file.name)
        if not file.is_wheel or (self.lock.target.torch and not (locked and locked.kind is Kind.ARCHIVE)):
            return []
        requires = self.wheels.metadata(file).requires
        try:
            return binary_filter(
                Candidate.of(file),
                release_requirements(file.name, file.version, requires, "", self.session.catalog, target),
            )
        except WheelfitError as error:
            if error.findings[0].package != TORCH:
                raise
            return list(error.findings)

    def _extraneous(self, moves: bool) -> list[Distribution]:
        """List what ``exact`` removes. Installers, prerequisites, the project itself and conda's packages stay."""
        lock, here, catalog = self.lock, self.target.environment, self.session.catalog
        if not self.exact:
            return []
        keeps_torch = not moves and (lock.get(TORCH) or TORCH in lock.requires)
        staying = required_by([*_INSTALLERS, *lock.requires, *([TORCH] if keeps_torch else [])], self.target, catalog)
        return [
            dist
            for name, dist in self.target.packages.items()
            if here.owns(dist) and not (lock.get(name) or name in staying or is_condas(dist, here))
            if not (keeps_torch and catalog.torches.is_companion(name))
            if not (dist.checkout and dist.checkout.resolve() == lock.path.resolve().parent)
        ]

    def _mismatch(self, reasons: Sequence[str], hint: str = "") -> Finding:
        message = f"{self.lock.path} does not fit this target: {'; '.join(reasons)}."
        fix = f"Make a lock for this one with wheelfit lock -o pylock.NAME.toml{hint}."
        return Finding(Cause.LOCK_MISMATCH, message, fix=fix)

    def _refuse_misfits(self, other_torch: str | None, moves: bool) -> list[Finding]:
        reasons = [*self.lock.differences(self.target), *filter(None, [other_torch])]
        reasons += [] if reasons else self._lacking()
        hint = ", or let torch move with --change-torch" if other_torch and self.lock.get(TORCH) else ""
        found = [*([self._mismatch(reasons, hint)] if reasons else []), *self._in_the_way(moves)]
        found = downgraded(found, self.policy.ignored)
        if errors(found):
            raise WheelfitError(*found)
        return found

    def _lacking(self) -> Iterator[str]:
        finder = self.session.finder(self.target)
        for name, version in self.lock.requires.items():
            dist, by_release = self.target.packages.get(name), self.session.catalog.package(name).match_release
            if name != TORCH and not (dist and Requirement.pin(name, version).allows(dist.version, by_release)):
                found = f"this is {dist}" if dist else "it is not"
                yield f"it requires {name} {version} to be installed already, and {found}"
        wheels = [p for p in self.lock.packages if p.is_file and p.filename.endswith(".whl")]
        if unfit := [package.filename for package in wheels if finder.rank(locked_file(package)) is None]:
            yield f"{listed(unfit, 3)} cannot be installed with glibc {self.target.glibc}"

    def _in_the_way(self, moves: bool) -> Iterator[Finding]:
        catalog = self.session.catalog
        leaving = self._extraneous(moves)
        for dist in (
            dist for name, dist in self.target.packages.items() if not (self.lock.get(name) or dist in leaving)
        ):
            family = catalog.family(dist.name)
            if family and family.exclusive and (rival := next(filter(None, map(self.lock.get, family.members)), None)):
                message = f"The locked {rival} installs the same files as {dist}, which is installed."
                yield Finding(Cause.CONFLICT, message, dist.name, f"Uninstall {dist.name} first, or add --exact.")
            elif moves and self.target.torch and is_bound(dist, catalog):
                message = f"{dist} is not in the lock, and would stop working with another torch."
                yield Finding(Cause.CONFLICT, message, dist.name, "Lock it too, or go on with --ignore conflict.")

    def _variant(self, package: Locked, remarks: list[Finding]) -> Locked:
        """Choose between a locked package and its fallback, by what is installed and the system's libraries."""
        other, family, here = package.fallback, self.session.catalog.family(package.name), self.target.environment
        if not (other and family) or package.name in self.target.packages:
            return package
        if other.name not in self.target.packages:
            if not (missing := missing_libraries(here, family.system_libraries)):
                return package
            message = f"This machine has no {listed(missing)}, so the lock's {other.name} stands in for {package.name}."
            remarks.append(note(Cause.SYSTEM_LIB, message, other.name))
        return other

    def _step(self, package: Locked, moves: bool, reinstall: bool = False) -> Step:
        name, dist = package.name, self.target.packages.get(package.name)
        is_tree = not package.is_file or (package.kind is Kind.ARCHIVE and not package.filename.endswith(".whl"))
        if is_tree:
            commit = dist.origin.vcs_info.commit_id if dist and dist.origin and dist.origin.vcs_info else None
            if (
                dist
                and not reinstall
                and package.kind is not Kind.DIRECTORY
                and (dist.sha256, commit) == (package.sha256, package.commit)
            ):
                return Step(Candidate(name, dist.version, installed=dist), Action.KEEP, "locked")
            file = self.wheels.direct(Requirement(name, url=package.pip_url, editable=package.editable))
            if gained := list(outgrown(self.lock, package, self.wheels.metadata(file).requires)):
                fix = Fix.run("lock", "-o", self.lock.path, text="Lock again")
                raise failure(Cause.LOCK_STALE, f"{self.lock.path} is stale: {'; '.join(gained)}.", name, fix)
        else:
            file = locked_file(package)
        if dist and not reinstall and self._is_there(file, moves) and set(patches_in(dist)) == set(package.patches):
            return Step(Candidate(name, dist.version, installed=dist), Action.KEEP, "locked")
        if name == TORCH and not moves:  # on the import path, with no metadata
            return Step(Candidate(name, file.version), Action.KEEP, "locked")
        if not file.tree:
            self.session.downloads.get(file.link)
        rebuilt = dist and Version(dist.version.public) == Version(file.version.public)
        reason = "locked; another build was installed" if rebuilt else "locked"
        reason += f"; built by {package.vendor}" if package.community else ""
        patches = package.patches_from(self.session.catalog)
        return Step(Candidate.of(file), Action.REPLACE if dist else Action.INSTALL, reason, dist, patches=patches)

    def _is_there(self, file: DistFile, moves: bool) -> bool:
        dist = self.target.packages[file.name]
        if file.name == TORCH:
            return not moves
        if bool(dist.checkout) != bool(file.tree and file.tree.editable):
            return False
        if self.session.catalog.package(file.name).match_release and not (moves or dist.installer == "wheelfit"):
            return Requirement.pin(file.name, file.version).allows(dist.version, True)  # it came with its torch
        if Version(dist.version.public) != Version(file.version.public):
            return False
        if file.direct:
            return self.wheels.is_installed(file, dist)
        return dist.version == file.version and (dist.installer != "wheelfit" or dist.sha256 == file.link.sha256)
