"""Whether a library would load: torch's symbols, its C++ ABI, the CUDA runtime and the system's libraries."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from wheelfit.binary.model import Library, Linking
from wheelfit.binary.torch_symbols import cuda_runtime, cxx11_abi, is_cuda_library, is_torch_library, string_abi
from wheelfit.findings import Cause, Finding, Fix, about, warning
from wheelfit.target.model import Target, Torch, numbers
from wheelfit.text import listed, plural

ABIS = {True: "C++11 ABI", False: "pre-C++11 ABI"}
_OTHER_WHEEL = "Take a wheel that was built for this torch"
_OTHER_BUILD = Fix(f"{_OTHER_WHEEL}, or compile one with --build.", if_building=f"{_OTHER_WHEEL}.")
_GPU_SIDE = re.compile(r"_(cuda|gpu)")
# What comes with the driver, which a build machine lacks and a GPU machine has; and Python's own.
_ELSEWHERE = re.compile(r"libcuda\.so|libnvidia-|libnvcuvid|libpython")
_FFMPEG = re.compile(r"(lib)?(av(util|codec|format|device|filter)|sw(scale|resample))\b")
_ALWAYS_THE_SYSTEMS = re.compile(r"lib(GL|EGL|glib|gthread|X11|xcb|stdc\+\+|c\.|m\.|gcc_s)")


class _LoadFault(NamedTuple):
    cause: Cause
    problem: str
    fix: Fix | str = _OTHER_BUILD
    is_certain: bool = True
    """False if a dependency that is not installed yet may bring what is missing."""


def judge_linking(
    library: Library, linking: Linking | None, subject: str, package: str, target: Target, more_to_come: bool
) -> Iterator[Finding]:
    """Yield the reasons why a library would not load.

    ``linking`` is None for a described target. ``more_to_come`` says that dependencies may yet bring missing libraries.
    """
    for fault in _faults(library, linking, target, more_to_come):
        finding = about(subject, fault.problem, fault.cause, package, fault.fix)
        yield finding if fault.is_certain else finding.softened()
    if too_new := _versions_too_new(library, linking, target):
        problem = f"needs {listed(too_new)}, which is newer than what is there"
        fix = "Use a newer system or container image, or take an older version."
        yield replace(about(subject, problem, Cause.SYSTEM_LIB, package, fix), blames_build=True)
    if linking and target.torch:
        yield from _warn_of_two_runtimes(library, linking, subject, package, target.torch)


def _warn_of_two_runtimes(
    library: Library, linking: Linking, subject: str, package: str, torch: Torch
) -> Iterator[Finding]:
    """Yield a warning if a library would load, but with another CUDA runtime than torch's."""
    runtime = cuda_runtime(library)
    if _other_runtime(runtime, torch) and not any(map(is_cuda_library, linking.libraries)):
        message = f"{subject} was built for CUDA {runtime} and torch for {torch.cuda}; both runtimes would be loaded."
        yield warning(Cause.CUDA_RUNTIME_MISMATCH, message, package, _OTHER_BUILD)


def _faults(library: Library, linking: Linking | None, target: Target, more_to_come: bool) -> Iterator[_LoadFault]:
    if target.torch:
        yield from _torch_faults(library, linking, target.torch)
        yield from _cuda_faults(library, linking, target.torch, more_to_come)
    if linking:
        yield from _system_faults(linking, more_to_come)


def _cuda_faults(library: Library, linking: Linking | None, torch: Torch, more_to_come: bool) -> Iterator[_LoadFault]:
    runtime = cuda_runtime(library)
    if linking is None:
        if _other_runtime(runtime, torch):
            yield _LoadFault(Cause.CUDA_RUNTIME_MISMATCH, f"was built for CUDA {runtime}, and torch for {torch.cuda}")
        return
    missing = list(filter(is_cuda_library, linking.libraries))
    if not missing:
        return
    if torch.cuda:
        problem = f"needs {listed(missing)}, which is not here; torch has CUDA {torch.cuda}"
        is_certain = not more_to_come or _other_runtime(runtime, torch)
        yield _LoadFault(Cause.CUDA_RUNTIME_MISMATCH, problem, is_certain=is_certain)
    elif not _needs_gpu_torch(library):
        problem = f"needs {listed(missing)}, which {torch} does not bring"
        yield _LoadFault(Cause.CUDA_RUNTIME_MISMATCH, problem, is_certain=not more_to_come)


