"""Running steps in a process of the target's Python, which may have been started ahead of them."""

from __future__ import annotations

import errno
import json
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from wheelfit.catalog.model import is_library
from wheelfit.inside.outcomes import (
    MOST_OUTPUT,
    OUTPUT,
    Outcome,
    child_variables,
    read_outcomes,
    run_remaining,
    sharing_a_process,
    wait_for,
    write_job,
)
from wheelfit.inside.proof_steps import ProofStep
from wheelfit.target.child import script_command
from wheelfit.util.processes import kill_group, start_group


class Worker:
    """A process for steps. Started ahead of its job, it imports torch while the install is still downloading."""

    def __init__(self, python: Path, library_path: Sequence[str] = ()) -> None:
        self._scratch = tempfile.TemporaryDirectory(prefix="wheelfit-check-", ignore_cleanup_errors=True)
        self.folder = Path(self._scratch.name)
        (self.folder / "empty").mkdir()
        self._change: dict[str, list[str]] = {"changed": [], "pth": []}
        with (self.folder / OUTPUT).open("ab") as output:
            self.child = start_group(
                script_command(python, "run_steps"),
                cwd=self.folder / "empty",  # a checkout in the user's folder must not stand in for the package
                env=child_variables(str(self.folder), library_path),
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                bufsize=0,
            )

    def preload(self, module: str) -> None:
        self._send({"import": module})

    def keep_compiled_in(self, folder: Path) -> None:
        self._send({"compiled": str(folder)})

    def note_change(self, site: Path, added: Sequence[str], removed: Sequence[str]) -> None:
        """Record which paths below ``site`` have changed. It goes on only if it has touched none of their modules."""
        changed = [*added, *removed]
        # Native libraries load without an import, and what a path file has added cannot be taken back.
        if any(map(_is_native_library, changed)) or any(map(_is_path_file, removed)):
            self.close()
        self._change = {
            "changed": sorted({re.split(r"[/\\.]", path)[0] for path in changed}),
            "pth": [str(site / path) for path in added if path.endswith(".pth") and "/" not in path],
        }

    def begin(self, job_file: str) -> None:
        self._send({"job": job_file, **self._change})

    def close(self) -> None:
        assert self.child.stdin
        if not self.child.stdin.closed:
            kill_group(self.child)
        self.child.stdin.close()
        self._scratch.cleanup()

    def _send(self, order: dict[str, Any]) -> None:
        assert self.child.stdin
        with suppress(OSError, ValueError):  # it has ended, which shows when its results are read
            self.child.stdin.write(json.dumps(order).encode() + b"\n")


def _is_native_library(path: str) -> bool:
    return is_library(path) and path.startswith(("..", "nvidia"))


def _is_path_file(path: str) -> bool:
    """Return whether a file adds to the import path. setuptools' only adds a hook, which the worker can replace."""
    return path.endswith((".pth", ".egg-link")) and not path.startswith("distutils")


@dataclass(frozen=True)
class Job:
    python: Path
    timeout: float
    """For each step."""
    homes: Mapping[str, str]
    """The top-level packages that are imported from a given folder."""
    notices: Mapping[str, str]
    """Patterns for printed lines, by name."""
    bytecode: Path | None = None


def run_steps(
    job: Job, steps: Sequence[ProofStep], early: Worker | None, known: Mapping[str, Outcome]
) -> dict[str, Outcome]:
    """Return the outcome of every step, running those that have no ``known`` one.

    This is the only place where wheelfit runs steps.
    """
    shared = sharing_a_process(steps)
    if shared and early and early.child.poll() is None and not job.homes:
        known = _run_in_early_worker(early, job, shared)

    def run_in_new_worker(remaining: list[ProofStep], failed: list[str]) -> dict[str, Outcome]:
        with closing(Worker(job.python, remaining[0].library_path)) as worker:
            if job.bytecode:
                worker.keep_compiled_in(job.bytecode)
            return _run_in(worker, job, remaining, failed)

    return run_remaining(steps, known, run_in_new_worker)


def _run_in_early_worker(worker: Worker, job: Job, steps: Sequence[ProofStep]) -> dict[str, Outcome]:
    """Return its outcomes; or none if the first step fails, as the worker may have ended because of the install."""
    with closing(worker):
        outcomes = _run_in(worker, job, steps, [])
    first = outcomes.get(steps[0].id)
    if first is None or first.error:
        return {}
    return outcomes


def _run_in(worker: Worker, job: Job, steps: Sequence[ProofStep], failed: list[str]) -> dict[str, Outcome]:
    folder = str(worker.folder)
    worker.begin(write_job(folder, steps, failed, job.homes, job.notices))
    status = wait_for(worker.child, folder, job.timeout)
    if shutil.disk_usage(folder).free < MOST_OUTPUT:  # so whatever failed, no package is to blame
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), tempfile.gettempdir())
    return read_outcomes(folder, steps, status, job.timeout)
