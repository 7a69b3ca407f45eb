"""The target as data."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from enum import Enum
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
    if not found:
        return ()
    return tuple(int(part) for part in found[0].split("."))


class Maker(str, Enum):
    """Who made a GPU. A build of torch is for one maker's GPUs, or for none."""

    NVIDIA = "NVIDIA"
    AMD = "AMD"
    INTEL = "Intel"


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: tuple[int, int] = (0, 0)
    """NVIDIA's compute capability. Other makers' GPUs have a ``chip`` instead."""
    maker: Maker = Maker.NVIDIA
    chip: str = ""
    """Its arch as its maker spells it, such as ``gfx90a``."""
    features: tuple[str, ...] = ()
    """The modes that it is known to be in, such as ``xnack-``."""
    number: int | None = field(default=None, compare=False)
    """The number that torch gives it, where that need not be its place among the driver's ``gpus``."""
    optional: bool = False
    """Whether it merely came with the machine, as a processor's own GPU does. Nothing is refused for its sake."""

    @property
    def compute(self) -> str:
        """Its arch, as ``--gpu`` takes it: ``8.6`` or ``gfx1100``."""
        return self.chip or "{}.{}".format(*self.capability)

    def __str__(self) -> str:
        if self.name:
            return f"{self.name} ({self.compute})"
        return self.chip or f"compute capability {self.compute}"

    def to_json(self) -> dict[str, Any]:
        return {"name": self.name, "capability": ":".join([self.compute, *self.features])}


@dataclass(frozen=True)
class Driver:
    """One maker's driver and the GPUs behind it. With no driver, every field is empty. Only NVIDIA's has versions."""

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

    @property
    def required(self) -> tuple[Gpu, ...]:
        """The kinds of GPU that things have to run on."""
        return tuple(gpu for gpu in self.kinds if not gpu.optional)

    @property
    def maker(self) -> Maker | None:
        """Who made the GPUs. None if there are none."""
        return self.gpus[0].maker if self.gpus else None

    @property
    def trouble(self) -> tuple[str, str]:
        """What an ``error`` means, and what to do about it."""
        if self.maker is Maker.AMD:
            return "AMD's GPU cannot be used", "Join the group that owns it, usually render, and log in again."
        if self.maker is Maker.INTEL:
            return "Intel's GPU cannot be used", "Install Intel's driver with Level Zero, and join the group render."
        return "NVIDIA's driver would not start", "See whether nvidia-smi works."

    def of(self, maker: Maker | None) -> Driver:
        """Return the driver as a maker's code sees it: with no GPUs if they are another's."""
        if self.maker in (maker, None):
            return self
        return Driver()


