"""``wheelfit inspect``."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from wheelfit.build.sources import Sources
from wheelfit.catalog.model import is_library
from wheelfit.catalog.requirements import Requirement
from wheelfit.command import Command
from wheelfit.findings import Cause, WheelfitError, bad_input, downgraded
from wheelfit.fit.gather import Fitting
from wheelfit.observer import Observer
from wheelfit.options import Options, PathLike
from wheelfit.report import Report, reporting
from wheelfit.resolve.inspection import inspect_library, inspect_package
from wheelfit.session.open import Session
from wheelfit.session.requests import request_for
from wheelfit.session.settings import Settings
from wheelfit.session.targets import any_target
from wheelfit.target.model import Target


def inspect_binaries(
    subject: PathLike,
    options: Options | None = None,
    *,
    ignore: Sequence[Cause | str] = (),
    observer: Observer | None = None,
) -> Report:
    """Show what ``subject`` was built for, and whether that fits the target. Errors whose cause is in ``ignore`` pass.

    It is a wheel, a library or a package: the installed one, or else the best wheel that is published for the target.
    """
    text = os.fspath(subject)
    command = Command("inspect", options or Options(), [text], ignore=ignore)
    report = Report()
    with reporting(report, command):
        settings = Settings.read(command, observer)
        found = _inspect(text, report.about(*any_target(settings.options, settings.catalog)), settings)
        report.include(replace(found, findings=downgraded(found.findings, settings.ignored)))
    return report


def _inspect(text: str, target: Target, settings: Settings) -> Report:
    is_file = os.path.isfile(text) and not text.endswith(".whl")
    if not is_file and is_library(text):
        raise bad_input(f"{text}: there is no such file.")
    request, _ = request_for(settings, target, Command("inspect") if is_file else settings.command)
    if not is_file and not request.requirements:
        raise bad_input(f"{text}: its marker excludes this target.")
    with settings.open_session(request.settings) as session:
        fitting = Fitting(target, settings.catalog, session.cache)
        if is_file:
            found = inspect_library(Path(text), fitting)
        else:
            found = _inspect_package(request.requirements[0], target, fitting, session)
    if found.binaries:
        found.findings += [*fitting.judge_torch(), *fitting.not_judged()]
    return found


def _inspect_package(req: Requirement, target: Target, fitting: Fitting, session: Session) -> Report:
    try:
        return inspect_package(req, fitting, session, Sources(target, session).wheels)
    except WheelfitError as error:
        if error.cause is Cause.BAD_WHEEL and req.url:  # the user's own file is damaged
            raise bad_input(str(error)) from None
        raise
