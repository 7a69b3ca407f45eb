"""``wheelfit mirror``."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from wheelfit.findings import bad_input
from wheelfit.lock.choose import lock_paths
from wheelfit.lock.mirror import copy_locks
from wheelfit.lock.model import DEFAULT_NAME
from wheelfit.lock.read import open_lock
from wheelfit.lock.sync import review, settings_to_fetch
from wheelfit.observer import Observer
from wheelfit.options import Options, PathLike
from wheelfit.report import Report, reporting
from wheelfit.request.project import Project
from wheelfit.session.open import open_session


def mirror_locks(
    folder: PathLike,
    files: Sequence[PathLike] = (),
    options: Options | None = None,
    *,
    observer: Observer | None = None,
) -> Report:
    """Copy all that the lock ``files`` require into ``folder``. A sound file there is not fetched again."""
    options, observer, report = options or Options(), observer or Observer(), Report()
    with reporting(report, options):
        if Path(folder).is_file():
            raise bad_input(f"{folder} is a file. The folder comes first: wheelfit mirror DIR [FILE...]")
        paths = [path for name in files for path in lock_paths(name)] or lock_paths(DEFAULT_NAME)
        opened = [open_lock(path, options) for path in paths]
        first, catalog = opened[0]
        logins = [url for lock, _ in opened for url in review(lock, options, False)[0]]
        options = replace(Project.at().options(options), mirror=options.mirror)  # the project's may be this folder
        with open_session(options, settings_to_fetch(first.target, options, logins), catalog, observer) as session:
            report.include(copy_locks([lock for lock, _ in opened], Path(folder), session))
    return report
