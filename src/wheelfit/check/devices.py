"""Which GPUs a check runs on, and what to say when it runs on none."""

from __future__ import annotations

import os

from wheelfit.findings import Cause, Finding, Fix, Severity, WheelfitError, warning
from wheelfit.fit.gpu import OTHER_TORCH
from wheelfit.target.model import Environment, Gpu, LiveTarget, Torch
from wheelfit.text import listed


def gpu_devices(environment: Environment, torch: Torch | None) -> dict[str, Gpu]:
    """Choose one torch device for each kind of GPU. torch numbers them as the driver library does."""
    if torch and torch.rocm:
        return {"cuda:0": Gpu("AMD GPU", (0, 0))} if os.path.exists("/dev/kfd") else {}
    gpus = environment.driver.gpus if torch and torch.cuda else ()
    return {f"cuda:{gpus.index(gpu)}": gpu for gpu in dict.fromkeys(gpus)}


def why_no_gpu(environment: Environment, torch: Torch | None, required: bool) -> Finding | None:
    """Say why no op will run on a GPU. None if there is one to run on, or may be once torch is installed."""
    driver = environment.driver
    if gpu_devices(environment, torch) or (torch is None and driver.gpus):
        return None
    expected = torch is not None and torch.device != "cpu"
    severity = Severity.ERROR if required else Severity.WARNING if expected or driver.gpus else Severity.NOTE
    outcome = "and --require-gpu was given" if required else "so no GPU was checked"
    if driver.error:
        message = f"NVIDIA's driver would not start ({driver.error}), {outcome}."
        return Finding(Cause.GPU_UNUSABLE, message, None, "See whether nvidia-smi works.", severity)
    if driver.gpus:
        message = f"{torch} cannot use {listed(driver.kinds)}, {outcome}."
        return Finding(Cause.CPU_TORCH, message, "torch", None, severity).with_fix(OTHER_TORCH)
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES")
    because = f" (CUDA_VISIBLE_DEVICES is {hidden!r})" if hidden is not None and driver.cuda else ""
    fix = Fix.run("check", "--require-gpu", text="Where a GPU is visible, run") if expected else None
    return Finding(Cause.NO_GPU, f"No GPU is visible{because}, {outcome}.", severity=severity).with_fix(fix)


def unchecked_gpus(target: LiveTarget) -> list[Finding]:
    """Warn of the GPUs that the user named but that are not here."""
    here = {gpu.capability for gpu in target.environment.driver.gpus}
    absent = [gpu for gpu in target.driver.kinds if gpu.capability not in here]
    message = f"No op ran on {listed(absent)}, which this machine does not have."
    return (
        [warning(Cause.NOT_CHECKED, message, fix=Fix.run("check", "--require-gpu", text="There, run"))]
        if absent
        else []
    )


def require_a_gpu(target: LiveTarget, torch: Torch | None) -> None:
    """Refuse before anything is downloaded, if ``torch``, or one that is still to come, will have no GPU to run on."""
    if finding := why_no_gpu(target.environment, torch, required=True):
        raise WheelfitError(finding)
