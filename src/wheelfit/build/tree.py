"""A build's own copy of a source tree: with nothing left of earlier builds, and with the catalog's cures."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterable
from pathlib import Path

from wheelfit.catalog.build_patches import BuildPatch

_STALE = re.compile(r".*\.(o|obj|pyd|egg-info|(cpython-[\w-]+|abi3)\.so)|_(C|ext)\.so|__pycache__|\.eggs|\.ninja_\w+")
_LEFT_BY_A_BUILD = ("temp.*", "lib.*", "lib", "bdist.*", "CMakeCache.txt", "*.whl", "*.egg")
_DATA = 32 << 20


def copy_tree(source: Path, destination: Path) -> Path:
    def stale(folder: str, names: list[str]) -> list[str]:
        return [name for name in names if _STALE.fullmatch(name) or _is_output(Path(folder, name), destination)]

    def copy(old: str, new: str) -> None:
        if os.name != "nt" and os.path.getsize(old) > _DATA:  # checkpoints and data sets
            os.symlink(os.path.abspath(old), new)
        elif os.path.isfile(old):
            shutil.copyfile(old, new)
            os.chmod(new, os.stat(old).st_mode | 0o200)

    shutil.copytree(source, destination, symlinks=True, ignore=stale, copy_function=copy)
    for folder, folders, files in os.walk(destination):
        os.chmod(folder, 0o755)
        for link in filter(os.path.islink, (os.path.join(folder, name) for name in (*folders, *files))):
            _repoint(Path(link), source, destination)
    return destination


def _is_output(path: Path, destination: Path) -> bool:
    if path.name in ("build", "dist") and any(next(path.glob(pattern), None) for pattern in _LEFT_BY_A_BUILD):
        return True
    return path in destination.parents or any(os.path.exists(path / mark) for mark in ("pyvenv.cfg", "conda-meta"))


def _repoint(link: Path, source: Path, destination: Path) -> None:
    """A link into the tree must lead into the copy, and one out of it must still arrive."""
    original = source / link.relative_to(destination)
    if original.is_symlink():
        real, root = Path(os.path.realpath(original)), source.resolve()
        link.unlink()
        link.symlink_to(destination / real.relative_to(root) if real.is_relative_to(root) else real)


def apply_edits(tree: Path, patches: Iterable[BuildPatch]) -> None:
    for edit in (edit for patch in patches for edit in patch.edits):
        if (file := tree / edit.file).is_file() and edit.find.encode() in (data := file.read_bytes()):
            file.unlink()  # it may be a link to the user's own
            file.write_bytes(data.replace(edit.find.encode(), edit.replace.encode()))


def has_cuda_sources(tree: Path) -> bool:
    return any(name.endswith(".cu") for _, _, names in os.walk(tree) for name in names)
