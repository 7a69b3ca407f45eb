"""Running the scripts of ``wheelfit.inside`` with the target's Python."""

from __future__ import annotations

import json
import subprocess
from pathlib import Path
from typing import Any

from wheelfit.target.locate import is_embedded
from wheelfit.text import last_line

INSIDE = Path(__file__).parent.parent / "inside"
_ANSWER = "wheelfit:"  # .pth files and sitecustomize may print too


class ChildError(Exception):
    """The script gave no answer. The text says what happened instead."""


def script_command(python: Path, script: str, *flags: str) -> list[str]:
    """Return the command that runs a script. It starts with the scripts' folder as ``sys.path[0]``, in any Python.

    ``-B`` keeps the child from writing bytecode into an environment that must stay as it was.
    An embedded Python gets ``-s``, as from the programs that ship one: the user's own packages are not its.
    """
    if is_embedded(python):
        flags = ("-s", *flags)
    return [str(python), "-B", *flags, str(INSIDE / "start.py"), script]


class Question:
    """A script that has been started, and whose answer can be waited for."""

    def __init__(self, python: Path, script: str, *arguments: str, flags: tuple[str, ...] = ()) -> None:
        self._child: subprocess.Popen[bytes] | OSError
        command = [*script_command(python, script, *flags), *arguments]
        pipe = subprocess.PIPE
        try:
            self._child = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe)
        except OSError as error:
            self._child = error

    def answer(self, timeout: float = 60) -> Any:
        """Return the JSON that it printed."""
        if isinstance(self._child, OSError):
            raise ChildError(self._child.strerror)
        try:
            out, err = self._child.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            raise ChildError(f"no answer within {timeout:g} s") from None
        finally:
            self._child.kill()
        for line in out.decode(errors="replace").splitlines():
            if line.startswith(_ANSWER):
                return json.loads(line.removeprefix(_ANSWER))
        raise ChildError(last_line(err.decode(errors="replace")) or ending(self._child.returncode))


def ending(status: int) -> str:
    """Return how a process ended, in words."""
    if status >= 0:
        return f"exit status {status}"
    import signal

    return f"killed by signal {-status} ({signal.strsignal(-status)})"
