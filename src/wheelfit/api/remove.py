"""``wheelfit remove``."""

from __future__ import annotations

from collections.abc import Sequence

from wheelfit.catalog.sections import Section, sections_named
from wheelfit.command import Command, written
from wheelfit.findings import Cause, Fix, bad_input
from wheelfit.lock.editing import edit_and_sync
from wheelfit.lock.project_files import ProjectFiles, require_here
from wheelfit.lock.pyproject import PYPROJECT
from wheelfit.lock.remove_edit import package_names, without_requirements
from wheelfit.lock.spec import ProjectEdit
from wheelfit.observer import Observer
from wheelfit.options import DEFAULT_TIMEOUT, Options, PathLike, as_list
from wheelfit.report import Report, reporting
from wheelfit.session.settings import Settings


def remove_requirements(
    packages: Sequence[str] | str,
    options: Options | None = None,
    *,
    extra: str | None = None,
    group: str | None = None,
    install_project: bool = True,
    torch_backend: str | None = None,
    build: bool = False,
    jobs: int | None = None,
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
    """Remove packages from the ``pyproject.toml`` here, or from an ``extra`` or ``group`` of it; then lock and sync.

    What only they brought is uninstalled. Unless the report is ``ok``, no file and no package has changed. The others
    are those of ``install_packages``.
    """
    command = Command(
        "remove",
        options or Options(),
        arguments=as_list(packages),
        own_options=written({"--extra": extra, "--group": group, "--no-install-project": not install_project}),
        torch_backend=torch_backend,
        build=build,
        jobs=jobs,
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
        if not packages:
            raise bad_input("Name a package, as in: wheelfit remove mmcv")
        if extra and group:
            raise bad_input("Give at most one of --extra and --group.")
        names = package_names(as_list(packages))
        section = next(iter(sections_named([extra or None], [group or None])), Section())
        require_here(PYPROJECT, Fix("To uninstall without a project, use pip or uv."))
        files = ProjectFiles(report)
        files.note([PYPROJECT])
        edit = ProjectEdit(PYPROJECT, without_requirements(PYPROJECT, names, section), removed=frozenset(names))
        edit_and_sync(edit, Settings.read(command, observer), files, report, install_project)
    return report
