"""Ruling a large wheel out by the first bytes of its libraries, read by Range, so that it is never downloaded."""

from __future__ import annotations

import zipfile
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

from wheelfit.binary.contents import Contents
from wheelfit.binary.head import heads_of_wheel
from wheelfit.catalog.model import Catalog, is_library
from wheelfit.catalog.requirements import Requirement
from wheelfit.findings import Cause, Finding, errors
from wheelfit.fit.gather import Fitting
from wheelfit.fit.gpu_package import GpuPackage
from wheelfit.index.files import DistFile
from wheelfit.index.wheels import LARGE, Wheels
from wheelfit.target.nvidia_libraries import CUDNN, cuda_of_files, nvidia_files

_SAMPLE = 2
"""How many of the largest libraries are read first. If nothing speaks against those, the wheel is downloaded."""
_SHOWN_BY_SYMBOLS = (Cause.TORCH_ABI_MISMATCH, Cause.CXX11_ABI_MISMATCH)
_SHOWN_BY_LINKS = (Cause.CUDA_RUNTIME_MISMATCH, Cause.DRIVER_TOO_OLD, Cause.CPU_TORCH)


@dataclass(frozen=True)
class RemoteFilter:
    fitting: Fitting
    wheels: Wheels
    catalog: Catalog
    ignored: Collection[Cause]

    def faults(self, file: DistFile, judge: Callable[[Contents], list[Finding]]) -> list[Finding]:
        """Return the errors that the libraries' symbols and links prove. One library may make up for another."""
        if self.fitting.target.platform != "linux":
            return []
        sample = self._heads(file, _SAMPLE)
        if not (sample and judge(sample)):
            return []
        contents = sample if len(sample.libraries) < _SAMPLE else self._heads(file, None)
        if not contents:
            return []
        return errors(judge(contents))

    def without_torch(self, package: GpuPackage, heads: Contents) -> list[Finding]:
        """Return the faults of a package's own way to the GPU that do not depend on where its kernels are."""
        links = [library.needed for library in heads.libraries.values()]
        if len(set(filter(None, map(cuda_of_files, links)))) != 1:
            return []
        shown = {Cause.DRIVER_TOO_OLD}
        if not any(file.library == CUDNN for file in nvidia_files(chain.from_iterable(links))):  # it may be optional
            shown.add(Cause.CUDA_RUNTIME_MISMATCH)
        target = replace(package.target, driver=replace(package.target.driver, gpus=()))
        found = self.fitting.judge_gpu_use(replace(package, target=target), heads).findings
        return [fault for fault in found if fault.cause in shown and fault.cause not in self.ignored]

    def as_an_extension(self, file: DistFile, heads: Contents, reqs: list[Requirement]) -> list[Finding]:
        """Return the faults of a torch extension that its heads can show."""
        if self.fitting.target.torch is None:
            return []
        shown = set(_SHOWN_BY_LINKS)
        if self._can_judge_symbols(file.name, reqs):
            shown.update(_SHOWN_BY_SYMBOLS)
        label = f"{file.name} {file.version}"
        no_archs = replace(self.fitting.target.driver, gpus=())
        found = self.fitting.judge(file.name, file.version, label, heads, reqs, driver=no_archs)
        return [fault for fault in found if fault.cause in shown and fault.cause not in self.ignored]

    def _can_judge_symbols(self, name: str, reqs: list[Requirement]) -> bool:
        target = self.fitting.target
        if target.torch and target.torch.folder is None:
            return True  # only their C++ ABI is judged
        # The libraries of a dependency that is not here yet could define what seems to be missing.
        return bool(self.catalog.package(name).compiled) or all(req.name in target.packages for req in reqs)

    def _heads(self, file: DistFile, most: int | None) -> Contents | None:
        """Return the heads of a wheel's largest libraries, or None if they cannot be had. They are cached by sha256."""
        cache = self.wheels.downloads.cache
        key = f"{file.link.sha256} {most}"
        if file.link.sha256 and (known := cache.get("heads-2", key)):
            return Contents.from_json(known)
        heads = self.wheels.read_by_range(file, partial(_largest_heads, most), LARGE)
        if heads and file.link.sha256:
            cache.put("heads-2", key, heads.to_json())
        return heads


def _largest_heads(most: int | None, wheel: zipfile.ZipFile) -> Contents | None:
    members = [member for member in wheel.infolist() if is_library(member.filename)]
    largest = sorted(members, key=lambda member: -member.compress_size)[:most]
    return heads_of_wheel(wheel, [member for member in members if member in largest])
