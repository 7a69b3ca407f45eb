"""``wheelfit mirror``."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from wheelfit.findings import bad_input
from wheelfit.lock.mirror import copy_locks
from wheelfit.lock.model import DEFAULT_NAME
from wheelfit.lock.read import open_lock
from wheelfit.observer import Observer
from wheelfit.options import Options, PathLike
from wheelfit.report import Report, reporting
from wheelfit.session.open import open_session, settings_for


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
        opened = [open_lock(file, options) for file in files or [DEFAULT_NAME]]
        first, catalog = opened[0]
        with open_session(options, settings_for(first.target, options), catalog, observer) as session:
            report.include(copy_locks([lock for lock, _ in opened], Path(folder), session))
    return report
