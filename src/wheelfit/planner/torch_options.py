"""The torches that a target could be given, best first."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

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
from wheelfit.target.model import Torch, numbers
from wheelfit.util.archives import read_text

_CUDA_PIN = re.compile(r"(?:nvidia-cuda-runtime(?:-cu\d+)?|cuda-toolkit)==(\d+)\.(\d)\b")
_VERSION_FILE = "torch/version.py"


@dataclass(frozen=True)
class TorchOption:
    torch: Torch
    file: DistFile | None = None
    """Its file on pip's index. None for a build that PyTorch's index should have, which has not been asked."""


class TorchOptions:
    """``reqs`` are the user's, on torch. ``backend`` admits that build alone, from PyTorch's index first."""

    def __init__(self, finder: Finder, wheels: Wheels, reqs: Sequence[Requirement], backend: str | None = None) -> None:
        self._finder = finder.on(None)
        self._wheels = wheels
        self._requirements = reqs
        self._backend = backend
        self._target = finder.target
        self._table = finder.catalog.torches

    @cached_property
    def all(self) -> list[TorchOption]:
        """All options, CPU and ROCm too, newest first. Of one version, PyPI's build and then the newest CUDA."""
        if direct := next((req for req in self._requirements if req.url), None):
            file = self._wheels.direct(direct)
            return [self._option(file.version, self._read_device(file) or "cpu", file)]
        wheels = [file for file in self._finder.matching(TORCH, self._requirements, Where.PIP) if file.is_wheel]
        on_pip = [self._option(file.version, self._device(file), file) for file in wheels]
        if self._backend:
            own = self._finder.on(Torch.of(Version("0"), self._backend)).matching(
                TORCH, self._requirements, Where.VENDORS
            )
            listed = [
                self._option(file.version, self._backend, file) for file in own if self._is_build(file, self._backend)
            ]
            found = [*listed, *(option for option in on_pip if option.torch.device == self._backend)]
        else:
            found = [*on_pip, *self._expected({option.torch.release for option in on_pip})]
        distinct: dict[tuple[str, str], TorchOption] = {}
        for option in found:
            distinct.setdefault((option.torch.version.public, option.torch.device), option)
        ordered, limit = sorted(distinct.values(), key=self._merit, reverse=True), self._finder.settings.as_of
        if limit is None:
            return ordered
        return sorted(
            ordered, key=lambda option: max(limit, self._finder.released(TORCH, option.torch.version) or limit)
        )

    def is_default(self, option: TorchOption) -> bool:
        """Tell whether it may be taken without being asked for.

        A CPU build may only where CUDA is not to be expected.
        """
        target = self._target
        cuda_is_usual = target.machine == "x86_64" and target.platform != "macos"
        asked = self._backend is not None or any(req.url for req in self._requirements)
        return asked or bool(option.torch.cuda) or not (option.torch.rocm or cuda_is_usual or target.driver.gpus)

    def faults(self, option: TorchOption) -> list[Finding]:
        """List what the tables hold against it on the target's GPUs and driver."""
        target = replace(self._target, torch=option.torch)
        return errors(
            judge_published(target, self._table.cubins(option.torch, target), self._table.knows(option.torch))
        )

    def file(self, option: TorchOption) -> DistFile | None:
        """Find its file, asking PyTorch's index where pip's does not have the build."""
        if option.file:
            return option.file
        pin = Requirement.pin(TORCH, option.torch.version)
        found = self._finder.on(option.torch).matching(TORCH, [pin, *self._requirements], Where.VENDORS)
        return next((file for file in found if self._is_build(file, option.torch.device)), None)

    def _option(self, version: Version, device: str, file: DistFile | None = None) -> TorchOption:
        torch = Torch.of(version, device)
        return TorchOption(replace(torch, cxx11_abi=self._table.cxx11_abi(torch, self._target)), file)

    def _expected(self, on_pip: set[Version]) -> Iterator[TorchOption]:
        python = Version(self._target.python_minor)
        tabled = {v for series in self._table.series if within(python, series.pythons) for v in series.versions}
        allowed = {version for version in tabled | on_pip if all(req.allows(version) for req in self._requirements)}
        # A company's index that holds some torches back does so on purpose.
        listed = set(filter(self._finder.offer(TORCH, (), Where.PIP).lists, allowed))
        limit = self._finder.settings.age_limit(TORCH)
        for version in listed or allowed:
            if self._target.platform == "macos" or (
                limit and (self._finder.released(TORCH, version) or limit) >= limit
            ):
                continue
            for device in (*self._table.series_of(Torch(version)).builds, "cpu"):
                yield self._option(version, device)

    @staticmethod
    def _merit(option: TorchOption) -> tuple[object, ...]:
        torch = option.torch
        return Version(torch.version.public), bool(torch.cuda), bool(option.file), numbers(torch.cuda or "")

    def _is_build(self, file: DistFile, device: str) -> bool:
        """Tell whether a file is that build. A CUDA page also lists the CPU wheels for Arm, which have no label."""
        unlabelled = device == "cpu" or self._target.machine == "x86_64"
        return file.is_wheel and (file.version.local == device if file.version.local else unlabelled)

    def _device(self, file: DistFile) -> str:
        torch = Torch(file.version)
        if label := re.match(DEVICE, file.version.local or ""):
            return label[0]
        usual = self._table.pypi_device(torch, self._target)
        return usual if self._table.knows(torch) else self._read_device(file) or usual

    def _read_device(self, file: DistFile) -> str | None:
        """Read its build from the NVIDIA packages that it pins, which is cheap, or else from the wheel itself."""
        for requirement in filter(None, map(parse_declared, self._wheels.metadata(file).requires)):
            pin = _CUDA_PIN.match(f"{requirement.name.replace('_', '-')}{requirement.specifier}")
            if pin and applies(requirement, self._target.markers):
                return f"cu{pin[1]}{pin[2]}"
        source = self._wheels.peek(file, lambda w: read_text(w, _VERSION_FILE) if _VERSION_FILE in w.namelist() else "")
        torch = parse_version_file(source)
        return torch.device if torch else None
