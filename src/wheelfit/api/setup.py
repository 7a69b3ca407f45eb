"""``wheelfit setup``."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from wheelfit.build.sources import Sources
from wheelfit.catalog.load import load_catalog
from wheelfit.check.devices import require_a_gpu
from wheelfit.check.settings import DEFAULT_TIMEOUT, CheckSettings
from wheelfit.findings import Cause, bad_input
from wheelfit.observer import Observer
from wheelfit.options import Options, PathLike
from wheelfit.planner.invocation import Invocation, flags
from wheelfit.planner.planner import Planner
from wheelfit.report import Report, reporting
from wheelfit.request.project import Project
from wheelfit.resolve.policy import Policy
from wheelfit.session.open import open_session
from wheelfit.setup import next_steps
from wheelfit.setup.place import Place, unbuilt, without_grants
from wheelfit.setup.proof import RepositoryProof
from wheelfit.setup.settle import Settling, described
from wheelfit.survey.survey import Survey
from wheelfit.transaction.opening import Opened, opened
from wheelfit.transaction.retry import install, rehearse
from wheelfit.transaction.run import Transaction


def set_up_repository(
    folder: PathLike = ".",
    options: Options | None = None,
    *,
    requirement_files: Sequence[PathLike] = (),
    constraint_files: Sequence[PathLike] = (),
    change_torch: bool = False,
    torch_backend: str | None = None,
    build: bool = False,
    jobs: int | None = None,
    upgrade: bool = False,
    force_reinstall: bool = False,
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
    """Make the repository in ``folder`` work: in the environment that is named, or else in a ``.venv`` there.

    ``extra["setup"]`` holds the ``choices``, and the commands to ``activate`` and to ``lock`` it. The other parameters
    are those of ``install_packages``.
    """
    given, observer, report, root = options or Options(), observer or Observer(), Report(), Path(folder)
    place = Place.of(root, given, venv)
    with reporting(report, given, place.venv), ExitStack() as stack:
        if not root.is_dir():
            raise bad_input(f"{folder} is not a folder.", "For a package, use wheelfit install.")
        settings = CheckSettings(wanted=check, require_gpu=require_gpu, timeout=timeout)
        policy = Policy(upgrade=upgrade, reinstall=force_reinstall, ignored=Cause.parse_all(ignore))
        options, report.findings = without_grants(Project.at(root), given)
        options = replace(options, refresh=options.refresh or upgrade)
        survey = Survey(root, load_catalog(options.indexes), options.skip, [*map(Path, requirement_files)])
        kept = flags(policy.ignored, upgrade=upgrade, build=build, require_gpu=require_gpu)
        kept += flags(break_system_packages=break_system_packages)
        on_torch = [*flags(change_torch=change_torch), *(["--torch-backend", torch_backend] if torch_backend else [])]
        names = [os.fspath(root)] if root != Path() else []
        argv = given.place_argv(venv)
        invocation = Invocation("setup", given, argv, names, requirement_files, constraint_files, kept, on_torch)
        observer.step(f"Reading {root.resolve().name}")
        settling = Settling(survey, options, invocation, policy, torch_backend, change_torch, observer)
        if not build and (refusal := unbuilt(survey, place)):
            report.findings.insert(0, invocation.completed(refusal))
            return report
        minor, refused = settling.python_and_torch(place.environment(), place.base_minor())
        report.include(refused)
        if not report.ok:
            return report
        options, report.extra = settling.options, {"setup": {"choices": settling.choices}}
        for choice in settling.choices:
            observer.message(choice)
        if python := place.python(minor, options, survey.catalog, dry_run, observer):
            opening = opened(
                replace(options, python=python),
                report,
                observer,
                venv=place.venv,
                dry_run=dry_run,
                break_system_packages=break_system_packages,
            )
            here = stack.enter_context(opening)
        else:
            here = Opened(options, report.about(described(options, minor, survey), []), None)
        problem, request = settling.problem(here.target)
        report.findings += request.remarks
        if not problem.requirements:
            raise bad_input(f"Nothing in {root} says what it needs.", "Name a file with -r, or use wheelfit install.")
        if here.access and require_gpu:
            require_a_gpu(here.access.target, keeps_torch=False)
        session = stack.enter_context(open_session(options, request.settings, survey.catalog, observer))
        sources = Sources(here.target, session, here.clones, may_compile=build)
        planner = Planner(problem, sources, invocation)
        if here.access is None:
            report.include(rehearse(planner, sources, jobs, makes_its_python=True))
            return report
        transaction = Transaction(here.access, session, sources.wheels, settings, keep_undo, RepositoryProof(survey))
        report.include(install(planner, sources, transaction, jobs))
        here.succeeded = report.ok
        if report.ok:
            lock = next_steps.locking(survey, options, invocation, request, report)
            report.extra["setup"].update(activate=next_steps.activation(here.live.environment), lock=lock)
    return report
