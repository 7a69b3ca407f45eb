"""The command that a lock remembers, and whether the lock is stale."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from wheelfit.catalog.model import Catalog
from wheelfit.catalog.requirements import TORCH, Origin, Requirement
from wheelfit.findings import Cause, Finding, Fix, bad_input, error_finding
from wheelfit.lock.model import Inputs, Lock
from wheelfit.lock.write import relative_path
from wheelfit.network.urls import is_url
from wheelfit.options import Options, PathLike
from wheelfit.request.read import Request, is_project_file
from wheelfit.session.targets import any_target, with_machines
from wheelfit.target.model import Driver, Target
from wheelfit.text import listed, redact
from wheelfit.util.dates import written


@dataclass(frozen=True)
class Asked:
    """What a ``lock`` command names."""

    options: Options
    requirements: Sequence[str]
    files: Sequence[PathLike]
    constraint_files: Sequence[PathLike]
    editables: Sequence[PathLike]
    backend: str | None

    def with_dates(self, old: Lock | None) -> Asked:
        """Keep the earlier lock's dates, unless the command gives others."""
        options, inputs = self.options, old.inputs if old else Inputs()
        exclude_newer, as_of = (
            options.exclude_newer or inputs.setting("exclude-newer"),
            options.as_of or inputs.setting("as-of"),
        )
        return replace(self, options=replace(options, exclude_newer=exclude_newer, as_of=as_of))

    def completed(self, old: Lock | None) -> Asked:
        """Fill in a command that names nothing: from the earlier lock, or else with the ``pyproject.toml`` here."""
        if self.requirements or self.files or self.editables:
            projects = [text for text in self.requirements if is_project_file(text)]
            names = [text for text in self.requirements if text not in projects]
            return replace(self, requirements=names, files=[*projects, *self.files])
        if not (old and old.inputs.expanded):
            if not os.path.isfile("pyproject.toml"):
                raise bad_input("Name a package or a file, as in: wheelfit lock mmcv")
            return replace(self, files=["pyproject.toml"])
        inputs, options, folder = old.inputs, self.options, old.path.parent

        def paths(names: Sequence[str]) -> list[str]:
            return [name if is_url(name) else os.path.normpath(folder / name) for name in names]

        def urls(texts: Sequence[str]) -> list[str]:
            return [text.replace("{here}", folder.absolute().as_uri()) for text in texts]

        options = replace(
            options,
            extras=options.extras or inputs.extras,
            groups=options.groups or inputs.groups,
            overrides=options.overrides or inputs.settings("override"),
            indexes=options.indexes or paths(inputs.indexes),
            pre=options.pre or "pre" in inputs.switches,
            community=options.community or "community" in inputs.switches,
        )
        constraints = self.constraint_files or paths(inputs.constraint_files)
        backend = self.backend or inputs.setting("backend")
        return Asked(
            options, urls(inputs.requirements), paths(inputs.files), constraints, urls(inputs.editables), backend
        )


def target_to_lock(options: Options, old: Lock | None, catalog: Catalog) -> tuple[Target, list[Finding]]:
    """Find the target. A lock keeps its described target and its named GPUs, until the command names others."""
    if old and old.described and not (options.python or options.describes or options.targets):
        return with_machines(replace(old.target, torch=None) if old.chose_torch else old.target, None, options), []
    target, findings = any_target(options, catalog)
    if old and old.target.driver.named and not (options.gpus or options.targets or options.driver):
        return replace(target, driver=old.target.driver), findings
    has_hardware = target.environment or target.driver.named or options.driver
    return target if has_hardware else replace(target, driver=Driver()), findings


def inputs_of(request: Request, asked: Asked, backend: str | None, folder: Path) -> Inputs:
    """Write down a command for the lock in ``folder``."""
    options = asked.options

    def paths(names: Sequence[PathLike]) -> tuple[str, ...]:
        return tuple(
            redact(str(name)) if is_url(str(name)) else Path(os.path.relpath(name, folder)).as_posix() for name in names
        )

    def spelled(req: Requirement) -> str:
        if req.url and relative_path(req.url, folder) is not None:
            req = replace(req, url=req.url.replace(folder.as_uri(), "{here}", 1))
        return redact(req.argv()[-1] if req.name else f"{req.url}[{','.join(sorted(req.extras))}]".removesuffix("[]"))

    def in_full(reqs: Sequence[Requirement]) -> tuple[str, ...]:
        return tuple(sorted({" ".join([*req.argv()[:-1], spelled(req), *sorted(req.hashes)]) for req in reqs}))

    named = [req for req in request.requirements if req.origin is Origin.COMMAND_LINE]
    switches = {"pre": options.pre, "community": options.community, f"backend={backend}": backend}
    dates = {"exclude-newer": request.settings.exclude_newer, "as-of": request.settings.as_of}
    switches |= {f"{name}={written(date)}": True for name, date in dates.items() if date}
    switches |= {f"override={redact(text)}": True for text in options.overrides}
    return Inputs(
        requirements=tuple(sorted({spelled(req) for req in named if not req.editable})),
        editables=tuple(sorted({spelled(req) for req in named if req.editable})),
        files=paths(asked.files),
        constraint_files=paths(asked.constraint_files),
        extras=tuple(sorted(options.extras)),
        groups=tuple(sorted(options.groups)),
        indexes=paths(options.indexes),
        switches=tuple(switch for switch, given in switches.items() if given),
        expanded=in_full(request.requirements),
        constraints=in_full(request.constraints[: request.own_constraints]),
    )


def staleness(lock: Lock, inputs: Inputs, request: Request, target: Target) -> Iterator[Finding]:
    reasons = lock.differences(target)
    if TORCH not in request.names and target.torch and (different := lock.torch_difference(target.torch)):
        reasons.append(different)
    named = target.driver.gpus if target.driver.named else ()
    if lacking := [gpu for gpu in named if gpu.capability not in (g.capability for g in lock.target.driver.gpus)]:
        reasons.append(f"it was not made for {listed(lacking)}")
    then, now = (
        {*i.expanded, *(f"the constraint {c}" for c in i.constraints), *i.switches} for i in (lock.inputs, inputs)
    )
    reasons += [f"{listed(sorted(now - then))} was not asked for when it was made"] if now - then else []
    reasons += [f"{listed(sorted(then - now))} is no longer asked for"] if then - now else []
    versions = {**lock.requires, **{package.name: package.version for package in lock.packages}}
    reasons = reasons or [
        f"it holds {req.name} {version}, and {req} is asked for"
        for req in request.requirements
        if (version := versions.get(req.name)) and not req.allows(version, by_release=True)
    ]
    if reasons:
        fix = Fix.run("lock", "-o", lock.path, text="Run the same command without --check, or")
        yield error_finding(Cause.LOCK_STALE, f"{lock.path} is stale: {'; '.join(reasons)}.", fix=fix)
