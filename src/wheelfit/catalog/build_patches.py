"""What it takes to compile a package today, beyond what its own setup.py does."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from packaging.specifiers import SpecifierSet


@dataclass(frozen=True)
class Edit:
    """A replacement in the build's copy of a file. Text that is not there needs none."""

    file: str
    find: str
    replace: str


@dataclass(frozen=True)
class BuildPatch:
    """docs/building.md says what each field means."""

    folders: tuple[str, ...]
    torch: SpecifierSet
    build_requires: tuple[str, ...]
    variables: Mapping[str, str]
    cuda_variables: Mapping[str, str]
    edits: tuple[Edit, ...]
    drop_flags: tuple[str, ...]
    removed_headers: tuple[str, ...]
    memory: float
