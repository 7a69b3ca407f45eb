"""Whether a library would load: torch's symbols, its C++ ABI, the CUDA runtime and the system's libraries."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

from wheelfit.binary.model import Library, Linking
from wheelfit.binary.torch_symbols import cuda_runtime, cxx11_abi, is_cuda_library, is_torch_library, string_abi
from wheelfit.findings import Cause, Finding, about, warning
from wheelfit.target.model import Target, Torch, numbers
from wheelfit.text import listed, plural

ABIS = {True: "C++11 ABI", False: "pre-C++11 ABI"}
_OTHER_BUILD = "Take a wheel that was built for this torch, or compile one with --build."
_GPU_SIDE = re.compile(r"_(cuda|gpu)")
# What comes with the driver, which a build machine lacks and a GPU machine has; and Python's own.
_ELSEWHERE = re.compile(r"libcuda\.so|libnvidia-|libnvcuvid|libpython")
_FFMPEG = re.compile(r"(lib)?(av(util|codec|format|device|filter)|sw(scale|resample))\b")
_ALWAYS_THE_SYSTEMS = re.compile(r"lib(GL|EGL|glib|gthread|X11|xcb|stdc\+\+|c\.|m\.|gcc_s)")


def judge_linking(
    library: Library, linking: Linking | None, subject: str, package: str, target: Target, more_to_come: bool
) -> Iterator[Finding]:
    """Report what keeps a library from loading.

    ``linking`` is None for a described target. ``more_to_come``: its dependencies may bring what is absent.
    """
    for cause, problem, fix, certain in _faults(library, linking, target, more_to_come):
        finding = about(subject, problem, cause, package, fix)
        yield finding if certain else finding.softened()
    if too_new := _versions_too_new(library, linking, target):
        problem = f"needs {listed(too_new)}, which is newer than what is there"
        fix = "Use a newer system or container image, or take an older version."
        yield replace(about(subject, problem, Cause.SYSTEM_LIB, package, fix), blames_build=True)
    runtime, torch = cuda_runtime(library), target.torch
    if linking and torch and _other_runtime(runtime, torch) and not any(map(is_cuda_library, linking.libraries)):
        message = f"{subject} was built for CUDA {runtime} and torch for {torch.cuda}; both runtimes would be loaded."
        yield warning(Cause.CUDA_RUNTIME_MISMATCH, message, package, _OTHER_BUILD)


def _faults(
    library: Library, linking: Linking | None, target: Target, more_to_come: bool
) -> Iterator[tuple[Cause, str, str, bool]]:
    if target.torch:
        yield from ((*fault, True) for fault in _against_torch(library, linking, target.torch))
    absent = [name for name in linking.libraries if not is_torch_library(name)] if linking else []
    runtime, torch = cuda_runtime(library), target.torch
    if torch and torch.cuda:
        if cuda := list(filter(is_cuda_library, absent)):
            problem = f"needs {listed(cuda)}, which is not here; torch has CUDA {torch.cuda}"
            yield Cause.CUDA_RUNTIME_MISMATCH, problem, _OTHER_BUILD, not more_to_come or _other_runtime(runtime, torch)
        elif linking is None and _other_runtime(runtime, torch):
            problem = f"was built for CUDA {runtime}, and torch for {torch.cuda}"
            yield Cause.CUDA_RUNTIME_MISMATCH, problem, _OTHER_BUILD, True
    elif torch and not _needs_gpu_torch(library) and (cuda := list(filter(is_cuda_library, absent))):
        problem = f"needs {listed(cuda)}, which {torch} does not bring"
        yield Cause.CUDA_RUNTIME_MISMATCH, problem, _OTHER_BUILD, not more_to_come
    if others := [name for name in absent if not is_cuda_library(name) and not _ELSEWHERE.match(name)]:
        certain = not more_to_come or any(map(_ALWAYS_THE_SYSTEMS.match, others))
        fix = "Install it with the system's package manager or with conda."
        if any(map(_FFMPEG.match, others)):  # a package may have a library for each release of it
            others = ["FFmpeg", *(name for name in others if not _FFMPEG.match(name))]
            fix = "Install FFmpeg with its shared libraries, as with: apt install ffmpeg"
        yield Cause.SYSTEM_LIB, f"needs {listed(others)}, which is not on this machine", fix, certain


def _against_torch(library: Library, linking: Linking | None, torch: Torch) -> Iterator[tuple[Cause, str, str]]:
    abi = cxx11_abi(library)
    absent = list(filter(is_torch_library, linking.libraries)) if linking else []
    symbols = list(linking.symbols) if linking else []
    if _needs_gpu_torch(library) and not torch.cuda:
        yield Cause.CPU_TORCH, f"was built for a torch with CUDA, and this is {torch}", _OTHER_BUILD
        absent = [name for name in absent if not _GPU_SIDE.search(name)]
        symbols = [name for name in symbols if "cuda" not in name.lower()]
    other_abi = abi is not None and torch.cxx11_abi is not None and abi != torch.cxx11_abi
    by_abi = (
        [s for s in symbols if string_abi(s) is not None or (linking and s in linking.retagged)] if other_abi else []
    )
    if abi is not None and other_abi and (by_abi or linking is None):
        yield Cause.CXX11_ABI_MISMATCH, f"uses the {ABIS[abi]}, and this torch the {ABIS[not abi]}", _OTHER_BUILD
    if lacking := sorted(set(symbols).difference(by_abi), key=lambda name: (len(name), name)):
        problem = f"it uses {plural(len(lacking), 'symbol')} that {torch} lacks, such as {lacking[0]}"
        yield Cause.TORCH_ABI_MISMATCH, f"was built for another torch: {problem}", _OTHER_BUILD
    elif absent:
        yield Cause.TORCH_ABI_MISMATCH, f"was built for another torch: {torch} has no {listed(absent)}", _OTHER_BUILD


def _needs_gpu_torch(library: Library) -> bool:
    return any(is_torch_library(name) and _GPU_SIDE.search(name) for name in library.needed)


def _other_runtime(runtime: str | None, torch: Torch) -> bool:
    return bool(runtime and torch.cuda and numbers(torch.cuda)[: len(numbers(runtime))] != numbers(runtime))


def _versions_too_new(library: Library, linking: Linking | None, target: Target) -> list[str]:
    """Return the highest of each kind, such as GLIBC_2.32. The target's glibc counts too:
    it may be another machine's.
    """
    wanted = [version for _, version in linking.versions] if linking else []
    for version in (version for versions in library.needed_versions.values() for version in versions):
        if target.glibc and version.startswith("GLIBC_") and numbers(version[6:])[:2] > numbers(target.glibc):
            wanted.append(version)
    ordered = sorted(wanted, key=lambda version: numbers(version.rpartition("_")[2]))
    return sorted({version.rpartition("_")[0]: version for version in ordered}.values())
