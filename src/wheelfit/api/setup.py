"""``wheelfit setup``."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from wheelfit.command import Command
from wheelfit.findings import Cause, bad_input
from wheelfit.observer import Observer
from wheelfit.operation.workspace import check_settings
from wheelfit.options import DEFAULT_TIMEOUT, Options, PathLike
from wheelfit.report import Report, reporting
from wheelfit.request.project import Project
from wheelfit.session.settings import Settings
from wheelfit.setup import next_steps
from wheelfit.setup.choices import SetupChoice, choose
from wheelfit.setup.conda_packages import CondaPackages
from wheelfit.setup.dispensable import WithoutOwnProject, advice_to_skip
from wheelfit.setup.environment import SetupEnvironment, refusal_to_compile, still_to_compile
from wheelfit.setup.host.command import set_up_host
from wheelfit.setup.host.folder import HostFolder
from wheelfit.setup.proof import RepositoryProof
from wheelfit.setup.repository import RepositorySetup
from wheelfit.setup.rest import Rest
from wheelfit.setup.undeclared import AddImported, imports_known_packages
from wheelfit.survey.plugin import not_loaded
from wheelfit.text import in_words

_NOT_A_FOLDER = "Clone a repository first, and give its folder. For a package, use wheelfit install."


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
    test: str | None = None,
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
    root = Path(folder)
    command = Command(
        "setup",
        options or Options(),
        arguments=[] if root == Path() else [os.fspath(root)],
        requirement_files=requirement_files,
        constraint_files=constraint_files,
        torch_backend=torch_backend,
        build=build,
        jobs=jobs,
        upgrade=upgrade,
        force_reinstall=force_reinstall,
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
    environment = SetupEnvironment.of(root, command.options, venv)
    with reporting(report, command, environment.venv):
        if not root.is_dir():
            raise bad_input(f"{folder} is not a folder.", _NOT_A_FOLDER)
        settings = Settings.of(command, Project.at(root), observer, clones=[root])
        check_settings(settings)  # for its errors, before a Python is fetched
        report.findings += settings.findings
        settings.observer.step(f"Reading {root.resolve().name}")
        if host := HostFolder.around(root, settings.catalog.hosts):
            set_up_host(host, root, settings, report)
            return report
        setup = RepositorySetup.of(root, settings)
        if setup.survey.host:
            report.findings.append(not_loaded(setup.survey.tree, setup.survey.host))
        _choose_and_set_up(setup, environment, report)
    return report


def _choose_and_set_up(setup: RepositorySetup, environment: SetupEnvironment, report: Report) -> None:
    """Set a repository up, or refuse. A dry run goes on after a refusal, to show the plan for the rest."""
    settings = setup.settings
    extensions = [] if settings.build else still_to_compile(setup.survey, environment)
    choice = choose(setup, environment.existing(), environment.named_minor(), must_compile=bool(extensions))
    if isinstance(choice, Report):
        report.include(choice)
        return
    if choice.refusal:  # its command compiles the extensions too
        report.include(choice.refusal)
    elif extensions:
        report.findings.append(refusal_to_compile(extensions))
    if report.ok or settings.command.dry_run:
        _set_up(choice, environment, report)


def _set_up(choice: SetupChoice, environment: SetupEnvironment, report: Report) -> None:
    setup = choice.setup
    settings = setup.settings
    summary: dict[str, object] = {"choices": choice.reasons}
    report.extra = {"setup": summary}
    for reason in choice.reasons:
        settings.observer.message(reason)
    with environment.opened(choice.python, settings) as here:
        report.about(here.target, here.findings)
        problem, request = setup.problem(here.target)
        report.findings += request.remarks
        if not (problem.requirements or request.from_conda or imports_known_packages(setup.survey, here.target)):
            fix = "Name a file with -r, or use wheelfit install."
            raise bad_input(f"Nothing in {in_words(setup.survey.root)} says which packages it needs.", fix)
        here.require_gpu(keeps_torch=False)
        session = here.open_session(request.settings)
        from_conda = CondaPackages(setup, problem, request.from_conda, session)
        problem = from_conda.with_them()
        here.target = problem.target
        report.findings += from_conda.findings
        proof = RepositoryProof(setup.survey, settings.ignored)
        revisers = [AddImported(setup.survey), WithoutOwnProject(setup.survey)]
        whole = here.install(problem, session, proof, revisers) if report.ok else Report()
        report.include(whole)
        if settings.command.dry_run and not report.packages:
            rest = Rest(problem, revisers)
            if choice.offered:
                choice.offered.prepare(rest)
            rest.add_to(report, whole, here, session, still_to_compile(setup.survey, environment))
        if not report.checks:
            report.findings += advice_to_skip(report.findings, problem, setup.survey)
        if here.access and report.ok:
            summary["activate"] = next_steps.activation(here.live.environment)
            summary["lock"] = next_steps.locking(setup, request, report)
