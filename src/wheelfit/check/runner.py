"""Running steps in a child process that may crash or hang at any of them."""

from __future__ import annotations

import errno
import json
import os
import re
import shutil
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from wheelfit.catalog.model import is_library
from wheelfit.inside.step_verdict import summary
from wheelfit.target.child import ending, script_command
from wheelfit.text import last_line
from wheelfit.util.processes import kill_group

_MOST_OUTPUT = 1 << 16


@dataclass(frozen=True)
class Step:
    """Python code to run. If it assigns to ``result``, the numbers in that come back."""

    id: str
    code: str
    device: str = "cpu"
    after: tuple[str, ...] = ()
    """The steps that must not have failed."""
    torch: bool = True
    repeat: int = 1
    """It runs until it fails, or gives other numbers than ``expect``, so many times at most."""
    expect: tuple[float, ...] = ()
    tolerance: float = 0
    lazy: str | None = None
    """A module whose lazily loaded names are used after the code."""
    package: str = ""


@dataclass(frozen=True)
class Outcome:
    values: Sequence[float] = ()
    error: str | None = None
    causes: Sequence[str] = ()
    """The exceptions behind the error."""
    files: Sequence[str] = ()
    """Its traceback, outermost first."""
    output: str = ""
    crashed: bool = False
    timed_out: bool = False
    skipped: bool = False
    run: int = 1
    """The number of its last run."""
    missing: str | None = None
    """The module that was not found, if that was the error."""
    module: str | None = None
    """The module that the error names: one that was not found, or that lacks a name."""
    deliberate: bool = False
    """Whether it is an ImportError that the package raised itself."""
    offline: bool = False
    unshipped: bool = False
    """With ``offline``: it failed for want of the network; of a data file that an example uses."""
    libraries: Sequence[tuple[str, str | None]] = ()
    """The compiled libraries that it tried to load, each with its error."""
    notices: Sequence[tuple[str, str, Sequence[str]]] = ()
    """The printed lines that match the job's patterns: the pattern's name, the line, and the files of the stack."""
    parts: tuple[Outcome, ...] = ()
    sampled: int = 0
    """With ``parts``: the lazy names that failed; and how many were tried, if that was not all."""

    @property
    def summary(self) -> str:
        return summary(vars(self))


class Worker:
    """A process for steps. Started ahead of its job, it imports torch while the install is still downloading."""

    def __init__(self, python: Path) -> None:
        self._scratch = tempfile.TemporaryDirectory(prefix="wheelfit-check-", ignore_cleanup_errors=True)
        self.folder = Path(self._scratch.name)
        (self.folder / "empty").mkdir()
        self._change: dict[str, list[str]] = {"changed": [], "pth": []}
        with (self.folder / "output").open("ab") as output:
            self.child = subprocess.Popen(
                script_command(python, "run_steps"),
                cwd=self.folder / "empty",  # a checkout in the user's folder must not stand in for the package
                env={**os.environ, "PYTHONDONTWRITEBYTECODE": "1", "PYTHONIOENCODING": "utf-8", "MPLBACKEND": "agg"},
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                bufsize=0,
                start_new_session=True,
            )

    def preload(self, module: str) -> None:
        self._send({"import": module})

    def keep_compiled_in(self, folder: Path) -> None:
        self._send({"compiled": str(folder)})

    def note_change(self, site: Path, added: Sequence[str], removed: Sequence[str]) -> None:
        """Tell it which paths below ``site`` have changed. It goes on only if it has touched none of their modules."""
        names = {re.split(r"[/\\.]", path)[0] for path in (*added, *removed)}
        # Native libraries load without an import, and what a path file has added cannot be taken back.
        native = any(is_library(path) and path.startswith(("..", "nvidia")) for path in (*added, *removed))
        if native or any(path.endswith((".pth", ".egg-link")) and not path.startswith("distutils") for path in removed):
            self.close()
        self._change = {
            "changed": sorted(names),
            "pth": [str(site / p) for p in added if p.endswith(".pth") and "/" not in p],
        }

    def begin(self, job: Path) -> None:
        self._send({"job": str(job), **self._change})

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
    job: Job, steps: Sequence[Step], early: Worker | None, known: Mapping[str, Outcome]
) -> dict[str, Outcome]:
    """Run the steps that have no ``known`` outcome: in one process, and in another whenever a step ends it."""
    outcomes = dict(known)
    if steps and early and early.child.poll() is None and not job.homes:
        with closing(early):
            found = _one_process(early, job, list(steps), [])
        outcomes = found if steps[0].id in found and not found[steps[0].id].error else {}
    while remaining := [step for step in steps if step.id not in outcomes]:
        failed = [name for name, outcome in outcomes.items() if outcome.error or outcome.skipped]
        with closing(Worker(job.python)) as worker:
            if job.bytecode:
                worker.keep_compiled_in(job.bytecode)
            outcomes |= _one_process(worker, job, remaining, failed)
    return outcomes


