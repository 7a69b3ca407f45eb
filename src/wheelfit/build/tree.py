"""A build's own copy of a source tree: with nothing left of earlier builds, and with the catalog's patches."""

from __future__ import annotations

import hashlib
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from wheelfit.build.backend import SourceProject
from wheelfit.build.repairs import Repairs
from wheelfit.catalog.build_patches import BuildPatch
from wheelfit.catalog.model import Catalog
from wheelfit.catalog.versions import within
from wheelfit.index.files import Tree
from wheelfit.network.cache import Cache
from wheelfit.target.model import Target, Torch
from wheelfit.util.archives import LocalWheel
from wheelfit.util.folders import is_data_folder

_STALE = re.compile(r".*\.(o|obj|pyd|egg-info|(cpython-[\w-]+|abi3)\.so)|_(C|ext)\.so|__pycache__|\.eggs|\.ninja_\w+")
_LEFT_BY_A_BUILD = ("temp.*", "lib.*", "lib", "bdist.*", "CMakeCache.txt", "*.whl", "*.egg")
_DATA = 32 << 20
_COMPILED = (".c", ".cc", ".cpp", ".cxx", ".cu", ".cuh", ".h", ".hpp", ".inl", ".pyx", ".txt")
_DOCUMENTS = (".md", ".rst", ".log")


def copy_tree(source: Path, destination: Path) -> Path:
    linked = [path.name for path in source.iterdir() if os.name != "nt" and is_data_folder(str(path))]

    def stale(folder: str, names: list[str]) -> list[str]:
        left = [name for name in names if _STALE.fullmatch(name) or _is_output(Path(folder, name), destination)]
        return [*left, *(linked if folder == str(source) else ())]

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
    for name in linked:
        (destination / name).symlink_to(source.absolute() / name)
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


def own_files(tree: Path) -> Iterator[Path]:
    """Yield a tree's files, without its data, its environments, and what builds have left."""
    for folder, folders, names in os.walk(tree):
        paths = (Path(folder, name) for name in sorted(folders) if not (name.startswith(".") or _STALE.fullmatch(name)))
        folders[:] = [path.name for path in paths if not (_is_output(path, tree) or is_data_folder(str(path)))]
        yield from (Path(folder, name) for name in sorted(names) if not _STALE.fullmatch(name))


def has_cuda_sources(tree: Path) -> bool:
    return any(path.suffix == ".cu" for path in own_files(tree))


def build_key(tree: Tree, target: Target) -> str:
    """Sum up all that a folder's build depends on. An editable one does not depend on its modules."""
    digest = hashlib.sha256()
    for path in own_files(tree.folder):
        is_source = path.name in ("setup.py", "setup.cfg", "pyproject.toml") or path.suffix in _COMPILED
        if (is_source or not (tree.editable or path.suffix in _DOCUMENTS)) and path.is_file():
            content = path.read_bytes() if is_source or path.suffix == ".py" else str(path.stat().st_size).encode()
            digest.update(os.fsencode(path.relative_to(tree.folder)) + hashlib.sha256(content).digest())
    gpus = sorted({gpu.compute for gpu in target.driver.gpus}), os.environ.get("TORCH_CUDA_ARCH_LIST")
    torch = target.torch and (target.torch.build, target.torch.cxx11_abi)
    return f"{digest.hexdigest()} {tree.folder} {tree.editable} {torch} {target.abi_tag} {gpus}"


def compiles_against(tree: Path, torch: Torch, catalog: Catalog) -> bool:
    """Tell whether a tree includes none of the headers that the catalog knows this torch to lack."""
    headers = [header for patch in patches_for(tree, torch, catalog) for header in patch.removed_headers]
    include = re.compile(rf"^\s*#\s*include\s*.({'|'.join(map(re.escape, headers))})".encode(), re.MULTILINE)
    sources = (path for path in tree.rglob("*") if path.suffix in (".cpp", ".cc", ".cu", ".cuh", ".h", ".hpp"))
    return not (headers and any(include.search(path.read_bytes()) for path in sources if path.is_file()))


def kept_build(tree: Tree, target: Target, cache: Cache) -> LocalWheel | None:
    """Find the wheel that was compiled from this very folder, for this torch and these GPUs."""
    kept = cache.get("trees", build_key(tree, target)) if tree.source.dir_info else None
    path = Path(kept["path"]) if kept else None
    return LocalWheel(path, path.name, path.parent.name) if path and path.is_file() else None