@dataclass(frozen=True)
class Torch:
    version: Version
    cuda: str | None = None
    rocm: str | None = None
    cxx11_abi: bool | None = None
    folder: Path | None = None
    """The package's folder; None for a torch that is only described."""
    xpu: bool = False
    """Whether it is the build for Intel's GPUs."""

    @classmethod
    def of(cls, version: Version, device: str) -> Torch:
        """Return the build that PyTorch calls ``device``."""
        if device.startswith("cu"):
            return cls(version, cuda=f"{device[2:-1]}.{device[-1]}")
        if device.startswith("rocm"):
            return cls(version, rocm=device.removeprefix("rocm"))
        return cls(version, xpu=device == "xpu")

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
    def maker(self) -> Maker | None:
        """Whose GPUs it is for. None for a CPU build."""
        if self.cuda:
            return Maker.NVIDIA
        if self.rocm:
            return Maker.AMD
        if self.xpu:
            return Maker.INTEL
        return None

    @property
    def device(self) -> str:
        """The build's name as PyTorch spells it: ``cu118``, ``rocm6.2``, ``xpu`` or ``cpu``."""
        if self.cuda:
            return "cu" + self.cuda.replace(".", "")
        if self.rocm:
            return f"rocm{self.rocm}"
        return "xpu" if self.xpu else "cpu"

    @property
    def backend(self) -> str:
        """The build's name for people: ``CUDA 11.8``, ``ROCm 6.2``, ``XPU`` or ``CPU``."""
        if self.cuda:
            return f"CUDA {self.cuda}"
        if self.rocm:
            return f"ROCm {self.rocm}"
        return self.device.upper()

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
    conda_prefixes: tuple[Path, ...] = ()
    """The folders with what ``setup`` got for it from conda-forge. Libraries that are nowhere else are found there."""

    @property
    def site(self) -> Path:
        return self.scheme["purelib"]

    @property
    def has_headers(self) -> bool:
        return self.include is None or (self.include / "Python.h").exists()

    @property
    def kind(self) -> str:
        if self.virtual:
            return "venv"
        if (self.prefix / "conda-meta").is_dir():
            return "conda"
        return "system"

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
    """The only installed packages that count. A lock has to list the others, although they are installed."""
    jetpack: str | None = None
    """On a Jetson, the release of its system: ``6.2``."""

    @property
    def needs_new_format(self) -> bool:
        """Whether wheelfit 0.1 would misread it: a Jetson, Intel's torch, or a card of AMD's or Intel's."""
        has_anothers_card = self.driver.maker is not Maker.NVIDIA and self.driver.required
        return bool(self.jetpack or (self.torch and self.torch.xpu) or has_anothers_card)

    @property
    def python_release(self) -> tuple[int, ...]:
        return numbers(self.python)[:2]

    @property
    def python_minor(self) -> str:
        return "{}.{}".format(*self.python_release)

    @property
    def abi_tag(self) -> str:
        tag = "cp{}{}".format(*self.python_release)
        if self.free_threaded:
            return f"{tag}t"
        if self.python_release < (3, 8):
            return f"{tag}m"
        return tag

    @cached_property
    def packages(self) -> Mapping[str, Distribution]:
        installed = self.environment.packages if self.environment else {}
        if self.counted is None:
            return installed
        return {name: installed[name] for name in self.counted if name in installed}

    def described(self) -> Target:
        """Return the same Python, platform, torch and GPUs, as a target that is not on this machine."""
        return Target(**{f.name: getattr(self, f.name) for f in fields(self) if f.name != "environment"})

    def counting(self: AnyTarget, names: Iterable[str] = ()) -> AnyTarget:
        """Return the same target as if only ``names`` were installed."""
        counted = frozenset(names)
        torch = self.torch if "torch" in counted else None
        return replace(self, counted=counted, torch=torch)

    def __str__(self) -> str:
        python = f"Python {self.python_minor}, {self.platform} {self.machine}"
        if self.jetpack:
            python += f", JetPack {self.jetpack}"
        return f"{self.torch}, {python}" if self.torch else python

    def to_json(self) -> dict[str, Any]:
        data = {
            "python": self.python,
            "platform": self.platform,
            "machine": self.machine,
            "glibc": self.glibc,
            "macos": self.macos,
            "free_threaded": self.free_threaded,
            "markers": dict(self.markers),
            **_torch_to_json(self.torch),
            "driver": self.driver.version,
            "driver_cuda": self.driver.cuda,
            "gpus": [gpu.to_json() for gpu in self.driver.gpus if not gpu.optional],
        }
        if self.jetpack:
            data["jetpack"] = self.jetpack
        if optional := [gpu.to_json() for gpu in self.driver.gpus if gpu.optional]:
            data["optional_gpus"] = optional
        if self.environment is None:
            return {**data, "executable": None, "kind": "described"}
        return {**data, "executable": str(self.environment.python), "kind": self.environment.kind}


def _torch_to_json(torch: Torch | None) -> dict[str, Any]:
    if torch is None:
        return dict.fromkeys(("torch", "cuda", "rocm", "cxx11_abi"))
    data = {"torch": torch.version.public, "cuda": torch.cuda, "rocm": torch.rocm, "cxx11_abi": torch.cxx11_abi}
    return {**data, "xpu": True} if torch.xpu else data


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
