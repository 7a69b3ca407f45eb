"""``wheelfit install``: resolve, install, check; and if a build fails its check, reverse it and try the next."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from wheelfit.build.sources import Sources, home_of_clones, wheels_for, with_names
from wheelfit.catalog.load import load_catalog
from wheelfit.catalog.requirements import TORCH
from wheelfit.check import judge
from wheelfit.check.devices import why_no_gpu
from wheelfit.findings import Cause, WheelfitError, bad_input
from wheelfit.install.pending import unfinished
from wheelfit.install.store import Store
from wheelfit.observer import Observer
from wheelfit.options import Options, PathLike
from wheelfit.planner.planner import Planner, TorchPolicy
from wheelfit.report import Rehearsed, Report, reporting
from wheelfit.resolve.candidates import Policy
from wheelfit.session.open import request_for, services
from wheelfit.session.targets import any_target, backend_of
from wheelfit.transaction.retry import Installation
from wheelfit.transaction.run import CheckSettings, open_for_writing, unless_managed
from wheelfit.transaction.venv import virtual_environment

if TYPE_CHECKING:
    pass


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
    timeout: float = judge.DEFAULT_TIMEOUT,
    venv: PathLike | None = None,
    ignore: Sequence[Cause | str] = (),
    keep_undo: bool = True,
    break_system_packages: bool = False,
    observer: Observer | None = None,
) -> Report:
    """Install what fits, and prove it. Unless the report is ``ok``, the environment is as it was."""
    options, observer, report = options or Options(), observer or Observer(), Report()
    done = False
    with reporting(report), ExitStack() as stack:
        if not (requirements or requirement_files or editables):
            raise bad_input("Name a package, as in: wheelfit install mmcv")
        options = replace(options, refresh=options.refresh or upgrade)
        proof = CheckSettings(check, require_gpu, timeout)
        ignored = Cause.parse_all(ignore)
        torch = TorchPolicy(change_torch, backend_of(torch_backend))
        catalog = load_catalog([Path(file) for file in options.indexes])
        place = [
            *(["--python", os.fspath(options.python)] if options.python else []),
            *(["--user"] if options.user else []),
        ]
        place += ["--venv", os.fspath(venv)] if venv else []
        if venv is not None:
            made = virtual_environment(Path(venv), options.python, dry_run, lambda: done, observer)
            options = replace(options, python=stack.enter_context(made))
        store: Store | WheelfitError | None = None
        if dry_run:
            target = any_target(options, catalog, report.findings)
            report.findings += [f.softened() for f in unfinished(target.environment)] if target.environment else []
        else:
            target, store = open_for_writing(options, stack, report.findings, observer)
        report.target = target
        request, hints = request_for(
            target, options, catalog, requirements, requirement_files, constraint_files, editables
        )
        report.findings += request.remarks
        if store and target.environment:
            store = unless_managed(
                store, target.environment, break_system_packages or request.settings.break_system_packages
            )
            stays = None if change_torch or TORCH in request.names else target.torch
            if require_gpu and (no_gpu := why_no_gpu(target.environment, stays, required=True)):
                raise WheelfitError(no_gpu)
            if any(catalog.package(name).known for name in request.names):
                proof = proof.begun(target, stack)
        session = stack.enter_context(services(options, request.settings, catalog, observer))
        sources = Sources(target, session, None if dry_run else home_of_clones(target))
        stack.callback(lambda: None if done else sources.discard_clones())
        wheels = wheels_for(target, session, sources)
        policy = Policy(upgrade=upgrade, reinstall=force_reinstall, no_deps=no_deps, ignored=ignored)
        fallback = None
        if build:
            from wheelfit.planner.builds import Fallback

            fallback = Fallback(target, request, hints, torch, session, report, ignored, jobs, dry_run)
            sources.compile = fallback.tree
        try:
            request = with_names(request, wheels)
            planner = Planner(target, request, hints, policy, torch, session, wheels)
            try:
                Installation(planner, request.names, store, report, proof, keep_undo, fallback).run()
            except WheelfitError as error:
                from wheelfit.planner.alternatives import Invocation, alternatives

                invocation = Invocation.of("install", options, requirement_files, constraint_files, place)
                report.alternatives = alternatives(planner, error.findings, invocation)
                raise
        except Rehearsed as rehearsal:
            report.extra = {"would_compile": str(rehearsal)}
        done = report.ok
    return report
