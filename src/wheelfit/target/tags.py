"""The wheel tags that a target accepts."""

from __future__ import annotations

from collections.abc import Iterator

from packaging import tags

from wheelfit.target.jetson import WHEEL_TAG, takes_only_jetson_builds
from wheelfit.target.model import Target, numbers

_LEGACY_MANYLINUX = {17: "manylinux2014", 12: "manylinux2010", 5: "manylinux1"}
_WINDOWS = {"x86_64": "win_amd64", "arm64": "win_arm64", "x86": "win32"}
_RANKS: dict[tuple[str | None, ...], dict[tags.Tag, int]] = {}


def tags_key(target: Target) -> tuple[str | None, ...]:
    """Return a key that is equal for targets that accept the same tags."""
    return target.abi_tag, target.platform, target.machine, target.glibc, target.macos, target.jetpack


def ranked_tags(target: Target) -> dict[tags.Tag, int]:
    """Return each accepted tag with its rank; 0 is the most specific."""
    key = tags_key(target)
    if key not in _RANKS:
        _RANKS[key] = _rank(target)
    return _RANKS[key]


def _rank(target: Target) -> dict[tags.Tag, int]:
    version = target.python_release
    interpreter = "cp{}{}".format(*version)
    platforms = list(_platforms(target))
    accepted = [
        *tags.cpython_tags(version, [target.abi_tag], platforms),
        *tags.compatible_tags(version, interpreter, platforms),
    ]
    return {tag: rank for rank, tag in enumerate(dict.fromkeys(accepted))}


def _platforms(target: Target) -> Iterator[str]:
    if target.platform == "windows":
        yield _WINDOWS.get(target.machine, f"win_{target.machine}")
    elif target.platform == "macos":
        yield from tags.mac_platforms(_macos_version(target), target.machine)
    else:
        if takes_only_jetson_builds(target):  # where an index has both, the other is PyPI's, for the CPU
            yield WHEEL_TAG
        if target.glibc:
            yield from _manylinux_platforms(target.glibc, target.machine)
        elif target.platform == "linux":
            yield from (f"musllinux_1_{minor}_{target.machine}" for minor in (2, 1))
        yield f"{target.platform}_{target.machine}"


def _macos_version(target: Target) -> tuple[int, int]:
    major, minor = (*numbers(target.macos or "14"), 0)[:2]
    if (major, minor) == (10, 16):  # what a Python built with an old SDK is told on every macOS from 11
        return 11, 0
    return major, minor


def _manylinux_platforms(glibc: str, machine: str) -> Iterator[str]:
    for minor in range((*numbers(glibc), 0)[1], 4, -1):
        yield f"manylinux_2_{minor}_{machine}"
        if minor in _LEGACY_MANYLINUX:
            yield f"{_LEGACY_MANYLINUX[minor]}_{machine}"
