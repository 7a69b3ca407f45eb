"""Which modules make up an installed package's interface, judged by its list of files."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from pathlib import Path

from wheelfit.inside.main_module import NOT_THE_PACKAGE, modules_of
from wheelfit.target.child import INSIDE
from wheelfit.target.installed import Distribution
from wheelfit.target.model import LiveTarget, Target

_INTERFACE = ("api", "apis", "models", "modeling", "nn", "ops")


def submodules(dist: Distribution, main: str) -> list[str]:
    """List the submodules with the usual names of an interface; or, if ``main`` is empty, its largest subpackage."""
    packages, modules = modules_of(dist.name, dist.files)
    usual = [module for name in _INTERFACE if (module := f"{main}.{name}") in modules]
    if usual or _init_of(dist, main).strip():
        return usual
    public = [p for p in packages if p.rpartition(".")[0] == main and not NOT_THE_PACKAGE.fullmatch(p[len(main) + 1 :])]
    return sorted(public, key=lambda package: (-sum(m.startswith(f"{package}.") for m in modules), package))[:1]


def loads_lazily(dist: Distribution, main: str) -> bool:
    return bool(re.search(rb"__getattr__|Lazy\w*Module", _init_of(dist, main)))


def _init_of(dist: Distribution, package: str) -> bytes:
    try:
        return dist.locate(f"{package.replace('.', '/')}/__init__.py").read_bytes()
    except OSError:
        return b""


def owner_of(module: str, target: Target) -> Distribution | None:
    """Find the installed package that holds a module, or the nearest package above it."""
    owners = [dist for dist in target.packages.values() if module.partition(".")[0] in dist.top_level]
    start = "/".join(module.split(".")[:2])  # several may share a namespace
    return max(owners, key=lambda dist: any(path.startswith(start) for path in dist.files), default=None)


def owners_of_files(files: Iterable[str], target: LiveTarget) -> list[str]:
    """Name the installed packages that hold these files, in the same order and each once."""
    packages = {dist.locate(top): top for dist in target.packages.values() if dist.checkout for top in dist.top_level}
    places = dict.fromkeys(target.environment.sys_path, "") | packages
    modules = []
    for path in (Path(os.path.realpath(file)) for file in files if os.path.isabs(file)):
        folder = next((place for place in (path.with_suffix(""), *path.parents) if place in places), None)
        if folder and path.parent != INSIDE.resolve():
            parts = Path(places[folder], path.with_suffix("").relative_to(folder)).parts
            modules.append(".".join(parts[:2]))
    return list(dict.fromkeys(dist.name for module in dict.fromkeys(modules) if (dist := owner_of(module, target))))
