"""``wheelfit sync``."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from wheelfit.check.settings import DEFAULT_TIMEOUT, CheckSettings
from wheelfit.findings import Cause
from wheelfit.lock.choose import for_this_machine, lock_paths
from wheelfit.lock.model import DEFAULT_NAME
from wheelfit.lock.read import open_lock
from wheelfit.lock.sync import Syncing, review, sync
from wheelfit.lock.sync_plan import python_for
from wheelfit.observer import Observer
from wheelfit.options import Options, PathLike
from wheelfit.report import Report, reporting
from wheelfit.transaction.opening import opened


def sync_lock(
    file: PathLike = DEFAULT_NAME,
    options: Options | None = None,
    *,
    locked: bool = False,
    exact: bool = False,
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
    """Install what the lock ``file`` holds, and check it. Unless the report is ``ok``, nothing has changed.

    ``file`` may name one of the project's targets; by default, the lock for this machine is chosen. ``locked``
    refuses a stale lock, and ``exact`` removes what is not locked. The others are those of ``install_packages``.
    """
    options, observer, report = options or Options(), observer or Observer(), Report()
    with reporting(report, options, venv):
        settings = CheckSettings(wanted=check, require_gpu=require_gpu, timeout=timeout)
        how = Syncing(settings, Cause.parse_all(ignore), change_torch, keep_undo, exact)
        locks = [open_lock(path, options)[0] for path in lock_paths(file)]
        lock = for_this_machine(locks, options, venv, change_torch)
        report.extra = {"lock": {"path": str(lock.path), "written": False}}
        if file == DEFAULT_NAME and lock.path.name != DEFAULT_NAME:
            observer.message(f"Using {lock.path}, which is for {lock.target}")
        options = replace(options, python=options.python or python_for(lock, Path(venv))) if venv else options
        with opened(
            options, report, observer, venv=venv, dry_run=dry_run, break_system_packages=break_system_packages
        ) as here:
            # Another tool's lock is read anew, for the Python that it goes into.
            lock, catalog = open_lock(lock.path, here.options)
            logins, stale = review(lock, here.options, locked)
            report.findings += stale
            report.include(sync(lock, catalog, here, how, logins, observer))
            here.succeeded = report.ok
    return report
