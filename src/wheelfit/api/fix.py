"""``wheelfit check --fix``."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from packaging.utils import canonicalize_name

from wheelfit.catalog.requirements import Origin, Requirement
from wheelfit.check.devices import require_a_gpu
from wheelfit.check.diagnose import diagnose, installed_name
from wheelfit.command import Command
from wheelfit.findings import Cause
from wheelfit.fit.gather import Fitting
from wheelfit.observer import Observer
from wheelfit.operation.repair import on_their_own_indexes, repair_problem, repair_report
from wheelfit.operation.workspace import Workspace, add_test_to, open_workspace
from wheelfit.options import DEFAULT_TIMEOUT, Options, as_list
from wheelfit.planner.problem import Problem
from wheelfit.report import Report, StepKind, reporting, shareable
from wheelfit.session.requests import request_for
from wheelfit.session.settings import Settings
from wheelfit.session.targets import local_target, require_finished
from wheelfit.target.model import LiveTarget


def fix_packages(
    packages: Sequence[str] | str = (),
    options: Options | None = None,
    *,
    change_torch: bool = False,
    build: bool = False,
    dry_run: bool = False,
    require_gpu: bool = False,
    timeout: float = DEFAULT_TIMEOUT,
    test: str | None = None,
    repeat: int = 1,
    ignore: Sequence[Cause | str] = (),
    break_system_packages: bool = False,
    observer: Observer | None = None,
) -> Report:
    """Check, fix in one transaction what an install can fix, and report what is left. ``undo`` reverses it.

    The parameters are those of ``check_packages`` and ``install_packages``.
    """
    command = Command(
        "check",
        options or Options(),
        arguments=as_list(packages),
        own_options=["--fix"],
        change_torch=change_torch,
        build=build,
        dry_run=dry_run,
        require_gpu=require_gpu,
        timeout=timeout,
        test=test,
        repeat=repeat,
        ignore=ignore,
        break_system_packages=break_system_packages,
    )
    report = Report()
    with reporting(report, command), open_workspace(Settings.read(command, observer)) as here:
        require_finished(report.about(here.target, here.findings))
        if require_gpu:
            require_a_gpu(here.live, keeps_torch=not change_torch)
        report.include(_fix(here, as_list(packages)))
    return shareable(report)


def _fix(here: Workspace, names: list[str]) -> Report:
    settings = here.settings
    request, hints = request_for(settings, here.target, Command("install"))
    session = here.open_session(on_their_own_indexes(request.settings, here.target, settings.catalog))

    def check(target: LiveTarget, names: list[str], may_be_empty: bool = False) -> Report:
        fitting = Fitting(target, settings.catalog, session.cache, here.check.require_gpu)
        return diagnose(target, names, fitting, here.check, settings.ignored, settings.observer, may_be_empty)

    before = check(here.live, names, may_be_empty=bool(here.check.test))
    named = [installed_name(name, here.target, settings.catalog) for name in names]
    problem = repair_problem(Problem.of(settings, here.target, request, hints), before, named, settings.build)
    if before.ok:
        problem = _with_failed_test(problem, here, before)
    if not problem.requirements:
        return before
    change = here.install(problem, session)
    if not change.changed:
        return repair_report(before, change, before)
    removed = {package.name for package in change.packages if package.action == "remove"}
    left = [name for name in names if canonicalize_name(name) not in removed]
    after = check(local_target(settings.options)[0], left, may_be_empty=True)
    after.checks += [result for result in change.checks if result.kind is StepKind.TEST]
    return repair_report(before, change, after)


def _with_failed_test(problem: Problem, here: Workspace, report: Report) -> Problem:
    """Add the outcome of the user's test to ``report``. Return the problem with the packages that it implicates."""
    test = here.check.test
    if test is None:
        return problem
    verdict = add_test_to(report, test, here.live, here.settings)
    here.check = replace(here.check, test=replace(test, known=(here.live, verdict)))
    if report.ok or not verdict.clues:
        return problem
    suspects = [Requirement(name, origin=Origin.ENVIRONMENT, by="the test") for name in verdict.clues[0].suspects]
    return replace(problem, requirements=(*problem.requirements, *suspects))
