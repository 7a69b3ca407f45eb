"""``wheelfit install``."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace

from wheelfit.build.metadata import folder_metadata
from wheelfit.build.sources import Sources
from wheelfit.catalog.load import load_catalog
from wheelfit.check.devices import require_a_gpu
from wheelfit.check.settings import DEFAULT_TIMEOUT, CheckSettings
from wheelfit.findings import Cause, bad_input
from wheelfit.observer import Observer
from wheelfit.options import Options, PathLike, as_list
from wheelfit.planner.invocation import Invocation, flags
from wheelfit.planner.planner import Planner
from wheelfit.planner.problem import Problem
from wheelfit.report import Report, reporting
from wheelfit.request.freeze import advising
from wheelfit.request.hints import backend_for
from wheelfit.request.project import Project
from wheelfit.resolve.policy import Policy
from wheelfit.session.open import open_session, request_for
from wheelfit.transaction.opening import opened
from wheelfit.transaction.retry import install, rehearse
from wheelfit.transaction.run import Transaction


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
    dry_run: bool = False,
    check: bool = True,
    require_gpu: bool = False,
    timeout: float = DEFAULT_TIMEOUT,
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
    options, observer, report = options or Options(), observer or Observer(), Report()
    with reporting(report, options, venv), ExitStack() as stack:
        if not (requirements or requirement_files or editables):
            raise bad_input("Name a package, as in: wheelfit install mmcv")
        settings = CheckSettings(wanted=check, require_gpu=require_gpu, timeout=timeout)
        policy = Policy(upgrade=upgrade, reinstall=force_reinstall, no_deps=no_deps, ignored=Cause.parse_all(ignore))
        project, given = Project.at(), options
        options, build = project.options(options), build or project.build
        catalog = load_catalog(options.indexes)
        invocation = Invocation(
            "install",
            given,
            options.place_argv(venv),
            [*as_list(requirements), *(word for path in editables for word in ("-e", os.fspath(path)))],
            requirement_files,
            constraint_files,
            flags(
                policy.ignored,
                upgrade=upgrade,
                no_deps=no_deps,
                build=build,
                require_gpu=require_gpu,
                break_system_packages=break_system_packages,
            ),
            [*flags(change_torch=change_torch), *(["--torch-backend", torch_backend] if torch_backend else [])],
        )
        options = replace(options, refresh=options.refresh or upgrade)
        here = stack.enter_context(
            opened(
                options,
                report,
                observer,
                venv=venv,
                dry_run=dry_run,
                break_system_packages=break_system_packages,
                described_by=catalog,
            )
        )
        options, target, access = here.options, here.target, here.access
        request, hints = request_for(
            target,
            options,
            catalog,
            requirements,
            requirement_files,
            constraint_files,
            editables,
            metadata=folder_metadata,
        )
        report.findings += request.remarks
        backend = backend_for(torch_backend or project.backend, hints)
        problem = Problem(
            target,
            catalog,
            tuple(request.requirements),
            tuple(request.constraints),
            replace(policy, overrides=request.overrides),
            hints,
            change_torch,
            backend,
        )
        if access and require_gpu:
            require_a_gpu(access.target, keeps_torch=not (change_torch or problem.on_torch))
        if access and any(catalog.package(name).known for name in request.names):
            settings = settings.begun(access.target, stack)
        session = stack.enter_context(open_session(options, request.settings, catalog, observer))
        sources = Sources(target, session, here.clones, may_compile=build)
        planner = Planner(problem, sources, invocation)
        if access:
            transaction = Transaction(access, session, sources.wheels, settings, keep_undo)
            report.include(install(planner, sources, transaction, jobs))
        else:
            report.include(rehearse(planner, sources, jobs))
        report.findings = advising(report.findings, request.if_refused)
        here.succeeded = report.ok
    return report
