"""Whether a lock is still what its inputs ask for, and whole."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from packaging.utils import canonicalize_name

from wheelfit.catalog.requirements import TORCH, Leeway, applies, parse_declared
from wheelfit.catalog.table import Table
from wheelfit.findings import Cause, Finding, Fix, error_finding
from wheelfit.lock.draft import Draft
from wheelfit.lock.model import Inputs, Kind, Lock, Locked
from wheelfit.network.urls import local_path, without_secrets
from wheelfit.text import listed
from wheelfit.util.files import parse_user_toml, read_user_file


def staleness(draft: Draft, lock: Lock) -> list[Finding]:
    reasons = [*_other_target(draft, lock), *_other_inputs(draft, lock)] or list(_other_packages(draft, lock))
    fix = Fix.run("lock", *([] if draft.project.target else ["-o", lock.path]), text="Lock again")
    return [error_finding(Cause.LOCK_STALE, f"{lock.path} is stale: {'; '.join(reasons)}.", fix=fix)] if reasons else []


def outgrown(lock: Lock, folder: Locked, requires: Iterable[str]) -> Iterator[str]:
    """Yield each requirement that a locked folder has gained since, and that the lock does not meet."""
    if folder.requires_dist is None:
        return
    versions = {**lock.requires, **{name: p.version for p in lock.packages for name in (p.name, *p.stands_in_for)}}
    known = set(map(parse_declared, folder.requires_dist))
    for req in (parse_declared(without_secrets(text)) for text in requires):
        if req and req not in known and applies(req, lock.target.markers):
            name = canonicalize_name(req.name)
            version = versions.get(name)  # that of a folder or a clone is not recorded
            if name not in versions or (version and not req.specifier.contains(version, prereleases=True)):
                yield f"{folder.name} now requires {req}"


def _static_requirements(package: Locked) -> list[str]:
    """Return a locked folder's ``[project]`` dependencies. Others take its backend, and show only in a sync."""
    folder = local_path(package.url) if package.kind is Kind.DIRECTORY else None
    file = folder / (package.subdirectory or "") / "pyproject.toml" if folder else None
    if file is None or not file.is_file():
        return []
    project = Table(parse_user_toml(read_user_file(file), file), str(file)).table("project")
    return list(project.each("dependencies", str, []))


def _other_target(draft: Draft, lock: Lock) -> Iterator[str]:
    target = draft.target
    yield from lock.differences(target)
    if TORCH not in draft.request.names and target.torch and (different := lock.torch_difference(target.torch)):
        yield different
    named = target.driver.gpus if target.driver.named else ()
    if lacking := [gpu for gpu in named if gpu.capability not in (g.capability for g in lock.target.driver.gpus)]:
        yield f"it was not made for {listed(lacking)}"


def _other_inputs(draft: Draft, lock: Lock) -> Iterator[str]:
    def spelled(inputs: Inputs) -> set[str]:
        texts = [*inputs.expanded, *(f"the constraint {text}" for text in inputs.constraints), *inputs.switches]
        texts += inputs.project if lock.needs is not None else ()  # 0.1.0 did not record it
        return {re.sub(r"://[^/\s]+@", "://", text) for text in texts}

    then, now = spelled(lock.inputs), spelled(draft.inputs)
    if now - then:
        yield f"{listed(sorted(now - then))} was not asked for when it was made"
    if then - now:
        yield f"{listed(sorted(then - now))} is no longer asked for"


def _other_packages(draft: Draft, lock: Lock) -> Iterator[str]:
    versions = {**lock.requires, **{package.name: package.version for package in lock.packages}}
    firm = [req for req in draft.request.requirements if req.leeway is Leeway.NONE]  # conda's may have given way
    for req in firm:
        if (version := versions.get(req.name)) and not req.allows(version, by_release=True):
            yield f"it holds {req.name} {version}, and {req} is asked for"
    wanted = dict.fromkeys((req.name for req in firm if req.name), "the project")
    wanted |= {need.name: "a prerequisite" for need in map(parse_declared, lock.needs or ()) if need}
    wanted |= {name: package.name for package in lock.packages for name in package.dependencies}
    for package in lock.packages:
        yield from outgrown(lock, package, _static_requirements(package))
    stood_in = {name for package in lock.packages for name in package.stands_in_for}
    for name, by in wanted.items():
        if name not in stood_in and versions.keys().isdisjoint(draft.catalog.variants_of(name)):
            yield f"it lacks {name}, which {by} requires"
