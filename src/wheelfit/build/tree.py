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
    """List the catalog's build patches that apply to a tree and a torch."""
    for_torch = (patch for patch in catalog.build_patches if torch is None or within(torch.release, patch.torch))
    return [patch for patch in for_torch if not patch.folders or any((source / f).is_dir() for f in patch.folders)]


def patched(copy: Copy, label: str, patches: Sequence[BuildPatch]) -> tuple[SourceProject, Repairs]:
    """Apply the patches' repairs, variables and build requirements to a copy."""
    (repairs := Repairs(copy.folder, patches)).by_pattern()
    project = SourceProject.at(copy.folder, label)
    requires = [*project.requires, *(text for patch in patches for text in patch.build_requires)]
    variables = {name: value for patch in patches for name, value in patch.variables.items()}
    return replace(project, requires=requires, variables=variables), repairs


def has_cuda_sources(tree: Path) -> bool:
    return has_sources(tree, ".cu")


def compiles_against(tree: Path, torch: Torch, catalog: Catalog) -> bool:
    """Tell whether a tree includes none of the headers that the catalog knows this torch to lack."""
    headers = [header for patch in patches_for(tree, torch, catalog) for header in patch.removed_headers]
    include = re.compile(rf"^\s*#\s*include\s*.({'|'.join(map(re.escape, headers))})".encode(), re.MULTILINE)
    sources = (path for path in tree.rglob("*") if path.suffix in (".cpp", ".cc", ".cu", ".cuh", ".h", ".hpp"))
    return not (headers and any(include.search(path.read_bytes()) for path in sources if path.is_file()))
