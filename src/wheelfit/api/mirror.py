"""``wheelfit mirror``."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from wheelfit.command import Command
from wheelfit.findings import bad_input
from wheelfit.lock.choose import lock_paths
from wheelfit.lock.mirror import copy_locks
from wheelfit.lock.model import DEFAULT_NAME
from wheelfit.lock.opening import open_lock, settings_beside
from wheelfit.lock.sync import logins_in, read_inputs, settings_to_fetch
from wheelfit.observer import Observer
from wheelfit.options import Options, PathLike
from wheelfit.report import Report, reporting
from wheelfit.request.project import Project


def mirror_locks(
    folder: PathLike,
    files: Sequence[PathLike] = (),
    options: Options | None = None,
    *,
    observer: Observer | None = None,
) -> Report:
    """Copy all that the lock ``files`` require, with every extra and group, into ``folder``.

    A sound file there is not fetched again.
    """
    command = Command("mirror", options or Options())
    report = Report()
    with reporting(report, command):
        if Path(folder).is_file():
            raise bad_input(f"{folder} is a file. The folder comes first: wheelfit mirror DIR [FILE...]")
        project = Project.at()
        locks = []
        for name in files or [DEFAULT_NAME]:
            locks += [open_lock(path, command.options, selection=None) for path in lock_paths(name, project)]
        each = [settings_beside(lock, command, project, observer) for lock in locks]
        logins = []
        for lock, settings in zip(locks, each, strict=True):
            logins += logins_in(read_inputs(lock, settings)[0])
        settings = each[0].with_options(mirror=command.options.mirror)  # the project's may be this very folder
        with settings.open_session(settings_to_fetch(locks[0].target, settings.options, logins)) as session:
            report.include(copy_locks(locks, Path(folder), session))
    return report
