"""Choosing a repository's Python, and getting it."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from wheelfit.catalog.requirements import TORCH, Requirement
from wheelfit.catalog.versions import supports_python, within
from wheelfit.findings import Cause, WheelfitError, failure
from wheelfit.index.finder import Finder
from wheelfit.session.open import Session
from wheelfit.target import conda
from wheelfit.target.detect import detect
from wheelfit.target.locate import locate, python_in
from wheelfit.util.owned import Owned
from wheelfit.util.tasks import in_parallel

MINORS = [f"3.{minor}" for minor in range(6, 16)]
_UVS_PYTHONS = "https://github.com/astral-sh/python-build-standalone/releases/download"


def nearest(versions: SpecifierSet, to: str) -> list[str]:
    """List the minor releases of Python that a range allows, nearest to one first."""
    allowed = [minor for minor in MINORS if any(supports_python(str(versions), f"{minor}.{n}") for n in (0, 99))]
    return sorted(allowed, key=lambda minor: (abs(int(minor[2:]) - int(to[2:])), -int(minor[2:])))


def best_for(reqs: Sequence[Requirement], allowed: Sequence[str], finder: Finder) -> tuple[str, Requirement | None]:
    """Choose the first Python for which the most pins have wheels; torch's counts most. Name a pin that decided."""

    def pythons(req: Requirement) -> set[str] | None:
        if req.name == TORCH:
            rows = [row for row in finder.catalog.torches.series if any(req.allows(v, True) for v in row.versions)]
            date = finder.settings.as_of
            rows = [row for row in rows if not (date and row.released and row.released > date)] or rows[:1]
            return {m for m in allowed if any(within(Version(m), row.pythons) for row in rows)} if rows else None
        files = [file for file in finder.on_pip_index(req.name) if req.allows(file.version)]
        tags = {tag for file in files for tag in file.tags}
        if not tags or any(tag.abi in ("none", "abi3") for tag in tags):
            return None
        return {re.sub(r"^cp3", "3.", tag.interpreter) for tag in tags}

    limited = [req for req in reqs if (req.specifier or req.name == TORCH) and not req.url and allowed[1:]]
    served = {req: found for req, found in zip(limited, in_parallel(pythons, limited), strict=True) if found}
    lacking = Counter({m: sum(100 if r.name == TORCH else 1 for r in served if m not in served[r]) for m in allowed})
    best = min(allowed, key=lambda minor: lacking[minor])
    return best, next((req for req in served if best in served[req] and allowed[0] not in served[req]), None)


def installed(minor: str) -> Path | None:
    for name in (minor, python_in(_home(minor))):
        with suppress(WheelfitError):
            if name and detect(python := locate(name)).python_minor == minor:
                return python
    return None


def fetched(minor: str, session: Session) -> Path:
    """Get a Python through uv or conda. It is not kept in the cache, since environments depend on it."""
    client, reasons = session.downloads.client, []
    session.observer.long_step(f"Getting Python {minor}")
    if (uv := shutil.which("uv")) and not client.offline:
        mirror = {"UV_PYTHON_INSTALL_MIRROR": client.real_url(_UVS_PYTHONS)} if client.mirror else {}
        argv = [uv, "python", "install", "--no-config", "--no-bin", minor]
        done = subprocess.run(argv, env=mirror | dict(os.environ), capture_output=True, errors="replace")
        if python := installed(minor):
            return python
        reasons.append(f"uv said: {done.stderr.strip().partition(chr(10))[0]}")
    if python_in(_home(minor)):  # environments may depend on it, so it is not made anew
        reasons.append(f"the one in {_home(minor)} does not run; delete that folder to get another")
    elif conda.program():
        Owned(folders=[_home(minor)]).discard(_home(minor))  # what is left of an attempt that was cut off
        reason = conda.create(_home(minor), [f"python={minor}", "pip"], client.offline)
        if python := installed(minor):
            return python
        reasons.append(f"conda said: {reason}")
    message = (
        f"Python {minor} is needed, and {'; '.join(reasons) or 'there is neither it nor a uv or conda to get it'}."
    )
    raise failure(Cause.NOT_FOUND, message, fix=f"python3 -m pip install uv && python3 -m uv python install {minor}")


def _home(minor: str) -> Path:
    import platformdirs

    return platformdirs.user_data_path("wheelfit", appauthor=False) / f"python{minor}"
