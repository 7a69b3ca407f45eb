"""All that one lock is made from: the command, the project, the earlier lock and the target. No index is asked."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from wheelfit.build.metadata import folder_metadata
from wheelfit.catalog.load import load_catalog
from wheelfit.catalog.model import Catalog
from wheelfit.catalog.requirements import TORCH
from wheelfit.findings import Cause, Finding, WheelfitError, bad_input, warning
from wheelfit.lock.inputs import Asked, inputs_of
from wheelfit.lock.model import DEFAULT_NAME, Inputs, Lock
from wheelfit.lock.read import earlier_lock
from wheelfit.options import Options, PathLike
from wheelfit.request.hints import BuildHints, backend_for
from wheelfit.request.project import Project
from wheelfit.request.read import Request, is_project_file
from wheelfit.session.open import request_for
from wheelfit.session.targets import any_target, stated_target, with_machines
from wheelfit.target.model import Driver, Target


@dataclass(frozen=True)
class Draft:
    path: Path
    old: Lock | None
    asked: Asked
    project: Project
    options: Options
    """The command's, over the project's."""
    catalog: Catalog
    target: Target
    keeps_target: bool
    """Whether that is the earlier lock's."""
    request: Request
    hints: BuildHints
    backend: str | None
    inputs: Inputs
    findings: list[Finding]


def drafts(asked: Asked, output: PathLike | None, check: bool = False, retarget: bool = False) -> list[Draft]:
    """Draft the lock ``output``. With none named, draft one for each stated target, or else ``pylock.toml``."""
    named = [Path(file).parent for file in (*asked.requirements, *asked.files) if is_project_file(file)]
    project = Project.at(named[0] if named else Path(output or DEFAULT_NAME).parent)
    stated = {project.lock_path(name): own for name, own in project.targets.items()}
    options = asked.options
    describes = options.describes or bool(options.targets or options.gpus or options.driver)
    if output is not None or describes or not stated:
        path = Path(output or DEFAULT_NAME)
        own = next((own for other, own in stated.items() if other.resolve() == path.resolve()), project)
        if own.target and describes:
            raise bad_input(f"{path} is for the target {own.target} of pyproject.toml. Describe that there.")
        stated = {path: own}
    return [_draft(path, asked, own, check, retarget) for path, own in stated.items()]


def drafts_with(file: Path, text: str, options: Options, extra: str | None, group: str | None) -> list[Draft]:
    """Draft the project's locks as if its ``file`` held ``text``. They take that file, and the extra or group, too."""
    project, found = Project.at(file.parent), []
    stated = {project.lock_path(name): own for name, own in project.targets.items()}
    for path, own in (stated or {Path(DEFAULT_NAME): project}).items():
        asked = Asked(options, (), (), (), (), None, {file: text}).completed(earlier_lock(path, options, False))
        extras, groups = _including(asked.options.extras, extra), _including(asked.options.groups, group)
        has_it = any(Path(name).resolve() == file.resolve() for name in asked.files)
        files = asked.files if has_it else [*asked.files, file]
        asked = replace(asked, options=replace(asked.options, extras=extras, groups=groups), files=files)
        found.append(_draft(path, asked, own, check=False, retarget=False))
    return found


def _including(names: Sequence[str], name: str | None) -> tuple[str, ...]:
    return tuple(dict.fromkeys([*names, name] if name else names))


def _draft(path: Path, given: Asked, project: Project, check: bool, retarget: bool) -> Draft:
    old = earlier_lock(path, given.options, check)
    asked = given.remembering(old, project).completed(old)
    options = project.options(asked.options, locking=True)
    catalog = load_catalog(options.indexes)
    keeps = old is not None and old.is_ours and not (project.target or retarget or options.describes or options.targets)
    if project.target:
        target, findings = _stated(project, options, catalog)
    else:
        target, findings = _kept(old, options, catalog) if old and keeps else _found(old, options, catalog)
    files = (asked.requirements, asked.files, asked.constraint_files, asked.editables)
    request, hints = request_for(
        target,
        options,
        catalog,
        *files,
        asked.edited,
        portable=bool(project.target),
        metadata=folder_metadata,
        project=project.folder,
    )
    # The build that was asked for before gives way to one that the files ask for now.
    own = backend_for(given.backend or (None if hints.backend or project.backend else asked.backend), hints)
    inputs = inputs_of(request, asked, project, own, path.absolute().parent)
    backend, findings = backend_for(own or project.backend, hints), [*findings, *request.remarks]
    return Draft(path, old, asked, project, options, catalog, target, keeps, request, hints, backend, inputs, findings)


def _stated(project: Project, options: Options, catalog: Catalog) -> tuple[Target, list[Finding]]:
    try:
        return stated_target(options, catalog)
    except WheelfitError as error:
        raise bad_input(
            f"{project.folder / 'pyproject.toml'}: tool.wheelfit.targets.{project.target}: {error}"
        ) from None


def _found(old: Lock | None, options: Options, catalog: Catalog) -> tuple[Target, list[Finding]]:
    """Find the target that the command means. A lock keeps its named GPUs, until the command names others."""
    target, findings = any_target(options, catalog)
    if old and old.target.driver.named and not (options.gpus or options.targets or options.driver):
        return replace(target, driver=old.target.driver), findings
    has_hardware = target.environment or target.driver.named or options.driver
    return target if has_hardware else replace(target, driver=Driver()), findings


def _kept(old: Lock, options: Options, catalog: Catalog) -> tuple[Target, list[Finding]]:
    """Keep the earlier lock's target. This environment stands for it if it is alike; if not, a warning says so."""
    kept = with_machines(replace(old.target, torch=None) if old.chose_torch else old.target, None, options)
    if old.described and not options.python:
        return kept, []
    here, findings = _found(old, options, catalog)
    other_torch = old.torch_difference(here.torch) if old.target.torch or TORCH in old.requires else None
    if reasons := [*old.differences(here), *filter(None, [other_torch])]:
        message = f"{old.path} keeps its target, which this environment is not: {'; '.join(reasons)}."
        return kept, [warning(Cause.LOCK_MISMATCH, message, fix="To lock for this one in its place, add --retarget.")]
    if old.described:
        return kept, []
    return replace(here, python=old.target.python, glibc=old.target.glibc, macos=old.target.macos), findings
