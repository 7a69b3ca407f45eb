"""``wheelfit build``."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from wheelfit.build.extension import Compiler
from wheelfit.build.fetch import fetch
from wheelfit.build.releases import source_url
from wheelfit.command import Command
from wheelfit.findings import Cause, bad_input
from wheelfit.index.built import copy_to
from wheelfit.observer import Observer
from wheelfit.options import Options, PathLike
from wheelfit.report import Report, reporting
from wheelfit.request.read import Request
from wheelfit.session.requests import request_for
from wheelfit.session.settings import Settings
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
    text = _as_requirement(os.fspath(source))
    command = Command("build", options or Options(), [text], jobs=jobs, dry_run=dry_run, ignore=ignore)
    report = Report()
    with reporting(report, command):
        settings = Settings.read(command, observer)
        target = report.about(*local_target(settings.options))
        require_finished(target)
        if settings.options.no_cache_dir and output is None:
            raise bad_input("With --no-cache-dir the wheel would be lost: name a folder for it with -o.")
        request, _ = request_for(settings, target)
        if not request.requirements or text.endswith(".whl"):
            raise bad_input(f"{text}: expected a name, a folder, an sdist or a git URL, for this target.")
        report.include(_build(request, BuildHost.of(target, target.torch), settings, output))
    return report


def _as_requirement(source: str) -> str:
    """Return a source as pip takes it. Here a folder needs no ``./``, and a git URL no ``git+``."""
    if any(os.path.isfile(os.path.join(source, name)) for name in ("setup.py", "pyproject.toml")):
        return os.path.abspath(source)
    if source.endswith(".git") and "git+" not in source:
        return f"git+{source}"
    return source


def _build(request: Request, host: BuildHost, settings: Settings, output: PathLike | None) -> Report:
    if output is not None:
        os.makedirs(output, exist_ok=True)  # now, and not an hour from now
    with settings.open_session(request.settings) as session:
        asked = request.requirements[0]
        ranges = [req for req in (*request.requirements, *request.constraints) if req.name == asked.name]
        url = asked.url or source_url(ranges, session.finder(host), session)
        compiler = Compiler(host, session, settings.ignored, settings.command.jobs)
        trees = [fetch(url, session)]
        if settings.command.dry_run:
            return compiler.dry_run(trees)
        report, wheels = compiler.compile(trees)
        if url in wheels:
            path = wheels[url].wheel.path
            if output:
                path = copy_to(path, Path(output))
            report.include(Report(extra={"wheel": str(path)}))
        return report
