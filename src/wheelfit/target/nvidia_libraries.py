"""NVIDIA's libraries: which one a file's name means, which CUDA it is of, and which ones a torch has."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

from wheelfit.target.model import Target, Torch, numbers
from wheelfit.target.nvidia import facts

CUDNN = "cuDNN"
_ELF_NAME = re.compile(r"lib([a-z]+)(?:-\w+)?\.so\.(\d+)[.\d]*")  # auditwheel adds a hash
_DLL_NAME = re.compile(r"([a-z]+)(?:64)?_(1\d|\d)\d?(?:_0)?(?:-\w+)?\.dll")
_FIRST_WITHOUT_SUFFIX = 13


class NvidiaFile(NamedTuple):
    """One of NVIDIA's libraries, as a binary asks for it."""

    name: str
    """The file's name, such as ``libcublasLt.so.12``."""
    library: str
    """Its key in ``nvidia.toml``, such as ``cuBLAS``."""
    number: int

    @property
    def cudas(self) -> list[int]:
        """The major releases of CUDA that have this file. Empty for cuDNN."""
        by_cuda = facts()["libraries"][self.library].get("numbers")
        if by_cuda is None:
            return [self.number]
        return [int(cuda) for cuda, number in by_cuda.items() if number == self.number]

    def comes_with(self, torch: Torch) -> bool:
        """Return whether PyTorch's own build of a torch has this file."""
        if not torch.cuda:
            return False
        if self.library == CUDNN:
            by_torch = facts()["torch-cudnn"]
            return self.number == max(
                (by_torch[first] for first in by_torch if numbers(first) <= torch.minor), default=0
            )
        return cuda_major(torch) in self.cudas


def cuda_major(torch: Torch | None) -> int | None:
    """Return the major release of a torch's CUDA. None for another build, or if there is no torch."""
    if torch and torch.cuda:
        return numbers(torch.cuda)[0]
    return None


def nvidia_file(name: str) -> NvidiaFile | None:
    """Return what a soname or a DLL's name means. None for any library but those of ``nvidia.toml``."""
    found = _ELF_NAME.fullmatch(name.lower()) or _DLL_NAME.fullmatch(name.lower())
    if not found:
        return None
    for library, known in facts()["libraries"].items():
        if found[1] in known["files"]:
            return NvidiaFile(name, library, int(found[2]))
    return None


def nvidia_files(names: Iterable[str]) -> list[NvidiaFile]:
    return list(filter(None, map(nvidia_file, names)))


def cuda_of_files(names: Iterable[str]) -> int | None:
    """Return the major release of CUDA that libraries' names point to. None if they leave it open."""
    cudas = {file.cudas[0] for file in nvidia_files(names) if len(file.cudas) == 1}
    if len(cudas) == 1:
        return cudas.pop()
    return None


def cublas_file(cuda: int, platform: str) -> NvidiaFile:
    """Return the cuBLAS of a CUDA. A machine that has it has a whole toolkit, and not only the compiler's part."""
    name = f"cublas64_{cuda}.dll" if platform == "windows" else f"libcublas.so.{cuda}"
    return NvidiaFile(name, "cuBLAS", cuda)


def library_in_package(name: str) -> str | None:
    """Return the library that one of NVIDIA's packages on PyPI holds, or None."""
    stem = re.sub(r"-cu\d+$", "", name)
    return next((library for library, known in facts()["libraries"].items() if known["package"] == stem), None)


def libraries_of_toolkit(extras: Iterable[str]) -> list[str]:
    """Return the libraries that extras of the cuda-toolkit package bring."""
    extras = set(extras)
    return [
        library
        for library, known in facts()["libraries"].items()
        if extras & {known.get("extra"), "all"} and library != CUDNN
    ]


def package_with(library: str, cuda: int) -> str:
    """Return the name of NVIDIA's package on PyPI that holds a library for a CUDA."""
    stem = str(facts()["libraries"][library]["package"])
    if cuda >= _FIRST_WITHOUT_SUFFIX and library != CUDNN:
        return stem
    return f"{stem}-cu{cuda}"


def torchs_twin(name: str, target: Target) -> str | None:
    """Return the package that torch loads, if ``name`` is its build for another CUDA and has the same files."""
    torch = target.torch
    stem, _, cuda = name.rpartition("-cu")
    first_torch = facts()["same-files"].get(stem)
    if not (torch and torch.cuda and first_torch and cuda.isdigit()) or int(cuda) == cuda_major(torch):
        return None
    twin = f"{stem}-cu{cuda_major(torch)}"
    if torch.folder is None:
        return twin if target.platform == "linux" and torch.minor >= numbers(first_torch) else None
    is_required = "torch" in target.packages and any(
        line.startswith(twin) for line in target.packages["torch"].requires
    )
    return twin if is_required and twin in target.packages else None


def cuda_in_name(name: str) -> int | None:
    """Return the major release of CUDA that a package's name has, as cupy-cuda12x and spconv-cu118 do."""
    found = re.search(r"-cu(?:da)?(1\d|9)[\dx]?(?:-|$)", name)
    if found:
        return int(found[1])
    if library_in_package(name):
        return _FIRST_WITHOUT_SUFFIX
    return None
