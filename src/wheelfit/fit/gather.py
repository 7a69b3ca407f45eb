"""Reading what ``fit`` judges: a distribution's libraries, and what the target's loader would find for them."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from packaging.version import Version

from wheelfit.binary import contents
from wheelfit.binary.contents import Contents
from wheelfit.binary.kpack import with_packed_code
from wheelfit.binary.loader import Loader
from wheelfit.binary.model import Library, Linking
from wheelfit.binary.read import read_file
from wheelfit.binary.source import Malformed
from wheelfit.binary.torch_symbols import cuda_runtime, cxx11_abi, is_bound_to_torch, is_torch_library
from wheelfit.catalog.model import Catalog, is_library
from wheelfit.catalog.requirements import TORCH, Requirement, extra_requirements, installed_requirements
from wheelfit.findings import Finding, Fix, warning
from wheelfit.fit.declared import Declared
from wheelfit.fit.extension import by_file_name, judge_extension, needed_paths
from wheelfit.fit.gpu import generations
from wheelfit.fit.gpu_package import GpuFit, GpuPackage
from wheelfit.fit.jetson import judge_jetson_libraries
from wheelfit.fit.torch import judge_published, judge_torch, not_judged
from wheelfit.network.cache import Cache
from wheelfit.report import Binary
from wheelfit.target.installed import Distribution, mentions_gpu
from wheelfit.target.model import Driver, Target
from wheelfit.target.nvidia_libraries import library_in_package
from wheelfit.util.archives import LocalWheel, open_wheel

_BRINGS_NO_LIBRARY = (TORCH, "numpy", "pillow", "scipy")
_ADD_DEVICE_PACKAGES = Fix.run("install", TORCH, text="Its code for that GPU is a package of its own. To add it, run")


class Fitting:
    """Judges wheels, installed packages and torch itself against one target."""

    def __init__(self, target: Target, catalog: Catalog, cache: Cache, require_gpu: bool = False) -> None:
        self.target = target
        self.catalog = catalog
        self._cache = cache
        self._require_gpu = require_gpu
        self._installed: dict[Distribution, Contents] = {}
        self._loader: Loader | None = None
        self._machines_loader: Loader | None = None
        """It finds the machine's own libraries, even if torch is still to come."""
        if target.environment:
            self._machines_loader = Loader(target, target.environment, cache.memo)
        if target.torch is None or target.torch.folder is not None:
            self._loader = self._machines_loader

    def of_wheel(self, wheel: LocalWheel) -> Contents:
        """Return a wheel's libraries. What is read from them is cached."""
        key = f"{wheel.sha256} {wheel.filename}"  # an sdist gives one wheel for each Python
        if known := self._cache.get("libraries-5", key):
            return Contents.from_json(known)
        with open_wheel(wheel.path, wheel.filename) as archive, self._cache.scratch() as scratch:
            found = contents.of_wheel(archive, filter(is_library, archive.namelist()), scratch)
        self._cache.put("libraries-5", key, found.to_json())
        return found

    def of_installed(self, dist: Distribution) -> Contents:
        if dist not in self._installed:
            locations = {name: dist.locate(name) for name in dist.files if is_library(name)}
            self._installed[dist] = contents.of_files(locations)
        return self._installed[dist]

    def is_extension(self, name: str, found: Contents) -> bool:
        return bool(self.catalog.package(name).compiled) or any(map(is_bound_to_torch, found.libraries.values()))

    def judge(
        self,
        name: str,
        version: Version | None,
        label: str,
        found: Contents,
        reqs: Sequence[Requirement],
        root: Path | None = None,
        driver: Driver | None = None,
    ) -> list[Finding]:
        """Return a distribution's faults.

        ``root`` is where it is installed, if it is. ``driver`` stands in for the target's.
        """
        package = self.catalog.package(name)
        target = self._with_driver(driver)
        more_to_come = root is None and not package.compiled and self._may_bring_libraries(reqs)
        declares_torch = bool(package.compiled) or not version or _requires_torch(reqs)
        if version:
            package = package.at(version, target.torch)
        linkings = self._linkings(found, reqs, root)
        return judge_extension(label, package, found, linkings, target, more_to_come, declares_torch, self._require_gpu)

    def gpu_package(
        self, label: str, declared: Declared, root: Path | None = None, driver: Driver | None = None
    ) -> GpuPackage:
        """Return a release whose own way to the GPU can be judged. ``root`` and ``driver`` are as for ``judge``."""
        target = self._with_driver(driver)
        return GpuPackage(label, declared, target, self.catalog, self._require_gpu, self._machines_loader, root)

    def declared_by(self, dist: Distribution) -> Declared:
        return Declared(dist.name, dist.requires, self.target, mentions_gpu(dist.read("METADATA")))

    def judge_gpu_use(self, package: GpuPackage, found: Contents) -> GpuFit:
        """Judge a package's own way to the GPU, which does not lead through torch."""
        if self._has_no_way_of_its_own(package.declared.name):
            return GpuFit()
        return package.judge(found)

    def judge_gpu_metadata(self, package: GpuPackage) -> list[Finding]:
        """Return those faults of a package's own way to the GPU that its name and requirements show."""
        if self._has_no_way_of_its_own(package.declared.name):
            return []
        return package.judge_metadata()

    def _has_no_way_of_its_own(self, name: str) -> bool:
        return name == TORCH or bool(library_in_package(name) or self.catalog.package(name).compiled)

    def describe(self, name: str, found: Contents, for_gpu: Sequence[str] = ()) -> list[Binary]:
        """Return a distribution's libraries for a report. Those ``for_gpu`` count as required."""
        needed = [*needed_paths(found, self.catalog.package(name)), *for_gpu]
        return [
            Binary(
                package=name,
                path=path,
                cubins=library.cubins,
                ptx=library.ptx,
                gfx=library.gfx,
                packs=list(library.packs),
                cuda=cuda_runtime(library),
                cxx11_abi=cxx11_abi(library),
                links=list(library.needed),
                bound_to_torch=is_bound_to_torch(library),
                required=path in needed,
                generations=generations(library, self.target),
            )
            for path, library in sorted(found.libraries.items())
        ]

    def judge_torch(self, driver: Driver | None = None) -> list[Finding]:
        """Return the reasons why torch cannot use the GPUs. ``driver`` stands in for the target's."""
        target = self._with_driver(driver)
        findings = list(judge_torch(target, self.kernels))
        if target.jetpack and self._loader:  # a warning, as a program may load them itself first
            own = {str(path): library for path in self._loader.torch_libraries if (library := _read_outline(path))}
            findings += (finding.softened() for finding in self.judge_torchs_libraries(own))
        if self.torch_has_device_packages:
            return [finding.with_fix(_ADD_DEVICE_PACKAGES) for finding in findings]
        if not target.torch or target.torch.folder is not None:
            return findings
        # The tables describe PyTorch's own build. conda's or NGC's may have more, so these are only warnings.
        published = judge_published(target, self.catalog.torches)
        return findings + [_as_warning(finding) for finding in published if finding not in findings]

    def judge_torchs_libraries(self, libraries: Mapping[str, Library]) -> list[Finding]:
        """Return what a Jetson lacks for the libraries of a torch, which are given by their paths in site-packages."""
        siblings = by_file_name(libraries)
        loader = self._machines_loader
        absent: list[str] = []
        for path, library in libraries.items():
            if not is_torch_library(os.path.basename(path).replace("_global_deps", "")):
                continue
            if loader and self.target.environment:
                absent += loader.link(library, self.target.environment.scheme["platlib"] / path, siblings).libraries
            else:
                absent += (name for name in library.needed if name not in siblings)
        return list(judge_jetson_libraries(absent, self.target))

    @property
    def torch_has_device_packages(self) -> bool:
        """Whether torch's code for each of the GPUs is a package of its own, which any plan with torch brings."""
        torch = self.target.packages.get(TORCH)
        if not (torch and self.kernels and self.kernels.packs):
            return False
        extras = [f"device-{gpu.chip}" for gpu in self.target.driver.kinds]
        return all(extra_requirements(torch.requires, extra, self.target, "", TORCH) for extra in extras)

    def judge_installed(self, dist: Distribution, driver: Driver | None = None) -> tuple[list[Binary], list[Finding]]:
        contents = self.of_installed(dist)
        fit = self.judge_gpu_use(self.gpu_package(str(dist), self.declared_by(dist), dist.code_root, driver), contents)
        faults = fit.among(self.target.packages)
        if self.is_extension(dist.name, contents):
            reqs = installed_requirements(dist, self.catalog, self.target)
            faults += self.judge(dist.name, dist.version, str(dist), contents, reqs, dist.code_root, driver)
        elif not fit.paths:
            return [], []
        return self.describe(dist.name, contents, fit.paths), faults

    def not_judged(self) -> list[Finding]:
        return list(not_judged(self.target, self.kernels))

    @cached_property
    def kernels(self) -> Library | None:
        """The library with most of torch's GPU code. It is read only when there is a GPU to compare it with."""
        if not (self._loader and self.target.driver.gpus):
            return None
        libraries = filter(None, map(_read_gpu_code, self._loader.torch_libraries))
        return max(libraries, key=_amount_of_gpu_code, default=None)

    def _with_driver(self, driver: Driver | None) -> Target:
        return replace(self.target, driver=driver or self.target.driver)

    def _may_bring_libraries(self, reqs: Sequence[Requirement]) -> bool:
        """Return whether a dependency that is not installed yet may bring shared libraries."""
        return any(req.name not in self.target.packages and req.name not in _BRINGS_NO_LIBRARY for req in reqs)

    def _linkings(self, found: Contents, reqs: Sequence[Requirement], root: Path | None) -> dict[str, Linking]:
        """Return what the loader would fail to find for each library. Empty for a described target."""
        if not (self._loader and self.target.environment):
            return {}
        siblings = by_file_name(found.libraries)
        root = root or self.target.environment.scheme["platlib"]
        linkings = {}
        for path, library in found.libraries.items():
            linking = self._loader.link(library, root / path, siblings)
            linkings[path] = self._without_those_of_dependencies(linking, reqs)
        return linkings

    def _without_those_of_dependencies(self, linking: Linking, reqs: Sequence[Requirement]) -> Linking:
        """Drop the missing libraries that an installed dependency has. A package loads those by importing it first."""
        if not linking.libraries:
            return linking
        brought = self._file_names_of_dependencies(reqs)
        return replace(linking, libraries=tuple(name for name in linking.libraries if name not in brought))

    def _file_names_of_dependencies(self, reqs: Sequence[Requirement]) -> set[str]:
        names: set[str] = set()
        for req in reqs:
            if req.name in self.target.packages and req.name != TORCH:
                names.update(map(os.path.basename, self.target.packages[req.name].files))
        return names


def _as_warning(finding: Finding) -> Finding:
    return warning(finding.cause, f"PyTorch's build of {finding.subject} {finding.problem}.", TORCH, finding.advice)


def _requires_torch(reqs: Sequence[Requirement]) -> bool:
    return any(req.name == TORCH for req in reqs)


def _read_outline(path: Path) -> Library | None:
    with suppress(OSError, Malformed):
        return read_file(path, symbols=False, gpu_code=False)
    return None


def _read_gpu_code(path: Path) -> Library | None:
    """Read a library without its symbols. Return None if it cannot be read."""
    with suppress(OSError, Malformed):
        library = read_file(path, symbols=False)
        return library and with_packed_code(library, path)
    return None


def _amount_of_gpu_code(library: Library) -> int:
    return sum(library.containers.values()) + sum(library.bundles.values())
