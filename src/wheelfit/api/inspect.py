"""``wheelfit inspect``."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from wheelfit.catalog.load import load_catalog
from wheelfit.catalog.model import is_library
from wheelfit.findings import Cause, WheelfitError, bad_input
from wheelfit.fit.gather import Fitting
from wheelfit.install.pending import unfinished
from wheelfit.observer import Observer
from wheelfit.options import Options, PathLike
from wheelfit.report import Report, reporting
from wheelfit.resolve.inspection import inspect_library, inspect_package
from wheelfit.session.open import request_for, services
from wheelfit.session.targets import any_target


def inspect_binaries(
    subject: PathLike,
    options: Options | None = None,
    *,
    ignore: Sequence[Cause | str] = (),
    observer: Observer | None = None,
) -> Report:
    """What a wheel, a library or a package was built for, and whether that fits the target.

    A package is the installed one, or else the best wheel that is published for the target.
    """
    options, observer, report, text = options or Options(), observer or Observer(), Report(), os.fspath(subject)
    with reporting(report):
        ignored = Cause.parse_all(ignore)
        catalog = load_catalog([Path(file) for file in options.indexes])
        target = report.target = any_target(options, catalog, report.findings)
        if target.environment:
            report.findings += [finding.softened() for finding in unfinished(target.environment)]
        is_file = os.path.isfile(text) and not text.endswith(".whl")
        if not is_file and is_library(text):
            raise bad_input(f"{text}: there is no such file.")
        request, _ = request_for(target, options, catalog, [] if is_file else [text])
        with services(options, request.settings, catalog, observer) as session:
            fitting = Fitting(target, catalog, session.cache)
            if not is_file and not request.requirements:
                raise bad_input(f"{text}: its marker excludes this target.")
            try:
                found = (
                    inspect_library(Path(text), fitting, report)
                    if is_file
                    else inspect_package(request.requirements[0], fitting, session, report)
                )
            except WheelfitError as error:
                damaged = error.cause is Cause.BAD_WHEEL and not is_file and request.requirements[0].url
                raise bad_input(str(error)) if damaged else error from None
        found += [*fitting.judge_torch(), *fitting.not_judged()] if report.binaries else []
        report.findings += [finding.softened() if finding.cause in ignored else finding for finding in found]
    return report
