"""What ``add`` and ``remove`` share: from an edit of ``pyproject.toml`` to the locks and the environment."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from wheelfit.catalog.sections import Section, sections_named
from wheelfit.findings import Cause, Finding, note
from wheelfit.lock.choose import for_this_machine
from wheelfit.lock.leftovers import Removal
from wheelfit.lock.model import DEFAULT_NAME, Lock
from wheelfit.lock.project_files import ProjectFiles
from wheelfit.lock.relock import lock_and_install
from wheelfit.lock.scope import Scope
from wheelfit.lock.selection import Selection
from wheelfit.lock.spec import LockSpec, ProjectEdit, spec_after
from wheelfit.operation.workspace import open_workspace
from wheelfit.report import Report
from wheelfit.session.settings import Settings
from wheelfit.text import listed


def edit_and_sync(
    edit: ProjectEdit, settings: Settings, files: ProjectFiles, report: Report, install_project: bool
) -> None:
    """Make the edit, lock every target and sync this machine's; or change nothing. The outcome goes into ``report``."""
    with open_workspace(settings) as here:
        report.about(here.target, here.findings)
        specs, remarks = _specs(edit, here.settings)
        for spec in specs:
            files.note([spec.path])
            report.findings += spec.findings
        removal = None
        if edit.removed:
            removal = Removal(edit.removed, {spec.path: spec.old for spec in specs if spec.old})
        scope = Scope(Selection(), edit.added, install_project, removal=removal)
        report.include(lock_and_install(here, specs, files, {edit.file: edit.text}, scope))
    if report.ok:
        report.findings += remarks


def _specs(edit: ProjectEdit, settings: Settings) -> tuple[list[LockSpec], list[Finding]]:
    """Return the spec of each lock, and a note if an addition goes only to other machines.

    An extra or a group stays with the targets that have it. One that none has is given to this machine's.
    """
    if not settings.project.locks:
        return [spec_after(edit, settings, Path(DEFAULT_NAME), settings.project)], []
    as_they_are = replace(edit, added=frozenset())
    specs = [spec_after(as_they_are, settings, path, table) for path, table in settings.project.locks.items()]
    if not edit.added:
        return specs, []
    [section] = edit.added
    own = _position_of_this_machine(specs, settings)
    having = [spec for spec in specs if _has(spec, section)]
    if not having:
        specs[own] = spec_after(edit, settings, specs[own].path, settings.project.locks[specs[own].path])
    elif not _has(specs[own], section):
        message = f"Only {listed(spec.path for spec in having)} has the {section}, so none of it was installed here."
        fix = f"To have it, add it to {section.kind} in [tool.wheelfit.targets.{specs[own].target_name}], and lock."
        return specs, [note(Cause.LEFT_OUT, message, fix=fix)]
    return specs, []


def _has(spec: LockSpec, section: Section) -> bool:
    options = spec.settings.options
    return section in sections_named(options.extras, options.groups)


def _position_of_this_machine(specs: Sequence[LockSpec], settings: Settings) -> int:
    locks = [spec.old or Lock(spec.path, spec.target, ()) for spec in specs]
    return locks.index(for_this_machine(locks, settings.options, None, settings.command.change_torch))
