"""Running steps in a child process that may crash or hang at any of them."""

from __future__ import annotations

import json
import os
import re
import subprocess
import tempfile
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from wheelfit.catalog.model import is_library
from wheelfit.target.child import ending, script_command
from wheelfit.text import last_line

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


@dataclass(frozen=True)
class Outcome:
    values: tuple[float, ...] = ()
    error: str | None = None
    causes: tuple[str, ...] = ()
    """The exceptions behind the error."""
    files: tuple[str, ...] = ()
    """Its traceback, outermost first."""
    output: str = ""
    crashed: bool = False
    skipped: bool = False
    run: int = 1
    """The number of its last run."""
    missing: str | None = None
    """The module that was not found, if that was the error."""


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
                env={**os.environ, "PYTHONDONTWRITEBYTECODE": "1", "PYTHONIOENCODING": "utf-8"},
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
        self.child.kill()
        self.child.wait()
        assert self.child.stdin
        self.child.stdin.close()
        self._scratch.cleanup()

    def _send(self, order: dict[str, Any]) -> None:
        assert self.child.stdin
        with suppress(OSError, ValueError):  # it has ended, which shows when its results are read
            self.child.stdin.write(json.dumps(order).encode() + b"\n")


def run_steps(python: Path, steps: Sequence[Step], timeout: float, early: Worker | None = None) -> dict[str, Outcome]:
    """Run steps in one process, and in another whenever a step ends it. ``timeout`` is for each step."""
    outcomes: dict[str, Outcome] = {}
    if steps and early and early.child.poll() is None:
        with closing(early):
            found = _one_process(early, list(steps), [], timeout)
        outcomes = found if steps[0].id in found and not found[steps[0].id].error else {}
    while remaining := [step for step in steps if step.id not in outcomes]:
        failed = [name for name, outcome in outcomes.items() if outcome.error or outcome.skipped]
        with closing(Worker(python)) as worker:
            outcomes |= _one_process(worker, remaining, failed, timeout)
    return outcomes


def _one_process(worker: Worker, steps: list[Step], failed: list[str], timeout: float) -> dict[str, Outcome]:
    job, results, log = worker.folder / "job.json", worker.folder / "results", worker.folder / "output"
    job.write_text(json.dumps({"steps": [vars(step) for step in steps], "failed": failed, "results": str(results)}))
    results.touch()
    worker.begin(job)
    end = _wait(worker.child, results, timeout)
    events: dict[str, dict[str, Any]] = {}
    for line in results.read_text().splitlines():
        with suppress(ValueError):
            event = json.loads(line)
            events.setdefault(event["id"], {}).update(event)
    return {name: _outcome(event, log, end) for name, event in (events or {steps[0].id: {"began": 0}}).items()}


def _wait(child: subprocess.Popen[bytes], results: Path, timeout: float) -> str:
    """Wait for the child, and say how it ended. Its time starts anew whenever it reports."""
    size, deadline = 0, time.monotonic() + timeout
    while time.monotonic() < deadline:
        with suppress(subprocess.TimeoutExpired):
            return f"the process ended, {ending(child.wait(0.005))}"
        if (now := results.stat().st_size) != size:
            size, deadline = now, time.monotonic() + timeout
    return f"it did not finish within {timeout:g} s"


def _outcome(event: dict[str, Any], log: Path, end: str) -> Outcome:
    if event.get("skipped"):
        return Outcome(skipped=True)
    stop = event.get("ended", log.stat().st_size)
    with log.open("rb") as file:
        file.seek(start := max(event["began"], stop - _MOST_OUTPUT))
        output = file.read(max(0, stop - start)).decode("utf-8", "replace")
    if "ended" not in event:
        said = last_line(output.partition("Fatal Python error")[0])
        return Outcome(
            error=f"{end} after printing: {said}" if said else end, output=output, crashed=True, run=event.get("run", 1)
        )
    values, causes, files = (tuple(event.get(key, ())) for key in ("values", "causes", "files"))
    return Outcome(
        values, event.get("error"), causes, files, output, run=event.get("run", 1), missing=event.get("missing")
    )
