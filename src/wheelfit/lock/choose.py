"""Which of a project's locks is meant, or is the one for this machine."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from wheelfit.catalog.requirements import TORCH
from wheelfit.findings import Cause, bad_input, failure
from wheelfit.lock.model import DEFAULT_NAME, Lock
from wheelfit.options import Options, PathLike
from wheelfit.request.project import Project
from wheelfit.target.describe import with_hardware
from wheelfit.target.detect import detect
from wheelfit.target.locate import active, locate, python_in
from wheelfit.target.model import Target
from wheelfit.text import listed


def lock_paths(file: PathLike, project: Project) -> list[Path]:
    """Return the locks that a file or a target names. The default name, as a string, means all the project's."""
    if file == DEFAULT_NAME:
        return list(project.locks) or [Path(DEFAULT_NAME)]
    if os.fspath(file) in project.targets and not os.path.isfile(file):
        return [project.lock_path(os.fspath(file))]
    return [Path(file)]


def one_lock(file: PathLike, project: Project) -> Path:
    first, *others = lock_paths(file, project)
    if others:
        raise bad_input(f"The project has several targets. Name one: {listed(project.targets)}.")
    return first


def for_this_machine(locks: Sequence[Lock], options: Options, venv: PathLike | None, change_torch: bool) -> Lock:
    """Return the lock for the platform, the Python and the torch that are here; and among equals, for the GPUs."""
    if len(locks) == 1:
        return locks[0]
    machine = _Machine.of(options, venv, change_torch)
    fitting = [lock for lock in locks if not machine.misfits(lock)]
    if not fitting:
        reasons = " ".join(f"{lock.path}: {'; '.join(machine.misfits(lock))}." for lock in locks)
        fix = "Add a target for this machine to pyproject.toml, or sync into a new environment with --venv DIR."
        raise failure(Cause.LOCK_MISMATCH, f"No target of the project fits this environment. {reasons}", fix=fix)
    highest = max(map(machine.merit, fitting))
    best = [lock for lock in fitting if machine.merit(lock) == highest]
    if len(best) > 1:
        raise bad_input(f"{listed(lock.path for lock in best)} fit this machine equally well. Name one.")
    return best[0]


@dataclass(frozen=True)
class _Machine:
    target: Target
    is_new: bool
    """Whether the environment is still to be made."""
    any_python: bool
    change_torch: bool

    @classmethod
    def of(cls, options: Options, venv: PathLike | None, change_torch: bool) -> _Machine:
        python = python_in(Path(venv)) if venv else None
        is_new = venv is not None and python is None
        any_python = is_new and not options.python
        if any_python:
            python = active() or Path(sys.executable)
        target = with_hardware(detect(python or locate(options.python)), options.gpus, options.driver)
        return cls(target, is_new, any_python, change_torch)

    def misfits(self, lock: Lock) -> list[str]:
        if self.any_python:
            return lock.differences(replace(self.target, python=lock.target.python))
        reasons = lock.differences(self.target)
        torch_may_move = self.is_new or (self.change_torch and lock.get(TORCH))
        if not torch_may_move and (other_torch := lock.torch_difference(self.target.torch)):
            reasons.append(other_torch)
        return reasons

    def merit(self, lock: Lock) -> int:
        """Rank a lock: best if it names the visible GPUs, next if it is for their maker, or for the CPU."""
        visible = {gpu.compute for gpu in self.target.driver.required}
        named = {gpu.compute for gpu in lock.target.driver.gpus}
        if visible and visible <= named:
            return 2
        maker = lock.target.torch.maker if lock.target.torch else None
        here = self.target.driver.maker if visible else None
        if maker and here and maker is not here:
            return -1
        return int(maker is here and not named)
