"""From a request to a lock: a resolution in which nothing counts as installed, save what no index has."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.version import Version

from wheelfit.build.sources import Sources
from wheelfit.catalog.requirements import TORCH, Origin, Requirement, parse_declared
from wheelfit.findings import Cause
from wheelfit.index.files import DistFile
from wheelfit.install.owners import is_condas
from wheelfit.lock.built import can_compile_for, compile_missing, keep_beside
from wheelfit.lock.draft import Draft
from wheelfit.lock.entries import Entries
from wheelfit.lock.inputs import spelled_url
from wheelfit.lock.model import DEFAULT_NAME, Inputs, Kind, Lock, Locked
from wheelfit.network.urls import without_secrets
from wheelfit.planner.invocation import Invocation, flags
from wheelfit.planner.planner import Planner
from wheelfit.planner.problem import Problem, keeps_torch
from wheelfit.planner.torch_options import TorchOptions
from wheelfit.report import PackageEntry, Report
from wheelfit.resolve.plan import Action, Failure, Plan
from wheelfit.resolve.policy import Policy
from wheelfit.resolve.preferences import Prefer, Preference, nearest_to
from wheelfit.session.open import Session
from wheelfit.target.installed import Distribution
from wheelfit.target.model import Driver, Torch
from wheelfit.util.tasks import in_parallel

_PREREQUISITE = "a prerequisite"


@dataclass(frozen=True)
class Relocking:
    """How far a new lock may stray from the earlier one."""

    upgrade: bool = False
    freed: frozenset[str] = frozenset()
    """The packages whose pins are dropped, where not all are."""
    ignored: frozenset[Cause] = frozenset()
    build: bool = False
    jobs: int | None = None

    def frees(self, name: str) -> bool:
        return self.upgrade or name in self.freed


class Locking:
    def __init__(self, draft: Draft, session: Session, how: Relocking) -> None:
        self.draft, self.session, self.how, self.old = draft, session, how, draft.old
        self._sources = Sources(draft.target, session, reuses_builds=False)
        self._wheels = self._sources.wheels
        self._kept = {p.name: p for p in (self.old.packages if self.old else ()) if not how.frees(p.name)}
        if self.old and session.settings.as_of and _as_of(self.old.inputs) != _as_of(draft.inputs):
            self._kept = {}  # a new date asks for other versions
        self._is_elsewhere = draft.keeps_target and draft.target.environment is None
        self._built_from: dict[str, str] = {}
        self._problem = self._with_builds(self._first_problem())

    def run(self, shared: Mapping[str, Sequence[Version]]) -> tuple[Lock | None, Report]:
        """Make the lock, preferring the ``shared`` versions. If there is none, the report says why."""
        planner, plan = self._plan(shared)
        if isinstance(plan, Failure):
            findings, alternatives = planner.advice(plan)
            offers = [
                offer for offer in alternatives if not (self.draft.project.target and offer.kind in ("python", "torch"))
            ]
            return None, Report(findings=findings, alternatives=offers)
        self.session.observer.step("Recording sizes and hashes")
        entries = Entries(self.draft, self.session, self._sources, self._kept, self._built_from)
        lock = self._lock(plan, tuple(in_parallel(lambda file: entries.entry(file, plan), plan.files)))
        findings = [*plan.not_judged, *plan.findings, *plan.patch_notes, *entries.remarks]
        return lock, Report(lock.target, list(_changes(self.old, lock)), list(plan.binaries), findings=findings)

    def _lock(self, plan: Plan, packages: tuple[Locked, ...]) -> Lock:
        steps, catalog = [step for step in plan.steps if step.action is not Action.REMOVE], self.session.catalog
        requires = {
            name: version for name, version in plan.policy.provided.items() if all(name != p.name for p in packages)
        }
        for kept in (step.candidate for step in steps if not step.candidate.file):
            requires[kept.name] = Version(catalog.package(kept.name).known_as(kept.version).public)
        needs = (
            req
            for step in steps
            if step.candidate.file
            for req in step.required
            if req.parent in (*requires, _PREREQUISITE)
        )
        target, is_described = plan.target.described(), plan.target.environment is None
        torch = target.torch if TORCH in requires or any(step.name == TORCH for step in steps) else None
        if torch and torch.cxx11_abi is None and TORCH not in requires:
            torch = replace(torch, cxx11_abi=catalog.torches.cxx11_abi(torch, target))
        driver = target.driver if target.driver.named or is_described else Driver()
        is_described = self.old.described if self.old and self.draft.keeps_target else is_described
        return Lock(
            self.draft.path,
            replace(target, torch=torch, driver=driver),
            packages,
            requires,
            self.draft.inputs,
            described=is_described,
            chose_torch=is_described and self.draft.target.torch is None,
            needs=tuple(sorted({str(req) for req in needs})),
        )

    @property
    def _invocation(self) -> Invocation:
        draft, asked = self.draft, self.draft.asked
        output = ["-o", str(draft.path)] if draft.path != Path(DEFAULT_NAME) and not draft.project.target else []
        options, kept = asked.options, flags(self.how.ignored, build=self.how.build)
        return Invocation(
            "lock",
            options,
            [*options.target_argv(), *output],
            asked.requirements,
            asked.files,
            asked.constraint_files,
            kept,
            options.torch_argv(),
            may_build=draft.target.environment is not None or self.how.build,
        )

    def _first_problem(self) -> Problem:
        """State the request. A target that is not here has its prerequisites, as the earlier lock recorded them."""
        draft, old, request = self.draft, self.old, self.draft.request
        policy = Policy(ignored=self.how.ignored, overrides=request.overrides)
        reqs, backend = list(map(self._at_locked_commit, request.requirements)), draft.backend
        if old and self._is_elsewhere and old.requires:
            policy = replace(
                policy, provided={name: version for name, version in old.requires.items() if name != TORCH}
            )
            needs = map(parse_declared, [p.name for p in old.packages] if old.needs is None else old.needs)
            reqs = list(replace(policy, overrides={}).in_force(reqs))
            reqs += [Requirement.of(need, Origin.METADATA, _PREREQUISITE, _PREREQUISITE) for need in needs if need]
            if policy.provided and TORCH in old.requires:
                reqs.append(Requirement(TORCH, origin=Origin.METADATA, by=_PREREQUISITE))
        former = old.target.torch if old and draft.keeps_target else None
        if former and not former.cuda and not (backend or draft.options.gpus):
            backend = former.device  # a lock for the CPU or for ROCm stays one
        return Problem(
            draft.target, draft.catalog, tuple(reqs), tuple(request.constraints), policy, draft.hints, backend=backend
        )

    def _with_builds(self, problem: Problem) -> Problem:
        """Compile if asked to, and put compiled wheels in place of the folders and URLs that they were built from."""
        draft, folder = self.draft, self.draft.path.absolute().parent
        wheels = {p.built_from: p.url for p in (self.old.packages if self.old else ()) if p.built_from}
        if self.how.build and can_compile_for(draft):
            for url, wheel in compile_missing(draft, problem, self.session, self._invocation, self.how.jobs).items():
                if any(req.url == url for req in problem.requirements):
                    copy = keep_beside(draft.path, wheel.path, wheel.filename, wheel.sha256)
                    wheels[spelled_url(url, folder)] = copy.as_uri()
        self._built_from = {url: source for source, url in wheels.items()}
        built = ((req, req.url and wheels.get(spelled_url(req.url, folder))) for req in problem.requirements)
        reqs = (replace(req, url=url, editable=False) if url else req for req, url in built)
        return replace(problem, requirements=tuple(reqs))

    def _at_locked_commit(self, req: Requirement) -> Requirement:
        """Keep a branch at its locked commit, for as long as it is asked for in the same words."""
        asked = (re.sub(r"://[^/\s]+@", "://", text) for text in (self.old.inputs.expanded if self.old else ()))
        if req.url and any(re.sub(r"://[^/\s]+@", "://", req.url) in text for text in asked):
            asked_url = f"{without_secrets(req.url)}@".replace("#", "@")
            for package in self._kept.values():
                if package.kind is Kind.VCS and asked_url.startswith(f"git+{package.url}@"):
                    return replace(req, url=package.pip_url)
        return req

    def _plan(self, shared: Mapping[str, Sequence[Version]]) -> tuple[Planner, Plan | Failure]:
        """Plan with only torch and its extensions counted as installed; and again without those that an index has."""
        problem, target, how = self._problem, self._problem.target, self.how
        is_required = bool(self.old and self.draft.keeps_target and TORCH in self.old.requires)
        renews = problem.on_torch and how.frees(TORCH) and not (is_required or self.draft.project.values.get("torch"))
        own = set[str]()
        if keeps_torch(target.torch, problem.requirements, problem.backend) and not renews:
            own = {TORCH, *(dist.name for dist in problem.extensions if dist.name not in self._kept)}
        installed = () if self.session.settings.as_of else target.packages.values()
        locked = {name: package.version for name, package in self._kept.items() if package.version}
        if self.old and self.old.target.torch and TORCH in locked:
            locked[TORCH] = Version(f"{locked[TORCH].public}+{self.old.target.torch.device}")
        preferences = [Preference(Prefer.LOCKED, name, version) for name, version in locked.items()]
        preferences += nearest_to((dist.name, dist.version) for dist in installed if not how.frees(dist.name))
        preferences += [Preference(Prefer.OTHER_LOCK, name, version) for name in shared for version in shared[name]]
        policy = replace(problem.policy.preferring(preferences), upgrade=how.upgrade and not problem.on_torch)
        problem = replace(problem, policy=policy)
        torch, looked_up = target.torch if own else None, {TORCH} if is_required and self._is_elsewhere else set()
        while True:
            problem = replace(problem, target=replace(target.counting(own), torch=torch))
            plan = (planner := Planner(problem, self._sources, self._invocation)).plan()
            if isinstance(plan, Failure) or torch is None:
                return planner, plan
            kept = [s for s in plan.steps if s.action is Action.KEEP and s.name not in looked_up]
            looked_up.update(step.name for step in kept)
            found = {s.name: file for s in kept if (file := self._published(s.name, s.candidate.installed, torch))}
            if not found:
                return planner, plan
            own -= found.keys()
            problem = replace(problem, published_torch=found.get(TORCH, problem.published_torch))

    def _published(self, name: str, dist: Distribution | None, torch: Torch) -> DistFile | None:
        """Return the file of this very build, if an index has it."""
        here, finder = self.draft.target.environment, self.session.finder(self.draft.target)
        if dist is None:
            options = TorchOptions(finder, self._wheels, [Requirement.pin(TORCH, torch.version)])
            same = (option for option in options.all if option.torch.build == torch.build)
            option = next((o for o in same if torch.cxx11_abi in (None, o.torch.cxx11_abi)), None)
            return options.file(option) if option else None
        if dist.checkout or not dist.record or (here and is_condas(dist, here)):
            return None
        wheels = (file for file in finder.matching(name, [Requirement.pin(name, dist.version)]) if file.is_wheel)
        return next((file for file in wheels if self._wheels.is_installed(file, dist)), None)


def _as_of(inputs: Inputs) -> list[str]:
    return [entry for entry in (*inputs.switches, *inputs.project) if entry.startswith("as-of=")]


def _changes(old: Lock | None, lock: Lock) -> Iterator[PackageEntry]:
    """List the packages, with actions that are against the earlier lock."""
    for package in lock.packages:
        before = old.get(package.name) if old else None
        is_same = before and (before.pip_url, before.patches) == (package.pip_url, package.patches)
        action = "keep" if is_same else "replace" if before else "install"
        previous = str(before.version) if before and action == "replace" and before.version else None
        from_source = not package.filename.endswith(".whl")
        yield PackageEntry(
            package.name,
            str(package.version),
            action,
            package.url,
            package.sha256,
            previous,
            package.vendor or (f"from {package.place.key}" if package.place else None),
            from_source,
            patches=package.patches,
        )
    for gone in old.packages if old else ():
        if not lock.get(gone.name):
            yield PackageEntry(gone.name, str(gone.version or ""), "remove")
