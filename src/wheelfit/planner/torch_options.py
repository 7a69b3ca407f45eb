"""The torches that a target could be given, best first."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from zipfile import ZipFile

from packaging.version import Version

from wheelfit.catalog.indexes import DEVICE
from wheelfit.catalog.requirements import TORCH, Requirement, applies, parse_declared
from wheelfit.catalog.versions import within
from wheelfit.findings import Finding, errors
from wheelfit.fit.torch import judge_published
from wheelfit.index.files import DistFile
from wheelfit.index.finder import Finder, Where
from wheelfit.index.wheels import Wheels
from wheelfit.target.detect import parse_version_file
from wheelfit.target.jetson import is_jetson_wheel, jetson_build, only_gpu_build
from wheelfit.target.model import Maker, Torch, numbers
from wheelfit.util.archives import read_text

_CUDA_PIN = re.compile(r"(?:nvidia-cuda-runtime(?:-cu\d+)?|cuda-toolkit)==(\d+)\.(\d)\b")
_VERSION_FILE = "torch/version.py"


@dataclass(frozen=True)
class TorchOption:
    """One build of one torch release."""

    torch: Torch
    file: DistFile | None = None
    """Its file on pip's index. None for a build that PyTorch's index should have, which has not been asked."""


class TorchOptions:
    """The builds of torch that meet ``reqs``, which are the user's requirements on torch.

    With a ``backend``, only that build counts, and PyTorch's index comes before pip's.
    """

    def __init__(self, finder: Finder, wheels: Wheels, reqs: Sequence[Requirement], backend: str | None = None) -> None:
        self._finder = finder.on(None)
        self._wheels = wheels
        self._requirements = reqs
        self._backend = backend
        self._target = finder.target
        self._table = finder.catalog.torches
        self._jetson_build = only_gpu_build(self._target)

    @cached_property
    def all(self) -> list[TorchOption]:
        """All options, newest first. Of one version, PyPI's build, then the newest CUDA, then the newest ROCm."""
        for req in self._requirements:
            if req.url:
                file = self._wheels.direct(req)
                return [self._option(file.version, self._read_device(file) or "cpu", file)]
        distinct: dict[tuple[str, str], TorchOption] = {}
        for option in self._on_indexes():
            distinct.setdefault((option.torch.version.public, option.torch.device), option)
        ordered = sorted(distinct.values(), key=self._merit, reverse=True)
        return self._later_releases_last(ordered)

    def _on_indexes(self) -> list[TorchOption]:
        """Return the options of pip's index and PyTorch's. Of two that are the same build, the preferred is first."""
        on_pip = self._on_pip()
        if self._jetson_build and not self._backend:
            own = [option for option in on_pip if option.torch.device in (self._jetson_build, "cpu")]
            return [*own, *self._on_pytorch_index(self._jetson_build)]
        if not self._backend:
            return [*on_pip, *self._expected({option.torch.release for option in on_pip})]
        matching = [option for option in on_pip if option.torch.device == self._backend]
        return [*self._on_pytorch_index(self._backend), *matching]

    def _on_pip(self) -> list[TorchOption]:
        files = self._finder.matching(TORCH, self._requirements, Where.PIP)
        return [self._option(file.version, self._device(file), file) for file in files if file.is_wheel]

    def _on_pytorch_index(self, device: str) -> list[TorchOption]:
        finder = self._finder.on(Torch.of(Version("0"), device))
        files = finder.matching(TORCH, self._requirements, Where.VENDORS)
        return [self._option(file.version, device, file) for file in files if self._is_build(file, device)]

    def _later_releases_last(self, options: list[TorchOption]) -> list[TorchOption]:
        """Return the options with those that were released after ``--as-of`` at the end, the oldest of them first."""
        as_of = self._finder.settings.as_of
        if as_of is None:
            return options
        return sorted(
            options, key=lambda option: max(as_of, self._finder.dates.released(TORCH, option.torch.version) or as_of)
        )

    def is_default(self, option: TorchOption) -> bool:
        """Return whether an option may be chosen without a hint that points to it.

        It has to be for the maker of the GPUs. With none, or only an optional one, it is for CUDA; or for the CPU
        where CUDA is not to be expected.
        """
        was_requested = self._backend is not None or any(req.url for req in self._requirements)
        target = self._target
        driver = target.driver
        maker = option.torch.maker
        if was_requested or (driver.gpus and maker is driver.maker):
            return True
        if driver.required or target.jetpack:
            return maker is Maker.NVIDIA and not driver.required
        cuda_is_usual = target.machine == "x86_64" and target.platform != "macos" and not driver.gpus
        return maker is Maker.NVIDIA or (maker is None and not cuda_is_usual)

    def faults(self, option: TorchOption) -> list[Finding]:
        """Return why, by the catalog's tables, an option cannot run on the target's GPUs and driver."""
        target = replace(self._target, torch=option.torch)
        if option.torch.maker is target.driver.maker and not self._backend:  # or it would be chosen in vain
            gpus = tuple(replace(gpu, optional=False) for gpu in target.driver.gpus)
            target = replace(target, driver=replace(target.driver, gpus=gpus))
        return errors(judge_published(target, self._table))

    def file(self, option: TorchOption) -> DistFile | None:
        """Return an option's file, asking PyTorch's index where pip's does not have the build."""
        if option.file:
            return option.file
        pin = Requirement.pin(TORCH, option.torch.version)
        found = self._finder.on(option.torch).matching(TORCH, [pin, *self._requirements], Where.VENDORS)
        return next((file for file in found if self._is_build(file, option.torch.device)), None)

    def _option(self, version: Version, device: str, file: DistFile | None = None) -> TorchOption:
        torch = Torch.of(version, device)
        return TorchOption(replace(torch, cxx11_abi=self._table.cxx11_abi(torch, self._target)), file)

    def _expected(self, on_pip: set[Version]) -> Iterator[TorchOption]:
        """Yield the builds that PyTorch's index should have, by the catalog's tables. That index is not asked."""
        versions = self._allowed_versions(on_pip)
        if self._target.platform == "macos":
            return
        for version in versions:
            if self._is_too_new(version):
                continue
            for device in (*self._table.builds_for(self._table.series_of(Torch(version)), self._target), "cpu"):
                yield self._option(version, device)

    def _allowed_versions(self, on_pip: set[Version]) -> set[Version]:
        """Return the releases, in the tables for this Python or on pip's index, that the requirements allow."""
        python = Version(self._target.python_minor)
        known: set[Version] = set()
        for series in self._table.series:
            if within(python, series.pythons):
                known.update(series.versions)
        allowed = set(filter(self._meets_requirements, known | on_pip))
        # A company's index that holds some torches back does so on purpose.
        listed = set(filter(self._finder.file_list(TORCH, (), Where.PIP).lists, allowed))
        return listed or allowed

    def _meets_requirements(self, version: Version) -> bool:
        return all(req.allows(version) for req in self._requirements)

    def _is_too_new(self, version: Version) -> bool:
        """Return whether a limit on the age of packages rules out a release. One with no known date is ruled out."""
        limit = self._finder.settings.age_limit(TORCH)
        if not limit:
            return False
        released = self._finder.dates.released(TORCH, version)
        return not released or released >= limit

    def _merit(self, option: TorchOption) -> tuple[object, ...]:
        torch = option.torch
        is_pytorchs = torch.device not in self._table.series_of(torch).amd_builds
        toolkit = numbers(torch.cuda or torch.rocm or "")
        return Version(torch.version.public), bool(torch.cuda), bool(option.file), is_pytorchs, toolkit

    def _is_build(self, file: DistFile, device: str) -> bool:
        """Return whether a file on a build's page is that build. NVIDIA's labels for a Jetson name only a commit."""
        label = (file.version.local or device).partition(".lw.")[0]  # AMD's may go on to name a commit
        return file.is_wheel and (label == device or self._is_built_on_a_jetson(file))

    def _is_built_on_a_jetson(self, file: DistFile) -> bool:
        has_a_build = re.match(DEVICE, file.version.local or "")
        return bool(self._target.jetpack) and is_jetson_wheel(file.tags) and not has_a_build

    def _device(self, file: DistFile) -> str:
        """Return the build of a wheel on pip's index: from its label, the tables, or else its metadata."""
        if label := re.match(DEVICE, file.version.local or ""):
            return label[0]
        if self._is_built_on_a_jetson(file):
            return jetson_build(self._target) or "cpu"
        torch = Torch(file.version)
        usual = self._table.pypi_device(torch, self._target)
        if self._table.knows(torch):
            return usual
        return self._read_device(file) or usual

    def _read_device(self, file: DistFile) -> str | None:
        """Read its build from the NVIDIA packages that it pins, which is cheap, or else from the wheel itself."""
        for requirement in filter(None, map(parse_declared, self._wheels.metadata(file).requires)):
            pin = _CUDA_PIN.match(f"{requirement.name.replace('_', '-')}{requirement.specifier}")
            if pin and applies(requirement, self._target.markers):
                return f"cu{pin[1]}{pin[2]}"
        torch = parse_version_file(self._wheels.peek(file, _read_version_file))
        return torch.device if torch else None


def _read_version_file(wheel: ZipFile) -> str:
    if _VERSION_FILE not in wheel.namelist():
        return ""
    return read_text(wheel, _VERSION_FILE)
