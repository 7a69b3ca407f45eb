"""Whether a wheel has a dotted name, read from its source. This serves where a release is too large to be imported."""

from __future__ import annotations

import ast
import zipfile
from collections.abc import Iterator
from importlib.util import resolve_name

from wheelfit.util import literals

_MOST_MODULES = 12


def has_name(dotted: str, wheel: zipfile.ZipFile) -> bool:
    """Return whether a name is a module, or is bound at the top of its module, be it by an ``import *``."""
    paths = set(wheel.namelist())
    stem = dotted.replace(".", "/")
    if any(path.startswith((f"{stem}/", f"{stem}.")) for path in paths):
        return True
    holder, _, name = dotted.rpartition(".")
    modules = [holder]
    if holder == "torch":  # it copies its operators from there in a loop
        modules.append("torch._C._VariableFunctions")
    for module in modules:
        for path in paths.intersection(_files_of(module)):
            bound = set(_bound(literals.parse(wheel.read(path)), path.rpartition("/")[0].replace("/", ".")))
            if name in bound:
                return True
            modules += sorted({each.removesuffix(".*") for each in bound if each.endswith(".*")} - set(modules))
        del modules[_MOST_MODULES:]
    return False


def _files_of(module: str) -> list[str]:
    stem = module.replace(".", "/")
    return [stem + ending for ending in (".py", ".pyi", "/__init__.py", "/__init__.pyi")]


def _bound(parent: ast.AST, package: str) -> Iterator[str]:
    """Yield the names that a module binds outside its functions and classes, and ``MODULE.*`` for such an import."""
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.ImportFrom) and node.names[0].name == "*":
            yield resolve_name("." * node.level + (node.module or ""), package) + ".*"
        elif isinstance(node, ast.alias):
            yield node.asname or node.name.partition(".")[0]
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id
        else:
            yield from _bound(node, package)
