"""Lending some of an environment's packages to a scratch environment, which sees nothing else of it."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from wheelfit.catalog.model import Catalog
from wheelfit.catalog.requirements import TORCH, required_by
from wheelfit.lock.model import Lock
from wheelfit.target.installed import Distribution
from wheelfit.target.model import LiveTarget


def has_the_torch(lender: LiveTarget, lock: Lock) -> bool:
    """Return whether an environment holds a torch of the build that a lock is for."""
    return bool(lock.target.torch and lender.torch) and lock.torch_difference(lender.torch) is None


def paths_to_borrow(lender: LiveTarget, lock: Lock, catalog: Catalog) -> dict[str, Path]:
    """Return the files and folders of a lock's prerequisites and of its torch, by their paths in site-packages.

    A prerequisite comes with what it requires. The lock of a described target cannot know that, and so lacks it.
    """
    names = {name for name in required_by(lock.requires, lender, catalog) if lock.get(name) is None}
    paths: dict[str, Path] = {}
    if has_the_torch(lender, lock):
        names |= {TORCH, *filter(catalog.torches.is_companion, lender.packages)}
        paths.update(_torch_without_metadata(lender))
    for name in sorted(names & lender.packages.keys()):
        paths.update(_paths_of(lender.packages[name]))
    return paths


def _torch_without_metadata(lender: LiveTarget) -> Iterator[tuple[str, Path]]:
    folder = lender.torch.folder if lender.torch else None
    if folder is None or TORCH in lender.packages:
        return
    for name in (TORCH, "torchgen", "functorch"):
        if (folder.parent / name).is_dir():
            yield name, folder.parent / name


def _paths_of(dist: Distribution) -> Iterator[tuple[str, Path]]:
    yield dist.info.name, dist.info
    files = [name.split("/") for name in dist.files]
    for name in _whole_parts(parts for parts in files if parts[0] not in ("", "..", "__pycache__")):
        if not name.endswith(".pth"):  # it could put the rest of the environment on the path
            yield name, dist.locate(name)


def _whole_parts(files: Iterable[Sequence[str]], parent: str = "") -> Iterator[str]:
    """Yield the highest paths that hold these files alone. A namespace package may hold other packages too."""
    below: dict[str, list[Sequence[str]]] = {}
    for first, *rest in files:
        below.setdefault(first, []).append(rest)
    for name, inner in below.items():
        is_namespace = name.isidentifier() and all(inner) and ["__init__.py"] not in inner
        if is_namespace:
            yield from _whole_parts(inner, f"{parent}{name}/")
        else:
            yield parent + name


def link_into(folder: Path, paths: dict[str, Path]) -> None:
    """Link to each path from a folder. A library still finds its neighbours, as ``..`` leads to the real parent."""
    folder.mkdir()
    for name, original in sorted(paths.items()):
        link = folder / name
        is_covered = any(parent.as_posix() in paths for parent in Path(name).parents)
        if is_covered or not original.exists():
            continue
        link.parent.mkdir(parents=True, exist_ok=True)
        _link(link, original)


def _link(link: Path, original: Path) -> None:
    try:
        link.symlink_to(original, original.is_dir())
    except OSError:
        if os.name != "nt":  # there, a link takes a privilege
            raise
        copy = shutil.copytree if original.is_dir() else shutil.copyfile
        copy(original, link)
