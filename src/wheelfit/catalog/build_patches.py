"""What it takes to compile a package today, beyond what its own setup.py does."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from packaging.specifiers import SpecifierSet

C_FILES = ("*.c", "*.cc", "*.cpp", "*.cxx", "*.cu", "*.cuh", "*.h", "*.hpp")
HEADERS = Path(__file__).with_name("headers")


@dataclass(frozen=True)
class Repair:
    """A replacement in the build's copy of the files whose paths match."""

    files: tuple[str, ...]
    pattern: re.Pattern[str]
    replace: str
    why: str
    on_error: re.Pattern[str] | None = None
    """If given, only a file in which the compiler reports such an error is repaired."""
    header: Path | None = None
    """A header of wheelfit's that the replacement needs. It is put beside the file, and included."""


@dataclass(frozen=True)
class BuildPatch:
    """docs/building.md says what each field means."""

    folders: tuple[str, ...]
    torch: SpecifierSet
    build_requires: tuple[str, ...]
    variables: Mapping[str, str]
    cuda_variables: Mapping[str, str]
    repairs: tuple[Repair, ...]
    includes: Mapping[str, re.Pattern[str]]
    drop_flags: tuple[str, ...]
    removed_headers: tuple[str, ...]
    memory: float
    exact_nvcc: bool


@dataclass(frozen=True)
class Toolkits:
    """Where NVIDIA publishes the parts of its CUDA toolkits."""

    manifest: str
    releases: tuple[str, ...]
    """The last of each minor release, oldest first."""
    components: tuple[str, ...]
