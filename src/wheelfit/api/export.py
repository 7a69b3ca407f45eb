"""``wheelfit export``."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from wheelfit.command import Command
from wheelfit.docker.step import DEFAULT_FOLDER, DockerStep
from wheelfit.findings import Cause, Finding, Fix, bad_input, note, warning
from wheelfit.lock import exports
from wheelfit.lock.choose import one_lock
from wheelfit.lock.model import DEFAULT_NAME, Lock
from wheelfit.lock.opening import open_lock, settings_beside
from wheelfit.lock.uv_export import uv_tables
from wheelfit.lock.write import relative_path
from wheelfit.network import variables
from wheelfit.options import Options, PathLike
from wheelfit.report import Report, reporting
from wheelfit.request.project import Project
from wheelfit.text import listed


def export_lock(
    form: str,
    file: PathLike = DEFAULT_NAME,
    options: Options | None = None,
    *,
    folder: PathLike | None = None,
    write: bool = False,
) -> Report:
    """Write the lock ``file`` into ``extra["text"]``, in the ``form`` ``requirements``, ``dockerfile`` or ``uv``.

    A Dockerfile step keeps its program and data in ``folder``, which is ``docker`` by default. ``write`` merges uv's
    tables into ``pyproject.toml``.
    """
    options = options or Options()
    command = Command("export", options)
    report = Report()
    with reporting(report, command):
        _validate(form, folder, write)
        project = Project.at()
        lock = open_lock(one_lock(file, project), options)
        catalog = settings_beside(lock, command, project).catalog
        report.target = lock.target
        if form == "dockerfile":
            step = DockerStep(lock, catalog, os.fspath(options.mirror) if options.mirror else None)
            report.extra = {"text": step.with_files(Path(DEFAULT_FOLDER if folder is None else folder))}
            report.findings += _remarks_on_a_step(lock, options)
        else:
            report.extra = {"text": uv_tables(lock, catalog, write) if form == "uv" else exports.requirements(lock)}
            report.findings += _remarks(lock, form)
    return report


def _validate(form: str, folder: PathLike | None, write: bool) -> None:
    if (folder is not None and form != "dockerfile") or (write and form != "uv"):
        raise bad_input("--dir goes with export dockerfile, and --write with export uv.")
    if form not in ("requirements", "dockerfile", "uv"):
        raise bad_input(f"There is no export {form}; there are requirements, dockerfile and uv.")


def _remarks(lock: Lock, form: str) -> Iterator[Finding]:
    if patched := [package for package in lock.packages if package.patches]:
        message = f"pip and uv will install {listed(patched)} without the lock's patches."
        yield warning(Cause.PATCHED, message, fix=Fix.run("sync", lock.path, text="After them, run"))
    names = listed(map(variables.describe, lock.variables))
    if names and form == "uv":
        message = f"uv needs {names} to be set, and writes the values into uv.lock."
        yield warning(Cause.NOT_CHECKED, message, fix="Do not commit uv.lock.")
    elif names:
        yield note(Cause.NOT_CHECKED, f"pip and uv need {names} to be set.")


def _remarks_on_a_step(lock: Lock, options: Options) -> Iterator[Finding]:
    beside = lock.path.absolute().parent
    local = [p.name for p in lock.packages if p.url.startswith("file:") and not relative_path(p.url, beside)]
    if local and not options.mirror:
        message = f"The files of {listed(local, 3)} are on this machine, where a build cannot see them."
        yield warning(Cause.NOT_FOUND, message, fix="Run wheelfit mirror DIR, and export with --mirror DIR.")
    if names := sorted(set(map(variables.source_of, lock.variables))):
        secrets = " ".join(f"--secret id={name},env={name}" for name in names)
        yield note(Cause.NOT_CHECKED, f"The build needs {listed(names)}.", fix=f"Add to docker build: {secrets}")
