"""Targets that are given by options in place of being detected."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

from packaging.version import InvalidVersion, Version

from wheelfit.findings import bad_input
from wheelfit.target.amd import parse_amd_gpu
from wheelfit.target.detect import OLDEST_PYTHON
from wheelfit.target.intel import parse_intel_gpu
from wheelfit.target.jetson import JETPACKS, completed
from wheelfit.target.model import AnyTarget, Driver, Gpu, Maker, Target, Torch, numbers
from wheelfit.target.nvidia import cuda_of_driver, parse_gpu
from wheelfit.text import did_you_mean, listed

PLATFORMS = {
    "linux": ("linux", "x86_64"),
    "linux-aarch64": ("linux", "aarch64"),
    "windows": ("windows", "x86_64"),
    "macos": ("macos", "arm64"),
    "macos-x86_64": ("macos", "x86_64"),
}
ASSUMED_GLIBC = "2.28"  # what current torch wheels need
_SYSTEMS = {
    "linux": ("posix", "Linux", "linux"),
    "windows": ("nt", "Windows", "win32"),
    "macos": ("posix", "Darwin", "darwin"),
}


def markers_for(python: str, platform: str, machine: str) -> dict[str, str]:
    if python.count(".") == 1:
        python += ".99"  # any late patch release: Requires-Python often excludes the first few
    if (platform, machine) == ("windows", "x86_64"):
        machine = "AMD64"
    os_name, system, sys_platform = _SYSTEMS.get(platform, ("posix", platform.title(), platform))
    return {
        "implementation_name": "cpython",
        "implementation_version": python,
        "os_name": os_name,
        "platform_machine": machine,
        "platform_python_implementation": "CPython",
        "platform_release": "",
        "platform_system": system,
        "platform_version": "",
        "python_full_version": python,
        "python_version": ".".join(python.split(".")[:2]),
        "sys_platform": sys_platform,
    }


def with_interpreter(base: Target, python_version: str | None, platform: str | None, glibc: str | None) -> Target:
    """Return ``base`` on another Python or platform. The result is only described, so nothing is installed in it."""
    target = base.described()
    if target.torch:
        target = replace(target, torch=replace(target.torch, folder=None))
    if python_version is not None:
        target = _with_python(target, python_version)
    if platform is not None:
        target = _with_platform(target, platform)
    if glibc is not None:
        if not re.fullmatch(r"2\.\d{1,2}", glibc):
            raise bad_input(f"--glibc {glibc}: expected a version such as 2.31.")
        target = replace(target, glibc=glibc)
    if python_version is None and platform is None:
        return target
    return replace(target, markers=markers_for(target.python, target.platform, target.machine))


def _with_python(target: Target, version: str) -> Target:
    found = re.fullmatch(r"(3\.\d{1,2})(\.\d{1,3})?(t?)", version.strip())
    if not found or numbers(found[1]) < OLDEST_PYTHON:
        raise bad_input(f"--python-version {version}: expected 3.6 or later, written like 3.10 or 3.10.14.")
    return replace(target, python=found[1] + (found[2] or ""), free_threaded=bool(found[3]))


def _with_platform(target: Target, platform: str) -> Target:
    if platform.lower().startswith(("jetpack", "jetson")):
        return _with_jetpack(target, platform)
    if platform not in PLATFORMS:
        choices = [*PLATFORMS, "jetpack6.2"]
        hint = did_you_mean(platform, choices)
        raise bad_input(f"--platform {platform}: the choices are {listed(choices, 9)}.{hint}")
    system, machine = PLATFORMS[platform]
    glibc = ASSUMED_GLIBC if system == "linux" else None
    return replace(target, platform=system, machine=machine, glibc=glibc, macos=None, jetpack=None)


def _with_jetpack(target: Target, platform: str) -> Target:
    for row in JETPACKS:
        if re.fullmatch(rf"jetpack-?{re.escape(row.release)}(\.\d)?", platform.lower()):
            system = replace(target, platform="linux", machine="aarch64", glibc=row.glibc, macos=None)
            return replace(system, jetpack=row.release)
    known = listed([row.release for row in JETPACKS], len(JETPACKS))
    raise bad_input(f"--platform {platform}: name a JetPack, as in jetpack6.2. Its releases are {known}.")


def parse_torch(text: str) -> tuple[Version, str | None]:
    """Parse ``1.10.0+cu111`` as its version and its build's name, if the label is one."""
    try:
        version = Version(text)
    except InvalidVersion:
        raise bad_input(f"--torch {text}: expected a version such as 2.1.2 or 2.1.2+cu121.") from None
    label = re.match(r"cpu|xpu|cu\d{2,3}|rocm\d+(\.\d+){1,2}", version.local or "")
    if len(version.release) < 3 and version.public == version.base_version:
        version = Torch(version).release
    device = label[0] if label else None
    return Version(version.public), device


def parse_build(text: str, option: str = "--cuda") -> str:
    """Parse ``11.1``, ``cu111``, ``rocm6.2``, ``xpu`` or ``cpu`` as PyTorch's name of that build."""
    word = text.strip().lower()
    if word in ("cpu", "none"):
        return "cpu"
    if re.fullmatch(r"xpu|rocm\d+(\.\d+){1,2}", word):
        return word
    if cuda := re.fullmatch(r"(?:cu|cuda)?([89]|1\d)\.?(\d)(\.\d+)?", word):
        return f"cu{cuda[1]}{cuda[2]}"
    raise bad_input(f"{option} {text}: expected a form such as 11.8, cu118, rocm6.2, xpu or cpu.")


def of_one_maker(gpus: Sequence[Gpu]) -> tuple[Gpu, ...]:
    """Return the GPUs that one torch has to serve. Raise if they are of several makers."""
    gpus = [gpu for gpu in gpus if not gpu.optional] or gpus
    by_maker = {gpu.maker: gpu for gpu in gpus}
    if len(by_maker) > 1:
        raise bad_input(f"No torch runs on both {listed(by_maker.values())}: give each maker's GPUs an environment.")
    return tuple(gpus)


def with_hardware(target: AnyTarget, gpus: Sequence[str], driver: str | None) -> AnyTarget:
    """Return a target with the named GPUs and driver. This machine's driver says nothing of GPUs elsewhere."""
    found = target.driver
    if gpus:
        named = [parse_amd_gpu(text) or parse_intel_gpu(text) or parse_gpu(text) for text in gpus]
        found = Driver(gpus=of_one_maker(named), named=True)
    if driver is not None:
        if not re.fullmatch(r"\d{3,4}(\.\d+){0,2}", driver):
            raise bad_input(f"--driver {driver}: expected the driver's number as nvidia-smi shows it, such as 535.104.")
        if found.maker and found.maker is not Maker.NVIDIA:
            if found.named:
                whose = f"{found.gpus[0]} is {found.maker.value}'s GPU"
                raise bad_input(f"--driver {driver} is NVIDIA's driver, and {whose}: leave it out.")
            found = Driver()
        found = Driver(driver, cuda_of_driver(driver, target.platform), found.gpus, named=found.named)
    return replace(target, driver=completed(found, target))
