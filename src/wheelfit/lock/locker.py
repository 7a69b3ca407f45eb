"""From what a lock is asked to hold, to the lock."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from packaging.version import Version

from wheelfit.build.sources import Sources
from wheelfit.catalog.requirements import TORCH, Requirement
from wheelfit.lock.built import compile_missing, keep_beside
from wheelfit.lock.entries import Entries
from wheelfit.lock.hosts import tools_host
from wheelfit.lock.inputs import spelled_url
from wheelfit.lock.membership import with_sections
from wheelfit.lock.model import Lock, Locked
from wheelfit.lock.planner import LockPlanner
from wheelfit.lock.problem import (
    PREREQUISITE,
    kept_packages,
    request_problem,
    with_only_torch_installed,
    with_preferences,
)
from wheelfit.lock.spec import LockSpec
from wheelfit.operation.loop import Apply, Operation, accept
from wheelfit.planner.problem import Problem
from wheelfit.planner.revisions import REVISERS
from wheelfit.planner.revisions.other_target import OtherPython, OtherTorch
from wheelfit.report import PackageEntry, Report
from wheelfit.resolve.plan import Action, Plan, Step
from wheelfit.session.open import Session
from wheelfit.session.settings import Settings
from wheelfit.target.model import Driver, Target
from wheelfit.util.tasks import in_parallel


@dataclass(frozen=True)
class NewLock:
    lock: Lock
    report: Report
    """Its packages have actions against the earlier lock."""
    problem: Problem
    """The one that it solves."""


class Locker:
    def __init__(self, spec: LockSpec, session: Session) -> None:
        self.spec = spec
        self.session = session
        self._sources = Sources(spec.target, session, reuses_builds=False, host=tools_host(spec, session))
        self._kept = kept_packages(spec)
        self._request = request_problem(spec, self._kept)
        earlier = spec.old.packages if spec.old else ()
        self._compiled = {package.built_from: package.url for package in earlier if package.built_from}
        """By a folder or a URL as the inputs spell it, the URL of the wheel that was compiled from it."""

    def compile(self) -> None:
        """Compile the extensions of which no wheel fits. Those of folders and URLs are kept beside the lock."""
        asked = {req.url for req in self._request.requirements}
        for url, wheel in compile_missing(self.spec, self._request, self.session).items():
            if url in asked:
                copy = keep_beside(self.spec.path, wheel.path, wheel.filename, wheel.sha256)
                self._compiled[spelled_url(url, self.spec.folder)] = copy.as_uri()

    def problem(self, shared: Mapping[str, Sequence[Version]]) -> Problem:
        """Return the problem to solve. ``shared`` holds the versions in the locks of the project's other targets."""
        problem = replace(self._request, requirements=tuple(map(self._as_compiled, self._request.requirements)))
        problem = with_preferences(problem, self.spec, self._kept, shared)
        return with_only_torch_installed(problem, self.spec, self._kept)

    def _as_compiled(self, req: Requirement) -> Requirement:
        if req.url and (wheel := self._compiled.get(spelled_url(req.url, self.spec.folder))):
            return replace(req, url=wheel, editable=False)
        return req

    def operation(self, settings: Settings, apply: Apply = accept) -> Operation:
        """Return the loop that plans this lock. Its advice is for the command of ``settings``."""
        offers = list(REVISERS)
        if self.spec.target_name:  # only an edit of the project could move that target
            offers = [reviser for reviser in offers if not isinstance(reviser, OtherPython | OtherTorch)]
        if settings.command.verb in ("add", "remove"):
            offers = [reviser for reviser in offers if not isinstance(reviser, OtherPython)]
        return Operation(settings, LockPlanner(self._sources, self.spec), apply, offers=offers)

    def lock_of(self, problem: Problem, plan: Plan) -> NewLock:
        """Return the lock that holds a plan's files. Nothing is written."""
        self.session.observer.step("Recording sizes and hashes")
        built_from = {url: source for source, url in self._compiled.items()}
        entries = Entries(self.spec, self.session, self._sources, self._kept, built_from)
        packages = tuple(in_parallel(lambda file: entries.entry(file, plan), plan.files))
        if self.spec.inputs.held.all:
            packages = with_sections(packages, problem, plan)
        lock = self._lock(problem, plan, packages)
        findings = [*plan.not_judged, *plan.findings, *plan.patch_notes, *entries.remarks]
        changes = list(_changes(self.spec.old, lock))
        return NewLock(lock, Report(lock.target, changes, list(plan.binaries), findings=findings), problem)

    def _lock(self, problem: Problem, plan: Plan, packages: tuple[Locked, ...]) -> Lock:
        spec = self.spec
        steps = [step for step in plan.steps if step.action is not Action.REMOVE]
        requires = self._prerequisites(plan, steps)
        is_described = plan.target.environment is None
        if spec.old and spec.keeps_target:
            is_described = spec.old.described
        return Lock(
            spec.path,
            self._target(plan, steps, requires),
            packages,
            requires,
            spec.inputs,
            described=is_described,
            chose_torch=is_described and spec.target.torch is None,
            needs=_needs_of(requires, steps),
            undeclared=_undeclared(problem, steps),
        )

    def _prerequisites(self, plan: Plan, steps: Sequence[Step]) -> dict[str, Version]:
        """Return what must be installed already, because no index has that build."""
        locked = {file.name for file in plan.files}
        requires = {name: version for name, version in plan.policy.provided.items() if name not in locked}
        for step in steps:
            if step.candidate.file is None:
                version = self.session.catalog.package(step.name).known_as(step.candidate.version)
                requires[step.name] = Version(version.public)
        return requires

    def _target(self, plan: Plan, steps: Sequence[Step], requires: Mapping[str, Version]) -> Target:
        """Return the target as a lock holds it: with a torch only if that matters, and only the named GPUs."""
        target = plan.target.described()
        if plan.target.environment and not target.driver.named:
            target = replace(target, driver=Driver())
        if TORCH in requires:
            return target
        if all(step.name != TORCH for step in steps):
            return replace(target, torch=None)
        if target.torch and target.torch.cxx11_abi is None:
            abi = self.session.catalog.torches.cxx11_abi(target.torch, target)
            return replace(target, torch=replace(target.torch, cxx11_abi=abi))
        return target


