"""The user's own test: a command that is the last step of the proof."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from wheelfit.catalog.model import Catalog
from wheelfit.check.failed_test import FailedTest
from wheelfit.check.installation import TargetInstallation
from wheelfit.check.verdict import Verdict
from wheelfit.findings import Cause, Finding, Fix, bad_input, error_finding
from wheelfit.inside.outcomes import child_variables
from wheelfit.observer import Observer
from wheelfit.report import CheckResult, Status, StepKind
from wheelfit.target.model import Environment, LiveTarget
from wheelfit.text import last_line
from wheelfit.util.processes import kill_group, start_group

_MOST_OUTPUT = 1 << 20
_PYTHONS = ("python", "python3")
_QUOTED = re.compile(r"""'[^']*'|"[^"]*\"""")
_PROGRAM = re.compile(r"(?:^|&&|\|\|?|;)\s*(?:\w+=\S*\s+)*([\w.-]+)(?=\s|$)")
"""A name without a folder at the start of one of a line's commands."""
_SHELL_CANNOT_RUN = (126, 127, 9009)  # the last is cmd's
_CANNOT_START = re.compile(
    r"^.*python[\w.]*: (can't open file|No module named|Error while finding module)|^\S*sh: .*[Ss]yntax error", re.M
)


@dataclass(frozen=True)
class UserTest:
    command: str
    """A line for the shell."""
    folder: Path
    """Where it runs."""
    known: tuple[LiveTarget, Verdict] | None = None
    """A state of the environment in which it has run already, and what came of that."""

    def run(self, target: LiveTarget, catalog: Catalog, timeout: float, observer: Observer) -> Verdict:
        """Run the test in the target's environment, and return its verdict. One that cannot start is bad input."""
        if self.known and self.known[0] is target:
            return self.known[1]
        self._require_own_programs(target.environment)
        observer.message(f"Running the test: {self.command}")
        status, output = self._execute(target.environment, timeout)
        observer.detail(output)
        if status == 0:
            return Verdict((self._result(Status.PASSED),))
        if status is None:
            return self._timed_out(timeout)
        if status in _SHELL_CANNOT_RUN or _CANNOT_START.search(output):
            fix = f"It runs in {self.folder.resolve()}, with the programs of {target.environment.prefix}."
            raise bad_input(f"The test `{self.command}` cannot start: {last_line(output)}", fix)
        return self._failed(FailedTest(output, self.folder, TargetInstallation(target, catalog)), status)

    def _require_own_programs(self, environment: Environment) -> None:
        """Refuse a program, such as pytest, that only another Python has. It would test that Python's packages."""
        own = os.pathsep.join(map(str, _program_folders(environment)))
        for name in _PROGRAM.findall(_QUOTED.sub("", self.command)):
            if name in _PYTHONS or shutil.which(name, path=own):
                continue
            other = shutil.which(name)
            if other and _runs_on_a_python(Path(other)):
                message = f"The test `{self.command}` cannot start: {name} is not installed in the environment."
                raise bad_input(message, f"Add it to the requirements. {other} belongs to another Python.")

    def _result(self, status: Status, detail: str | None = None) -> CheckResult:
        return CheckResult("", self.command, "", status, detail, kind=StepKind.TEST)

    def _timed_out(self, timeout: float) -> Verdict:
        detail = f"it did not end within {timeout:g} s"
        fix = Fix("Allow more time", again=("--check-timeout", f"{timeout * 4:g}"))
        finding = error_finding(Cause.TIMED_OUT, f"The test `{self.command}` failed: {detail}.", fix=fix)
        return Verdict((self._result(Status.FAILED, detail),), (finding,))

    def _failed(self, failed: FailedTest, status: int) -> Verdict:
        evidence = failed.evidence or _ending(status)
        where = f" in {failed.innermost}" if failed.innermost else ""
        message = f"The test `{self.command}` failed{where}: {evidence}"
        clue = failed.clue(evidence)
        finding = Finding(Cause.TEST_FAILED, message, clue.suspects[0] if clue else None)
        result = self._result(Status.FAILED, evidence)
        if clue is None:
            advice = "Its output points to no installed package, so no other versions were tried. -v shows all of it."
            return Verdict((result,), (finding.with_fix(advice),))
        fix = Fix.run("check", "--fix", "--test", self.command)
        return Verdict((result,), (finding.with_fix(fix),), failed.blamed(), (clue,))

    def _execute(self, environment: Environment, timeout: float) -> tuple[int | None, str]:
        """Return the exit status, or None at the time limit; and the end of the output."""
        with tempfile.TemporaryDirectory(prefix="wheelfit-") as scratch, tempfile.TemporaryFile() as output:
            child = start_group(
                self.command,
                shell=True,
                cwd=self.folder,
                env=_variables(environment, Path(scratch)),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
            )
            try:
                status: int | None = child.wait(timeout)
            except subprocess.TimeoutExpired:
                status = None
            finally:
                kill_group(child)
            output.seek(max(0, output.seek(0, os.SEEK_END) - _MOST_OUTPUT))
            return status, output.read().decode(errors="replace")


def _program_folders(environment: Environment) -> list[Path]:
    return [environment.scheme["scripts"], environment.python.parent]


def _runs_on_a_python(program: Path) -> bool:
    """Return whether a program is a Python, a script for one, or pyenv's or Windows' stand-in for such a script."""
    if program.name.startswith("python") or program.parent.name in ("shims", "Scripts"):
        return True
    with suppress(OSError), program.open("rb") as file:
        start = file.read(512)
        return start.startswith(b"#!") and b"python" in b"".join(start.splitlines()[:2])
    return False


def _variables(environment: Environment, scratch: Path) -> Mapping[str, str]:
    """Return the variables of a shell in which the environment is active. No bytecode is written into it."""
    folders = [scratch, *_program_folders(environment)]
    variables = {**child_variables(str(scratch)), "PYTHONFAULTHANDLER": "1", "PYTHONUNBUFFERED": "1"}
    variables["PATH"] = os.pathsep.join([*map(str, folders), os.environ.get("PATH", os.defpath)])
    variables.pop("VIRTUAL_ENV", None)
    if environment.virtual:
        variables["VIRTUAL_ENV"] = str(environment.prefix)
    if os.name != "nt":  # a system may have several Pythons in one folder, or none of this name
        for name in _PYTHONS:
            (scratch / name).write_text(f'#!/bin/sh\nexec {shlex.quote(str(environment.python))} "$@"\n')
            (scratch / name).chmod(0o700)
    return variables


def _ending(status: int) -> str:
    """Return in words how a command ended. A shell gives 128 and the number of the signal that killed its child."""
    number = -status if status < 0 else status - 128
    if number in set(signal.Signals):
        return f"it was killed by {signal.Signals(number).name}"
    return f"it exited with status {status}"
