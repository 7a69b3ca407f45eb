"""``wheelfit sync``."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from wheelfit.build.sources import Sources, home_of_clones
from wheelfit.catalog.requirements import parse_declared
from wheelfit.check.devices import require_a_gpu
from wheelfit.check.settings import DEFAULT_TIMEOUT, CheckSettings
from wheelfit.findings import Cause
from wheelfit.lock.model import DEFAULT_NAME
from wheelfit.lock.read import open_lock
from wheelfit.lock.sync_plan import SyncPlanner, locked_file, python_for
from wheelfit.observer import Observer
from wheelfit.options import Options, PathLike
from wheelfit.report import Report, reporting
from wheelfit.resolve.candidates import Policy
from wheelfit.session.open import open_session, settings_for
from wheelfit.session.targets import local_target
from wheelfit.transaction.access import open_for_writing
from wheelfit.transaction.run import Transaction, preview
from wheelfit.transaction.venv import virtual_environment


def sync_lock(
    file: PathLike = DEFAULT_NAME,
    options: Options | None = None,
    *,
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
    """Install exactly what the lock ``file`` holds, and check it. Nothing is resolved, and nothing else is removed.

    The other parameters are those of ``install_packages``. Unless the report is ``ok``, nothing has changed.
    """
    options, observer, report, done = options or Options(), observer or Observer(), Report(), False
    with reporting(report, options, venv), ExitStack() as stack:
        settings, ignored = (
            CheckSettings(wanted=check, require_gpu=require_gpu, timeout=timeout),
            Cause.parse_all(ignore),
        )
        if venv is not None:
            base = options.python or python_for(open_lock(file, options)[0], Path(venv))
            made = virtual_environment(Path(venv), base, dry_run, lambda: done, observer)
            options = replace(options, python=stack.enter_context(made))
        lock, catalog = open_lock(file, options)
        access = None if dry_run else stack.enter_context(open_for_writing(options, observer, break_system_packages))
        target = report.about(access.target, access.findings) if access else report.about(*local_target(options))
        session = stack.enter_context(open_session(options, settings_for(target, options), catalog, observer))
        build_files = {url: [*map(locked_file, p.build_files)] for p in lock.packages for url in (p.url, p.pip_url)}
        clones = stack.enter_context(home_of_clones(target, lambda: done)) if access else None
        wheels = Sources(target, session, clones, build_files).wheels
        named = frozenset(r.name for r in map(parse_declared, lock.inputs.expanded) if r)
        settings = settings.begun(target, stack) if access and lock.target.torch else settings
        plan = SyncPlanner(lock, target, session, wheels, Policy(named, ignored=ignored)).plan(change_torch)
        if access and require_gpu:
            require_a_gpu(replace(target, torch=plan.target.torch))
        if access:
            report.include(Transaction(access, session, wheels, settings, keep_undo).carry_out(plan)[0])
        else:
            report.include(preview(plan, wheels, observer))
        done = report.ok
    return report
