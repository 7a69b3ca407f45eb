"""Asking the conda, mamba or micromamba of this machine for conda-forge's packages."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from wheelfit.text import last_line

_CHANNEL = ("--override-channels", "-c", "conda-forge")


def program() -> str | None:
    """Return the path of the quickest of them. In a shell they may be functions, whose programs a variable names."""
    names = ("micromamba", os.environ.get("MAMBA_EXE"), "mamba", "conda", os.environ.get("CONDA_EXE"))
    return next(filter(None, (shutil.which(name) for name in names if name)), None)


def create(prefix: Path, packages: Sequence[str], offline: bool) -> str | None:
    """Make an environment. Return why that failed, if it did."""
    words = ["create", "-q", "-y", "-p", str(prefix), *_CHANNEL]
    if offline:
        words.append("--offline")
    try:
        done = _run([*words, *packages], 1800)
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    if done.returncode:
        return last_line(done.stderr + done.stdout) or "it failed"
    return None


def search(name: str) -> list[dict[str, Any]] | None:
    """Return a package's builds for this machine, or None if that cannot be found out."""
    with suppress(OSError, subprocess.TimeoutExpired, ValueError, KeyError, TypeError):
        found = json.loads(_run(["search", "--json", *_CHANNEL, name], 45).stdout)
        if "result" in found:
            return list(map(dict, found["result"]["pkgs"]))
        return list(map(dict, found[name]))
    return None


def _run(words: Sequence[str], timeout: float) -> subprocess.CompletedProcess[str]:
    command = [program() or "conda", *words]
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", timeout=timeout)
