"""A lock in pip's and uv's own forms."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import tomli_w

from wheelfit.catalog.model import Catalog
from wheelfit.lock.model import Kind, Lock, Locked
from wheelfit.lock.write import platform_marker, relative_path
from wheelfit.network.urls import local_path
from wheelfit.text import listed, printable


def comments(lock: Lock, *more: str) -> Iterator[str]:
    """Write the comments at an export's head. Each stays one line, whatever the lock or its name holds."""
    reqs = [f"Prerequisites, which no index has: {listed(lock.prerequisites, 99)}."] if lock.requires else []
    for line in (f"Exported by wheelfit from {lock.path.name}, for {lock.target}.", *reqs, *more):
        yield "# " + " ".join(printable(line).split()).rstrip("\\")


def requirements(lock: Lock) -> str:
    """Write a requirements file.

    pip checks the hash in a URL too, so a lock with a checkout in it loses nothing.
    """
    hashed = all(package.is_file for package in lock.packages)
    lines = list(
        comments(
            lock,
            "Install with: pip install --no-deps -r FILE",
            "pip keeps another build of the same version unless --force-reinstall is given.",
        )
    )
    for package in lock.packages:
        if package.editable:
            lines.append(f"-e {package.pip_url}{'&' if '#' in package.pip_url else '#'}egg={package.name}")
        else:
            lines.append(f"{package.name} @ {package.pip_url}" + (f" --hash=sha256:{package.sha256}" if hashed else ""))
    return "\n".join(lines) + "\n"


def uv_lines(lock: Lock, catalog: Catalog) -> str:
    """Write the tables for uv. Every package is pinned, because uv cannot see undeclared requirements."""
    by_url = [package for package in lock.packages if package.kind not in (Kind.WHEEL, Kind.SDIST)]
    variants = {name for package in lock.packages for name in catalog.variants_of(package.name)}
    left_out = sorted({*lock.requires, *(name for name in variants if not lock.get(name))})
    settings = {
        "environments": [platform_marker(lock.target)],
        "override-dependencies": [f"{name}; sys_platform == 'never'" for name in left_out],
        "sources": {package.name: _uv_source(package, lock) for package in by_url},
    }
    project = {
        "requires-python": f"=={lock.target.python_minor}.*",
        "dependencies": [p.name if p in by_url else f"{p.name}=={p.version}" for p in lock.packages],
    }
    tables = {"project": project, "tool": {"uv": {key: value for key, value in settings.items() if value}}}
    keep = ["Keep them with: uv sync --inexact"] if lock.requires else []
    return "\n".join([*comments(lock, *keep), tomli_w.dumps(tables)])


def _uv_source(package: Locked, lock: Lock) -> dict[str, Any]:
    inner = {"subdirectory": package.subdirectory} if package.subdirectory else {}
    if package.kind is Kind.VCS:
        return {"git": package.url, "rev": package.commit, **inner}
    if path := local_path(package.url):
        place = relative_path(package.url, lock.path.absolute().parent) or path.as_posix()
        return {"path": place, **({"editable": True} if package.editable else {})}
    return {"url": replace(package, subdirectory=None, sha256=None).pip_url, **inner}
