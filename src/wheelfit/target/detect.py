"""Learning about an environment on this machine, without importing torch."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from packaging.version import InvalidVersion, Version

from wheelfit.findings import bad_input
from wheelfit.inside.torch_abi import cxx11_abi
from wheelfit.target.child import ChildError, Question
from wheelfit.target.model import Driver, Environment, Gpu, LiveTarget, Torch, numbers
from wheelfit.target.prefetch import questions
from wheelfit.util import literals

OLDEST_PYTHON = (3, 6)
DRIVER_TIMEOUT = 30
_PLATFORMS = {"linux": "linux", "win32": "windows", "darwin": "macos"}
_WINDOWS_MACHINES = {"win-amd64": "x86_64", "win-arm64": "arm64", "win32": "x86"}


def detect(python: Path) -> LiveTarget:
    probe, of_driver = questions(python)
    driver = _driver(of_driver)
    try:
        found = probe.answer()
    except ChildError as error:
        raise bad_input(f"{python} is not a working Python 3.6 or later: {error}") from None
    markers = found["markers"]
    version = markers["python_full_version"]
    if numbers(version) < OLDEST_PYTHON or markers["implementation_name"] != "cpython":
        what = f"{markers['platform_python_implementation']} {version}"
        raise bad_input(f"{python} is {what}; wheelfit installs into CPython 3.6 or later.")
    machine = _WINDOWS_MACHINES.get(found["platform"]) or markers["platform_machine"]
    environment = Environment(
        python=Path(found["executable"] or python),
        prefix=Path(found["prefix"]).resolve(),
        scheme={name: Path(path).resolve() for name, path in found["scheme"].items()},
        sys_path=tuple(dict.fromkeys(Path(path).resolve() for path in found["sys_path"])),
        virtual=found["virtual"],
        externally_managed=found["externally_managed"],
        driver=driver,
        include=Path(found["include"]),
        user_scheme=found["user_scheme"] and {k: Path(path).resolve() for k, path in found["user_scheme"].items()},
    )
    return LiveTarget(
        python=version,
        platform=_PLATFORMS.get(markers["sys_platform"], markers["sys_platform"]),
        machine="i686" if machine == "x86_64" and found["bits"] == 32 else machine,
        markers=markers,
        glibc=found["glibc"],
        macos=found["macos"],
        free_threaded=found["free_threaded"],
        torch=read_torch(Path(found["torch"])) if found["torch"] else None,
        driver=driver,
        environment=environment,
    )


def _driver(question: Question) -> Driver:
    try:
        found = question.answer(DRIVER_TIMEOUT)
    except ChildError as error:
        return Driver(error=str(error))
    gpus = tuple(Gpu(gpu["name"], (gpu["capability"][0], gpu["capability"][1])) for gpu in found["gpus"])
    return Driver(found["version"], found["cuda"], gpus, found["error"])


def missing_libraries(environment: Environment, names: Sequence[str]) -> list[str]:
    """List those of the system libraries that the environment's Python cannot load."""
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
    return torch and replace(torch, cxx11_abi=cxx11_abi(str(folder)), folder=folder)


def parse_version_file(source: str | bytes) -> Torch | None:
    values = literals.strings(source)
    try:
        version = Version(values["__version__"])
    except (KeyError, InvalidVersion):
        return None
    cuda, rocm = (".".join(values.get(key, "").split(".")[:2]) or None for key in ("cuda", "hip"))
    label = re.fullmatch(r"rocm(\d+(\.\d+){1,2})", version.local or "")  # PyTorch's folder is named by this
    return Torch(version, cuda, label[1] if label else rocm)
