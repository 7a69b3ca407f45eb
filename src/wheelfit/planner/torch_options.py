"""The torches that a target could be given, best first."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from packaging.version import Version

from wheelfit.catalog.indexes import DEVICE
from wheelfit.catalog.requirements import TORCH, Need, applies, parse_declared
from wheelfit.catalog.versions import within
from wheelfit.findings import Finding, errors
from wheelfit.fit.torch import judge_published
from wheelfit.index.files import Release
from wheelfit.index.finder import Finder, Where
from wheelfit.index.wheels import Wheels
from wheelfit.target.detect import parse_version_file
from wheelfit.target.model import Torch, numbers
from wheelfit.util.archives import read_text

_CUDA_PIN = re.compile(r"(?:nvidia-cuda-runtime(?:-cu\d+)?|cuda-toolkit)==(\d+)\.(\d)\b")
_VERSION_FILE = "torch/version.py"


@dataclass(frozen=True)
class Option:
    torch: Torch
    release: Release | None = None
    """Its file on pip's index. None for a build that PyTorch's index should have, which has not been asked."""


class TorchOptions:
    """``needs`` are the user's, on torch. ``backend`` admits that build alone, from PyTorch's index first."""

    def __init__(self, finder: Finder, wheels: Wheels, needs: Sequence[Need], backend: str | None = None) -> None:
        self._finder = finder.on(None)
        self._wheels = wheels
        self._needs = needs
        self._backend = backend
        self._target = finder.target
        self._table = finder.catalog.torches

    @cached_property
    def all(self) -> list[Option]:
        """Newest first; of one version, PyPI's build and then the newest CUDA. CPU and ROCm builds are among them."""
        if direct := next((need for need in self._needs if need.url), None):
            release = self._wheels.direct(direct)
            return [self._option(release.version, self._read_device(release) or "cpu", release)]
        wheels = [r for r in self._finder.matching(TORCH, self._needs, Where.PIP) if r.is_wheel]
        on_pip = [self._option(release.version, self._device(release), release) for release in wheels]
        if self._backend:
            own = self._finder.on(Torch.of(Version("0"), self._backend)).matching(TORCH, self._needs, Where.VENDORS)
            listed = [self._option(r.version, self._backend, r) for r in own if self._is_build(r, self._backend)]
            found = [*listed, *(option for option in on_pip if option.torch.device == self._backend)]
        else:
            found = [*on_pip, *self._expected({option.torch.release for option in on_pip})]
        distinct: dict[tuple[str, str], Option] = {}
        for option in found:
            distinct.setdefault((option.torch.version.public, option.torch.device), option)
        return sorted(distinct.values(), key=self._merit, reverse=True)

    def is_default(self, option: Option) -> bool:
        """Whether it may be taken unasked. A CPU build may only where CUDA is not to be expected."""
        target = self._target
        cuda_is_usual = target.machine == "x86_64" and target.platform != "macos"
        asked = self._backend is not None or any(need.url for need in self._needs)
        return asked or bool(option.torch.cuda) or not (option.torch.rocm or cuda_is_usual or target.driver.gpus)

    def faults(self, option: Option) -> list[Finding]:
        """What the tables hold against it on the target's GPUs and driver."""
        target = replace(self._target, torch=option.torch)
        return errors(
            judge_published(target, self._table.cubins(option.torch, target), self._table.knows(option.torch))
        )

    def release(self, option: Option) -> Release | None:
        """This asks PyTorch's index, where pip's does not have the build."""
        if option.release:
            return option.release
        pin = Need.pin(TORCH, option.torch.version)
        found = self._finder.on(option.torch).matching(TORCH, [pin, *self._needs], Where.VENDORS)
        return next((release for release in found if self._is_build(release, option.torch.device)), None)

    def _option(self, version: Version, device: str, release: Release | None = None) -> Option:
        torch = Torch.of(version, device)
        return Option(replace(torch, cxx11_abi=self._table.cxx11_abi(torch, self._target)), release)

    def _expected(self, on_pip: set[Version]) -> Iterator[Option]:
        python = Version(self._target.python_minor)
        tabled = {v for series in self._table.series if within(python, series.pythons) for v in series.versions}
        allowed = {version for version in tabled | on_pip if all(need.allows(version) for need in self._needs)}
        # A company's index that holds some torches back does so on purpose.
        listed = {Torch(release.version).release for release in self._finder.offer(TORCH, (), Where.PIP).published}
        for version in (allowed & listed or allowed) if self._target.platform != "macos" else ():
            for device in (*self._table.series_of(Torch(version)).builds, "cpu"):
                yield self._option(version, device)

    @staticmethod
    def _merit(option: Option) -> tuple[object, ...]:
        torch = option.torch
        return Version(torch.version.public), bool(torch.cuda), bool(option.release), numbers(torch.cuda or "")

    def _is_build(self, release: Release, device: str) -> bool:
        """A CUDA page also lists the CPU wheels for Arm, and those have no label."""
        unlabelled = device == "cpu" or self._target.machine == "x86_64"
        return release.is_wheel and (release.version.local == device if release.version.local else unlabelled)

    def _device(self, release: Release) -> str:
        torch = Torch(release.version)
        if label := re.match(DEVICE, release.version.local or ""):
            return label[0]
        usual = self._table.pypi_device(torch, self._target)
        return usual if self._table.knows(torch) else self._read_device(release) or usual

    def _read_device(self, release: Release) -> str | None:
        """From the NVIDIA packages that it pins, which is cheap, or else from the wheel itself."""
        for requirement in filter(None, map(parse_declared, self._wheels.metadata(release).requires)):
            pin = _CUDA_PIN.match(f"{requirement.name.replace('_', '-')}{requirement.specifier}")
            if pin and applies(requirement, self._target.markers):
                return f"cu{pin[1]}{pin[2]}"
        source = self._wheels.peek(
            release, lambda w: read_text(w, _VERSION_FILE) if _VERSION_FILE in w.namelist() else ""
        )
        torch = parse_version_file(source)
        return torch.device if torch else None
