"""A torch extension's own copy of its source tree, with the catalog's patches."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from wheelfit.build.backend import SourceProject
from wheelfit.build.copies import Copy
from wheelfit.build.repairs import Repairs
from wheelfit.build.walk import has_sources
from wheelfit.catalog.build_patches import BuildPatch
from wheelfit.catalog.model import Catalog
from wheelfit.catalog.versions import within
from wheelfit.target.model import Torch


def patches_for(source: Path, torch: Torch | None, catalog: Catalog) -> list[BuildPatch]:
    """Return the catalog's build patches that apply to a tree and a torch."""
    return [patch for patch in catalog.build_patches if _applies(patch, source, torch)]


def _applies(patch: BuildPatch, source: Path, torch: Torch | None) -> bool:
    if torch and not within(torch.release, patch.torch):
        return False
    return not patch.folders or any((source / folder).is_dir() for folder in patch.folders)


def patched(copy: Copy, label: str, patches: Sequence[BuildPatch]) -> tuple[SourceProject, Repairs]:
    """Repair a copy, and return its project with the patches' variables and build requirements."""
    repairs = Repairs(copy.folder, patches)
    repairs.by_pattern()
    project = SourceProject.at(copy.folder, label)
    requires = list(project.requires)
    variables: dict[str, str] = {}
    for patch in patches:
        requires += patch.build_requires
        variables |= patch.variables
    return replace(project, requires=requires, variables=variables), repairs


def has_cuda_sources(tree: Path) -> bool:
    return has_sources(tree, ".cu")


def compiles_against(tree: Path, torch: Torch, catalog: Catalog) -> bool:
    """Return whether a tree includes none of the headers that the catalog knows this torch to lack."""
    removed: list[str] = []
    for patch in patches_for(tree, torch, catalog):
        removed += patch.removed_headers
    return not (removed and _includes_any(tree, removed))


def _includes_any(tree: Path, headers: list[str]) -> bool:
    include = re.compile(rf"^\s*#\s*include\s*.({'|'.join(map(re.escape, headers))})".encode(), re.MULTILINE)
    sources = (path for path in tree.rglob("*") if path.suffix in (".cpp", ".cc", ".cu", ".cuh", ".h", ".hpp"))
    return any(include.search(path.read_bytes()) for path in sources if path.is_file())