def _needs_of(requires: Mapping[str, Version], steps: Sequence[Step]) -> tuple[str, ...]:
    """Return the requirements that the prerequisites have on locked files."""
    needs = set()
    for step in steps:
        if step.candidate.file:
            needs |= {str(req) for req in step.required if req.parent in (*requires, PREREQUISITE)}
    return tuple(sorted(needs))


def _undeclared(problem: Problem, steps: Sequence[Step]) -> dict[str, tuple[str, ...]]:
    planned = {step.name for step in steps}
    found: dict[str, set[str]] = {}
    for req in problem.undeclared:
        if req.parent in planned:
            found.setdefault(req.parent, set()).add(req.argv()[-1])
    return {parent: tuple(sorted(found[parent])) for parent in sorted(found)}


def _changes(old: Lock | None, lock: Lock) -> Iterator[PackageEntry]:
    """Yield the packages, with actions that are against the earlier lock."""
    before = {package.name: package for package in old.packages} if old else {}
    for package in lock.packages:
        yield _change(before.get(package.name), package)
    for name, gone in before.items():
        if not lock.get(name):
            yield PackageEntry(name, str(gone.version or ""), "remove")


def _change(before: Locked | None, package: Locked) -> PackageEntry:
    reason = package.vendor
    if not reason and package.place:
        reason = f"from {package.place.key}"
    entry = PackageEntry(package.name, str(package.version), "install", package.url, package.sha256, reason=reason)
    entry = replace(entry, from_source=not package.filename.endswith(".whl"), patches=package.patches)
    if before is None:
        return entry
    if (before.pip_url, before.patches) == (package.pip_url, package.patches):
        return replace(entry, action="keep")
    return replace(entry, action="replace", previous=str(before.version) if before.version else None)
