"""Find a command that fails as a log's program did, for ``check --fix --test``.

A log may be anybody's, so nothing of it goes into the command but the names of modules, and a script's file name.
"""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence
from itertools import pairwise

from wheelfit.explain.frames import Frame

_MODULE = r"[A-Za-z_]\w*(?:\.\w+)*"
_IMPORT = re.compile(rf"from ({_MODULE}) import (\w+(?:, \w+)*)|(?:from|import) ({_MODULE})", re.ASCII)
_LOST_NAMES = (
    re.compile(rf"cannot import name '(?P<name>\w+)' from '(?P<module>{_MODULE})'", re.ASCII),
    re.compile(rf"module '(?P<module>{_MODULE})' has no attribute '(?P<name>\w+)'", re.ASCII),
)
_LOST_MODULE = re.compile(rf"No module named '(\w+\.{_MODULE})'", re.ASCII)


def own_import(frames: Sequence[Frame]) -> str | None:
    """Return the command for the import with which the user's own code entered the libraries, or failed."""
    telling = [frame for frame in frames if not frame.is_plumbing]
    own = [frame for frame in telling if not frame.installed]
    found = _IMPORT.match(own[-1].code) if own else None
    if found is None:
        return None
    if found[3]:
        return _python(f"import {found[3]}")
    return _python(found[0])


def failed_import(frames: Sequence[Frame]) -> str | None:
    """Return the command that imports the outermost installed module which failed as it was imported."""
    for caller, frame in pairwise([Frame(""), *frames]):
        is_run_as_a_program = "runpy" in caller.path
        if frame.function == "<module>" and frame.dotted and not (frame.is_plumbing or is_run_as_a_program):
            return _python(f"import {frame.dotted}")
    return None


def lost_name(evidence: str) -> str | None:
    """Return the command that imports the name or the submodule which an error misses."""
    for pattern in _LOST_NAMES:
        if found := pattern.search(evidence):
            return _python(f"from {found['module']} import {found['name']}")
    if found := _LOST_MODULE.search(evidence):
        return _python(f"import {found[1]}")
    return None


def script(frames: Sequence[Frame]) -> str | None:
    """Return the command that runs the user's script with which a traceback begins. Its folders are left out."""
    first = next(iter(frames), None)
    if first is None or first.installed or first.is_plumbing or not first.path.endswith(".py"):
        return None
    name = first.path.rpartition("/")[2]
    if name == "setup.py" or name.startswith("-") or "/wheelfit/" in first.path:
        return None
    return shlex.join(["python", name if first.path[0] == "/" or ":" in first.path else first.path])


def _python(statement: str) -> str:
    return f'python -c "{statement}"'  # cmd knows no other quotes
