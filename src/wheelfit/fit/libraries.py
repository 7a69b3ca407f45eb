"""Where a package would get NVIDIA's libraries from: the machine, torch, its requirements, or NVIDIA's packages."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from wheelfit.binary.loader import Loader
from wheelfit.binary.model import Library
from wheelfit.catalog.requirements import Origin, Requirement
from wheelfit.fit.declared import Declared
from wheelfit.fit.gpu_build import GpuBuild
from wheelfit.target.jetson import comes_with_jetpack
from wheelfit.target.model import Target
from wheelfit.target.nvidia_libraries import CUDNN, NvidiaFile, cublas_file, cuda_major, package_with


@dataclass
class Libraries:
    """Those of NVIDIA's libraries that a package needs, and does not simply find."""

    only_with_torch: list[str] = field(default_factory=list)
    """The files that it finds once torch has been imported."""
    to_bring: dict[str, Requirement] = field(default_factory=dict)
    """By file, a package of NVIDIA's in which it would find that."""
    besides: list[Requirement] = field(default_factory=list)
    """NVIDIA's other packages that go with those."""
    missing: dict[str, str] = field(default_factory=dict)
    """By library, a file that it would not find."""


@dataclass(frozen=True)
class LibrarySearch:
    declared: Declared
    target: Target
    loader: Loader | None
    """None for a described target, of which only torch's libraries are known."""
    root: Path | None

    def system_has_cuda(self, cuda: int) -> bool:
        """Return whether any program on this machine would find a CUDA's libraries."""
        library = Library("pe" if self.target.platform == "windows" else "elf", self.target.machine)
        return self._finds(cublas_file(cuda, self.target.platform), library, "any")

    def libraries(self, build: GpuBuild, cuda: int) -> Libraries:
        found = Libraries()
        for file, path in build.needs.items():
            library = build.libraries[path]
            if self._finds(file, library, path):
                continue
            if self._torch_has(file, cuda):
                found.only_with_torch.append(file.name)
            else:
                self._look_in_packages(file.library, file.name, cuda, library, found)
        if not build.needs:
            for name in self._declared_needs(cuda):
                self._look_in_packages(name, name, cuda, build.libraries[build.main_path], found)
        if found.to_bring:
            self._add_the_rest_of_its_extras(cuda, found)
        return found

    def _add_the_rest_of_its_extras(self, cuda: int, found: Libraries) -> None:
        """Bring all that its extras list, as its makers advise. It may open more than the binary shows."""
        for name in dict.fromkeys(supply.library for supply in self.declared.supplies):
            supply = self.declared.supply_of(name, cuda)
            if supply and supply.requirement.of_extra and not self._would_clash(name):
                found.besides.append(supply.requirement)

    def _would_clash(self, name: str) -> bool:
        """Return whether torch has a library already. Every build of cuDNN has the same files, and torch's stay."""
        return name == CUDNN and cuda_major(self.target.torch) is not None

    def _declared_needs(self, cuda: int) -> Iterator[str]:
        """Yield the libraries that the metadata names, for a binary that puts their names together at run time."""
        if cuda == cuda_major(self.target.torch) or self.system_has_cuda(cuda) or self.declared.cuda != cuda:
            return
        yield from dict.fromkeys(supply.library for supply in self.declared.supplies)

    def _finds(self, file: NvidiaFile, library: Library, path: str) -> bool:
        if not (self.loader and self.target.environment):
            return comes_with_jetpack(file, self.target)
        root = self.root or self.target.environment.scheme["platlib"]
        return self.loader.finds(file.name, library, root / path)

    def _torch_has(self, file: NvidiaFile, cuda: int) -> bool:
        torch = self.target.torch
        if torch is None or (file.library == CUDNN and cuda_major(torch) != cuda):
            return False
        if self.loader and self.loader.torch_libraries:
            return self.loader.torch_has(file.name)
        return file.comes_with(torch)

    def _look_in_packages(self, name: str, file: str, cuda: int, library: Library, found: Libraries) -> None:
        """Add to ``found`` the library ``name``, unless the package's own requirements bring it."""
        supply = self.declared.supply_of(name, cuda)
        if self._would_clash(name):
            found.missing.setdefault(name, file)
        elif supply and supply.requirement.of_extra:
            found.to_bring[file] = supply.requirement
        elif supply or self.declared.has_parts_for_its_cuda:
            return
        elif self._looks_in_packages(library, cuda) and cuda >= 11:
            parent = self.declared.name
            found.to_bring[file] = Requirement(package_with(name, cuda), origin=Origin.METADATA, parent=parent)
        else:
            found.missing.setdefault(name, file)

    def _looks_in_packages(self, library: Library, cuda: int) -> bool:
        """Return whether a library would find a package of NVIDIA's that its metadata does not name."""
        folders = (*library.rpath, *library.runpath)
        by_itself = any(folder.startswith(("$ORIGIN", "${ORIGIN}")) and "/nvidia/" in folder for folder in folders)
        names_others = any(supply.cuda == cuda for supply in self.declared.supplies)
        return by_itself or names_others or self.declared.uses_pathfinder
