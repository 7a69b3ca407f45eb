"""``wheelfit add``."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from wheelfit.check.settings import DEFAULT_TIMEOUT, CheckSettings
from wheelfit.findings import Cause, bad_input
from wheelfit.lock import pyproject
from wheelfit.lock.add_edit import with_requirements
from wheelfit.lock.choose import for_this_machine
from wheelfit.lock.create import Relocking
from wheelfit.lock.draft import drafts_with
from wheelfit.lock.project_files import ProjectFiles
from wheelfit.lock.pyproject import PYPROJECT
from wheelfit.lock.sync import Syncing, sync
from wheelfit.lock.update import make_locks, save_all
from wheelfit.observer import Observer
from wheelfit.options import Options, PathLike, as_list
from wheelfit.report import Report, reporting
from wheelfit.transaction.opening import opened


def add_requirements(
    requirements: Sequence[str] | str,
    options: Options | None = None,
    *,
    extra: str | None = None,
    group: str | None = None,
    build: bool = False,
    change_torch: bool = False,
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
    """Add requirements to the ``pyproject.toml`` here, or to an ``extra`` or ``group`` of it; then lock and sync.

    Unless the report is ``ok``, no file and no package has changed. The others are those of ``install_packages``.
    """
    options, observer, report = options or Options(), observer or Observer(), Report()
    with reporting(report, options, venv):
        if not requirements or (extra and group):
            raise bad_input("Name a package, and at most one of --extra and --group, as in: wheelfit add mmcv")
        settings = CheckSettings(wanted=check, require_gpu=require_gpu, timeout=timeout)
        how = Syncing(settings, Cause.parse_all(ignore), change_torch, keep_undo)
        files = ProjectFiles(report)
        files.note([PYPROJECT])
        text = with_requirements(PYPROJECT, as_list(requirements), extra, group)
        with opened(
            options, report, observer, venv=venv, dry_run=dry_run, break_system_packages=break_system_packages
        ) as here:
            wanted = drafts_with(PYPROJECT, text, here.options, extra, group)
            files.note(draft.path for draft in wanted)
            made, refusal = make_locks(wanted, Relocking(ignored=how.ignored, build=build and not dry_run), observer)
            report.include(replace(refusal, findings=[*refusal.findings, *(f for d in wanted for f in d.findings)]))
            if made:
                lock = for_this_machine([lock for lock, _ in made], here.options, None, change_torch)
                draft = next(draft for draft in wanted if draft.path == lock.path)
                with files.restored_unless(lambda: here.succeeded):
                    saved = Report()
                    if not dry_run:
                        with files.writing():
                            saved = save_all(made)
                            pyproject.store(PYPROJECT, text)
                    report.include(sync(lock, draft.catalog, here, how, draft.request.settings.logins, observer))
                    here.succeeded = report.ok
                report.include(Report(findings=saved.findings, extra=saved.extra) if report.ok else Report())
    return report
