"""Learning about an environment on this machine, without importing torch."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from packaging.version import InvalidVersion, Version

from wheelfit.findings import bad_input
from wheelfit.inside.torch_abi import cxx11_abi
from wheelfit.target.amd import amd_gpu
from wheelfit.target.child import ChildError, Question
from wheelfit.target.conda_prefix import prefixes_in
from wheelfit.target.intel import intel_driver, intels_or
from wheelfit.target.jetson import detect_jetpack
from wheelfit.target.model import Driver, Environment, Gpu, LiveTarget, Maker, Torch, numbers
from wheelfit.target.prefetch import questions
from wheelfit.util import literals

OLDEST_PYTHON = (3, 6)
DRIVER_TIMEOUT = 30
_PLATFORMS = {"linux": "linux", "win32": "windows", "darwin": "macos"}
_WINDOWS_MACHINES = {"win-amd64": "x86_64", "win-arm64": "arm64", "win32": "x86"}


def detect(python: Path) -> LiveTarget:
    """Return the target that a Python on this machine is, with its torch, driver and GPUs."""
    probe, of_driver = questions(python)
    nvidias, amds, intels = _drivers(of_driver)
    found = _probed(probe, python)
    markers = found["markers"]
    torch = read_torch(Path(found["torch"])) if found["torch"] else None
    driver = intels_or(driver_to_use(nvidias, amds, torch), intels, torch)
    return LiveTarget(
        python=markers["python_full_version"],
        platform=_PLATFORMS.get(markers["sys_platform"], markers["sys_platform"]),
        machine=_machine(found),
        markers=markers,
        glibc=found["glibc"],
        macos=found["macos"],
        free_threaded=found["free_threaded"],
        torch=torch,
        driver=driver,
        environment=_environment(found, python, driver),
        jetpack=detect_jetpack(driver) if _machine(found) == "aarch64" else None,
    )


def _probed(probe: Question, python: Path) -> Any:
    """Return what a Python says about itself. Raises if it is not one that wheelfit can install into."""
    try:
        found = probe.answer()
    except ChildError as error:
        raise bad_input(f"{python} is not a working Python 3.6 or later: {error}") from None
    markers = found["markers"]
    version = markers["python_full_version"]
    if numbers(version) < OLDEST_PYTHON or markers["implementation_name"] != "cpython":
        what = f"{markers['platform_python_implementation']} {version}"
        raise bad_input(f"{python} is {what}; wheelfit installs into CPython 3.6 or later.")
    return found


def _machine(found: dict[str, Any]) -> str:
    machine: str = _WINDOWS_MACHINES.get(found["platform"]) or found["markers"]["platform_machine"]
    if machine == "x86_64" and found["bits"] == 32:
        return "i686"
    return machine


def _environment(found: dict[str, Any], python: Path, driver: Driver) -> Environment:
    user_scheme = _resolved(found["user_scheme"]) if found["user_scheme"] else None
    return Environment(
        python=Path(found["executable"] or python),
        prefix=Path(found["prefix"]).resolve(),
        scheme=_resolved(found["scheme"]),
        sys_path=tuple(dict.fromkeys(Path(path).resolve() for path in found["sys_path"])),
        virtual=found["virtual"],
        externally_managed=found["externally_managed"],
        driver=driver,
        include=Path(found["include"]),
        user_scheme=user_scheme,
        conda_prefixes=tuple(dict.fromkeys(prefixes_in(Path(found["scheme"]["purelib"])))),
    )


def _resolved(scheme: dict[str, str]) -> dict[str, Path]:
    return {name: Path(path).resolve() for name, path in scheme.items()}


def _drivers(question: Question) -> tuple[Driver, Driver, Driver]:
    """Return NVIDIA's driver, AMD's and Intel's."""
    try:
        found = question.answer(DRIVER_TIMEOUT)
    except ChildError as error:
        return Driver(error=str(error)), Driver(), Driver()
    gpus = tuple(Gpu(gpu["name"], (gpu["capability"][0], gpu["capability"][1])) for gpu in found["gpus"])
    nvidias = Driver(found["version"], found["cuda"], gpus, found["error"])
    return nvidias, amd_driver(found["amd"]), intel_driver(found["intel"])


def amd_driver(found: dict[str, Any]) -> Driver:
    gpus = []
    for each in found["gpus"]:
        gpu = amd_gpu(":".join([each["chip"], *each["features"]]))
        gpus.append(replace(gpu, number=each["number"], optional=each["optional"]))
    return Driver(gpus=tuple(gpus), error=found["error"])


def driver_to_use(nvidias: Driver, amds: Driver, torch: Torch | None) -> Driver:
    """Return the driver whose GPUs count. Where there are both, it is NVIDIA's, but for a card with a ROCm torch."""
    has_rocm = torch is not None and torch.maker is Maker.AMD
    if not amds.gpus or (nvidias.gpus and not (has_rocm and amds.required)):
        return nvidias
    if has_rocm:  # it will use even a built-in GPU
        return replace(amds, gpus=tuple(replace(gpu, optional=False) for gpu in amds.gpus))
    if nvidias != Driver() and not amds.required:  # NVIDIA's card is hidden, or its driver is at fault
        return nvidias
    return amds


def missing_libraries(environment: Environment, names: Sequence[str]) -> list[str]:
    """Return those of the system libraries that the environment's Python cannot load."""
    try:
        return list(Question(environment.python, "loadable", *names, flags=("-I", "-S")).answer())
    except ChildError:
        return list(names)


def read_torch(folder: Path) -> Torch | None:
    """Read a torch from its files. ``torch/version.py`` is the only place that names its own CUDA."""
    try:
        torch = parse_version_file((folder / "version.py").read_bytes())
    except OSError:
        return None
    if torch is None:
        return None
    return replace(torch, cxx11_abi=cxx11_abi(str(folder)), folder=folder)


def parse_version_file(source: str | bytes) -> Torch | None:
    values = literals.strings(source)
    try:
        version = Version(values["__version__"])
    except (KeyError, InvalidVersion):
        return None
    rocm = _major_and_minor(values.get("hip", ""))
    if label := re.match(r"rocm(\d+(\.\d+){1,2})", version.local or ""):  # it tells the source; HIP's version does not
        rocm = label[1]
    xpu = bool(values.get("xpu")) or version.local == "xpu"
    return Torch(version, _major_and_minor(values.get("cuda", "")), rocm, xpu=xpu)


def _major_and_minor(version: str) -> str | None:
    return ".".join(version.split(".")[:2]) or None
