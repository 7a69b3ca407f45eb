"""All that one lock is made from: the command, the project, the earlier lock and the target. No index is asked."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

from wheelfit.build.metadata import folder_metadata
from wheelfit.catalog.requirements import TORCH
from wheelfit.catalog.sections import Section
from wheelfit.command import Command
from wheelfit.findings import Cause, Finding, WheelfitError, bad_input, warning
from wheelfit.lock import remembered
from wheelfit.lock.declared import DeclaredProject
from wheelfit.lock.inputs import inputs_of
from wheelfit.lock.model import DEFAULT_NAME, Inputs, Lock
from wheelfit.lock.offered import Extent, Reach, with_sections_to_lock
from wheelfit.lock.opening import earlier_lock
from wheelfit.observer import Observer
from wheelfit.options import PathLike
from wheelfit.request.hints import BuildHints, backend_for
from wheelfit.request.project import Project
from wheelfit.request.read import Request, is_project_file
from wheelfit.session.requests import request_for
from wheelfit.session.settings import Settings
from wheelfit.session.targets import any_target, stated_target, with_machines
from wheelfit.target.model import Driver, Target

_AS_BEFORE = Reach(Extent.EARLIER)


@dataclass(frozen=True)
class LockSpec:
    path: Path
    old: Lock | None
    settings: Settings
    """Its command is completed with what the earlier lock remembers."""
    target: Target
    keeps_target: bool
    """Whether that is the earlier lock's."""
    request: Request
    hints: BuildHints
    backend: str | None
    inputs: Inputs
    findings: list[Finding]

    @property
    def target_name(self) -> str | None:
        """The name under which the project states the target, if it does."""
        return self.settings.project.target

    @property
    def folder(self) -> Path:
        return self.path.absolute().parent


@dataclass(frozen=True)
class ProjectEdit:
    """What ``add`` or ``remove`` is about to make of a ``pyproject.toml``."""

    file: Path
    text: str
    added: frozenset[Section] = frozenset()
    """The extra or group that ``add`` writes to, if a lock is to gain that."""
    removed: frozenset[str] = frozenset()
    """The packages that ``remove`` takes out."""


def lock_specs(
    command: Command,
    output: PathLike | None,
    observer: Observer | None,
    check: bool = False,
    retarget: bool = False,
    reach: Reach = _AS_BEFORE,
) -> list[LockSpec]:
    """Return the spec of the lock ``output``; with none named, one for each stated target, or ``pylock.toml``."""
    path = Path(output or DEFAULT_NAME)
    named = [Path(file).parent for file in (*command.arguments, *command.requirement_files) if is_project_file(file)]
    project = Project.at(next(iter(named), path.parent))
    describes = command.options.describes or command.options.names_hardware
    tables = project.locks
    if output is not None or describes or not tables:
        tables = {path: project.for_lock(path)}
        if tables[path].target and describes:
            raise bad_input(f"{path} is for the target {tables[path].target} of pyproject.toml. Describe that there.")
    reach = _reach_for(command, project, reach)
    return [
        spec_of(path, earlier_lock(path, command.options, check), command, table, observer, retarget, reach)
        for path, table in tables.items()
    ]


def _reach_for(command: Command, project: Project, reach: Reach) -> Reach:
    """Narrow the reach where the user has said which sections there are: with the files, or target by target."""
    if (command.options.extras or command.options.groups) and (command.arguments or command.requirement_files):
        return Reach(Extent.NONE)
    if any(table.values.get("extra") or table.values.get("group") for table in project.targets.values()):
        return _AS_BEFORE
    return reach


def spec_after(edit: ProjectEdit, settings: Settings, path: Path, table: Project) -> LockSpec:
    """Return the spec of one of the project's locks, as if the edit had been made. ``settings`` are the command's."""
    given = replace(settings.command, verb="lock", arguments=(), own_options=(), venv=None)
    given = given.with_options(python=settings.options.python)
    reach = Reach(Extent.DEFAULT_GROUPS)
    if table.target:  # these name the machine to install on, and the targets name their own
        given = given.with_options(gpus=(), driver=None, targets=())
        reach = _AS_BEFORE
    old = earlier_lock(path, given.options, False)
    command = _also_reading(remembered.with_requirements(given, old), edit.file)
    return _spec(path, old, command, given.torch_backend, table, settings.observer, reach=reach, edit=edit)


