"""Answering the proof's questions about a target."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name

from wheelfit.binary.read import read_file
from wheelfit.binary.source import Malformed
from wheelfit.catalog.model import Catalog, is_library
from wheelfit.catalog.requirements import Origin, Requirement, declares_torch, extra_requirements, required_by
from wheelfit.check.modules import owner_of, owners_of_files
from wheelfit.inside.installation import Installation
from wheelfit.target.installed import Distribution
from wheelfit.target.model import Gpu, LiveTarget, Maker

_EXTRA = re.compile(r"""extra *== *['"]([^'"]+)""")


def _usable_gpus(target: LiveTarget) -> tuple[Gpu, ...]:
    """Return the GPUs that packages can find here. Other makers' take their own torch, and the right to use them."""
    driver = target.environment.driver
    if target.torch and target.torch.maker is driver.maker and not driver.error:
        return driver.gpus
    return driver.of(Maker.NVIDIA).gpus


class TargetInstallation(Installation):
    def __init__(self, target: LiveTarget, catalog: Catalog, repository_packages: Collection[str] = ()) -> None:
        self.target = target
        self._catalog = catalog
        self.has_torch = target.torch is not None
        self.torch_has_cuda = bool(target.torch and target.torch.cuda)
        self.torch_has_rocm = bool(target.torch and target.torch.rocm)
        self.has_gpu = bool(_usable_gpus(target))
        self.repository_packages = repository_packages

    def is_installed(self, package: str) -> bool:
        return package in self.target.packages

    def files(self, package: str) -> Sequence[str]:
        return self.target.packages[package].files

    def locate(self, package: str, file: str) -> str:
        return str(self.target.packages[package].locate(file))

    def has_libraries(self, package: str) -> bool:
        return any(map(is_library, self.files(package)))

    def gpu_code_section(self, path: str) -> tuple[int, int] | None:
        with suppress(OSError, Malformed):
            library = read_file(Path(path), symbols=False)
            if library and self.torch_has_rocm:
                return library.hip_fatbin if library.bundles else None
            if library and library.containers:
                return library.fatbin
        return None

    def owner_of_module(self, module: str) -> str | None:
        dist = owner_of(module, self.target)
        return dist.name if dist else None

    def owners_of_files(self, paths: Iterable[str]) -> list[str]:
        return owners_of_files(paths, self.target)

    def declares_torch(self, package: str) -> bool:
        return declares_torch(self.target.packages[package].requires, self.target)

    def with_dependencies(self, package: str) -> list[str]:
        return required_by([package], self.target, self._catalog)

    def extras(self, package: str) -> dict[str, list[str]]:
        names = {}
        for extra, requirements in self._extra_requirements(self.target.packages[package]).items():
            names[extra] = [requirement.name for requirement in requirements]
        return names

    def provider(self, module: str, importer: str) -> str | None:
        requirement = self.requirement_for(module, self.target.packages[importer])
        return requirement.name if requirement else None

    def recognise(self, text: str, printed_only: bool = False) -> tuple[str, str] | None:
        if not text.strip():
            return None
        from wheelfit.explain.rules import recognise  # slow to load

        known = recognise(text, self.target.torch, printed_only)
        if known:
            return (known[0].value, known[1])
        return None

    def requirement_for(self, module: str, importer: Distribution) -> Requirement | None:
        """Return what provides a missing module, by the importer's extras or the catalog. It is never a guess."""
        top = module.partition(".")[0]
        from_catalog = self._catalog_requirement_for(top)
        names = {str(canonicalize_name(top))}
        if from_catalog:
            names.add(from_catalog.name)
        requirement = self._extra_requirement_among(names, importer) or from_catalog
        if requirement is None:
            return None
        return replace(requirement, parent=importer.name).undeclared(f"it imports {top}", str(importer))

    def shortened(self, evidence: str) -> str:
        """Return evidence for a message: without the folders of the import path, and not too long."""
        for folder in sorted(self.target.environment.sys_path, reverse=True):  # the longest of nested ones first
            evidence = evidence.replace(f"{folder}/", "")
        return evidence[:600]

    def name_and_version(self, package: str) -> str:
        return str(self.target.packages.get(package, package))

    def _catalog_requirement_for(self, top: str) -> Requirement | None:
        if top in self._catalog.modules:
            return Requirement.of(self._catalog.modules[top], Origin.METADATA)
        name = canonicalize_name(top)
        if self._catalog.package(name).known:
            return Requirement(name)
        return None

    def _extra_requirement_among(self, names: Collection[str], dist: Distribution) -> Requirement | None:
        for requirements in self._extra_requirements(dist).values():
            for requirement in requirements:
                if requirement.name in names and not requirement.url:
                    return requirement
        return None

    def _extra_requirements(self, dist: Distribution) -> dict[str, list[Requirement]]:
        extras = dict.fromkeys(_EXTRA.findall("\n".join(dist.requires)))
        return {extra: extra_requirements(dist.requires, extra, self.target, str(dist), dist.name) for extra in extras}
