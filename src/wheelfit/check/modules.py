"""Which installed package holds a module or a file."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from wheelfit.target.child import INSIDE
from wheelfit.target.installed import Distribution
from wheelfit.target.model import LiveTarget, Target


def owner_of(module: str, target: Target) -> Distribution | None:
    """Return the installed package that holds a module, or that holds the nearest import package above it."""
    owners = [dist for dist in target.packages.values() if module.partition(".")[0] in dist.top_level]
    start = "/".join(module.split(".")[:2])  # several may share a namespace
    return max(owners, key=lambda dist: any(path.startswith(start) for path in dist.files), default=None)


def owners_of_files(files: Iterable[str], target: LiveTarget) -> list[str]:
    """Return the names of the installed packages that hold these files, in the same order and each once."""
    roots = _import_roots(target)
    modules = dict.fromkeys(_module_of(file, roots) for file in files if os.path.isabs(file))
    owners = (owner_of(module, target) for module in modules if module is not None)
    return list(dict.fromkeys(dist.name for dist in owners if dist))


def _import_roots(target: LiveTarget) -> dict[Path, str]:
    """Return the folders on the import path, and those of editable packages with the name that imports each."""
    roots = dict.fromkeys(target.environment.sys_path, "")
    for dist in target.packages.values():
        if dist.checkout:
            roots.update((dist.locate(top), top) for top in dist.top_level)
    return roots


def _module_of(file: str, roots: Mapping[Path, str]) -> str | None:
    """Return the first two parts of a file's module name. None for the proof's own files, and those off the path."""
    path = Path(os.path.realpath(file))
    root = next((folder for folder in (path.with_suffix(""), *path.parents) if folder in roots), None)
    if root is None or path.parent == INSIDE.resolve():
        return None
    parts = Path(roots[root], path.with_suffix("").relative_to(root)).parts
    return ".".join(parts[:2])
