"""The sections with GPU code, which hold the same in an ELF file and in a PE file."""

from __future__ import annotations

from dataclasses import replace

from wheelfit.binary.bundles import read_bundles
from wheelfit.binary.fatbin import read_containers
from wheelfit.binary.kpack import read_pack_paths
from wheelfit.binary.model import Library
from wheelfit.binary.source import BoundedReader

Section = tuple[int, int]
"""An offset in the file, and a size."""
ABSENT = (0, 0)


def with_gpu_code(library: Library, source: BoundedReader, cuda: Section, hip: Section, marker: Section) -> Library:
    """Return a library with NVIDIA's code and AMD's. A ``marker`` says that AMD's was moved to kernel packs."""
    library = replace(library, containers=read_containers(source, *cuda), fatbin=cuda)
    if packs := read_pack_paths(source, *marker):  # what is left of the section is scraps
        return replace(library, packs=packs)
    return replace(library, bundles=read_bundles(source, *hip), hip_fatbin=hip)
