"""Whether torch itself runs on the target's GPUs and driver, and what cannot be judged for the target."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TypeGuard

from wheelfit.binary.model import UNKNOWN_TARGET, Code, Library
from wheelfit.catalog.torch_builds import TorchBuilds
from wheelfit.findings import Cause, Finding, about, note
from wheelfit.fit.gpu import OTHER_TORCH, gpu_arch, judge_archs, judge_driver
from wheelfit.target.model import Maker, Target
from wheelfit.text import listed


def judge_torch(target: Target, kernels: Library | None) -> Iterator[Finding]:
    """Yield the reasons why torch cannot use the GPUs.

    ``kernels`` is the library with most of torch's GPU code. Its other libraries have gaps by design.
    """
    torch = target.torch
    driver = target.driver
    if torch is None:
        return
    if driver.maker not in (None, torch.maker):
        if driver.named and driver.required:
            yield about(str(torch), f"cannot use {listed(driver.required)}", Cause.CPU_TORCH, "torch", OTHER_TORCH)
        return
    if torch.maker and _has_gpu_code(kernels):
        yield from judge_archs(kernels, str(torch), "torch", Cause.TORCH_ARCH_NOT_BUILT, target)
    if torch.cuda:
        yield from judge_driver(torch.cuda, str(torch), "torch", target)


def judge_published(target: Target, table: TorchBuilds) -> Iterator[Finding]:
    """Judge the published build of the target's torch, by the catalog's tables."""
    yield from judge_torch(target, published_kernels(target, table))


def published_kernels(target: Target, table: TorchBuilds) -> Library:
    """Return the GPU code that the tables list for the target's torch. One newer than those may know newer GPUs."""
    assert target.torch
    cubins: Sequence[int] = table.cubins(target.torch, target)
    chips = table.gfx(target.torch)
    if not table.knows(target.torch):
        cubins = _with_newer_gpus(cubins, target)
        chips += tuple(gpu.chip for gpu in target.driver.gpus if chips and table.is_newer_chip(gpu.chip))
    containers = {frozenset(Code(arch, "") for arch in cubins): 1} if cubins else {}
    bundles = {frozenset(chips): 1} if chips else {}
    return Library("elf", target.machine, containers=containers, bundles=bundles)


def _with_newer_gpus(cubins: Sequence[int], target: Target) -> list[int]:
    """Return the archs, and those of the target's GPUs that are of a later generation than any of them."""
    if not cubins:
        return []
    newest = max(cubins) // 10
    return [*cubins, *(gpu_arch(gpu) for gpu in target.driver.gpus if gpu.capability[0] > newest)]


def not_judged(target: Target, kernels: Library | None) -> Iterator[Finding]:
    """Yield one note that lists what a pass does not cover."""
    gaps = list(_unknown_of_torch(target))
    if target.torch is None or target.torch.cuda:
        gaps += _unknown_of_gpu_code(target, kernels)
        if not (target.driver.version or target.driver.cuda or target.driver.maker in (Maker.AMD, Maker.INTEL)):
            gaps.append("the driver (--driver)")
    elif target.torch.rocm:
        gaps += _unknown_of_gpu_code(target, kernels)
    elif target.torch.xpu:
        gaps.append("Intel GPU code")
    if gaps:
        yield note(Cause.NOT_CHECKED, f"Not judged for this target: {listed(gaps, 9)}.")


def _unknown_of_torch(target: Target) -> Iterator[str]:
    torch = target.torch
    if torch is None:
        yield "anything that depends on torch (there is none)"
    elif torch.folder is None:
        yield "torch's symbols"
        yield "libstdc++ and other system libraries"
        if torch.cxx11_abi is None and target.platform == "linux":
            yield "the C++ ABI (--cxx11-abi)"


def _unknown_of_gpu_code(target: Target, kernels: Library | None) -> Iterator[str]:
    if not target.driver.gpus:
        yield "GPU archs (--gpu)"
    elif target.torch and not _has_gpu_code(kernels):
        yield "torch's own GPU code"


def _has_gpu_code(kernels: Library | None) -> TypeGuard[Library]:
    return kernels is not None and bool(kernels.containers or kernels.bundles) and UNKNOWN_TARGET not in kernels.gfx
