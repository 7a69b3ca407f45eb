"""Whether a lock is still what its inputs ask for, and whole."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from packaging.requirements import Requirement as Pep508
from packaging.utils import canonicalize_name
from packaging.version import Version

from wheelfit.catalog.requirements import TORCH, Requirement, Softness, applies, parse_declared
from wheelfit.catalog.table import Table
from wheelfit.findings import Cause, Finding, Fix, error_finding
from wheelfit.lock.model import Inputs, Lock, Locked, LockedKind
from wheelfit.lock.problem import without_user
from wheelfit.lock.spec import LockSpec
from wheelfit.network.urls import local_path, without_secrets
from wheelfit.text import listed
from wheelfit.util.files import parse_user_toml, read_user_file


def staleness(spec: LockSpec, lock: Lock) -> list[Finding]:
    """Return an error that says why a lock is stale, or nothing if it is not."""
    reasons = [*_other_target(spec, lock), *_other_inputs(spec, lock)]
    if not reasons:
        reasons = [*_other_versions(spec, lock), *_outgrown_folders(lock), *_missing_packages(spec, lock)]
    if not reasons:
        return []
    output = [] if spec.target_name else ["-o", lock.path]
    fix = Fix.run("lock", *output, text="Lock again")
    return [error_finding(Cause.LOCK_STALE, f"{lock.path} is stale: {'; '.join(reasons)}.", fix=fix)]


def outgrown(lock: Lock, folder: Locked, requires: Iterable[str]) -> Iterator[str]:
    """Yield each requirement that a locked folder has gained since, and that the lock does not meet."""
    if folder.requires_dist is None:
        return
    known = set(map(parse_declared, folder.requires_dist))
    for text in requires:
        req = parse_declared(without_secrets(text))
        if req and req not in known and applies(req, lock.target.markers) and not _meets(lock, req):
            yield f"{folder.name} now requires {req}"


def _meets(lock: Lock, req: Pep508) -> bool:
    name = canonicalize_name(req.name)
    versions = _versions(lock)
    for package in lock.packages:
        versions |= dict.fromkeys(package.stands_in_for, package.version)
    if name not in versions:
        return False
    version = versions[name]  # that of a folder or a clone is not recorded
    return version is None or req.specifier.contains(version, prereleases=True)


def _versions(lock: Lock) -> dict[str, Version | None]:
    return {**lock.requires, **{package.name: package.version for package in lock.packages}}


def _outgrown_folders(lock: Lock) -> Iterator[str]:
    """Yield what the locked folders' ``[project]`` tables have gained. Only a sync sees any other gain."""
    for package in lock.packages:
        folder = local_path(package.url) if package.kind is LockedKind.DIRECTORY else None
        if folder and (file := folder / (package.subdirectory or "") / "pyproject.toml").is_file():
            project = Table(parse_user_toml(read_user_file(file), file), str(file)).table("project")
            yield from outgrown(lock, package, project.each("dependencies", str, []))


def _other_target(spec: LockSpec, lock: Lock) -> Iterator[str]:
    target = spec.target
    yield from lock.differences(target)
    if TORCH not in spec.request.names and target.torch and (different := lock.torch_difference(target.torch)):
        yield different
    locked = {gpu.compute for gpu in lock.target.driver.gpus}
    lacking = [gpu for gpu in target.driver.required if gpu.compute not in locked]
    if lacking and target.driver.named:
        yield f"it was not made for {listed(lacking)}"


def _other_inputs(spec: LockSpec, lock: Lock) -> Iterator[str]:
    def spelled(inputs: Inputs) -> set[str]:
        texts = [*inputs.expanded, *(f"the constraint {text}" for text in inputs.constraints), *inputs.switches]
        if lock.needs is not None:  # the first locks of format 1 record neither
            texts += inputs.project
        if lock.inputs.held.all:  # a lock of format 1 does not tell its extras and groups apart
            texts += _spelled_sections(inputs)
        return set(map(without_user, texts))

    then = spelled(lock.inputs)
    now = spelled(spec.inputs)
    if now - then:
        yield f"{listed(sorted(now - then))} was not asked for when it was made"
    if then - now:
        yield f"{listed(sorted(then - now))} is no longer asked for"


def _spelled_sections(inputs: Inputs) -> Iterator[str]:
    for section in inputs.defaults:
        yield f"the {section} as a default"
    for text, sections in inputs.sections_by_requirement.items():
        yield from (f"{text} in the {section}" for section in sections)


def _hard_requirements(spec: LockSpec) -> list[Requirement]:
    """Return the requirements that a lock must meet. A soft pin may have been relaxed."""
    return [req for req in spec.request.requirements if req.softness is Softness.NONE]


def _other_versions(spec: LockSpec, lock: Lock) -> Iterator[str]:
    versions = _versions(lock)
    for req in _hard_requirements(spec):
        version = versions.get(req.name)
        if version and not req.allows(version, by_release=True):
            yield f"it holds {req.name} {version}, and {req} is asked for"


def _missing_packages(spec: LockSpec, lock: Lock) -> Iterator[str]:
    wanted_by = {req.name: "the project" for req in _hard_requirements(spec) if req.name}
    for need in filter(None, map(parse_declared, lock.needs or ())):
        wanted_by[need.name] = "a prerequisite"
    stood_in: set[str] = set()
    for package in lock.packages:
        wanted_by |= dict.fromkeys(package.dependencies, package.name)
        stood_in.update(package.stands_in_for)
    held = _versions(lock).keys()
    for name, by in wanted_by.items():
        if name not in stood_in and held.isdisjoint(spec.settings.catalog.variants_of(name)):
            yield f"it lacks {name}, which {by} requires"
