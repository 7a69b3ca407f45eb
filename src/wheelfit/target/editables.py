"""Where an editable install's code lies, as its backend's path file or import hook says."""

from __future__ import annotations

import ast
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from wheelfit.inside.main_module import NOT_THE_PACKAGE
from wheelfit.util import literals


@dataclass(frozen=True)
class ImportPlaces:
    roots: tuple[Path, ...]
    """The folders that are put on the import path."""
    modules: Mapping[str, Path]
    """The packages and modules that an import hook finds, by their names with ``/`` for the dots."""

    @classmethod
    def of(cls, files: Mapping[str, str], site: Path) -> ImportPlaces:
        """Read the texts of the files that an editable install has directly in ``site``, by their names."""
        roots = []
        modules: dict[str, Path] = {}
        for name, text in files.items():
            if name.endswith(".pth"):
                lines = (line.rstrip() for line in text.splitlines() if line.strip())
                roots += [site / line for line in lines if not line.startswith(("#", "import ", "import\t"))]
            else:
                modules.update(_mapped(text))
        return cls(tuple(Path(os.path.normpath(root)) for root in roots), modules)

    def locate(self, name: str) -> Path | None:
        """Return the path of a file or folder, which is named as a wheel would name it."""
        for module in sorted(self.modules, key=len, reverse=True):
            place = self.modules[module]
            if name == module or name.startswith(f"{module}/"):
                return place / name[len(module) + 1 :]
            if name.startswith(f"{module}."):
                return place.with_name(place.name + name[len(module) :])
        if not self.roots:
            return None
        there = (root for root in self.roots if os.path.exists(root / name))
        return next(there, self.roots[0]) / name

    def name_of(self, path: Path) -> str | None:
        """Return the name that a wheel would give a file of the checkout, if it can be imported."""
        for module, place in sorted(self.modules.items(), key=lambda pair: len(pair[1].parts), reverse=True):
            if path.is_relative_to(place):
                return Path(module, path.relative_to(place)).as_posix()
            if path.parent == place.parent and path.name.startswith(f"{place.name}."):
                return module + path.name.removeprefix(place.name)
        root = max(filter(path.is_relative_to, self.roots), key=lambda root: len(root.parts), default=None)
        return path.relative_to(root).as_posix() if root else None

    def tops(self, usual: str) -> set[str]:
        """Return the top-level names. A folder on the path holds more than the project, so ``usual`` is looked for."""
        if self.modules:
            return {module.partition("/")[0] for module in self.modules}
        if any(os.path.exists(root / usual) or os.path.exists(root / f"{usual}.py") for root in self.roots):
            return {usual}
        packages: set[str] = set()
        for root in self.roots:
            packages.update(file.parent.name for file in root.glob("*/__init__.py"))
        return {name for name in packages if not NOT_THE_PACKAGE.fullmatch(name)}

    def files(self, top: str) -> Iterator[str]:
        """Yield the names of the files of a top-level package or module."""
        modules = [module for module in self.modules if module.partition("/")[0] == top]
        for module in modules:
            yield from _files_at(self.modules[module], module)
        if not modules:
            for root in self.roots:
                yield from _files_at(root / top, top)


def _files_at(place: Path, module: str) -> Iterator[str]:
    for path in filter(Path.is_file, place.rglob("*")):
        yield f"{module}/{path.relative_to(place).as_posix()}"
    for path in filter(Path.is_file, place.parent.glob(f"{place.name}.*")):
        yield module + path.name.removeprefix(place.name)


def is_pointer(name: str) -> bool:
    """Return whether a file of an editable wheel may say where its code lies."""
    return "/" not in name and name.endswith((".pth", ".py"))


def _mapped(source: str) -> Iterator[tuple[str, Path]]:
    """Yield the pairs of a module and a path that a hook holds.

    setuptools and scikit-build-core write them as a dictionary; hatchling and pdm as the arguments of calls.
    """
    for node in ast.walk(literals.parse(source)):
        for module, path in _text_pairs(node):
            if all(part.isidentifier() for part in module.split(".")) and os.path.isabs(path):
                yield module.replace(".", "/"), Path(path.removesuffix("__init__.py").removesuffix(".py"))


def _text_pairs(node: ast.AST) -> list[tuple[str, str]]:
    """Return the items of a dictionary, or the two arguments of a call."""
    if isinstance(node, ast.Dict):
        return [(_text(key), _text(value)) for key, value in zip(node.keys, node.values, strict=True)]
    if isinstance(node, ast.Call) and len(node.args) == 2:
        return [(_text(node.args[0]), _text(node.args[1]))]
    return []


def _text(node: ast.expr | None) -> str:
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        return node.value
    return ""
