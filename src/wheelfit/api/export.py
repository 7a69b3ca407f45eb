"""``wheelfit export``."""

from __future__ import annotations

import os
from pathlib import Path

from wheelfit.findings import Cause, Fix, bad_input, warning
from wheelfit.lock import exports
from wheelfit.lock.choose import one_lock
from wheelfit.lock.dockerfile import DockerStep
from wheelfit.lock.model import DEFAULT_NAME
from wheelfit.lock.read import open_lock
from wheelfit.lock.uv_export import uv_tables
from wheelfit.lock.write import relative_path
from wheelfit.options import Options, PathLike
from wheelfit.report import Report, reporting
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

    A Dockerfile step keeps its program and data in ``folder``. ``write`` merges uv's tables into ``pyproject.toml``.
    """
    options, report = options or Options(), Report()
    with reporting(report, options):
        if (folder is not None and form != "dockerfile") or (write and form != "uv"):
            raise bad_input("--dir goes with export dockerfile, and --write with export uv.")
        lock, catalog = open_lock(one_lock(file), options)
        report.target = lock.target
        if form == "requirements":
            text = exports.requirements(lock)
        elif form == "uv":
            text = uv_tables(lock, catalog, write)
        elif form == "dockerfile":
            step = DockerStep(lock, catalog, os.fspath(options.mirror) if options.mirror else None)
            text = step.in_one_line() if folder is None else step.with_files(Path(folder))
        else:
            raise bad_input(f"There is no export {form}; there are requirements, dockerfile and uv.")
        report.extra = {"text": text}
        if form != "dockerfile" and (patched := [package for package in lock.packages if package.patches]):
            message = f"pip and uv will install {listed(patched)} without the lock's patches."
            report.findings.append(
                warning(Cause.PATCHED, message, fix=Fix.run("sync", lock.path, text="After them, run"))
            )
        beside = lock.path.absolute().parent
        local = [p.name for p in lock.packages if p.url.startswith("file:") and not relative_path(p.url, beside)]
        if local and form == "dockerfile" and not options.mirror:
            message = f"The files of {listed(local, 3)} are on this machine, where a build cannot see them."
            report.findings.append(
                warning(Cause.NOT_FOUND, message, fix="Run wheelfit mirror DIR, and export with --mirror DIR.")
            )
    return report
