"""Which module users import from a package, judged by its list of files."""

import re

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Dict, Iterable, Optional, Set, Tuple

# Wheels often hold these by accident, and importing one may run a program.
NOT_THE_PACKAGE = re.compile(
    r"_.*|(test|example|demo|doc|benchmark|script|sample|tutorial|tool)s?(_.*)?|setup|conftest|build"
)
_MODULE = re.compile(r"(\w+(?:/\w+)*?)(/__init__)?(?:\.py|(?:\.[\w-]+)?\.(?:so|pyd))")


def main_module(name: str, files: "Iterable[str]") -> "Optional[str]":
    """Return the module that is named like the package, or else the largest."""
    sizes = _sizes_of_roots(name, files)
    name = _squeezed(name)

    def merit(root: str) -> "Tuple[bool, bool, int]":
        own = _squeezed(root)
        return own == name, own in name or name in own, sizes[root]

    return max(sorted(sizes), key=merit, default=None)


def _sizes_of_roots(name: str, files: "Iterable[str]") -> "Dict[str, int]":
    """Return the modules that could be the main one, each with the number of modules that it holds."""
    packages, modules = modules_of(name, files)
    name = _squeezed(name)
    sizes: "Dict[str, int]" = {}
    for module in modules:
        root = _outermost_package(module, packages)
        top = module.partition(".")[0]
        is_importable = _squeezed(top) in name or root in packages or top == module
        is_meant = _squeezed(top) == name or not NOT_THE_PACKAGE.fullmatch(top)
        if is_importable and is_meant:
            sizes[root] = sizes.get(root, 0) + 1
    return sizes


def _outermost_package(module: str, packages: "Set[str]") -> str:
    """Return the first regular package on the way to a module, or the module itself if there is none."""
    parts = module.split(".")
    parents = (".".join(parts[: count + 1]) for count in range(len(parts)))
    return next((parent for parent in parents if parent in packages), module)


def modules_of(name: str, files: "Iterable[str]") -> "Tuple[Set[str], Set[str]]":
    """Return the regular packages, and all modules with those among them."""
    packages = set()
    modules = set()
    for match in filter(None, map(_MODULE.fullmatch, files)):
        file, stem, init = match.group(0, 1, 2)
        # A library with no tag in its name is a module only if it has the package's name.
        if file.endswith((".py", ".pyd")) or file.count(".") > 1 or _squeezed(stem) == _squeezed(name):
            modules.add(stem.replace("/", "."))
            if init:
                packages.add(stem.replace("/", "."))
    return packages, modules


def _squeezed(name: str) -> str:
    return re.sub(r"[-_.]", "", name).lower()
