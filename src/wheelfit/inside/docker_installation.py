"""Answering the proof's questions about an image."""

import os
import re
from typing import TYPE_CHECKING, Dict, Iterable, Iterator, List, Mapping, Optional, Sequence, Tuple

if TYPE_CHECKING:
    from wheelfit.inside.checklist import BoundLibrary
    from wheelfit.inside.docker_common import files_of, installed, normalised, read_data
    from wheelfit.inside.docker_image import installed_torch
    from wheelfit.inside.docker_libraries import gpu_code_section, torch_links
    from wheelfit.inside.docker_requirements import extras_of, requirements_of
    from wheelfit.inside.installation import TORCH, Installation
else:
    from checklist import BoundLibrary
    from docker_common import files_of, installed, normalised, read_data
    from docker_image import installed_torch
    from docker_libraries import gpu_code_section, torch_links
    from docker_requirements import extras_of, requirements_of
    from installation import TORCH, Installation

_LIBRARY = re.compile(r"\.so(\.\d+)*$")


class ImageInstallation(Installation):
    def __init__(self, program: str, undeclared: Mapping[str, Sequence[str]], has_gpu: bool) -> None:
        """``undeclared`` holds what the catalog knows each package to require, beside what its metadata says."""
        torch = installed_torch()
        self.has_torch = torch is not None
        self.torch_has_cuda = torch is not None and torch.backend.startswith("CUDA")
        self.torch_has_rocm = torch is not None and torch.backend.startswith("ROCm")
        self.has_gpu = has_gpu
        self._rules = read_data(program, "rules.json")
        self._providers = read_data(program, "providers.json")
        self._undeclared = undeclared
        self._packages = installed()
        self._files: Dict[str, List[str]] = {}
        self._owners: Dict[str, str] = {}

    def is_installed(self, package: str) -> bool:
        return package in self._packages

    def files(self, package: str) -> Sequence[str]:
        if package not in self._files:
            self._files[package] = files_of(self._packages[package].info)
        return self._files[package]

    def locate(self, package: str, file: str) -> str:
        return os.path.join(os.path.dirname(self._packages[package].info), file)

    def has_libraries(self, package: str) -> bool:
        return any(map(_LIBRARY.search, self.files(package)))

    def bound_libraries(self, package: str) -> Iterator[BoundLibrary]:
        """Yield those of a package's libraries that are bound to torch."""
        names = [each.name for each in requirements_of(self._packages[package].info)]
        for added in self.extras(package).values():
            names += added
        mentions_torch = any(name.startswith(TORCH) for name in names)
        for file in filter(_LIBRARY.search, self.files(package)):
            links = torch_links(self.locate(package, file), mentions_torch)
            if links:
                stem = file.partition(".")[0].rpartition("/")[2]
                yield BoundLibrary(file, is_module=f"PyInit_{stem}" in links.exports)

    def gpu_code_section(self, path: str) -> Optional[Tuple[int, int]]:
        return gpu_code_section(path, self.torch_has_rocm)

    def owner_of_module(self, module: str) -> Optional[str]:
        top = module.partition(".")[0]
        holds_top = re.compile(re.escape(top) + r"([/.].*)?\.(py|so)").fullmatch
        owners = [name for name in self._packages if any(map(holds_top, self.files(name)))]
        start = "/".join(module.split(".")[:2])  # several may share a namespace
        return max(owners, key=lambda name: any(file.startswith(start) for file in self.files(name)), default=None)

    def owners_of_files(self, paths: Iterable[str]) -> List[str]:
        owners = (self._owner_of_file(path) for path in paths)
        return list(dict.fromkeys(filter(None, owners)))

    def _owner_of_file(self, path: str) -> Optional[str]:
        if not self._owners:
            for name, package in self._packages.items():
                site = os.path.realpath(os.path.dirname(package.info))
                self._owners.update((os.path.join(site, file), name) for file in self.files(name))
        return self._owners.get(os.path.realpath(path))

    def declares_torch(self, package: str) -> bool:
        return any(requirement.name == TORCH for requirement in requirements_of(self._packages[package].info))

    def with_dependencies(self, package: str) -> List[str]:
        if package not in self._packages:
            return []
        found = [package]
        for name in found:
            wanted = [requirement.name for requirement in requirements_of(self._packages[name].info)]
            wanted += self.extras(name).get("mim", ())  # OpenMMLab's extra for what a package cannot do without
            wanted += self._undeclared.get(name, ())
            found += sorted(self._packages.keys() & set(wanted).difference(found))
        return found

    def extras(self, package: str) -> Dict[str, List[str]]:
        return extras_of(self._packages[package].info)

    def provider(self, module: str, importer: str) -> Optional[str]:
        top = module.partition(".")[0]
        namesake = normalised(top)
        from_catalog: Optional[str] = self._providers["modules"].get(top)
        if from_catalog is None and namesake in self._providers["packages"]:
            from_catalog = namesake
        for names in self.extras(importer).values():
            for name in names:
                if name in (namesake, from_catalog):
                    return name
        return from_catalog

    def recognise(self, text: str, printed_only: bool = False) -> Optional[Tuple[str, str]]:
        """Apply those of wheelfit's rules that need no facts. Their patterns are for text with no spaces."""
        lines = {re.sub('[`"]', "'", "".join(line.lower().split())): line.strip() for line in text.splitlines()}
        for rule in self._rules:
            if printed_only and not rule["printed"]:
                continue
            for squeezed, line in lines.items():
                if re.search(rule["pattern"], squeezed):
                    return rule["cause"], line
        return None
