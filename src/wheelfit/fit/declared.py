"""What a release's name and metadata say about its use of the GPU."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from packaging.utils import canonicalize_name

from wheelfit.catalog.requirements import Origin, Requirement, applies, declares_torch, parse_declared
from wheelfit.target.model import Target, numbers
from wheelfit.target.nvidia_libraries import cuda_in_name, libraries_of_toolkit, library_in_package
from wheelfit.target.overlap import gpu_label

_TOOLKIT = "cuda-toolkit"
_NVIDIAS = ("nvidia-", "cuda-")
_PATHFINDER = "cuda-pathfinder"
_EXTRA = re.compile(r"""extra ?== ?["']([\w.-]+)""")


class Supply(NamedTuple):
    """A requirement that brings one of NVIDIA's libraries."""

    library: str
    cuda: int | None
    requirement: Requirement
    """Its ``of_extra`` is empty if the package always requires it."""


@dataclass(frozen=True)
class Declared:
    name: str
    requires: Sequence[str]
    """Its Requires-Dist lines, those of extras included."""
    target: Target
    mentions_gpu: bool = False
    extras: frozenset[str] = frozenset()
    """Those that the user asked for."""

    @property
    def is_gpu_variant(self) -> bool:
        """Whether its name, or an extra that was asked for, says that it is for NVIDIA's GPUs."""
        names = (self.name, *(f"{self.name}-{extra}" for extra in self.extras))
        return any((gpu_label(name) or "").startswith(("gpu", "cu")) for name in names)

    @property
    def in_effect(self) -> list[Requirement]:
        """Its requirements that have to do with CUDA, with those of the extras that were asked for."""
        return [req for req in self._requirements if not req.of_extra or req.of_extra in self.extras]

    @property
    def may_use_gpu(self) -> bool:
        """Whether it is worth opening as a mere dependency. NVIDIA's own libraries are judged through their users."""
        if self.name.startswith(_NVIDIAS):
            return False
        return self.is_gpu_variant or self.mentions_gpu or any(line.startswith(_NVIDIAS) for line in self.requires)

    @cached_property
    def follows_torch(self) -> bool:
        return declares_torch(self.requires, self.target)

    @property
    def uses_pathfinder(self) -> bool:
        """Whether it finds NVIDIA's libraries with NVIDIA's own tool, which looks in their packages first."""
        return any(req.name == _PATHFINDER for req in self._always)

    @property
    def finds_nvidias_packages(self) -> bool:
        """Whether it loads NVIDIA's libraries from their packages by itself, with no help from torch."""
        return self.follows_torch or self.uses_pathfinder or self.brings_its_cuda

    @cached_property
    def cuda(self) -> int | None:
        """The major release of CUDA that its name has; or else its requirements, if they agree."""
        cudas = {supply.cuda for supply in self.supplies}
        cudas |= {cuda_in_name(req.name) for req in self._always if req.name.startswith(_NVIDIAS)}
        cudas.discard(None)
        return cuda_in_name(self.name) or (cudas.pop() if len(cudas) == 1 else None)

    @property
    def brings_its_cuda(self) -> bool:
        return self.has_parts_for_its_cuda or any(not supply.requirement.of_extra for supply in self.supplies)

    @property
    def has_parts_for_its_cuda(self) -> bool:
        """Whether it requires another package that is named for its CUDA, which may bring NVIDIA's libraries."""
        others = (req.name for req in self._always if not req.name.startswith(_NVIDIAS))
        return self.cuda is not None and self.cuda in map(cuda_in_name, others)

    @cached_property
    def supplies(self) -> list[Supply]:
        return [supply for req in self._requirements for supply in _supplies_of(req)]

    def supply_of(self, library: str, cuda: int | None) -> Supply | None:
        """Return the requirement that brings a library for a CUDA: one that always holds, or else an extra's."""
        found = [supply for supply in self.supplies if supply.library == library and supply.cuda in (cuda, None)]
        return min(found, key=lambda supply: bool(supply.requirement.of_extra), default=None)

    @property
    def _always(self) -> list[Requirement]:
        return [req for req in self._requirements if not req.of_extra]

    @cached_property
    def _requirements(self) -> list[Requirement]:
        """Those for the target that have to do with CUDA."""
        lines = (line for line in self.requires if "cu" in line.partition(";")[0] or line.startswith(_NVIDIAS))
        return [req for line in lines if (req := self._requirement(line))]

    def _requirement(self, line: str) -> Requirement | None:
        parsed = parse_declared(line)
        if parsed is None:
            return None
        req = Requirement.of(parsed, Origin.METADATA, self.name, self.name)
        for extra in ("", *_EXTRA.findall(line)):
            if applies(parsed, self.target.markers, extra):
                return replace(req, of_extra=canonicalize_name(extra))
        return None


def _supplies_of(req: Requirement) -> Iterator[Supply]:
    if library := library_in_package(req.name):
        yield Supply(library, cuda_in_name(req.name), req)
    elif req.name == _TOOLKIT:
        cudas = {numbers(spec.version)[0] for spec in req.specifier if spec.operator in ("==", "~=", ">=")}
        for library in libraries_of_toolkit(req.extras):
            yield Supply(library, min(cudas, default=None), req)
