"""``wheelfit build``, and the part of ``install --build`` that decides what to compile."""

from __future__ import annotations

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from wheelfit.build.extension import Compiler
from wheelfit.build.sources import Sources
from wheelfit.catalog.load import load_catalog
from wheelfit.catalog.requirements import TORCH
from wheelfit.findings import Cause, WheelfitError, bad_input, failure
from wheelfit.install.pending import unfinished
from wheelfit.observer import Observer
from wheelfit.options import Options, PathLike
from wheelfit.report import Rehearsed, Report, reporting
from wheelfit.session.open import request_for, services
from wheelfit.session.targets import local_target


def build_wheel(
    source: PathLike,
    options: Options | None = None,
    *,
    output: PathLike | None = None,
    jobs: int | None = None,
    dry_run: bool = False,
    ignore: Sequence[Cause | str] = (),
    observer: Observer | None = None,
) -> Report:
    """Compile a name, folder, archive or git address for the target. The wheel's path is in ``extra["wheel"]``."""
    options, observer, report, text = options or Options(), observer or Observer(), Report(), os.fspath(source)
    with reporting(report):
        ignored, catalog = Cause.parse_all(ignore), load_catalog([Path(file) for file in options.indexes])
        target, environment = local_target(options, report.findings)
        report.target = target
        if cut_off := unfinished(environment):
            raise WheelfitError(*cut_off)
        if options.no_cache_dir and output is None:
            raise bad_input("With --no-cache-dir the wheel would be lost: name a folder for it with -o.")
        if os.path.isfile(os.path.join(text, "setup.py")) or os.path.isfile(os.path.join(text, "pyproject.toml")):
            text = os.path.abspath(text)
        elif text.endswith(".git") and "git+" not in text:
            text = f"git+{text}"
        request, _ = request_for(target, options, catalog, [text])
        if not request.requirements or text.endswith(".whl"):
            raise bad_input(f"{text}: expected a name, a folder, a source archive or a git address, for this target.")
        if target.torch is None:
            message = f"An extension is compiled against one torch, and {environment.python} has none."
            raise failure(Cause.NOT_FOUND, message, TORCH, "wheelfit install torch")
        if output is not None:
            os.makedirs(output, exist_ok=True)  # now, and not an hour from now
        with services(options, request.settings, catalog, observer) as session:
            compiler, url = Compiler(target, session, report, ignored, jobs, dry_run), request.requirements[0].url
            tree = Sources(target, session).fetch(url)[:2] if url else compiler.source_of(request.requirements)
            try:
                path = compiler.compile(*tree).path
            except Rehearsed as rehearsal:
                report.extra = {"would_compile": str(rehearsal)}
                return report
            report.extra = {**report.extra, "wheel": str(path if output is None else shutil.copy(path, output))}
    return report
