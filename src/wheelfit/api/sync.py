"""``wheelfit sync``."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from wheelfit.command import Command, written
from wheelfit.findings import Cause
from wheelfit.lock.choose import for_this_machine, lock_paths
from wheelfit.lock.model import DEFAULT_NAME
from wheelfit.lock.opening import open_lock, settings_beside
from wheelfit.lock.project_files import ProjectFiles
from wheelfit.lock.scope import Scope
from wheelfit.lock.selection import Selection
from wheelfit.lock.sync import install_lock, logins_in, read_inputs
from wheelfit.lock.sync_plan import python_for
from wheelfit.observer import Observer
from wheelfit.operation.workspace import Workspace, open_workspace
from wheelfit.options import DEFAULT_TIMEOUT, Options, PathLike
from wheelfit.report import Report, reporting
from wheelfit.request.project import Project


def sync_lock(
    file: PathLike = DEFAULT_NAME,
    options: Options | None = None,
    *,
    locked: bool = False,
    exact: bool = False,
    fix: bool = False,
    no_extras: Sequence[str] = (),
    no_groups: Sequence[str] = (),
    install_project: bool = True,
    change_torch: bool = False,
    dry_run: bool = False,
    check: bool = True,
    require_gpu: bool = False,
    timeout: float = DEFAULT_TIMEOUT,
    test: str | None = None,
    venv: PathLike | None = None,
    ignore: Sequence[Cause | str] = (),
    keep_undo: bool = True,
    break_system_packages: bool = False,
    observer: Observer | None = None,
) -> Report:
    """Install what the lock ``file`` holds, and check it. Unless the report is ``ok``, nothing has changed.

    ``file`` may name one of the project's targets; by default, the lock for this machine is chosen. ``locked``
    refuses a stale lock, and ``exact`` removes what is not locked. With ``fix``, a failed proof is followed by the
    retries of an install, and the lock is written again if one passes. The ``extras`` and ``groups`` of
    ``options`` are installed beside the lock's default ones, and ``no_extras`` and ``no_groups`` are left out. The
    project itself is installed too, if it is a package. The others are those of ``install_packages``.
    """
    own_options = {
        "--locked": locked,
        "--exact": exact,
        "--fix": fix,
        "--no-extra": no_extras,
        "--no-group": no_groups,
        "--no-install-project": not install_project,
    }
    command = Command(
        "sync",
        options or Options(),
        arguments=[] if file == DEFAULT_NAME else [os.fspath(file)],
        own_options=written(own_options),
        change_torch=change_torch,
        dry_run=dry_run,
        check=check,
        require_gpu=require_gpu,
        timeout=timeout,
        test=test,
        venv=venv,
        ignore=ignore,
        keep_undo=keep_undo,
        break_system_packages=break_system_packages,
    )
    report = Report()
    with reporting(report, command):
        project = Project.at()
        selection = Selection.of(command.options, no_extras, no_groups)
        locks = [open_lock(path, command.options, selection) for path in lock_paths(file, project)]
        lock = for_this_machine(locks, command.options, venv, change_torch)
        selection.require_in(lock)
        settings = settings_beside(lock, command, project, observer)
        report.extra = {"lock": {"path": str(lock.path), "written": False}}
        if file == DEFAULT_NAME and lock.path.name != DEFAULT_NAME:
            settings.observer.message(f"Using {lock.path}, which is for {lock.target}")
        if venv and not settings.options.python:
            settings = settings.with_options(python=python_for(lock, Path(venv)))
        with open_workspace(settings) as here:
            report.about(here.target, [*settings.findings, *here.findings])
            _sync(
                lock.path, here, report, Scope(selection, project=install_project, exact=exact), locked=locked, fix=fix
            )
    return report


def _sync(path: Path, here: Workspace, report: Report, scope: Scope, *, locked: bool, fix: bool) -> None:
    files = ProjectFiles(report)
    files.note([path])
    # It is read anew, as another tool's lock is read for the Python that it goes into.
    lock = open_lock(path, here.settings.options, scope.selection)
    spec, stale = read_inputs(lock, here.settings, must_be_fresh=locked)
    report.findings += stale
    result, verdict = install_lock(lock, here.settings, here, logins_in(spec), scope)
    if spec and (verdict.clues or verdict.blamed) and not result.ok:
        from wheelfit.lock.relock import advise_a_fix, fix_lock  # slow to load

        if fix:
            result = fix_lock(here, spec, (result, verdict), files, scope)
        else:
            result = advise_a_fix(here, spec, (result, verdict), scope)
    here.succeeded = result.ok
    report.include(result)
