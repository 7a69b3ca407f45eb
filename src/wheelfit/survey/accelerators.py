"""Telling from a heading, a file's name or an extra's name which kind of hardware it is for."""

from __future__ import annotations

import re

_WORDS = {
    "cpu": "cpu",
    "cuda": r"nvidia|cuda|cu\d+",
    "rocm": "amd(?!64)|rocm|radeon",
    "xpu": "xpu",
    "mps": "mps",
    "other": "ascend|npu|tpu|gaudi|hpu|mlu|musa",
    "gpu": "gpu",
}
"""The words for each kind. A GPU of no named maker comes last, so that ``amd-gpu`` is AMD's."""
_MAY_APPLY_ANYWHERE = {"cpu", "cuda", "mps"}


def kind_of(name: str) -> str | None:
    """Return the kind of hardware that an extra or a build of torch is named for, or None if it is for any."""
    kind = next(iter(_kinds_in(name)), None)
    return "cuda" if kind == "gpu" else kind


def is_for_other_hardware(title: str, accelerator: str) -> bool:
    """Return whether a title names only other makers' hardware. ``accelerator`` is this machine's, such as ``rocm``."""
    kinds = set(_kinds_in(title)) - {"gpu"}
    return bool(kinds) and kinds.isdisjoint({*_MAY_APPLY_ANYWHERE, accelerator})


def _kinds_in(text: str) -> list[str]:
    return [kind for kind, words in _WORDS.items() if re.search(rf"(?<![a-z])({words})s?(?![a-z])", text.lower())]
