"""Telling from a heading or a file's name that it is for hardware which this machine lacks."""

from __future__ import annotations

import re

_USUAL = ("cuda", "nvidia", "cpu")
_OTHERS = {
    "rocm": ("amd", "rocm", "radeon"),
    "xpu": ("xpu",),
    "": ("ascend", "npu", "tpu", "gaudi", "hpu", "mlu", "musa"),
}


def is_for_other_hardware(title: str, accelerator: str) -> bool:
    """Return whether a title names only other makers' hardware. ``accelerator`` is this machine's, such as ``rocm``."""
    words = {word.removesuffix("s") for word in re.findall(r"[a-z]+", title.lower().replace("amd64", ""))}
    own = _OTHERS.get(accelerator, ()) if accelerator else ()
    if words.intersection((*_USUAL, *own)):
        return False
    return any(words.intersection(names) for names in _OTHERS.values())
