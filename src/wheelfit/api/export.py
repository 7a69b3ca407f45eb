"""``wheelfit export``."""

from __future__ import annotations

import os

from wheelfit.explain.rules import plain_rules
from wheelfit.findings import Cause, bad_input, warning
from wheelfit.lock import exports
from wheelfit.lock.dockerfile import dockerfile
from wheelfit.lock.model import DEFAULT_NAME
from wheelfit.lock.read import open_lock
from wheelfit.lock.write import relative_path
from wheelfit.options import Options, PathLike
from wheelfit.report import Report, reporting
from wheelfit.text import listed


def export_lock(form: str, file: PathLike = DEFAULT_NAME, options: Options | None = None) -> Report:
    """Write the lock ``file`` into ``extra["text"]``, in the ``form`` ``requirements``, ``dockerfile`` or ``uv``."""
    options, report = options or Options(), Report()
    with reporting(report, options):
        lock, catalog = open_lock(file, options)
        report.target = lock.target
        if form == "requirements":
            text = exports.requirements(lock)
        elif form == "uv":
            text = exports.uv_lines(lock, catalog)
        elif form == "dockerfile":
            text = dockerfile(lock, catalog, os.fspath(options.mirror) if options.mirror else None, plain_rules())
        else:
            raise bad_input(f"There is no export {form}; there are requirements, dockerfile and uv.")
        report.extra = {"text": text}
        folder = lock.path.absolute().parent
        local = [p.name for p in lock.packages if p.url.startswith("file:") and not relative_path(p.url, folder)]
        if local and form == "dockerfile" and not options.mirror:
            message = f"The files of {listed(local, 3)} are on this machine, where a build cannot see them."
            report.findings.append(
                warning(Cause.NOT_FOUND, message, fix="Run wheelfit mirror DIR, and export with --mirror DIR.")
            )
    return report
