"""Running one process of a build, with its output in a log."""

from __future__ import annotations

import math
import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from wheelfit.target.child import ending
from wheelfit.util.processes import kill_group, start_group

_COMPILER_ERROR = re.compile(r"\b(error|fatal)\b.*:|Killed|\bld: (?!warn)")
_LONGEST_REASON = 400


@dataclass(frozen=True)
class BuildProcess:
    command: list[str]
    folder: Path
    variables: Mapping[str, str]
    log: Path
    """The file to which its output is appended."""

    def run(self, timeout: int) -> str | None:
        """Run it for at most ``timeout`` seconds, and return why it failed, if it did."""
        status = self._wait(time.monotonic() + timeout, None)
        if status is None:
            return f"it did not finish within {timeout // 60} minutes"
        if status == 0:
            return None
        return self._last_words(status)

    def run_compilers(self, on_line: Callable[[str], None]) -> str | None:
        """Run it with no time limit, and pass on each line of output. Return why it failed, if it did."""
        status = self._wait(math.inf, on_line)
        if not status:
            return None
        for line in self._unindented_lines():
            if _COMPILER_ERROR.search(line):
                return line[:_LONGEST_REASON]
        return self._last_words(status)

    def _wait(self, deadline: float, on_line: Callable[[str], None] | None) -> int | None:
        """Start the process, and return its exit status; or None if it was stopped at the deadline."""
        with self.log.open("ab") as output, self.log.open("rb") as written:
            written.seek(0, os.SEEK_END)
            child = self._start(output)
            try:
                while child.returncode is None:
                    with suppress(subprocess.TimeoutExpired):
                        child.wait(0.5)
                    if on_line:
                        for line in iter(written.readline, b""):
                            on_line(line.decode(errors="replace"))
                    if time.monotonic() > deadline:
                        return None
            finally:
                _stop(child)
        return child.returncode

    def _start(self, output: IO[bytes]) -> subprocess.Popen[bytes]:
        return start_group(
            self.command,
            cwd=self.folder,
            env=self.variables,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )

    def _last_words(self, status: int) -> str:
        """Return the log's last line that is not indented, or else how the process ended."""
        lines = self._unindented_lines() or [ending(status)]
        return lines[-1][:_LONGEST_REASON]

    def _unindented_lines(self) -> list[str]:
        return [line for line in self.log.read_text("utf-8", "replace").splitlines() if line[:1].strip()]


def _stop(child: subprocess.Popen[bytes]) -> None:
    """Stop a build and its compilers. ninja gives each a process group, and ends them only if it is asked to stop."""
    if child.poll() is None and sys.platform != "win32":
        with suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(child.pid, signal.SIGTERM)
            child.wait(1.5)
    kill_group(child)
