"""Settling how to compile for a target, and refusing before any compiler has run."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from wheelfit.build import nvcc
from wheelfit.build.get_toolkit import Getter
from wheelfit.build.nvcc import Toolkit, mismatch
from wheelfit.findings import Cause, Finding, WheelfitError, bad_input, note, warning
from wheelfit.session.open import Session
from wheelfit.target.model import BuildHost, Gpu
from wheelfit.text import listed


@dataclass
class Toolchain:
    toolkit: Toolkit | None = None
    gpus: Sequence[Gpu] = ()
    archs: Sequence[int] = ()
    variables: dict[str, str] = field(default_factory=dict)
    remarks: list[Finding] = field(default_factory=list)

    def __str__(self) -> str:
        return f"{self.toolkit}, for {' '.join(f'sm_{arch}' for arch in self.archs)}" if self.toolkit else "no CUDA"


def toolchain_for(target: BuildHost, cuda_sources: bool, session: Session) -> Toolchain:
    """Choose the compilers, archs and variables of a build, or raise why none can work."""
    here, torch = target.environment, target.torch
    compilers, chain = nvcc.host_compilers(), Toolchain()
    if here.include and not (here.include / "Python.h").exists():
        fix = f"Install them, as with: apt install python{target.python_minor}-dev"
        raise mismatch(f"{here.python} has no headers: {here.include / 'Python.h'} is missing.", fix)
    if not (torch.cuda and cuda_sources):
        chain.variables["FORCE_CUDA"] = "1" if torch.rocm else "0"
        return chain
    getter = Getter(target, torch.cuda, session)
    kit = chain.toolkit = _toolkit(target, getter, chain.remarks)
    chain.gpus = _gpus(target, kit, session, chain.remarks)
    chain.archs = kit.archs_for(chain.gpus)
    compiler = kit.host_compiler(compilers, chain.archs[0], None if os.environ.get("CXX") else getter.host_compiler)
    # torch's headers include those of cuBLAS and cuSPARSE, which a bare nvcc lacks and torch's dependencies have.
    headers = [
        *kit.home.glob("targets/*/include"),
        *(d for site in here.sys_path for d in site.glob("nvidia/*/include")),
    ]
    headers += getter.headers([*headers, kit.home / "include", Path("/usr/include")])
    chain.variables = {
        "CUDA_HOME": str(kit.home),
        "FORCE_CUDA": "1",
        "TORCH_CUDA_ARCH_LIST": ";".join("{}.{}".format(*divmod(arch, 10)) for arch in chain.archs) + "+PTX",
        "CPATH": os.pathsep.join(filter(None, [*map(str, headers), os.environ.get("CPATH")])),
        "PATH": os.pathsep.join([os.environ.get("PATH", os.defpath), str(kit.nvcc.parent)]),
    }
    if compiler and (compiler != compilers[0] or os.environ.get("CXX")):
        chain.variables |= {"CC": compiler, "CXX": compiler}  # torch hands CC to nvcc
    return chain


def _toolkit(target: BuildHost, getter: Getter, remarks: list[Finding]) -> Toolkit:
    """Return the one that the user named, or else the best here, or else one that is fetched."""
    cuda, chosen = getter.cuda, nvcc.chosen_home()
    can_fetch = nvcc.can_be_fetched(cuda, target)
    named = Toolkit.at(chosen[1]) if chosen else None
    if chosen and named and not named.suits(cuda):
        fix = f"Let wheelfit find or fetch one: unset {chosen[0]}" if can_fetch else nvcc.how_to_get(cuda)
        raise mismatch(f"{chosen[0]} names {named}, and {target.torch} requires nvcc {cuda}.", fix)
    found = [named] if named else list(nvcc.installed_toolkits(target.environment))
    kit = min((kit for kit in found if kit.suits(cuda)), key=lambda kit: kit.version != cuda, default=None)
    there = f"there is only {listed(found, 2)}" if found else "there is none"
    lack = f"{target.torch} requires nvcc {cuda}, and {there}"
    if not (kit or can_fetch):
        raise mismatch(f"{lack}.", nvcc.how_to_get(cuda))
    try:
        kit = kit or getter.nvcc()
    except WheelfitError as error:
        if error.cause.is_environmental or error.cause is Cause.HASH_MISMATCH:
            raise
        raise mismatch(f"{lack}. None could be fetched: {error}", nvcc.how_to_get(cuda)) from None
    if kit.version != cuda:
        message = f"{kit} is not quite the CUDA of {target.torch}; within a major release that mostly works."
        remarks.append(warning(Cause.TOOLCHAIN_MISMATCH, message))
    return kit


def _gpus(target: BuildHost, kit: Toolkit, session: Session, remarks: list[Finding]) -> Sequence[Gpu]:
    """Choose the GPUs: the named ones, else TORCH_CUDA_ARCH_LIST's, else the visible ones, else all of torch's."""
    listing = os.environ.get("TORCH_CUDA_ARCH_LIST", "").strip()
    if listing and not (target.driver.named and target.driver.gpus):
        found = [re.fullmatch(r"(\d+)\.(\d)[af]?(\+PTX)?", word) for word in re.split(r"[;, ]+", listing) if word]
        if not all(found):
            raise bad_input(f"TORCH_CUDA_ARCH_LIST is {listing!r}: expected numbers such as 8.6;9.0, or use --gpu.")
        return [Gpu("", (int(each[1]), int(each[2]))) for each in found if each]
    if target.driver.gpus:
        return target.driver.kinds
    known = kit.known_archs()
    archs = [arch for arch in session.catalog.torches.cubins(target.torch, target) if arch in known] or known[-1:]
    message = f"No GPU was named or is visible, so the build covers all of torch's: {' '.join(map(str, archs))}."
    remarks.append(note(Cause.NO_GPU, message, fix="It is several times quicker with --gpu."))
    return [Gpu("", divmod(arch, 10)) for arch in archs]
