"""Which GPUs a check runs on, and what to say of those on which it does not."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from wheelfit.findings import Cause, Finding, Fix, Severity, WheelfitError, error_finding, warning
from wheelfit.fit.gpu import OTHER_TORCH
from wheelfit.target.model import Driver, Gpu, LiveTarget, Maker
from wheelfit.text import listed

_VISIBLE_DEVICES = {
    Maker.NVIDIA: "CUDA_VISIBLE_DEVICES",
    Maker.AMD: "HIP_VISIBLE_DEVICES",
    Maker.INTEL: "ZE_AFFINITY_MASK",
}


def cards_by_kind(target: LiveTarget) -> dict[Gpu, list[str]]:
    """Return torch's devices for each kind of GPU to check. torch numbers them as the driver library does."""
    torch = target.torch
    driver = target.environment.driver
    if torch and torch.maker is not driver.maker:
        return {}
    if driver.error and driver.maker is not Maker.NVIDIA:
        return {}
    return _cards_by_kind(target)


def nvidia_cards_by_kind(target: LiveTarget) -> dict[Gpu, list[str]]:
    """Return the devices for each kind of NVIDIA GPU to check, whether or not torch can use them."""
    if target.environment.driver.maker is not Maker.NVIDIA:
        return {}
    return _cards_by_kind(target)


def _cards_by_kind(target: LiveTarget) -> dict[Gpu, list[str]]:
    cards: dict[Gpu, list[str]] = {}
    for number, gpu in _wanted_cards(target).items():
        cards.setdefault(gpu, []).append(f"{'xpu' if gpu.maker is Maker.INTEL else 'cuda'}:{number}")
    return cards


def gpus_by_device(cards: Mapping[Gpu, Sequence[str]]) -> dict[str, Gpu]:
    gpus: dict[str, Gpu] = {}
    for gpu, devices in cards.items():
        gpus.update(dict.fromkeys(devices, gpu))
    return gpus


def _wanted_cards(target: LiveTarget) -> dict[int, Gpu]:
    """Return the visible cards by number: those of the named archs, or all if none was named."""
    named = {gpu.compute for gpu in target.driver.gpus if target.driver.named}
    visible = enumerate(target.environment.driver.gpus)
    return {gpu.number or place: gpu for place, gpu in visible if not named or gpu.compute in named}


def why_no_gpu(target: LiveTarget, required: bool) -> Finding | None:
    """Return why no op will run on a GPU. None if there is one to run on, or may be once torch is installed."""
    if cards_by_kind(target):
        return None
    if required:
        return _no_gpu_error(target, "and --require-gpu was given")
    is_surprising = _has_gpu_torch(target) or bool(target.environment.driver.required)
    severity = Severity.WARNING if is_surprising else Severity.NOTE
    return replace(_no_gpu_error(target, "so no GPU was checked"), severity=severity)


def _no_gpu_error(target: LiveTarget, consequence: str) -> Finding:
    driver = target.environment.driver
    if driver.error:
        problem, advice = driver.trouble
        return Finding(Cause.GPU_UNUSABLE, f"{problem} ({driver.error}), {consequence}.", None, advice)
    if driver.gpus and target.torch and target.torch.maker is not driver.maker:
        message = f"{target.torch} cannot use {listed(driver.kinds)}, {consequence}."
        return error_finding(Cause.CPU_TORCH, message, "torch", OTHER_TORCH)
    fix = None
    if _has_gpu_torch(target):
        fix = Fix.run("check", "--require-gpu", text="Where one is visible, run")
    return error_finding(Cause.NO_GPU, f"{_none_is_visible(driver)}, {consequence}.", None, fix)


def _none_is_visible(driver: Driver) -> str:
    words = "No GPU is visible"
    if driver.gpus:
        words = "No GPU that was named is visible"
    setting = os.environ.get("CUDA_VISIBLE_DEVICES")
    if setting is not None and driver.cuda:
        words += f" (CUDA_VISIBLE_DEVICES is {setting!r})"
    return words


def _has_gpu_torch(target: LiveTarget) -> bool:
    return target.torch is not None and target.torch.device != "cpu"


def unchecked_gpus(target: LiveTarget) -> Iterator[Finding]:
    """Yield a warning for the GPUs that were named but are not here, and for those that are here but were not named."""
    visible = target.environment.driver.gpus
    archs = {gpu.compute for gpu in visible}
    if absent := [gpu for gpu in target.driver.required if gpu.compute not in archs]:
        message = f"No op ran on {listed(absent)}, which this machine does not have."
        yield warning(Cause.NOT_CHECKED, message, fix=Fix.run("check", "--require-gpu", text="There, run"))
    wanted = _wanted_cards(target)
    driver = target.environment.driver
    if others := dict.fromkeys(gpu for gpu in driver.required if gpu not in wanted.values()):
        message = f"{listed(others)} is visible here but was not named, so the ops may fail on it."
        yield warning(Cause.NOT_CHECKED, message, fix=_hiding_all_but(wanted, driver))
    elif visible and visible[0].number and cards_by_kind(target):
        message = f"torch's first GPU here is a built-in one, which was not checked; {visible[0]} comes after it."
        yield warning(Cause.NOT_CHECKED, message, fix=_hiding_all_but(wanted, driver))


def _hiding_all_but(numbers: Collection[int], driver: Driver) -> str:
    """Return the advice that leaves only these of the cards that are visible now."""
    variable = _VISIBLE_DEVICES[driver.maker or Maker.NVIDIA]
    every_card = ",".join(map(str, range(max(numbers, default=0) + 1)))
    names = os.environ.get(variable, os.environ.get("CUDA_VISIBLE_DEVICES", every_card)).split(",")
    setting = ",".join(name.strip() for number, name in enumerate(names) if number in numbers)
    return f"Hide it from your program with {variable}={setting}"


def require_a_gpu(target: LiveTarget, keeps_torch: bool = True) -> None:
    """Refuse before anything is downloaded, if the torch, or one that is still to come, will have no GPU to run on."""
    if not keeps_torch:
        target = replace(target, torch=None)
    if finding := why_no_gpu(target, required=True):
        raise WheelfitError(finding)
