"""``wheelfit build``."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from wheelfit.build.extension import Compiler
from wheelfit.build.fetch import fetch, source_url
from wheelfit.catalog.load import load_catalog
from wheelfit.findings import Cause, bad_input
from wheelfit.index.built import copy_to
from wheelfit.observer import Observer
from wheelfit.options import Options, PathLike
from wheelfit.report import Report, reporting
from wheelfit.request.project import Project
from wheelfit.session.open import open_session, request_for
from wheelfit.session.targets import local_target, require_finished
from wheelfit.target.model import BuildHost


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
    """Compile ``source``, which is a name, a folder, an sdist or a git URL. The wheel's path is in ``extra["wheel"]``.

    The wheel is also copied into the folder ``output``. The other parameters are those of ``install_packages``.
    """
    options, observer, report, text = options or Options(), observer or Observer(), Report(), os.fspath(source)
    with reporting(report, options):
        options = Project.at().options(options)
        ignored, catalog = Cause.parse_all(ignore), load_catalog(options.indexes)
        require_finished(target := report.about(*local_target(options)))
        if options.no_cache_dir and output is None:
            raise bad_input("With --no-cache-dir the wheel would be lost: name a folder for it with -o.")
        if os.path.isfile(os.path.join(text, "setup.py")) or os.path.isfile(os.path.join(text, "pyproject.toml")):
            text = os.path.abspath(text)
        elif text.endswith(".git") and "git+" not in text:
            text = f"git+{text}"
        request, _ = request_for(target, options, catalog, [text])
        if not request.requirements or text.endswith(".whl"):
            raise bad_input(f"{text}: expected a name, a folder, an sdist or a git URL, for this target.")
        host = BuildHost.of(target, target.torch)
        if output is not None:
            os.makedirs(output, exist_ok=True)  # now, and not an hour from now
        with open_session(options, request.settings, catalog, observer) as session:
            url = request.requirements[0].url or source_url(request.requirements, session.finder(target))[0]
            compiler, trees = Compiler(host, session, ignored, jobs), [fetch(url, session)]
            result, wheels = (compiler.rehearse(trees), {}) if dry_run else compiler.compile(trees)
            report.include(result)
            if compiled := wheels.get(url):
                wheel = compiled.wheel
                path = copy_to(wheel.path, Path(output)) if output else wheel.path
                report.include(Report(extra={"wheel": str(path)}))
    return report
