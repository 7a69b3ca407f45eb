"""Ruling a large wheel out from a few parts of it, read by Range, so that it is never downloaded."""

from __future__ import annotations

import zipfile
from collections.abc import Collection
from dataclasses import dataclass

from wheelfit.binary.contents import Contents, heads_of_wheel
from wheelfit.catalog.model import Catalog, is_library
from wheelfit.catalog.requirements import Requirement
from wheelfit.findings import Cause, Finding, errors
from wheelfit.fit.gather import Fitting
from wheelfit.index.files import DistFile
from wheelfit.index.wheels import Wheels

_MIN_SIZE_FOR_RANGES = 16 << 20  # a smaller wheel is simply downloaded
_MAX_LIBRARIES_BY_RANGE = 12
_SHOWN_BY_SYMBOLS = (Cause.TORCH_ABI_MISMATCH, Cause.CXX11_ABI_MISMATCH)


@dataclass(frozen=True)
class RemoteFilter:
    fitting: Fitting
    wheels: Wheels
    catalog: Catalog
    ignored: Collection[Cause]

    def faults(self, file: DistFile, reqs: list[Requirement]) -> list[Finding]:
        """Look for symbols that torch lacks at the start of each library."""
        if not self._can_judge_symbols(file.name, reqs):
            return []
        contents = self.wheels.read_by_range(file, _library_heads, _MIN_SIZE_FOR_RANGES)
        if not contents:
            return []
        faults = errors(self.fitting.judge(file.name, file.version, f"{file.name} {file.version}", contents, reqs))
        return [fault for fault in faults if fault.cause in _SHOWN_BY_SYMBOLS and fault.cause not in self.ignored]

    def _can_judge_symbols(self, name: str, reqs: list[Requirement]) -> bool:
        target = self.fitting.target
        if not (target.torch and target.torch.folder) or target.platform != "linux":
            return False
        # The libraries of a dependency that is not here yet could define what seems to be missing.
        return bool(self.catalog.package(name).compiled) or all(req.name in target.packages for req in reqs)


def _library_heads(wheel: zipfile.ZipFile) -> Contents | None:
    paths = list(filter(is_library, wheel.namelist()))
    if len(paths) > _MAX_LIBRARIES_BY_RANGE:
        return None
    return heads_of_wheel(wheel, paths)
