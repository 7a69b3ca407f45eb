"""Distributions that install the same files, and which of them are variants of one package."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cache

Files = Mapping[str, str]
"""A RECORD, as path → hash."""

_EMPTY = "sha256=47DEQpj8HBSa-_TImW-5JCeuQeRkm5NMpJWZG3hSuFU"
_CODE = re.compile(r"\.(py|so(\.\d+)*|pyd|dll|dylib)$")
_GPU_LABEL = re.compile(r"gpu|cu\d+x?|cuda\w*|rocm\w*|tensorrt|directml")
_BUILD_LABEL = re.compile(rf"{_GPU_LABEL.pattern}|cpu|headless|binary|nightly")
_STRAY = ("test", "tests", "doc", "docs", "example", "examples", "benchmarks", "scripts", "tools")


def is_code(path: str) -> bool:
    """Return whether a file is a Python module or a compiled library."""
    return bool(_CODE.search(path))


def main_package(name: str, paths: Iterable[str]) -> str | None:
    """Return a distribution's main top-level package or module: the one named like it, or else its largest."""
    tops = Counter(top_level(path) for path in paths if is_code(path) and not path.startswith(".."))
    namesake = next((top for top in tops if _letters(top) == _letters(name)), None)
    return namesake or next((top for top, _ in tops.most_common() if top not in _STRAY), None)


def top_level(path: str) -> str:
    return path.partition("/")[0].partition(".")[0]


def gpu_label(name: str) -> str | None:
    """Return the part of a name that marks a GPU build, such as ``gpu`` or ``cuda12x``."""
    return next((part for part in reversed(name.split("-")[1:]) if _GPU_LABEL.fullmatch(part)), None)


def has_build_label(name: str) -> bool:
    return _stem(name) != name


def have_related_names(one: str, other: str) -> bool:
    """Return whether two names could be those of variants. Only then are their files compared."""
    if _stem(one) == _stem(other) or one in other or other in one:
        return True
    return "-" in one and one.rpartition("-")[0] == other.rpartition("-")[0]


def is_named_as_a_variant(name: str, other: str, files: Files) -> bool:
    """Return whether two names differ only in a build's label, or ``files`` hold the package that ``other`` names."""
    return _stem(name) == _stem(other) or f"{other.replace('-', '_')}/__init__.py" in files


def differing_code(one: Files, other: Files) -> list[str]:
    """Return the modules and libraries that both list, with different contents."""
    shared = (path for path in one.keys() & other.keys() if is_code(path))
    return sorted(path for path in shared if one[path] and other[path] and one[path] != other[path])


def are_variants(name: str, files: Files, other_name: str, other_files: Files) -> bool:
    """Return whether two distributions are builds of one package, so that either can stand in for the other.

    Their names are related, they hold mostly the same modules, and some of that code differs.
    """
    differing = differing_code(files, other_files)
    ours = _modules(files)
    theirs = _modules(other_files)
    shared = ours & theirs
    if not (differing and shared and have_related_names(name, other_name)):
        return False
    if _stem(name) == _stem(other_name) or ours == theirs:
        return True
    if all(path.endswith("/__init__.py") for path in shared):  # parts of a namespace package
        return False
    return 2 * len(shared) > min(len(ours), len(theirs))


def _modules(files: Files) -> set[str]:
    """Return the importable modules. NVIDIA's packages for two CUDAs share only libraries, and are no variants."""
    code = (path for path, digest in files.items() if is_code(path) and digest != _EMPTY)
    importable = (path for path in code if not re.search(r"(^|/)lib[^/]*\.so|\.(dll|dylib)$|^\.\.", path))
    return {path for path in importable if top_level(path) not in _STRAY}


@cache
def _stem(name: str) -> str:
    first, *rest = name.split("-")
    return "-".join([first, *(part for part in rest if not _BUILD_LABEL.fullmatch(part))])


def _letters(name: str) -> str:
    return re.sub(r"[-_.]", "", name.lower())
