"""A library as data."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple


class Code(NamedTuple):
    """One cubin or PTX of a container."""

    arch: int
    """86 for sm_86."""
    suffix: str
    """``a`` for that very chip, ``f`` for its family, or nothing."""
    ptx: tuple[int, int] | None = None
    """The ISA version if it is PTX; None for a cubin."""

    def __str__(self) -> str:
        return f"{self.arch}{self.suffix}"


Container = frozenset[Code]
"""The GPU code that was compiled from one source file."""

Bundle = frozenset[str]
"""The same for AMD's GPUs: its targets, such as ``gfx1100``, ``gfx90a:xnack-`` or ``gfx11-generic``."""
SPIRV = "amdgcnspirv"
"""The target that the runtime compiles for any of AMD's GPUs."""
UNKNOWN_TARGET = "unknown"
"""It stands for code in a form that wheelfit cannot read."""


@dataclass(frozen=True)
class Library:
    format: str
    """``elf``, ``pe`` or ``macho``."""
    machine: str
    """Those of a fat Mach-O file are joined with ``+``."""
    needed: tuple[str, ...] = ()
    undefined: frozenset[str] = frozenset()
    """Symbols that it cannot load without."""
    exports: frozenset[str] = frozenset()
    soname: str | None = None
    needed_versions: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """ELF: the symbol versions that it wants of each library, such as GLIBC_2.32."""
    defined_versions: frozenset[str] = frozenset()
    imports: Mapping[str, frozenset[str]] = field(default_factory=dict)
    """PE and Mach-O: the names that it takes from each library."""
    rpath: tuple[str, ...] = ()
    runpath: tuple[str, ...] = ()
    containers: Mapping[Container, int] = field(default_factory=dict)
    """Each distinct container, and how many there are like it."""
    fatbin: tuple[int, int] = (0, 0)
    """The offset and size of the containers in the file."""
    opened: tuple[str, ...] = ()
    """NVIDIA's libraries that it names in order to open them at run time."""
    bundles: Mapping[Bundle, int] = field(default_factory=dict)
    hip_fatbin: tuple[int, int] = (0, 0)
    """Like ``containers`` and ``fatbin``, for AMD's GPUs."""
    packs: tuple[str, ...] = ()
    """Where it looks for that code, if it was moved to other files. Its bundles are then known only once installed."""

    @property
    def has_hip_code(self) -> bool:
        return bool(self.bundles or self.packs)

    @property
    def gfx(self) -> list[str]:
        """Every target that one of its bundles has."""
        return sorted(frozenset().union(*self.bundles), key=_gfx_order)

    def is_for(self, machine: str) -> bool:
        return machine in self.machine.split("+")

    @property
    def codes(self) -> frozenset[Code]:
        """Every kind of cubin and PTX that one of its containers has."""
        return frozenset().union(*self.containers)

    @property
    def cubins(self) -> list[str]:
        return self._archs(ptx=False)

    @property
    def ptx(self) -> list[str]:
        return self._archs(ptx=True)

    def _archs(self, ptx: bool) -> list[str]:
        archs = {(code.arch, code.suffix) for code in self.codes if bool(code.ptx) == ptx}
        return [f"{arch}{suffix}" for arch, suffix in sorted(archs)]


def _gfx_order(target: str) -> tuple[int, str]:
    """Sort by generation, with the generic targets last."""
    return len(target.partition(":")[0]), target


@dataclass(frozen=True)
class Linking:
    """What the target's dynamic loader would fail to find for a library."""

    libraries: tuple[str, ...] = ()
    versions: tuple[tuple[str, str], ...] = ()
    """A library that is there, and a symbol version that it lacks."""
    symbols: tuple[str, ...] = ()
    """The symbols in torch's namespaces that nothing defines."""
    retagged: frozenset[str] = frozenset()
    """Those of ``symbols`` that torch does have, but with the tag that the C++11 ABI adds to a function's name."""
