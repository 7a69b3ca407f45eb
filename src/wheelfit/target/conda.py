"""Asking the conda, mamba or micromamba of this machine for conda-forge's packages."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from wheelfit.text import last_line

_CHANNEL = ("--override-channels", "-c", "conda-forge")


@dataclass(frozen=True)
class CondaRecord:
    """One build of a package."""

    name: str
    version: str
    build: str
    depends: Sequence[str] = ()
    size: int = 0
    files: Sequence[str] = ()
    """Relative to the prefix. Empty until it is installed."""

    @classmethod
    def of(cls, row: dict[str, Any]) -> CondaRecord:
        build = row.get("build") or row["build_string"]
        return cls(row["name"], row["version"], build, row.get("depends", ()), row.get("size", 0), row.get("files", ()))

    @property
    def spec(self) -> str:
        return f"{self.name}=={self.version}={self.build}"

    @property
    def needs(self) -> list[str]:
        """The names of its dependencies."""
        return [spec.partition(" ")[0] for spec in self.depends]


def program() -> str | None:
    """Return the path of the quickest of them. In a shell they may be functions, whose programs a variable names."""
    names = ("micromamba", os.environ.get("MAMBA_EXE"), "mamba", "conda", os.environ.get("CONDA_EXE"))
    return next(filter(None, (shutil.which(name) for name in names if name)), None)


def create(prefix: Path, packages: Sequence[str], offline: bool) -> str | None:
    """Make an environment. Return why that failed, if it did."""
    try:
        done = _run([*_creating(prefix, offline), *packages], 1800)
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    if done.returncode:
        return last_line(done.stderr + done.stdout) or "it failed"
    return None


def solve(prefix: Path, packages: Sequence[str], offline: bool) -> list[CondaRecord] | None:
    """Return what ``create`` would install in a folder that does not exist, or None if it would fail."""
    with suppress(OSError, subprocess.TimeoutExpired, ValueError, KeyError, TypeError):
        actions = json.loads(_run([*_creating(prefix, offline), "--dry-run", "--json", *packages], 600).stdout)[
            "actions"
        ]
        fetched = {row["name"]: row for row in actions.get("FETCH", ())}  # conda says more of these
        return [CondaRecord.of(fetched.get(row["name"], {}) | row) for row in actions["LINK"]]
    return None


def installed(prefix: Path) -> list[CondaRecord]:
    return [CondaRecord.of(json.loads(path.read_bytes())) for path in sorted(prefix.glob("conda-meta/*.json"))]


def _creating(prefix: Path, offline: bool) -> list[str]:
    words = ["create", "-q", "-y", "-p", str(prefix), *_CHANNEL]
    if offline:
        words.append("--offline")
    return words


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
