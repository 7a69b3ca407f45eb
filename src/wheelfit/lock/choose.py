"""Which of a project's locks is meant, or is the one for this machine."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from wheelfit.catalog.requirements import TORCH
from wheelfit.findings import Cause, bad_input, failure
from wheelfit.lock.model import DEFAULT_NAME, Lock
from wheelfit.options import Options, PathLike
from wheelfit.request.project import Project
from wheelfit.target.describe import with_hardware
from wheelfit.target.detect import detect
from wheelfit.target.locate import active, locate, python_in
from wheelfit.text import listed


def lock_paths(file: PathLike) -> list[Path]:
    """List the locks that a file or a target names. The default name, as a string, means all the project's."""
    project = Project.at()
    if file == DEFAULT_NAME:
        return [project.lock_path(name) for name in project.targets] or [Path(DEFAULT_NAME)]
    is_target = os.fspath(file) in project.targets and not os.path.isfile(file)
    return [project.lock_path(os.fspath(file)) if is_target else Path(file)]


def one_lock(file: PathLike) -> Path:
    first, *others = lock_paths(file)
    if others:
        raise bad_input(f"The project has several targets. Name one: {listed(Project.at().targets)}.")
    return first


def for_this_machine(locks: Sequence[Lock], options: Options, venv: PathLike | None, change_torch: bool) -> Lock:
    """Choose by the platform, the Python and the torch that are here; and among equals, by the GPUs."""
    if not locks[1:]:
        return locks[0]
    made = python_in(Path(venv)) if venv else None
    is_new = venv is not None and made is None
    base = (active() or Path(sys.executable)) if is_new and not options.python else None
    here = detect(made or base or locate(options.python))
    visible = {gpu.capability for gpu in with_hardware(here, options.gpus, options.driver).driver.gpus}

    def misfits(lock: Lock) -> list[str]:
        if is_new:
            return lock.differences(here if options.python else replace(here, python=lock.target.python))
        torch = None if change_torch and lock.get(TORCH) else lock.torch_difference(here.torch)
        return [*lock.differences(here), *filter(None, [torch])]

    def merit(lock: Lock) -> int:
        named, torch = {gpu.capability for gpu in lock.target.driver.gpus}, lock.target.torch
        is_for_gpus = torch is not None and torch.device != "cpu"
        return 2 if visible and visible <= named else int(is_for_gpus == bool(visible) and not named)

    fitting = [lock for lock in locks if not misfits(lock)]
    if not fitting:
        reasons = " ".join(f"{lock.path}: {'; '.join(misfits(lock))}." for lock in locks)
        fix = "Add a target for this machine to pyproject.toml, or sync into a new environment with --venv DIR."
        raise failure(Cause.LOCK_MISMATCH, f"No target of the project fits this environment. {reasons}", fix=fix)
    best = [lock for lock in fitting if merit(lock) == max(map(merit, fitting))]
    if best[1:]:
        raise bad_input(f"{listed(lock.path for lock in best)} fit this machine equally well. Name one.")
    return best[0]
