"""Which GPUs a check runs on, and what to say of those on which it does not."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import replace

from wheelfit.findings import Cause, Finding, Fix, Severity, WheelfitError, warning
from wheelfit.fit.gpu import OTHER_TORCH
from wheelfit.target.model import Gpu, LiveTarget
from wheelfit.text import listed


def cards_by_kind(target: LiveTarget) -> dict[Gpu, list[str]]:
    """List torch's devices for each kind of GPU to check. torch numbers them as the driver library does."""
    torch, cards = target.torch, dict[Gpu, list[str]]()
    if torch and torch.rocm:
        return {Gpu("AMD GPU", (0, 0)): ["cuda:0"]} if os.path.exists("/dev/kfd") else {}
    for number, gpu in _wanted(target).items() if torch is None or torch.cuda else ():
        cards.setdefault(gpu, []).append(f"cuda:{number}")
    return cards


def _wanted(target: LiveTarget) -> dict[int, Gpu]:
    """Number the visible cards: those of the named compute capabilities, or all if none was named."""
    named = {gpu.capability for gpu in target.driver.gpus if target.driver.named}
    return {n: gpu for n, gpu in enumerate(target.environment.driver.gpus) if not named or gpu.capability in named}


def why_no_gpu(target: LiveTarget, required: bool) -> Finding | None:
    """Say why no op will run on a GPU. None if there is one to run on, or may be once torch is installed."""
    driver, torch = target.environment.driver, target.torch
    if cards_by_kind(target):
        return None
    expected = torch is not None and torch.device != "cpu"
    severity = Severity.ERROR if required else Severity.WARNING if expected or driver.gpus else Severity.NOTE
    outcome = "and --require-gpu was given" if required else "so no GPU was checked"
    if driver.error:
        message = f"NVIDIA's driver would not start ({driver.error}), {outcome}."
        return Finding(Cause.GPU_UNUSABLE, message, None, "See whether nvidia-smi works.", severity)
    if driver.gpus and torch and not torch.cuda:
        message = f"{torch} cannot use {listed(driver.kinds)}, {outcome}."
        return Finding(Cause.CPU_TORCH, message, "torch", None, severity).with_fix(OTHER_TORCH)
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES")
    because = f" (CUDA_VISIBLE_DEVICES is {hidden!r})" if hidden is not None and driver.cuda else ""
    which = "No GPU that was named" if driver.gpus else "No GPU"
    fix = Fix.run("check", "--require-gpu", text="Where one is visible, run") if expected else None
    return Finding(Cause.NO_GPU, f"{which} is visible{because}, {outcome}.", severity=severity).with_fix(fix)


def unchecked_gpus(target: LiveTarget) -> Iterator[Finding]:
    """Warn of the GPUs that were named but are not here, and of those that are here but were not named."""
    visible, wanted = target.environment.driver.gpus, _wanted(target)
    if absent := [gpu for gpu in target.driver.kinds if gpu.capability not in (here.capability for here in visible)]:
        message = f"No op ran on {listed(absent)}, which this machine does not have."
        yield warning(Cause.NOT_CHECKED, message, fix=Fix.run("check", "--require-gpu", text="There, run"))
    if others := dict.fromkeys(gpu for gpu in visible if gpu not in wanted.values()):
        names = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(len(visible))))).split(",")
        kept = ",".join(name.strip() for number, name in enumerate(names) if number in wanted)
        message = f"{listed(others)} is visible here but was not named, so the ops may fail on it."
        yield warning(Cause.NOT_CHECKED, message, fix=f"Hide it from your program with CUDA_VISIBLE_DEVICES={kept}")


def require_a_gpu(target: LiveTarget, keeps_torch: bool = True) -> None:
    """Refuse before anything is downloaded, if the torch, or one that is still to come, will have no GPU to run on."""
    if finding := why_no_gpu(target if keeps_torch else replace(target, torch=None), required=True):
        raise WheelfitError(finding)
