"""Choosing how to compile for a target, and refusing before any compiler has run."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from wheelfit.binary.model import Code
from wheelfit.build import msvc, nvcc
from wheelfit.build.get_toolkit import Getter
from wheelfit.build.nvcc import Toolkit, mismatch
from wheelfit.check.headers import ADD_HEADERS
from wheelfit.findings import Cause, Finding, Fix, WheelfitError, bad_input, note, warning
from wheelfit.session.open import Session
from wheelfit.target.model import BuildHost, Gpu, Maker
from wheelfit.text import listed

_LISTED_ARCH = re.compile(r"(\d+)\.(\d)([af]?)(\+PTX)?")


@dataclass
class Toolchain:
    toolkit: Toolkit | None = None
    gpus: Sequence[Gpu] = ()
    archs: Sequence[str] = ()
    variables: dict[str, str] = field(default_factory=dict)
    remarks: list[Finding] = field(default_factory=list)

    def __str__(self) -> str:
        if not self.toolkit:
            return "no CUDA"
        archs = " ".join(f"sm_{arch}" for arch in self.archs)
        return f"{self.toolkit}, for {archs}"


def toolchain_for(target: BuildHost, cuda_sources: bool, session: Session, exact_nvcc: bool = False) -> Toolchain:
    """Return the compilers, archs and variables of a build, or raise why none can work.

    With ``exact_nvcc``, an nvcc of another minor release than torch's CUDA will not do.
    """
    compilers = nvcc.host_compilers()
    _require_python_headers(target)
    prompt = msvc.compiler_variables(target.machine) if os.name == "nt" else {}
    torch = target.torch
    if torch.rocm:
        return Toolchain(variables=prompt | _rocm_variables(target))
    if not (torch.cuda and cuda_sources):
        return Toolchain(variables=prompt | _cpu_variables())
    getter = Getter(target, torch.cuda, session)
    remarks: list[Finding] = []
    kit = replace(_toolkit(target, getter, exact_nvcc, remarks), variables=prompt)
    listed_archs = _listed_archs(target)
    gpus = _gpus(target, listed_archs, kit, session, remarks)
    archs = kit.archs_for(gpus, listed_archs)
    compiler_variables = _compiler_variables(kit, compilers, archs[0], getter)
    variables = _cuda_variables(kit, archs, _header_folders(target, kit, getter))
    return Toolchain(kit, gpus, list(map(str, archs)), prompt | variables | compiler_variables, remarks)


def _cpu_variables() -> dict[str, str]:
    """Return what overrules the user's FORCE_CUDA. Otherwise it stays unset, as many a setup.py takes "0" for yes."""
    return {"FORCE_CUDA": "0"} if os.environ.get("FORCE_CUDA") else {}


def _rocm_variables(target: BuildHost) -> dict[str, str]:
    """Return what makes torch compile for the named GPUs; or else PYTORCH_ROCM_ARCH's, or the visible ones."""
    variables = {"FORCE_CUDA": "1"}
    driver = target.driver.of(Maker.AMD)
    if driver.gpus and (driver.named or not os.environ.get("PYTORCH_ROCM_ARCH")):
        variables["PYTORCH_ROCM_ARCH"] = ";".join(dict.fromkeys(gpu.chip for gpu in driver.gpus))
    return variables


def _require_python_headers(target: BuildHost) -> None:
    environment = target.environment
    if environment.include and not environment.has_headers:
        fix: Fix | str = f"Install them, as with: apt install python{target.python_minor}-dev"
        if target.platform == "windows":
            fix = replace(ADD_HEADERS, again=())  # a build comes before the install that would add them
        raise mismatch(f"{environment.python} has no headers: {environment.include / 'Python.h'} is missing.", fix)


def _compiler_variables(kit: Toolkit, compilers: list[str], arch: Code, getter: Getter) -> dict[str, str]:
    """Return CC and CXX for a host compiler that nvcc takes, unless that is the default one. torch hands CC to nvcc."""
    is_named = bool(os.environ.get("CXX"))
    fetch = None if is_named else getter.host_compiler
    compiler = kit.host_compiler(compilers, arch, fetch)
    if compiler and (compiler != compilers[0] or is_named):
        return {"CC": compiler, "CXX": compiler}
    return {}


def _header_folders(target: BuildHost, kit: Toolkit, getter: Getter) -> list[Path]:
    """Return the folders with CUDA's headers.

    torch's headers include those of cuBLAS and cuSPARSE, which a bare nvcc lacks and torch's dependencies have.
    """
    folders = list(kit.home.glob("targets/*/include"))
    for site in target.environment.sys_path:
        folders += site.glob("nvidia/*/include")
    return folders + getter.headers([*folders, kit.home / "include", Path("/usr/include")])


