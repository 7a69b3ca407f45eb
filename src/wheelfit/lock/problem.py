"""The problem that a lock solves: a request in which nothing counts as installed, save what no index may have."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from packaging.utils import canonicalize_name
from packaging.version import Version

from wheelfit.catalog.requirements import TORCH, Origin, Requirement, parse_declared
from wheelfit.lock.model import Inputs, Lock, Locked, LockedKind
from wheelfit.lock.spec import LockSpec
from wheelfit.network.urls import without_secrets
from wheelfit.planner.problem import Problem, keeps_torch
from wheelfit.resolve.policy import Policy
from wheelfit.resolve.preferences import Prefer, Preference, nearest_to

PREREQUISITE = "a prerequisite"


def is_upgraded(name: str, spec: LockSpec) -> bool:
    """Return whether ``-U`` or ``-P`` drops a package's pin."""
    command = spec.settings.command
    return command.upgrade or any(canonicalize_name(other) == name for other in command.upgrade_packages)


def kept_packages(spec: LockSpec) -> dict[str, Locked]:
    """Return the earlier lock's packages whose pins hold. None does if a new date asks for other versions."""
    old = spec.old
    if old is None or (spec.request.settings.as_of and as_of(old.inputs) != as_of(spec.inputs)):
        return {}
    return {package.name: package for package in old.packages if not is_upgraded(package.name, spec)}


def as_of(inputs: Inputs) -> list[str]:
    """Return the entries of a lock's inputs that give a date to prefer."""
    return [entry for entry in (*inputs.switches, *inputs.project) if entry.startswith("as-of=")]


def is_elsewhere(spec: LockSpec) -> bool:
    """Return whether the target is the earlier lock's, and is not this environment."""
    return spec.keeps_target and spec.target.environment is None


def requires_torch(spec: LockSpec) -> bool:
    """Return whether the earlier lock, whose target is kept, has torch as a prerequisite."""
    return spec.old is not None and spec.keeps_target and TORCH in spec.old.requires


def request_problem(spec: LockSpec, kept: Mapping[str, Locked]) -> Problem:
    """Return the spec's request as a problem, before any version is preferred."""
    request = spec.request
    settings = spec.settings
    policy = Policy(ignored=settings.ignored, require_gpu=settings.command.require_gpu, overrides=request.overrides)
    reqs = [_at_locked_commit(req, spec.old, kept) for req in request.requirements]
    problem = Problem(spec.target, spec.settings.catalog, tuple(reqs), tuple(request.constraints), policy, spec.hints)
    problem = replace(problem, backend=_backend(spec))
    if spec.old is None:
        return problem
    if is_elsewhere(spec) and spec.old.requires:
        problem = _with_prerequisites(problem, spec.old)
    return replace(problem, requirements=(*problem.requirements, *undeclared_in(spec.old)))


def _backend(spec: LockSpec) -> str | None:
    """Return the build of torch to lock. A lock for the CPU or for ROCm stays one."""
    if spec.backend or spec.settings.options.gpus or not (spec.old and spec.keeps_target):
        return spec.backend
    torch = spec.old.target.torch
    return torch.device if torch and not torch.cuda else None


def _at_locked_commit(req: Requirement, old: Lock | None, kept: Mapping[str, Locked]) -> Requirement:
    """Keep a branch at its locked commit, for as long as it is asked for in the same words."""
    if not (req.url and old and any(without_user(req.url) in without_user(text) for text in old.inputs.expanded)):
        return req
    asked = f"{without_secrets(req.url)}@".replace("#", "@")
    for package in kept.values():
        if package.kind is LockedKind.VCS and asked.startswith(f"git+{package.url}@"):
            return replace(req, url=package.pip_url)
    return req


def without_user(text: str) -> str:
    """Return a text without the users and passwords of its URLs."""
    return re.sub(r"://[^/\s]+@", "://", text)


def _with_prerequisites(problem: Problem, old: Lock) -> Problem:
    """Return a problem with the prerequisites of a target that is not here, as the earlier lock recorded them."""
    provided = {name: version for name, version in old.requires.items() if name != TORCH}
    reqs = list(Policy(provided=provided).in_force(problem.requirements))
    needs = [package.name for package in old.packages] if old.needs is None else old.needs
    for need in filter(None, map(parse_declared, needs)):
        reqs.append(Requirement.of(need, Origin.METADATA, PREREQUISITE, PREREQUISITE))
    if provided and TORCH in old.requires:
        reqs.append(Requirement(TORCH, origin=Origin.METADATA, by=PREREQUISITE))
    return replace(problem, requirements=tuple(reqs), policy=replace(problem.policy, provided=provided))


def undeclared_in(old: Lock) -> Iterator[Requirement]:
    """Yield what an earlier proof found that the locked packages import."""
    for parent, texts in old.undeclared.items():
        for declared in filter(None, map(parse_declared, texts)):
            yield Requirement.of(declared, Origin.METADATA, parent, parent).undeclared("it imports that")


def with_preferences(
    problem: Problem, spec: LockSpec, kept: Mapping[str, Locked], shared: Mapping[str, Sequence[Version]]
) -> Problem:
    """Return a problem that prefers the locked versions, then the installed ones, then those of ``shared``."""
    preferences = [Preference(Prefer.LOCKED, name, _locked_version(kept[name], spec)) for name in kept]
    if not spec.request.settings.as_of:
        installed = [dist for dist in spec.target.packages.values() if not is_upgraded(dist.name, spec)]
        preferences += nearest_to((dist.name, dist.version) for dist in installed)
    for name, versions in shared.items():
        preferences += [Preference(Prefer.OTHER_LOCK, name, version) for version in versions]
    policy = problem.policy.preferring(preference for preference in preferences if preference.version)
    policy = replace(policy, upgrade=spec.settings.command.upgrade and not problem.on_torch)
    return replace(problem, policy=policy)


def _locked_version(package: Locked, spec: LockSpec) -> Version | None:
    """Return a locked version. That of torch always has its build as a label."""
    torch = spec.old.target.torch if spec.old else None
    if package.name == TORCH and package.version and torch:
        return Version(f"{package.version.public}+{torch.device}")
    return package.version


def with_only_torch_installed(problem: Problem, spec: LockSpec, kept: Mapping[str, Locked]) -> Problem:
    """Return a problem whose target has no packages but a torch that stays, and its extensions that are not locked."""
    target = problem.target
    is_fixed = requires_torch(spec) or spec.settings.project.values.get("torch")
    is_renewed = problem.on_torch and is_upgraded(TORCH, spec) and not is_fixed
    if is_renewed or not keeps_torch(target.torch, problem.requirements, problem.backend):
        return replace(problem, target=replace(target.counting(), torch=None))
    extensions = [dist.name for dist in problem.extensions if dist.name not in kept]
    return replace(problem, target=replace(target.counting({TORCH, *extensions}), torch=target.torch))
