"""A build's own copy of a source tree: with nothing left of earlier builds, and with the catalog's patches."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from wheelfit.build.backend import SourceProject
from wheelfit.build.repairs import Repairs
from wheelfit.catalog.build_patches import BuildPatch
from wheelfit.catalog.model import Catalog
from wheelfit.catalog.versions import within
from wheelfit.index.files import Tree
from wheelfit.target.model import Torch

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
    """Make a copied link lead into the copy, or else to the same place outside the tree."""
    original = source / link.relative_to(destination)
    if original.is_symlink():
        real, root = Path(os.path.realpath(original)), source.resolve()
        link.unlink()
        link.symlink_to(destination / real.relative_to(root) if real.is_relative_to(root) else real)


def patches_for(source: Path, torch: Torch | None, catalog: Catalog) -> list[BuildPatch]:
    """List the catalog's build patches that apply to a tree and a torch."""
    for_torch = (patch for patch in catalog.build_patches if torch is None or within(torch.release, patch.torch))
    return [patch for patch in for_torch if not patch.folders or any((source / f).is_dir() for f in patch.folders)]


def patched_copy(tree: Tree, patches: Sequence[BuildPatch], scratch: Path) -> tuple[SourceProject, Repairs]:
    """Copy a tree into ``scratch``, and apply the patches' repairs, variables and build requirements."""
    SourceProject.at(tree.folder, tree.label)  # for its clear errors
    copy = copy_tree(tree.folder, scratch.resolve() / (tree.folder.name or "tree"))
    (repairs := Repairs(copy, patches)).by_pattern()
    project = SourceProject.at(copy, tree.label)
    requires = [*project.requires, *(text for patch in patches for text in patch.build_requires)]
    variables = {name: value for patch in patches for name, value in patch.variables.items()}
    return replace(project, requires=requires, variables=variables), repairs


def has_cuda_sources(tree: Path) -> bool:
    return any(name.endswith(".cu") for _, _, names in os.walk(tree) for name in names)


def compiles_against(tree: Path, torch: Torch, catalog: Catalog) -> bool:
    """Tell whether a tree includes none of the headers that the catalog knows this torch to lack."""
    headers = [header for patch in patches_for(tree, torch, catalog) for header in patch.removed_headers]
    include = re.compile(rf"^\s*#\s*include\s*.({'|'.join(map(re.escape, headers))})".encode(), re.MULTILINE)
    sources = (path for path in tree.rglob("*") if path.suffix in (".cpp", ".cc", ".cu", ".cuh", ".h", ".hpp"))
    return not (headers and any(include.search(path.read_bytes()) for path in sources if path.is_file()))