def _system_faults(linking: Linking, more_to_come: bool) -> Iterator[_LoadFault]:
    missing = list(filter(_is_system_library, linking.libraries))
    if not missing:
        return
    is_certain = not more_to_come or any(map(_ALWAYS_THE_SYSTEMS.match, missing))
    fix = "Install it with the system's package manager or with conda."
    if any(map(_FFMPEG.match, missing)):  # a package may have a library for each release of it
        missing = ["FFmpeg", *(name for name in missing if not _FFMPEG.match(name))]
        fix = "Install FFmpeg with its shared libraries, as with: apt install ffmpeg"
    yield _LoadFault(Cause.SYSTEM_LIB, f"needs {listed(missing)}, which is not on this machine", fix, is_certain)


def _is_system_library(name: str) -> bool:
    return not (is_torch_library(name) or is_cuda_library(name) or _ELSEWHERE.match(name))


def _torch_faults(library: Library, linking: Linking | None, torch: Torch) -> Iterator[_LoadFault]:
    """Yield the ways in which a library was built for another torch. Each missing symbol is blamed on only one."""
    missing = linking or Linking()
    if _needs_gpu_torch(library) and not torch.cuda:
        yield _LoadFault(Cause.CPU_TORCH, f"was built for a torch with CUDA, and this is {torch}")
        missing = _without_the_gpu_side(missing)
    elif _needs_rocm_torch(library) and not torch.rocm:
        yield _LoadFault(Cause.CPU_TORCH, f"was built for a torch with ROCm, and this is {torch}")
        return
    symbols = set(missing.symbols)
    if _has_another_abi(library, torch):
        abi = not torch.cxx11_abi
        because_of_abi = _missing_because_of_the_abi(missing)
        if because_of_abi or linking is None:
            yield _LoadFault(Cause.CXX11_ABI_MISMATCH, f"uses the {ABIS[abi]}, and this torch the {ABIS[not abi]}")
        symbols -= because_of_abi
    if problem := _what_torch_lacks(symbols, missing.libraries, torch):
        yield _LoadFault(Cause.TORCH_ABI_MISMATCH, f"was built for another torch: {problem}")


def _has_another_abi(library: Library, torch: Torch) -> bool:
    """Return whether a library's C++ ABI and torch's are both known, and differ."""
    return {cxx11_abi(library), torch.cxx11_abi} == {True, False}


def _without_the_gpu_side(linking: Linking) -> Linking:
    libraries = tuple(name for name in linking.libraries if not _GPU_SIDE.search(name))
    symbols = tuple(name for name in linking.symbols if "cuda" not in name.lower())
    return replace(linking, libraries=libraries, symbols=symbols)


def _missing_because_of_the_abi(linking: Linking) -> set[str]:
    return {name for name in linking.symbols if string_abi(name) is not None or name in linking.retagged}


def _what_torch_lacks(symbols: set[str], libraries: Iterable[str], torch: Torch) -> str | None:
    if symbols:
        shortest = min(symbols, key=lambda name: (len(name), name))
        return f"it uses {plural(len(symbols), 'symbol')} that {torch} lacks, such as {shortest}"
    if absent := list(filter(is_torch_library, libraries)):
        return f"{torch} has no {listed(absent)}"
    return None


def _needs_gpu_torch(library: Library) -> bool:
    return any(is_torch_library(name) and _GPU_SIDE.search(name) for name in library.needed)


def _needs_rocm_torch(library: Library) -> bool:
    return any(is_torch_library(name) and "_hip" in name for name in library.needed)


def _other_runtime(runtime: str | None, torch: Torch) -> bool:
    """Return whether a library's CUDA runtime differs from torch's, in as many numbers as its name has."""
    if not (runtime and torch.cuda):
        return False
    own = numbers(runtime)
    return numbers(torch.cuda)[: len(own)] != own


def _versions_too_new(library: Library, linking: Linking | None, target: Target) -> list[str]:
    """Return the highest symbol version of each kind that is missing, such as GLIBC_2.32.

    The target's stated glibc counts too, since it may be another machine's.
    """
    missing = [version for _, version in linking.versions] if linking else []
    for version in chain.from_iterable(library.needed_versions.values()):
        if _is_newer_glibc(version, target):
            missing.append(version)
    ordered = sorted(missing, key=lambda version: numbers(version.rpartition("_")[2]))
    return sorted({version.rpartition("_")[0]: version for version in ordered}.values())


def _is_newer_glibc(version: str, target: Target) -> bool:
    if not (target.glibc and version.startswith("GLIBC_")):
        return False
    return numbers(version.removeprefix("GLIBC_"))[:2] > numbers(target.glibc)