def _also_reading(command: Command, file: Path) -> Command:
    if any(Path(name).resolve() == file.resolve() for name in command.requirement_files):
        return command
    return replace(command, requirement_files=[*command.requirement_files, file])


def spec_of(
    path: Path,
    old: Lock | None,
    given: Command,
    project: Project,
    observer: Observer | None,
    retarget: bool = False,
    reach: Reach = _AS_BEFORE,
) -> LockSpec:
    """Return the spec of one lock, which takes the place of ``old``."""
    command = remembered.with_requirements(given, old)
    return _spec(path, old, command, given.torch_backend, project, observer, retarget, reach)


def _spec(
    path: Path,
    old: Lock | None,
    command: Command,
    typed_backend: str | None,
    project: Project,
    observer: Observer | None,
    retarget: bool = False,
    reach: Reach = _AS_BEFORE,
    edit: ProjectEdit | None = None,
) -> LockSpec:
    edited = {edit.file: edit.text} if edit else {}
    settings = Settings.of(remembered.with_indexes_and_dates(command, old, project), project, observer)
    declared = DeclaredProject.among(command.requirement_files, edited)
    settings, held = with_sections_to_lock(settings, edit.added if edit else frozenset(), declared, old, reach)
    keeps_target = old is not None and not retarget and _may_keep_target(old, settings)
    target, findings = _target(old, keeps_target, settings)
    request, hints = request_for(settings, target, metadata=folder_metadata, edited=edited)
    # A build that the files ask for now comes before one that the earlier lock remembers.
    is_in_files = hints.backend or project.backend
    recorded = backend_for(typed_backend if is_in_files else command.torch_backend, hints)
    inputs = inputs_of(request, settings, recorded, path.absolute().parent, held)
    backend = backend_for(recorded or project.backend, hints)
    findings = [*settings.findings, *findings, *request.remarks]
    return LockSpec(path, old, settings, target, keeps_target, request, hints, backend, inputs, findings)


def _may_keep_target(old: Lock, settings: Settings) -> bool:
    return old.is_ours and not (settings.project.target or settings.options.describes or settings.options.targets)


def _target(old: Lock | None, keeps_target: bool, settings: Settings) -> tuple[Target, list[Finding]]:
    if settings.project.target:
        return _stated(settings)
    if old and keeps_target:
        return _kept(old, settings)
    return _found(old, settings)


def _stated(settings: Settings) -> tuple[Target, list[Finding]]:
    try:
        return stated_target(settings.options, settings.catalog)
    except WheelfitError as error:
        file = settings.project.folder / "pyproject.toml"
        raise bad_input(f"{file}: tool.wheelfit.targets.{settings.project.target}: {error}") from None


def _found(old: Lock | None, settings: Settings) -> tuple[Target, list[Finding]]:
    """Return the target that the command means. A lock keeps its named GPUs, until the command names others."""
    options = settings.options
    target, findings = any_target(options, settings.catalog)
    if old and old.target.driver.named and not options.names_hardware:
        return replace(target, driver=old.target.driver), findings
    if target.environment or target.driver.named or options.driver:
        return target, findings
    return replace(target, driver=Driver()), findings


def _kept(old: Lock, settings: Settings) -> tuple[Target, list[Finding]]:
    """Return the earlier lock's target. This environment stands for it if it is alike; if not, a warning says so."""
    kept = replace(old.target, torch=None) if old.chose_torch else old.target
    kept = with_machines(kept, None, settings.options)
    if old.described and not settings.options.python:
        return kept, []
    here, findings = _found(old, settings)
    if reasons := _differences(old, here):
        message = f"{old.path} keeps its target, which this environment is not: {'; '.join(reasons)}."
        return kept, [warning(Cause.LOCK_MISMATCH, message, fix="To lock for this one in its place, add --retarget.")]
    if old.described:
        return kept, []
    return replace(here, python=old.target.python, glibc=old.target.glibc, macos=old.target.macos), findings


def _differences(old: Lock, here: Target) -> list[str]:
    reasons = old.differences(here)
    has_a_torch = old.target.torch or TORCH in old.requires
    if has_a_torch and (other_torch := old.torch_difference(here.torch)):
        reasons.append(other_torch)
    return reasons
