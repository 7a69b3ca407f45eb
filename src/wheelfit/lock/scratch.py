"""Syncing a lock into a scratch environment, to see whether its proof passes. Nothing else is written to."""

from __future__ import annotations

import os
import shutil
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from wheelfit.build.clones import open_clones
from wheelfit.build.copies import full_copy
from wheelfit.catalog.requirements import TORCH
from wheelfit.check.settings import CheckSettings
from wheelfit.check.verdict import Verdict
from wheelfit.findings import Cause, Finding, Fix, WheelfitError, errors
from wheelfit.lock.borrow import has_the_torch, link_into, paths_to_borrow
from wheelfit.lock.declared import DeclaredProject
from wheelfit.lock.hosts import CannotRun, Hosts
from wheelfit.lock.model import Inputs, Lock, Locked, LockedKind
from wheelfit.lock.named import named_in
from wheelfit.lock.own_project import project_to_install
from wheelfit.lock.scope import Scope
from wheelfit.lock.selection import Selection
from wheelfit.lock.spec import LockSpec
from wheelfit.lock.sync import install_lock
from wheelfit.network.urls import local_path
from wheelfit.observer import Observer
from wheelfit.operation.workspace import Workspace
from wheelfit.options import Options
from wheelfit.report import Report
from wheelfit.session.open import Session
from wheelfit.target.detect import detect
from wheelfit.target.model import LiveTarget
from wheelfit.transaction.access import open_for_writing
from wheelfit.transaction.venv import create_environment

Outcome = tuple[Report, Verdict]

_LARGE_DOWNLOAD = 100e6
_ROOM_PER_BYTE = 5  # a wheel, and its files at twice that size both in the cache and in the environment
_PROGRESS = ("step", "long_step", "message", "detail", "download", "download_ended", "warned")


