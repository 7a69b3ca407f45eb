"""Which modules make up an installed package's interface, judged by its list of files."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from wheelfit.target.child import INSIDE
from wheelfit.target.installed import Distribution
from wheelfit.target.model import LiveTarget, Target

# Wheels often hold these by accident, and importing one may run a program.
_NOT_THE_PACKAGE = re.compile(
    r"_.*|(test|example|demo|doc|benchmark|script|sample|tutorial|tool)s?(_.*)?|setup|conftest|build"
)
_INTERFACE = ("api", "apis", "models", "modeling", "nn", "ops")
_MODULE = re.compile(r"(\w+(?:/\w+)*?)(/__init__)?(?:\.py|(?:\.[\w-]+)?\.(?:so|pyd))")


def main_module(dist: Distribution) -> str | None:
    """Choose the module by which users import a package: the one named like it, or else the largest."""
    packages, modules = _modules(dist)
    name, sizes = _squeezed(dist.name), Counter[str]()
    for module in modules:
        parts = module.split(".")
        root = next((p for n in range(len(parts)) if (p := ".".join(parts[: n + 1])) in packages), module)
        is_namesake = _squeezed(parts[0]) in name
        if (is_namesake or root in packages or len(parts) == 1) and (
            _squeezed(parts[0]) == name or not _NOT_THE_PACKAGE.fullmatch(parts[0])
        ):
            sizes[root] += 1

    def merit(root: str) -> tuple[bool, bool, int]:
        own = _squeezed(root)
        return own == name, own in name or name in own, sizes[root]

    return max(sorted(sizes), key=merit, default=None)


def submodules(dist: Distribution, main: str) -> list[str]:
    """List the submodules with the usual names of an interface; or, if ``main`` is empty, its largest subpackage."""
    packages, modules = _modules(dist)
    usual = [module for name in _INTERFACE if (module := f"{main}.{name}") in modules]
    if usual or _init_of(dist, main).strip():
        return usual
    public = [
        p for p in packages if p.rpartition(".")[0] == main and not _NOT_THE_PACKAGE.fullmatch(p[len(main) + 1 :])
    ]
    return sorted(public, key=lambda package: (-sum(m.startswith(f"{package}.") for m in modules), package))[:1]


def loads_lazily(dist: Distribution, main: str) -> bool:
    return bool(re.search(rb"__getattr__|Lazy\w*Module", _init_of(dist, main)))


def _init_of(dist: Distribution, package: str) -> bytes:
    try:
        return (dist.code_root / package.replace(".", "/") / "__init__.py").read_bytes()
    except OSError:
        return b""


def _modules(dist: Distribution) -> tuple[set[str], set[str]]:
    """List the regular packages, and all modules with those among them."""
    found = [match for path in dist.files if (match := _MODULE.fullmatch(path))]
    # A library with no tag in its name is a module only if it has the package's name.
    found = [
        m
        for m in found
        if m[0].endswith((".py", ".pyd")) or m[0].count(".") > 1 or _squeezed(m[1]) == _squeezed(dist.name)
    ]
    return {m[1].replace("/", ".") for m in found if m[2]}, {m[1].replace("/", ".") for m in found}


def _squeezed(name: str) -> str:
    return re.sub(r"[-_.]", "", name).lower()


def owner_of(module: str, target: Target) -> Distribution | None:
    """Find the installed package that holds a module, or the nearest package above it."""
    owners = [dist for dist in target.packages.values() if module.partition(".")[0] in dist.top_level]
    start = "/".join(module.split(".")[:2])  # several may share a namespace
    return max(owners, key=lambda dist: any(path.startswith(start) for path in dist.files), default=None)


def owners_of_files(files: Iterable[str], target: LiveTarget) -> list[str]:
    """Name the installed packages that hold these files, in the same order and each once."""
    checkouts = [dist.code_root for dist in target.packages.values() if dist.checkout]
    folders = sorted({*target.environment.sys_path, *checkouts}, reverse=True)  # the longest of nested ones first
    modules = []
    for path in (Path(os.path.realpath(file)) for file in files if os.path.isabs(file)):
        if path.parent != INSIDE.resolve() and (folder := next(filter(path.is_relative_to, folders), None)):
            modules.append(".".join(path.relative_to(folder).parts[:2]).removesuffix(".py"))
    return list(dict.fromkeys(dist.name for module in dict.fromkeys(modules) if (dist := owner_of(module, target))))
