"""``wheelfit sync``: install exactly what a lock holds, and prove it."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from wheelfit.build.sources import Sources, home_of_clones, wheels_for
from wheelfit.catalog.requirements import parse_declared
from wheelfit.check import judge
from wheelfit.check.devices import why_no_gpu
from wheelfit.findings import Cause, WheelfitError
from wheelfit.install.store import Store
from wheelfit.lock.model import DEFAULT_NAME
from wheelfit.lock.read import open_lock
from wheelfit.lock.sync_plan import SyncPlanner, locked_file, python_for
from wheelfit.observer import Observer
from wheelfit.options import Options, PathLike
from wheelfit.report import Report, reporting
from wheelfit.resolve.candidates import Policy
from wheelfit.session.open import request_for, services
from wheelfit.session.targets import local_target
from wheelfit.transaction.run import CheckSettings, Transaction, open_for_writing, unless_managed
from wheelfit.transaction.venv import virtual_environment


def sync_lock(
    file: PathLike = DEFAULT_NAME,
    options: Options | None = None,
    *,
    change_torch: bool = False,
    dry_run: bool = False,
    check: bool = True,
    require_gpu: bool = False,
    timeout: float = judge.DEFAULT_TIMEOUT,
    venv: PathLike | None = None,
    ignore: Sequence[Cause | str] = (),
    keep_undo: bool = True,
    break_system_packages: bool = False,
    observer: Observer | None = None,
) -> Report:
    """Nothing is resolved, and nothing unlisted is removed. Unless the report is ``ok``, nothing has changed."""
    options, observer, report, done = options or Options(), observer or Observer(), Report(), False
    with reporting(report), ExitStack() as stack:
        proof, ignored = CheckSettings(check, require_gpu, timeout), Cause.parse_all(ignore)
        if venv is not None:
            base = options.python or python_for(open_lock(file, options)[0], Path(venv))
            made = virtual_environment(Path(venv), base, dry_run, lambda: done, observer)
            options = replace(options, python=stack.enter_context(made))
        lock, catalog = open_lock(file, options)
        store: Store | WheelfitError | None = None
        if dry_run:
            target = local_target(options, report.findings)[0]
        else:
            target, store = open_for_writing(options, stack, report.findings, observer)
        assert target.environment
        report.target, settings = target, request_for(target, options, catalog, ())[0].settings
        session = stack.enter_context(services(options, settings, catalog, observer))
        tools = {url: list(map(locked_file, p.build_files)) for p in lock.packages for url in (p.url, p.pip_url)}
        sources = Sources(target, session, None if dry_run else home_of_clones(target), tools)
        stack.callback(lambda: None if done else sources.discard_clones())
        named = frozenset(r.name for r in map(parse_declared, lock.inputs.expanded) if r)
        sync = SyncPlanner(lock, target, session, wheels_for(target, session, sources), Policy(named, ignored=ignored))
        proof = proof if dry_run or not lock.target.torch else proof.begun(target, stack)
        plan = sync.plan(change_torch, report)
        if require_gpu and not dry_run and (no_gpu := why_no_gpu(target.environment, sync.target.torch, True)):
            raise WheelfitError(no_gpu)
        job = Transaction(plan, sync.target, sync.policy, session, sync.wheels, report)
        job.announce()
        if store is not None:
            store = unless_managed(store, target.environment, break_system_packages or settings.break_system_packages)
            verdict = job.carry_out(store, proof, keep_undo)
            report.findings += verdict.findings
        report.findings += job.findings if report.ok else []
        done = report.ok
    return report
