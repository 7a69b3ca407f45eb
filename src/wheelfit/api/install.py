"""``wheelfit install``."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from wheelfit.build.metadata import folder_metadata
from wheelfit.command import Command
from wheelfit.findings import Cause, bad_input
from wheelfit.observer import Observer
from wheelfit.operation.workspace import Workspace, open_workspace
from wheelfit.options import DEFAULT_TIMEOUT, Options, PathLike, as_list
from wheelfit.planner.problem import Problem
from wheelfit.report import Report, reporting
from wheelfit.request.freeze import advising
from wheelfit.session.requests import request_for
from wheelfit.session.settings import Settings, settings_for


def install_packages(
    requirements: Sequence[str] | str = (),
    options: Options | None = None,
    *,
    requirement_files: Sequence[PathLike] = (),
    constraint_files: Sequence[PathLike] = (),
    editables: Sequence[PathLike] = (),
    change_torch: bool = False,
    torch_backend: str | None = None,
    build: bool = False,
    jobs: int | None = None,
    upgrade: bool = False,
    force_reinstall: bool = False,
    no_deps: bool = False,
    python_headers: bool = False,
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
    """Install what fits, and check it. Unless the report is ``ok``, the environment is as it was.

    ``requirements`` are written as for pip. ``requirement_files``, ``constraint_files`` and ``editables`` are ``-r``,
    ``-c`` and ``-e``. ``check`` and ``keep_undo`` are the opposites of ``--no-check`` and ``--no-undo``.
    ``timeout`` is ``--check-timeout``. ``observer`` receives progress. Each of the others is the option of its name.
    """
    command = Command(
        "install",
        options or Options(),
        arguments=as_list(requirements),
        requirement_files=requirement_files,
        constraint_files=constraint_files,
        editables=editables,
        torch_backend=torch_backend,
        build=build,
        jobs=jobs,
        upgrade=upgrade,
        force_reinstall=force_reinstall,
        no_deps=no_deps,
        python_headers=python_headers,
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
        if not (requirements or requirement_files or editables or python_headers):
            raise bad_input("Name a package, as in: wheelfit install mmcv")
        settings = Settings.read(command, observer)
        with open_workspace(settings, may_describe=True) as here:
            report.about(here.target, [*settings.findings, *here.findings])
            request, hints = request_for(here.settings, here.target, _with_headers(here), metadata=folder_metadata)
            report.findings += request.remarks
            problem = Problem.of(here.settings, here.target, request, hints)
            here.require_gpu(keeps_torch=not (change_torch or problem.on_torch))
            if any(settings.catalog.package(name).known for name in request.names):
                here.preload_torch()
            report.include(here.install(problem, here.open_session(request.settings)))
            report.findings = advising(report.findings, request.if_refused)
    return report


def _with_headers(here: Workspace) -> Command:
    """Return the command with the wheel of Python's headers among its arguments, if it asks for that."""
    given = here.settings.command
    if not given.python_headers:
        return given
    from wheelfit.setup.headers import header_wheels

    session = here.open_session(settings_for(here.target, here.settings.options))
    return replace(given, arguments=[*given.arguments, *header_wheels(here.target, session, given.dry_run)])
