"""Choosing a repository's Python, and getting it."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.tags import Tag
from packaging.version import Version

from wheelfit.catalog.requirements import TORCH, Requirement
from wheelfit.catalog.torch_builds import Series
from wheelfit.catalog.versions import supports_python, within
from wheelfit.findings import Cause, WheelfitError, failure
from wheelfit.index.finder import Finder
from wheelfit.network.client import Client
from wheelfit.session.open import Session
from wheelfit.target import conda
from wheelfit.target.detect import detect
from wheelfit.target.locate import is_embedded, python_in, pythons_of, with_a_new_uv
from wheelfit.util.owned import Owned
from wheelfit.util.tasks import in_parallel

OWN_MINOR = "{}.{}".format(*sys.version_info)
MINORS = [f"3.{minor}" for minor in range(6, 16)]
_UVS_PYTHONS = "https://github.com/astral-sh/python-build-standalone/releases/download"


def nearest(versions: SpecifierSet, to: str) -> list[str]:
    """Return the minor releases of Python that a range allows, nearest to one first."""
    allowed = [minor for minor in MINORS if any(supports_python(str(versions), f"{minor}.{n}") for n in (0, 99))]
    return sorted(allowed, key=lambda minor: (abs(int(minor[2:]) - int(to[2:])), -int(minor[2:])))


def best_for(reqs: Sequence[Requirement], allowed: Sequence[str], finder: Finder) -> tuple[str, Requirement | None]:
    """Return the first Python for which the most pins have wheels, and a pin that decided it. torch's counts most."""
    if len(allowed) == 1:
        return allowed[0], None
    pins = [req for req in reqs if (req.specifier or req.name == TORCH) and not req.url]
    found = in_parallel(lambda req: _pythons_with_wheels(req, allowed, finder), pins)
    served = {req: pythons for req, pythons in zip(pins, found, strict=True) if pythons}

    def lacking(minor: str) -> int:
        return sum(100 if req.name == TORCH else 1 for req in served if minor not in served[req])

    best = min(allowed, key=lacking)
    for req, pythons in served.items():
        if best in pythons and allowed[0] not in pythons:
            return best, req
    return best, None


def _pythons_with_wheels(req: Requirement, allowed: Sequence[str], finder: Finder) -> set[str]:
    """Return the Pythons for which a requirement has wheels. The set is empty if any Python will do."""
    if req.name == TORCH:
        series = _torch_series(req, finder)
        return {minor for minor in allowed if any(within(Version(minor), row.pythons) for row in series)}
    tags: set[Tag] = set()
    for file in finder.on_pip_index(req.name):
        if req.allows(file.version):
            tags.update(file.tags)
    if any(tag.abi in ("none", "abi3") for tag in tags):
        return set()
    return {re.sub(r"^cp3", "3.", tag.interpreter) for tag in tags}


def _torch_series(req: Requirement, finder: Finder) -> list[Series]:
    """Return the series of torch that a requirement allows: those up to ``--as-of``, or else the oldest."""
    series = [row for row in finder.catalog.torches.series if any(req.allows(v, True) for v in row.versions)]
    date = finder.settings.as_of
    released = [row for row in series if not (date and row.released and row.released > date)]
    return released or series[:1]


def installed(minor: str) -> Path | None:
    """Return a full Python of this release. An embedded one cannot make environments."""
    for python in filter(None, [*pythons_of(minor), python_in(_home(minor))]):
        with suppress(WheelfitError):
            if not is_embedded(python) and detect(python).python_minor == minor:
                return python
    return None


def fetched(minor: str, session: Session) -> Path:
    """Get a Python through uv or conda. It is not kept in the cache, since environments depend on it."""
    session.observer.long_step(f"Getting Python {minor}")
    reasons = []
    for get in (_get_with_uv, _get_with_conda):
        if reason := get(minor, session.downloads.client):
            if python := installed(minor):
                return python
            reasons.append(reason)
    why = "; ".join(reasons) or "there is neither it nor a uv or conda to get it"
    fix = with_a_new_uv("python", "install", minor)
    raise failure(Cause.NOT_FOUND, f"Python {minor} is needed, and {why}.", fix=fix)


def _get_with_uv(minor: str, client: Client) -> str | None:
    """Ask uv for a Python. Return what to say if that has not worked, or None if uv was not asked."""
    uv = shutil.which("uv")
    if uv is None or client.offline:
        return None
    variables = dict(os.environ)
    if client.mirror:
        variables.setdefault("UV_PYTHON_INSTALL_MIRROR", client.real_url(_UVS_PYTHONS))
    argv = [uv, "python", "install", "--no-config", "--no-bin", minor]
    done = subprocess.run(argv, env=variables, capture_output=True, errors="replace")
    first_line = done.stderr.strip().partition("\n")[0]
    return f"uv said: {first_line}"


def _get_with_conda(minor: str, client: Client) -> str | None:
    """Ask conda for a Python. Return what to say if that has not worked, or None if there is no conda."""
    folder = _home(minor)
    if python_in(folder):  # environments may depend on it, so it is not made anew
        return f"the one in {folder} does not run; delete that folder to get another"
    if not conda.program():
        return None
    Owned(folders=[folder]).discard(folder)  # what is left of an attempt that was cut off
    return f"conda said: {conda.create(folder, [f'python={minor}', 'pip'], client.offline)}"


def _home(minor: str) -> Path:
    import platformdirs

    return platformdirs.user_data_path("wheelfit", appauthor=False) / f"python{minor}"
