"""Finding Microsoft's C++ compiler as setuptools does, once for nvcc's trial, setuptools and torch alike."""

from __future__ import annotations

import os
import shutil
import subprocess
from pathlib import Path

from wheelfit.build.nvcc import mismatch

_ARCHS = {"x86_64": "x64", "arm64": "arm64", "x86": "x86"}
_IS_ACTIVE = {"DISTUTILS_USE_SDK": "1"}  # without it, setuptools activates again, and torch refuses to build
_INSTALL = "Install Microsoft's C++ Build Tools, with the workload Desktop development with C++."


def compiler_variables(machine: str) -> dict[str, str]:
    """Return the variables of a prompt in which cl.exe compiles for this machine, as far as they are not set."""
    arch = _ARCHS[machine]
    active = os.environ.get("VSCMD_ARG_TGT_ARCH")
    if active not in (None, arch):
        message = f"This prompt of Visual Studio's compiles for {active}, and the Python is for {arch}."
        raise mismatch(message, f"Use a plain prompt, or the {arch} Native Tools prompt.")
    is_active = active or os.environ.get("DISTUTILS_USE_SDK")
    variables = {} if is_active else _activated(arch)
    if not shutil.which("cl", path=variables.get("PATH")):
        raise mismatch("There is no C++ compiler: cl.exe was not found.", _INSTALL)
    return variables | _IS_ACTIVE


def _activated(arch: str) -> dict[str, str]:
    """Return the variables that the newest Visual Studio's vcvarsall.bat changes. None are if there is none."""
    script = _vcvarsall(arch)
    if script is None:
        return {}
    line = f'cmd /u /s /c ""{script}" {arch} >nul && set"'
    done = subprocess.run(line, stdin=subprocess.DEVNULL, capture_output=True)
    if done.returncode:
        raise mismatch(f"{script} cannot set up a compiler for {arch}.", _INSTALL)
    rows = (row.partition("=") for row in done.stdout.decode("utf-16le", "replace").splitlines())
    return {name.upper(): value for name, _, value in rows if name and value and os.environ.get(name) != value}


def _vcvarsall(arch: str) -> Path | None:
    programs = os.environ.get("PROGRAMFILES(X86)") or os.environ.get("PROGRAMFILES", "")
    vswhere = Path(programs, "Microsoft Visual Studio/Installer/vswhere.exe")
    if not vswhere.is_file():
        return None
    tools = "Microsoft.VisualStudio.Component.VC.Tools." + ("arm64" if arch == "arm64" else "x86.x64")
    query = ["-latest", "-prerelease", "-products", "*", "-requires", tools, "-property", "installationPath", "-utf8"]
    home = subprocess.run([vswhere, *query], stdin=subprocess.DEVNULL, capture_output=True).stdout.strip()
    script = Path(home.decode(errors="replace"), "VC/Auxiliary/Build/vcvarsall.bat")
    return script if home and script.is_file() else None
