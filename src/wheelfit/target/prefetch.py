"""Asking a Python about itself, which the command line starts while wheelfit is still loading."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

from wheelfit.findings import WheelfitError
from wheelfit.target.child import Question
from wheelfit.target.locate import locate

_ASKED: dict[Path, tuple[Question, Question]] = {}


def ask_ahead(python: str | None) -> None:
    """Start the scripts that detect the target, so that ``questions`` finds them running."""
    with suppress(WheelfitError):  # the job itself will say so
        path = locate(python)
        _ASKED[path] = questions(path)


def questions(python: Path) -> tuple[Question, Question]:
    """Return the running scripts that ask about the interpreter and about the driver.

    They are separate processes, because a faulty driver hangs or crashes its caller.
    """
    return _ASKED.pop(python, None) or (Question(python, "probe"), Question(python, "driver", flags=("-I", "-S")))
