"""The target as data."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from packaging.version import Version

from wheelfit.findings import Cause, Fix, failure
from wheelfit.target.installed import Distribution, scan

AnyTarget = TypeVar("AnyTarget", bound="Target")


def numbers(version: str) -> tuple[int, ...]:
    """Return the leading numbers of a CUDA, driver, glibc or Python version."""
    found = re.match(r"\d+(\.\d+)*", version)
    return tuple(int(part) for part in found[0].split(".")) if found else ()


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: tuple[int, int]

    @property
    def compute(self) -> str:
        return "{}.{}".format(*self.capability)

    def __str__(self) -> str:
        return f"{self.name} ({self.compute})" if self.name else f"compute capability {self.compute}"


@dataclass(frozen=True)
class Driver:
    """NVIDIA's driver and the GPUs behind it. With no driver, every field is empty."""

    version: str | None = None
    cuda: str | None = None
    """The newest CUDA that it supports in full."""
    gpus: tuple[Gpu, ...] = ()
    error: str | None = None
    """Why it is there but would not start."""
    named: bool = False
    """Whether the user said that things must run on these GPUs, as against their merely being visible."""

    @property
    def kinds(self) -> tuple[Gpu, ...]:
        return tuple(dict.fromkeys(self.gpus))


@dataclass(frozen=True)
class Torch:
    version: Version
    cuda: str | None = None
    rocm: str | None = None
    cxx11_abi: bool | None = None
    folder: Path | None = None
    """The package's folder; None for a torch that is only described."""

    @classmethod
    def of(cls, version: Version, device: str) -> Torch:
        """Return the build that PyTorch calls ``device``."""
        cuda = f"{device[2:-1]}.{device[-1]}" if device.startswith("cu") else None
        return cls(version, cuda, device[4:] if device.startswith("rocm") else None)

    @property
    def minor(self) -> tuple[int, ...]:
        return self.release.release[:2]

    @property
    def build(self) -> tuple[Version, str]:
        return self.release, self.device

    @cached_property
    def release(self) -> Version:
        """Three numbers, without what conda, NGC or a nightly append."""
        return Version("{}.{}.{}".format(*self.version.release, 0, 0))

    @property
    def device(self) -> str:
        """The build's name as PyTorch spells it: ``cu118``, ``rocm6.2`` or ``cpu``."""
        if self.cuda:
            return "cu" + self.cuda.replace(".", "")
        return f"rocm{self.rocm}" if self.rocm else "cpu"

    @property
    def backend(self) -> str:
        """The build's name for people: ``CUDA 11.8``, ``ROCm 6.2`` or ``CPU``."""
        return f"CUDA {self.cuda}" if self.cuda else f"ROCm {self.rocm}" if self.rocm else "CPU"

    def __str__(self) -> str:
        return f"torch {self.version.public} ({self.backend})"


@dataclass(frozen=True)
class Environment:
    """A Python installation on this machine."""

    python: Path
    prefix: Path
    scheme: Mapping[str, Path]
    """Where each part of a wheel goes: purelib, platlib, scripts, data and headers."""
    sys_path: tuple[Path, ...]
    virtual: bool = False
    externally_managed: bool = False
    driver: Driver = Driver()
    """What this machine has, whatever GPUs the user named."""
    user_scheme: Mapping[str, Path] | None = None
    """Where ``--user`` installs; None if this Python does not look there."""
    include: Path | None = None
    """Where its Python.h should be."""

    @property
    def site(self) -> Path:
        return self.scheme["purelib"]

    @property
    def kind(self) -> str:
        return "venv" if self.virtual else "conda" if (self.prefix / "conda-meta").is_dir() else "system"

    @cached_property
    def distributions(self) -> tuple[Distribution, ...]:
        """All that are installed, in import order; a name may repeat."""
        return tuple(scan(self.sys_path))

    @cached_property
    def packages(self) -> Mapping[str, Distribution]:
        """For each name, the distribution that an import would find."""
        return {dist.name: dist for dist in reversed(self.distributions)}

    def installing_to(self, scheme: Mapping[str, Path]) -> Environment:
        """Return the same Python with the user's ``scheme``, which comes before every other site-packages."""
        at = next((n for n, path in enumerate(self.sys_path) if path.name.endswith("-packages")), len(self.sys_path))
        order = tuple(dict.fromkeys([*self.sys_path[:at], scheme["purelib"], *self.sys_path[at:]]))
        return replace(self, scheme=scheme, sys_path=order)

    def owns(self, dist: Distribution) -> bool:
        """Return whether a package is in this environment, and not in a parent, the user's site or PYTHONPATH."""
        return dist.site in (self.scheme["purelib"], self.scheme["platlib"])