class Scratch:
    """Proves the locks of one target. Each gets a new environment, and all borrow one torch."""

    def __init__(self, spec: LockSpec, session: Session, check: CheckSettings, stack: ExitStack) -> None:
        observer = _only_progress(session.observer)
        command = replace(spec.settings.command, change_torch=False, keep_undo=False, dry_run=False)
        self._settings = replace(spec.settings, command=command, observer=observer)
        self._session = replace(session, observer=observer, settings=replace(session.settings, compile_bytecode=False))
        self._check = check
        self._stack = stack
        self._hosts = Hosts(spec)
        self._own_torch = spec.target.torch
        self._torches: dict[str, LiveTarget] = {}
        """By the URL of a torch that had to be installed, the environment that holds it."""
        self.import_paths: set[Path] = set()
        """The folders from which the proofs have imported."""

    def needs_a_torch(self, lock: Lock) -> bool:
        """Return whether proving a lock would mean installing its torch."""
        try:
            return lock.get(TORCH) is not None and not has_the_torch(self._hosts.best_for(lock), lock)
        except CannotRun:
            return False

    def prove(self, lock: Lock) -> Outcome:
        """Return what came of a sync of the lock. Raise ``CannotRun`` if this machine cannot tell."""
        host = self._hosts.best_for(lock)
        try:
            report, verdict = self._prove(lock, host)
        except OSError as error:
            raise CannotRun(f"no scratch environment could be made ({error.strerror or error})") from None
        except WheelfitError as error:
            report, verdict = Report(findings=list(error.findings)), Verdict()
        faults = errors(report.findings)
        if faults and not verdict.results and self._lies_with_this_machine(faults[0]):
            raise CannotRun(_reason_in(faults))
        findings = [*map(_without_options_of_sync, report.findings)]
        if verdict.results:
            findings = [*map(_with_advice_for_a_lock, findings)]
        findings = [replace(each, message=self._plainly(each.message)) for each in findings]
        checks = [replace(each, detail=each.detail and self._plainly(each.detail)) for each in report.checks]
        return Report(lock.target, checks=checks, findings=findings), verdict

    def _plainly(self, text: str) -> str:
        return without_folders(text, self.import_paths)

    def _prove(self, lock: Lock, host: LiveTarget) -> Outcome:
        """Prove the whole lock; and then what an image takes of it, as a group may hide a missing dependency."""
        lender = self._lender(lock, host)
        check = replace(self._check, bytecode=self._folder / "compiled")
        self._settings.observer.long_step(f"Proving {lock.path} in a scratch environment")
        whole = self._in_a_new_environment(lock, host, lender, check)
        part = Selection(default_groups=False).applied_to(lock)
        if not whole[0].ok or len(part.packages) in (0, len(lock.packages)):
            return whole
        self._settings.observer.long_step(f"Proving {lock.path} without its groups and extras")
        least = self._in_a_new_environment(part, host, lender, replace(check, test=None))
        return whole if least[0].ok else least

    def _in_a_new_environment(self, lock: Lock, host: LiveTarget, lender: LiveTarget, check: CheckSettings) -> Outcome:
        folder = self._emptied(self._folder / "attempt")
        python = create_environment(host.environment.python, folder / "env", with_pip=False)
        if paths := paths_to_borrow(lender, self._with_the_targets_torch(lock, lender), self._session.catalog):
            link_into(folder / "borrowed", paths)
            _put_on_the_path(folder / "borrowed", folder / "env")
        return self._sync(lock, python, check, host)

    def _with_the_targets_torch(self, lock: Lock, lender: LiveTarget) -> Lock:
        """Return a lock that requires its target's torch, if it has none. Many a package uses any that it finds."""
        if lock.target.torch or self._own_torch is None:
            return lock
        target = replace(lock.target, torch=self._own_torch)
        beside = replace(lock, target=target, requires={**lock.requires, TORCH: self._own_torch.release})
        return beside if has_the_torch(lender, beside) else lock

    def _lies_with_this_machine(self, fault: Finding) -> bool:
        """Return whether a fault that came before any step ran says nothing against the lock."""
        if fault.cause is Cause.INDEX_UNREACHABLE:
            return self._settings.options.offline
        if fault.cause is Cause.BUILD_FAILED:  # the Python that can run the lock may not be the one with the tools
            return not self._session.settings.build_isolation
        return fault.cause in (Cause.LOCK_MISMATCH, Cause.ENVIRONMENT_UNWRITABLE)

    @cached_property
    def _folder(self) -> Path:
        """It lies in the cache, as /tmp may be too small for a torch, and unpacked wheels can be cloned from there."""
        folder = self._stack.enter_context(self._session.cache.scratch()).resolve()
        (folder / "compiled").mkdir()
        return folder

    def _emptied(self, folder: Path) -> Path:
        """Return a folder without the last attempt. Each has the same path, so that their bytecode is shared."""
        self._session.cache.owned.discard(folder)
        return folder

    def _lender(self, lock: Lock, host: LiveTarget) -> LiveTarget:
        """Return the environment to borrow from. A torch that is not installed goes into one of its own, once."""
        torch = lock.get(TORCH)
        if torch is None or has_the_torch(host, lock):
            return host
        if torch.url not in self._torches:
            self._torches[torch.url] = self._with_only_torch(lock, host)
        return self._torches[torch.url]

    def _with_only_torch(self, lock: Lock, host: LiveTarget) -> LiveTarget:
        is_companion = self._session.catalog.torches.is_companion
        packages = tuple(package for package in lock.packages if package.name == TORCH or is_companion(package.name))
        only_torch = replace(lock, packages=packages, inputs=Inputs(), requires={})
        self._weigh(only_torch)
        folder = self._folder / f"torch-{len(self._torches)}"
        python = create_environment(host.environment.python, folder, with_pip=False)
        report, _ = self._sync(only_torch, python, CheckSettings(wanted=False))
        if not report.ok:
            raise WheelfitError(*errors(report.findings))
        return detect(python)

    def _weigh(self, lock: Lock) -> None:
        """Announce a large download. Raise ``CannotRun`` if the disk would not hold it."""
        cache = self._session.cache
        missing = sum(package.size or 0 for package in lock.packages if not cache.has(package.sha256 or ""))
        needed = missing * _ROOM_PER_BYTE
        if needed > shutil.disk_usage(self._folder).free:
            raise CannotRun(f"its {lock.target.torch} takes about {needed / 1e9:.0f} GB, which {cache.folder} lacks")
        if missing > _LARGE_DOWNLOAD and not self._settings.options.offline:
            cost = f"{lock.target.torch}, {missing / 1e9:.1f} GB"
            self._settings.observer.message(f"To prove {lock.path}, downloading {cost}. --no-check skips that")

    def _sync(self, lock: Lock, python: Path, check: CheckSettings, host: LiveTarget | None = None) -> Outcome:
        observer = self._settings.observer
        with ExitStack() as stack:
            access = stack.enter_context(open_for_writing(Options(python=python), observer, False))
            if lock.target.driver.named:
                access = replace(access, target=replace(access.target, driver=lock.target.driver))
            environment = access.target.environment
            self.import_paths.update(environment.sys_path)
            clones = stack.enter_context(open_clones(environment, observer, keep=lambda: True))
            here = Workspace(self._settings, access.target, [], check, access, clones, stack=stack)
            # The project itself is installed only for the user's test, as no other step would import it.
            project = project_to_install(lock) if check.test else None
            scope = Scope(project=True) if project else Scope()
            copied = self._in_copies(lock, project)
            return install_lock(copied, self._settings, here, (), scope, self._session, host=host)

    def _in_copies(self, lock: Lock, project: DeclaredProject | None) -> Lock:
        """Return a lock with copies in place of its folders and its project, as a build writes into its tree."""
        inputs = replace(lock.inputs, expanded=tuple(sorted(named_in(lock))))
        if project:
            inputs = replace(inputs, files=(str(self._copy_of(project.file.parent) / project.file.name),))
        return replace(lock, packages=tuple(map(self._in_a_copy, lock.packages)), inputs=inputs)

    def _in_a_copy(self, package: Locked) -> Locked:
        folder = local_path(package.url)
        if package.kind is not LockedKind.DIRECTORY or folder is None:
            return package
        return replace(package, url=self._copy_of(folder).as_uri())

    def _copy_of(self, folder: Path) -> Path:
        copy = full_copy(folder, self._session.scratch())
        self.import_paths.add(copy.folder.parent)
        return copy.folder


