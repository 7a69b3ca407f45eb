"""PyTorch's own builds, as far as they can be known without downloading one."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime, timedelta
from fnmatch import fnmatchcase

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from wheelfit.catalog.versions import within
from wheelfit.target.jetson import takes_only_jetson_builds
from wheelfit.target.model import Maker, Target, Torch


@dataclass(frozen=True)
class Series:
    """One minor release."""

    versions: tuple[Version, ...]
    builds: tuple[str, ...]
    """On PyTorch's index, beside ``cpu``."""
    amd_builds: tuple[str, ...]
    """On AMD's indexes."""
    released: datetime | None
    pypi: str
    """PyPI's build on the Linux machines in ``pypi_on``. Its other wheels have no CUDA."""
    pypi_on: tuple[str, ...]
    pythons: SpecifierSet
    cxx11_abi: tuple[str, ...]
    """Patterns for the Linux x86_64 builds that use it."""


@dataclass(frozen=True)
class Archs:
    cuda: SpecifierSet
    torch: SpecifierSet
    machine: str
    cubins: tuple[int, ...]


@dataclass(frozen=True)
class RocmArchs:
    builds: tuple[str, ...]
    """Patterns."""
    torch: SpecifierSet
    gfx: tuple[str, ...]


@dataclass(frozen=True)
class TorchBuilds:
    series: tuple[Series, ...]
    """Oldest first."""
    archs: tuple[Archs, ...]
    rocm_archs: tuple[RocmArchs, ...]
    companions: tuple[str, ...]
    placeholders: tuple[str, ...]
    """Patterns for the parts of a vendor's torch of which PyPI has only placeholders."""

    def knows(self, torch: Torch) -> bool:
        return torch.minor <= self.series[-1].versions[0].release[:2]

    def series_of(self, torch: Torch) -> Series:
        """Return a torch's series. A torch that the table lacks is taken to be like the one before it."""
        earlier = [series for series in self.series if series.versions[0].release[:2] <= torch.minor]
        return earlier[-1] if earlier else self.series[0]

    def time_of(self, torch: Torch) -> tuple[datetime, datetime] | None:
        """Return the period in which a torch's series was the newest, if the table has its date."""
        start = self.series_of(torch).released
        if not (start and self.knows(torch)):
            return None
        for series in self.series:
            if series.released and series.released > start:
                return start, series.released
        return start, start + timedelta(days=90)

    def pypi_device(self, torch: Torch, target: Target) -> str:
        """Return the build of a torch that PyPI has for the target's platform."""
        series = self.series_of(torch)
        if target.platform == "linux" and target.machine in series.pypi_on:
            return series.pypi
        return "cpu"

    def cxx11_abi(self, torch: Torch, target: Target) -> bool | None:
        if (target.platform, target.machine) != ("linux", "x86_64"):
            return None
        return any(fnmatchcase(torch.device, pattern) for pattern in self.series_of(torch).cxx11_abi)

    def cubins(self, torch: Torch, target: Target) -> tuple[int, ...]:
        """Return the archs that PyTorch's build has cubins for, if they are known."""
        if not torch.cuda or takes_only_jetson_builds(target):
            return ()
        for row in self.archs:
            if (
                row.machine == target.machine
                and within(Version(torch.cuda), row.cuda)
                and within(torch.release, row.torch)
            ):
                return row.cubins
        return ()

    def gfx(self, torch: Torch) -> tuple[str, ...]:
        """Return the chips that a ROCm build has code for, if they are known."""
        for row in self.rocm_archs:
            if any(fnmatchcase(torch.device, build) for build in row.builds) and within(torch.release, row.torch):
                return row.gfx
        return ()

    def is_newer_chip(self, chip: str) -> bool:
        """Return whether one of AMD's chips came after all that the tables list."""
        known = (each for row in self.rocm_archs for each in row.gfx)
        return all((len(chip), chip) > (len(each), each) for each in known)

    def builds_for(self, series: Series, target: Target) -> tuple[str, ...]:
        """Return a series' builds for GPUs. PyTorch has ROCm for Linux only; AMD's are offered for its own GPUs."""
        if target.machine != "x86_64":
            return tuple(build for build in series.builds if not build.startswith("rocm"))
        builds = tuple(build for build in series.builds if target.platform == "linux" or not build.startswith("rocm"))
        if target.driver.maker is Maker.AMD:
            return (*builds, *series.amd_builds)
        return builds

    def has_placeholders(self, name: str) -> bool:
        return any(fnmatchcase(name, pattern) for pattern in self.placeholders)

    def is_companion(self, name: str) -> bool:
        """Return whether it is a package that only ever comes along with a torch."""
        return any(fnmatchcase(name, pattern) for pattern in self.companions)
