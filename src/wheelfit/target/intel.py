"""Intel's GPUs, as users name them and as they are found. One build of torch serves them all."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

from wheelfit.target.model import Driver, Gpu, Maker, Torch

# Those that PyTorch's "Getting Started on Intel GPU" lists, by Intel's short name of each generation.
_NAMES = {
    "dg2": r"\barc (pro )?a ?\d\d|\balchemist\b",
    "bmg": r"\barc (pro )?b ?([5-9]\d\d|\d\d)\b|\bbattlemage\b",
    "pvc": r"\bmax 1\d{3}\b|\bcenter gpu max\b|\bponte vecchio\b",
    "mtl": r"\barc graphics\b|\bmeteor lake\b",
    "arl": r"\barc 1[34]0 ?t\b|\barrow lake\b",
    "lnl": r"\barc 1[34]0 ?v\b|\blunar lake\b",
    "ptl": r"\barc (pro )?b ?3\d\d\b|\bpanther lake\b",
}


def intel_gpu(chip: str, name: str = "") -> Gpu | None:
    """Return the GPU of a generation such as ``bmg``. None if that is none of Intel's."""
    return Gpu(name, maker=Maker.INTEL, chip=chip) if chip in _NAMES else None


def parse_intel_gpu(text: str) -> Gpu | None:
    """Parse ``bmg`` or a card's name. Return None if it is none of Intel's."""
    words = " ".join(re.findall(r"[a-z0-9]+", re.sub(r"\((r|tm)\)", " ", text.lower())))
    for chip, pattern in _NAMES.items():
        if re.search(pattern, words):
            return intel_gpu(chip, text.strip())
    return intel_gpu(words)


def intel_driver(found: dict[str, Any]) -> Driver:
    """Return what ``inside/intel_gpus.py`` has found as a driver."""
    gpus = (Gpu("Intel GPU", maker=Maker.INTEL, chip=each["chip"], optional=each["optional"]) for each in found["gpus"])
    return Driver(gpus=tuple(gpus), error=found["error"])


def intels_or(other: Driver, intels: Driver, torch: Torch | None) -> Driver:
    """Return the driver whose GPUs count: Intel's for its own torch, or where no other maker has as good a claim."""
    if not intels.gpus:
        return other
    if torch and torch.xpu:  # it will use even a built-in GPU
        return replace(intels, gpus=tuple(replace(gpu, optional=False) for gpu in intels.gpus))
    is_only_built_in = bool(other.gpus) and not other.required
    if other == Driver() or (intels.required and is_only_built_in):
        return intels
    return other
