"""Whether torch itself runs on the target's GPUs and driver, and what cannot be said of the target."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from wheelfit.binary.model import Code, Library
from wheelfit.findings import Cause, Finding, about, note
from wheelfit.fit.gpu import OTHER_TORCH, judge_archs, judge_driver
from wheelfit.target.model import Target
from wheelfit.text import listed


def judge_torch(target: Target, kernels: Library | None) -> Iterator[Finding]:
    """Report why torch cannot use the GPUs.

    ``kernels`` is the library with most of torch's GPU code. Its lesser ones have gaps by design.
    """
    torch, driver = target.torch, target.driver
    if torch is None:
        return
    if torch.cuda:
        if kernels and kernels.containers:
            yield from judge_archs(kernels, str(torch), "torch", Cause.TORCH_ARCH_NOT_BUILT, target)
        yield from judge_driver(torch.cuda, str(torch), "torch", target)
    elif driver.named and driver.gpus:
        yield about(str(torch), f"cannot use {listed(driver.kinds)}", Cause.CPU_TORCH, "torch", OTHER_TORCH)


def judge_published(target: Target, cubins: Sequence[int], known: bool) -> Iterator[Finding]:
    """Judge PyTorch's own build, by the catalog's tables. A torch newer than those may know newer GPUs than they do."""
    if not known and cubins:
        capabilities = [gpu.capability for gpu in target.driver.gpus]
        cubins = [*cubins, *(major * 10 + minor for major, minor in capabilities if major > max(cubins) // 10)]
    containers = {frozenset(Code(arch, "") for arch in cubins): 1} if cubins else {}
    yield from judge_torch(target, Library("elf", target.machine, containers=containers))


def not_judged(target: Target, kernels: Library | None) -> Iterator[Finding]:
    """Yield one note that lists what a pass does not cover."""
    torch, driver, gaps = target.torch, target.driver, []
    if torch is None:
        gaps.append("anything that depends on torch (there is none)")
    elif torch.folder is None:
        gaps += ["torch's symbols", "libstdc++ and other system libraries"]
        if torch.cxx11_abi is None and target.platform == "linux":
            gaps.append("the C++ ABI (--cxx11-abi)")
    if torch is None or torch.cuda:
        if not driver.gpus:
            gaps.append("GPU archs (--gpu)")
        elif torch and not (kernels and kernels.containers):
            gaps.append("torch's own GPU code")
        if not (driver.version or driver.cuda):
            gaps.append("the driver (--driver)")
    elif torch.rocm:
        gaps.append("AMD GPU code")
    if gaps:
        yield note(Cause.NOT_CHECKED, f"Not judged for this target: {listed(gaps, 9)}.")
