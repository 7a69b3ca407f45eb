"""``wheelfit inspect``."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from wheelfit.build.sources import Sources
from wheelfit.catalog.load import load_catalog
from wheelfit.catalog.model import is_library
from wheelfit.findings import Cause, WheelfitError, bad_input, downgraded
from wheelfit.fit.gather import Fitting
from wheelfit.observer import Observer
from wheelfit.options import Options, PathLike
from wheelfit.report import Report, reporting
from wheelfit.request.project import Project
from wheelfit.resolve.inspection import inspect_library, inspect_package
from wheelfit.session.open import open_session, request_for
from wheelfit.session.targets import any_target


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
    options, observer, report, text = options or Options(), observer or Observer(), Report(), os.fspath(subject)
    with reporting(report, options):
        options = Project.at().options(options)
        ignored, catalog = Cause.parse_all(ignore), load_catalog(options.indexes)
        target = report.about(*any_target(options, catalog))
        is_file = os.path.isfile(text) and not text.endswith(".whl")
        if not is_file and is_library(text):
            raise bad_input(f"{text}: there is no such file.")
        request, _ = request_for(target, options, catalog, [] if is_file else [text])
        if not is_file and not request.requirements:
            raise bad_input(f"{text}: its marker excludes this target.")
        with open_session(options, request.settings, catalog, observer) as session:
            fitting, wheels = Fitting(target, catalog, session.cache), Sources(target, session).wheels
            try:
                found = (
                    inspect_library(Path(text), fitting)
                    if is_file
                    else inspect_package(request.requirements[0], fitting, session, wheels)
                )
            except WheelfitError as error:
                damaged = error.cause is Cause.BAD_WHEEL and not is_file and request.requirements[0].url
                raise bad_input(str(error)) if damaged else error from None
        found.findings += [*fitting.judge_torch(), *fitting.not_judged()] if found.binaries else []
        report.include(replace(found, findings=downgraded(found.findings, ignored)))
    return report
