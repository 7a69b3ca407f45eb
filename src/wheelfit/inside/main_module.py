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
    """Choose the module that is named like the package, or else the largest."""
    packages, modules = modules_of(name, files)
    name = _squeezed(name)
    sizes: "Dict[str, int]" = {}
    for module in modules:
        parts = module.split(".")
        parents = (".".join(parts[: n + 1]) for n in range(len(parts)))
        root, top = next((parent for parent in parents if parent in packages), module), _squeezed(parts[0])
        is_importable = top in name or root in packages or len(parts) == 1
        if is_importable and (top == name or not NOT_THE_PACKAGE.fullmatch(parts[0])):
            sizes[root] = sizes.get(root, 0) + 1

    def merit(root: str) -> "Tuple[bool, bool, int]":
        own = _squeezed(root)
        return own == name, own in name or name in own, sizes[root]

    return max(sorted(sizes), key=merit, default=None)


def modules_of(name: str, files: "Iterable[str]") -> "Tuple[Set[str], Set[str]]":
    """List the regular packages, and all modules with those among them."""
    # A library with no tag in its name is a module only if it has the package's name.
    found = [
        match
        for match in filter(None, map(_MODULE.fullmatch, files))
        if match[0].endswith((".py", ".pyd")) or match[0].count(".") > 1 or _squeezed(match[1]) == _squeezed(name)
    ]
    return {m[1].replace("/", ".") for m in found if m[2]}, {m[1].replace("/", ".") for m in found}


def _squeezed(name: str) -> str:
    return re.sub(r"[-_.]", "", name).lower()