@dataclass(frozen=True)
class Target:
    """What a wheel has to fit. With no ``environment`` it is only described: by options, a target file or a lock."""

    python: str
    platform: str
    """``linux``, ``windows`` or ``macos``."""
    machine: str
    markers: Mapping[str, str]
    glibc: str | None = None
    macos: str | None = None
    free_threaded: bool = False
    torch: Torch | None = None
    driver: Driver = Driver()
    environment: Environment | None = field(default=None, repr=False)
    counted: frozenset[str] | None = None
    """The only installed packages that count. A lock must hold the others, although they are here."""

    @property
    def python_release(self) -> tuple[int, ...]:
        return numbers(self.python)[:2]

    @property
    def python_minor(self) -> str:
        return "{}.{}".format(*self.python_release)

    @property
    def abi_tag(self) -> str:
        suffix = "t" if self.free_threaded else "m" if self.python_release < (3, 8) else ""
        return "cp{}{}{}".format(*self.python_release, suffix)

    @cached_property
    def packages(self) -> Mapping[str, Distribution]:
        found = self.environment.packages if self.environment else {}
        return found if self.counted is None else {name: found[name] for name in self.counted if name in found}

    def described(self) -> Target:
        """Return the same Python, platform, torch and GPUs, as a target that is not on this machine."""
        return Target(**{f.name: getattr(self, f.name) for f in fields(self) if f.name != "environment"})

    def counting(self: AnyTarget, names: Iterable[str] = ()) -> AnyTarget:
        """Return the same target as if only ``names`` were installed."""
        counted = frozenset(names)
        return replace(self, counted=counted, torch=self.torch if "torch" in counted else None)

    def __str__(self) -> str:
        python = f"Python {self.python_minor}, {self.platform} {self.machine}"
        return f"{self.torch}, {python}" if self.torch else python

    def to_json(self) -> dict[str, Any]:
        torch, here = self.torch, self.environment
        return {
            "python": self.python,
            "platform": self.platform,
            "machine": self.machine,
            "glibc": self.glibc,
            "macos": self.macos,
            "free_threaded": self.free_threaded,
            "markers": dict(self.markers),
            "torch": torch and torch.version.public,
            "cuda": torch and torch.cuda,
            "rocm": torch and torch.rocm,
            "cxx11_abi": torch and torch.cxx11_abi,
            "driver": self.driver.version,
            "driver_cuda": self.driver.cuda,
            "gpus": [{"name": gpu.name, "capability": gpu.compute} for gpu in self.driver.gpus],
            "executable": here and str(here.python),
            "kind": here.kind if here else "described",
        }


@dataclass(frozen=True, kw_only=True)
class LiveTarget(Target):
    """A target on this machine, which can be changed and checked. In a plan, its torch may be one still to come."""

    environment: Environment = field(repr=False)


@dataclass(frozen=True, kw_only=True)
class BuildHost(LiveTarget):
    """A live target with a torch to compile against."""

    torch: Torch = field()

    @classmethod
    def of(cls, target: LiveTarget, torch: Torch | None) -> BuildHost:
        if torch is None:
            message = f"An extension is compiled against one torch, and {target.environment.python} has none."
            raise failure(Cause.NOT_FOUND, message, "torch", Fix.run("install", "torch"))
        return cls(**{f.name: getattr(target, f.name) for f in fields(target) if f.name != "torch"}, torch=torch)
