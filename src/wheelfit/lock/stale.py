"""Whether a lock is still what its inputs ask for, and whole."""

from __future__ import annotations

import re
from collections.abc import Iterator

from wheelfit.catalog.requirements import TORCH, Leeway, parse_declared
from wheelfit.findings import Cause, Finding, Fix, error_finding
from wheelfit.lock.draft import Draft
from wheelfit.lock.model import Inputs, Lock
from wheelfit.text import listed


def staleness(draft: Draft, lock: Lock) -> list[Finding]:
    reasons = [*_other_target(draft, lock), *_other_inputs(draft, lock)] or list(_other_packages(draft, lock))
    fix = Fix.run("lock", *([] if draft.project.target else ["-o", lock.path]), text="Lock again")
    return [error_finding(Cause.LOCK_STALE, f"{lock.path} is stale: {'; '.join(reasons)}.", fix=fix)] if reasons else []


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
    stood_in = {name for package in lock.packages for name in package.stands_in_for}
    for name, by in wanted.items():
        if name not in stood_in and versions.keys().isdisjoint(draft.catalog.variants_of(name)):
            yield f"it lacks {name}, which {by} requires"