def _one_process(worker: Worker, job: Job, steps: list[Step], failed: list[str]) -> dict[str, Outcome]:
    file, results, log = worker.folder / "job.json", worker.folder / "results", worker.folder / "output"
    settings = {"failed": failed, "results": str(results), "homes": job.homes, "notices": job.notices}
    file.write_text(json.dumps({"steps": [vars(step) for step in steps], **settings}))
    results.touch()
    worker.begin(file)
    status = _wait(worker.child, results, job.timeout)
    if shutil.disk_usage(worker.folder).free < _MOST_OUTPUT:  # so whatever failed, no package is to blame
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), tempfile.gettempdir())
    events: dict[str, dict[str, Any]] = {}
    for line in results.read_text().splitlines():
        with suppress(ValueError):
            event = json.loads(line)
            events.setdefault(event["id"], {}).update(event)
    outcomes = {
        name: _outcome(event, log, status, job.timeout)
        for name, event in (events or {steps[0].id: {"began": 0}}).items()
    }
    ran = [step for step in steps if step.id in outcomes]
    others = {step.package for step in ran} - {ran[-1].package, "torch"}
    if others and outcomes[ran[-1].id].crashed:
        del outcomes[ran[-1].id]  # two packages may not share a process, so it gets one of its own
    return outcomes


def _wait(child: subprocess.Popen[bytes], results: Path, timeout: float) -> int | None:
    """Return the child's exit status, or None if it takes too long. Its time starts anew whenever it reports."""
    size, deadline = 0, time.monotonic() + timeout
    while time.monotonic() < deadline:
        with suppress(subprocess.TimeoutExpired):
            return child.wait(0.005)
        if (now := results.stat().st_size) != size:
            size, deadline = now, time.monotonic() + timeout
    return None


def _outcome(event: dict[str, Any], log: Path, status: int | None, timeout: float) -> Outcome:
    if event.get("skipped"):
        return Outcome(skipped=True)
    stop = event.get("ended", log.stat().st_size)
    with log.open("rb") as file:
        file.seek(start := max(event["began"], stop - _MOST_OUTPUT))
        output = file.read(max(0, stop - start)).decode("utf-8", "replace")
    if "ended" not in event:
        said = last_line(output.partition("Fatal Python error")[0])
        end = f"it did not finish within {timeout:g} s" if status is None else f"the process ended, {ending(status)}"
        error, run = f"{end} after printing: {said}" if said else end, event.get("run", 1)
        return Outcome(error=error, output=output, crashed=status is not None, timed_out=status is None, run=run)
    return replace(_parsed(event), output=output, parts=tuple(map(_parsed, event.get("parts", ()))))


def _parsed(event: dict[str, Any]) -> Outcome:
    return Outcome(**{field.name: event[field.name] for field in fields(Outcome) if field.name in event})