def _cuda_variables(kit: Toolkit, archs: Sequence[Code], headers: list[Path]) -> dict[str, str]:
    arch_list = ";".join(f"{code.arch // 10}.{code.arch % 10}{code.suffix}" for code in archs)
    given = {**os.environ, **kit.variables}
    header_path = "INCLUDE" if os.name == "nt" else "CPATH"
    return {
        "CUDA_HOME": str(kit.home),
        "FORCE_CUDA": "1",
        "TORCH_CUDA_ARCH_LIST": arch_list if archs[-1].suffix else f"{arch_list}+PTX",
        header_path: os.pathsep.join(filter(None, [*map(str, headers), given.get(header_path)])),
        "PATH": os.pathsep.join([given.get("PATH", os.defpath), str(kit.nvcc.parent)]),
    }


def _toolkit(target: BuildHost, getter: Getter, exactly: bool, remarks: list[Finding]) -> Toolkit:
    """Return the toolkit that the user named, or else the best that is installed, or else one that is fetched."""
    cuda = getter.cuda
    kit = _named_toolkit(target, cuda, exactly)
    if kit is None:
        installed = list(nvcc.installed_toolkits(target.environment))
        kit = _best_of(installed, cuda, exactly) or _fetched_toolkit(target, getter, installed)
    if not kit.suits(cuda, exactly):
        message = f"{target.torch} requires nvcc {cuda}, and the nearest that could be fetched is {kit}."
        raise mismatch(message, nvcc.how_to_get(cuda))
    if kit.version != cuda:
        message = f"{kit} is not quite the CUDA of {target.torch}; within a major release that mostly works."
        remarks.append(warning(Cause.TOOLCHAIN_MISMATCH, message))
    return kit


def _named_toolkit(target: BuildHost, cuda: str, exactly: bool) -> Toolkit | None:
    """Return the toolkit that CUDA_HOME or CUDA_PATH names. Raise an error if it does not suit this CUDA."""
    chosen = nvcc.chosen_home()
    if chosen is None:
        return None
    variable, home = chosen
    kit = Toolkit.at(home)
    if kit and not kit.suits(cuda, exactly):
        fix = nvcc.how_to_get(cuda)
        if nvcc.can_be_fetched(cuda, target):
            fix = f"Let wheelfit find or fetch one: unset {variable}"
        raise mismatch(f"{variable} names {kit}, and {target.torch} requires nvcc {cuda}.", fix)
    return kit


def _best_of(kits: list[Toolkit], cuda: str, exactly: bool) -> Toolkit | None:
    """Return the first toolkit of exactly this CUDA, or else the first that suits it."""
    return min((kit for kit in kits if kit.suits(cuda, exactly)), key=lambda kit: kit.version != cuda, default=None)


def _fetched_toolkit(target: BuildHost, getter: Getter, unsuitable: list[Toolkit]) -> Toolkit:
    cuda = getter.cuda
    there = f"there is only {listed(unsuitable, 2)}" if unsuitable else "there is none"
    lack = f"{target.torch} requires nvcc {cuda}, and {there}"
    if not nvcc.can_be_fetched(cuda, target):
        raise mismatch(f"{lack}.", nvcc.how_to_get(cuda))
    try:
        return getter.nvcc()
    except WheelfitError as error:
        if error.cause.is_environmental or error.cause is Cause.HASH_MISMATCH:
            raise
        raise mismatch(f"{lack}. None could be fetched: {error}", nvcc.how_to_get(cuda)) from None


def _gpus(
    target: BuildHost, listed_archs: list[Code], kit: Toolkit, session: Session, remarks: list[Finding]
) -> Sequence[Gpu]:
    """Return the GPUs to compile for: the named ones, else TORCH_CUDA_ARCH_LIST's, the visible ones, or torch's."""
    if listed_archs and not _are_gpus_named(target):
        return list(dict.fromkeys(Gpu("", divmod(code.arch, 10)) for code in listed_archs))
    if target.driver.maker is Maker.NVIDIA:
        return target.driver.kinds
    archs = _torchs_archs(target, kit, session)
    message = f"No GPU was named or is visible, so the build covers all of torch's: {' '.join(map(str, archs))}."
    remarks.append(note(Cause.NO_GPU, message, fix="It is several times quicker with --gpu."))
    return [Gpu("", divmod(arch, 10)) for arch in archs]


def _are_gpus_named(target: BuildHost) -> bool:
    return bool(target.driver.named and target.driver.maker is Maker.NVIDIA)


def _listed_archs(target: BuildHost) -> list[Code]:
    """Return the archs in TORCH_CUDA_ARCH_LIST. Where GPUs are named only its suffixes count, and it may hold names."""
    text = os.environ.get("TORCH_CUDA_ARCH_LIST", "").strip()
    archs = []
    for word in filter(None, re.split(r"[;, ]+", text)):
        if found := _LISTED_ARCH.fullmatch(word):
            archs.append(Code(int(found[1] + found[2]), found[3]))
        elif not _are_gpus_named(target):
            raise bad_input(f"TORCH_CUDA_ARCH_LIST is {text!r}: expected numbers such as 8.6;9.0, or use --gpu.")
    return archs


def _torchs_archs(target: BuildHost, kit: Toolkit, session: Session) -> list[int]:
    """Return those of torch's own archs that the toolkit knows, or else the toolkit's newest."""
    known = kit.known_archs()
    return [arch for arch in session.catalog.torches.cubins(target.torch, target) if arch in known] or known[-1:]
