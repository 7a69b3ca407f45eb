"""What a failure on a GPU means where the card or torch itself is at fault, and no extension."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from wheelfit.catalog.requirements import TORCH
from wheelfit.check.runner import Outcome
from wheelfit.check.symptoms import recognised
from wheelfit.check.trials import Trial
from wheelfit.findings import Cause, Finding, Fix, error_finding
from wheelfit.fit.gpu import OTHER_TORCH
from wheelfit.target.model import Gpu, Torch

_TORCHS_LIBRARIES = re.compile(r"(?i)cublas|cudnn")
_OTHER_LIBRARIES = (
    "See whether its memory is full, or LD_LIBRARY_PATH brings another cuBLAS or cuDNN than torch's own. "
    "If neither, install torch again."
)


def failed_controls(trials: Sequence[Trial], outcomes: Mapping[str, Outcome]) -> dict[str, Trial]:
    """Find, for each device, the step of plain torch that failed there."""
    return {trial.step.device: trial for trial in trials if trial.is_gpu_control and outcomes[trial.step.id].error}


def is_torchs_too(outcome: Outcome, control: Outcome) -> bool:
    """Tell whether an op failed as plain torch did on that device."""
    return outcome.summary == control.summary or bool(_TORCHS_LIBRARIES.search(outcome.error or ""))


def another_card_may_do(trial: Trial, outcome: Outcome, torch: Torch | None) -> bool:
    """Tell whether a step may have failed because its card is busy or full. Then cuBLAS fails to start, too."""
    if not outcome.error or outcome.timed_out or trial.step.device == "cpu":
        return False
    cause = _cause(outcome, torch)
    return cause is Cause.GPU_UNUSABLE or (trial.is_gpu_control and cause is not Cause.ARCH_NOT_BUILT)


def busy_card(gpu: Gpu | str, evidence: str) -> Finding:
    fix = Fix.run("check", "--require-gpu", text="When it is free and working, run")
    return error_finding(
        Cause.GPU_UNUSABLE, f"Plain torch cannot use {gpu}, so it was not checked: {evidence}", None, fix
    )


def torchs_fault(trial: Trial, outcome: Outcome, gpu: Gpu, torch: Torch | None) -> Finding | None:
    """Report a failed control as torch's own fault. None if it is the card's."""
    cause, message = _cause(outcome, torch), f"{torch} itself fails on {gpu}, in a {trial.label}: {outcome.summary}"
    if cause is Cause.ARCH_NOT_BUILT:
        return error_finding(Cause.TORCH_ARCH_NOT_BUILT, message, TORCH, OTHER_TORCH)
    if cause is Cause.GPU_UNUSABLE or trial.step.id == trial.step.device:
        return None
    return error_finding(Cause.GPU_UNUSABLE, message, TORCH, _OTHER_LIBRARIES)


def _cause(outcome: Outcome, torch: Torch | None) -> Cause | None:
    known = recognised(outcome.error or "", torch)
    return known and (Cause.ARCH_NOT_BUILT if known[0] is Cause.TORCH_ARCH_NOT_BUILT else known[0])
