"""Opening a lock file for a command."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path

from wheelfit.catalog.load import load_catalog
from wheelfit.command import Command
from wheelfit.findings import Cause, Fix, WheelfitError, failure
from wheelfit.lock.model import Lock
from wheelfit.lock.project_files import require_here
from wheelfit.lock.read import read_lock
from wheelfit.lock.remembered import paths_from
from wheelfit.lock.selection import Selection
from wheelfit.observer import Observer
from wheelfit.options import Options
from wheelfit.request.project import Project
from wheelfit.session.settings import Settings
from wheelfit.session.targets import any_target

_DEFAULTS = Selection()


def open_lock(path: Path, options: Options, selection: Selection | None = _DEFAULTS) -> Lock:
    """Read a lock. If it is another tool's, its files are chosen for the target of ``options``, and the selection."""
    require_here(path, Fix("Make one with wheelfit lock."))
    return read_lock(path, lambda: any_target(options, load_catalog())[0], selection)


def settings_beside(lock: Lock, command: Command, project: Project, observer: Observer | None = None) -> Settings:
    """Return the settings for using a lock: those of its own folder, and the index files that made it."""
    beside = project.in_folder(lock.path.parent)
    settings = Settings.of(command, beside, observer, clones=paths_from(lock, lock.inputs.files))
    files = [path for path in paths_from(lock, lock.inputs.indexes) if os.path.isfile(path)]
    if not files:
        return settings
    return replace(settings, catalog=load_catalog([*files, *settings.options.indexes]))


def earlier_lock(path: Path, options: Options, check: bool) -> Lock | None:
    """Read the lock that is about to be replaced. Any other file is refused, so that it is not overwritten."""
    if not os.path.exists(path) or (os.path.isfile(path) and not os.path.getsize(path)):
        if check:
            raise failure(Cause.LOCK_STALE, f"There is no {path}.", fix="Run this without --check.")
        return None
    try:
        return open_lock(path, options)
    except WheelfitError as error:
        raise WheelfitError(error.findings[0].with_fix("Fix or delete it, or name another file with -o.")) from None