def _only_progress(observer: Observer) -> Observer:
    """Return an observer that passes on all but the plans and commits, which are not about the user's environment."""
    quiet = Observer()
    for name in _PROGRESS:
        setattr(quiet, name, getattr(observer, name))
    return quiet


def _put_on_the_path(folder: Path, prefix: Path) -> None:
    """Let an environment import from a folder. It does not own what lies there, so no install can change that."""
    site = next(path for pattern in ("lib/*/site-packages", "Lib/site-packages") for path in prefix.glob(pattern))
    (site / "borrowed.pth").write_text(f"{os.path.relpath(folder, site)}\n")  # an absolute path may not be ASCII


def _reason_in(faults: list[Finding]) -> str:
    return " ".join(fault.message for fault in faults[:2]).removesuffix(".")


def without_folders(text: str, folders: set[Path]) -> str:
    """Return a text in which each path below these folders starts from there."""
    for folder in sorted(map(str, folders), key=len, reverse=True):
        text = text.replace(os.path.join(folder, ""), "")
    return text


def _without_options_of_sync(finding: Finding) -> Finding:
    if finding.advice and finding.advice.again == ("--no-install-project",):
        return finding.with_fix(Fix("Only the test needs the project. To go without the test", again=("--test", "")))
    return finding


def _with_advice_for_a_lock(finding: Finding) -> Finding:
    """Return a finding of the proof without a command that would need the scratch environment."""
    advice = finding.advice or Fix(finding.fix or "")
    if finding.is_error:
        return _with_a_way_on(finding, advice)
    if not advice.command:
        return finding
    if "--require-gpu" in advice.command:
        return finding.with_fix("It was proved on the CPU. sync proves it on a GPU, where there is one.")
    return finding.with_fix(None)


def _with_a_way_on(error: Finding, advice: Fix) -> Finding:
    if advice.again or error.cause.is_environmental:
        return error
    text = "Ask for another version, or lock this one as it is"
    if advice.text and not advice.command:
        text = f"{advice.text} To lock it as it is"
    return error.with_fix(Fix(text, again=("--ignore", error.cause.value)))
