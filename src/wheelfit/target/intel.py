"""Intel's GPUs, as users write their names. One build of torch serves them all."""

from __future__ import annotations

import re

from wheelfit.target.model import Gpu, Maker

# Those that PyTorch's "Getting Started on Intel GPU" lists, by Intel's short name of each generation.
_NAMES = {
    "dg2": r"\barc (pro )?a ?\d\d|\balchemist\b",
    "bmg": r"\barc (pro )?b ?([5-9]\d\d|\d\d)\b|\bbattlemage\b",
    "pvc": r"\b(gpu|intel) max\b|\bponte vecchio\b",
    "mtl": r"\bmeteor lake\b",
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
