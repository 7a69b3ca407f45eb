"""AMD's GPUs: their names as users write them, and which code runs on which."""

from __future__ import annotations

import re
from functools import cache
from pathlib import Path
from typing import Any

from wheelfit.target.model import Gpu, Maker
from wheelfit.target.nvidia import card_words
from wheelfit.text import parse_toml

TARGET_ID = r"gfx\d{1,2}[0-9a-f]{2}(:(xnack|sramecc)[+-]){0,2}"


@cache
def amd_facts() -> dict[str, Any]:
    return parse_toml(Path(__file__).with_suffix(".toml").read_text("utf-8"))


def amd_gpu(target_id: str, name: str = "") -> Gpu:
    """Return the GPU that an id such as ``gfx90a:xnack-`` describes."""
    chip, *features = target_id.split(":")
    return Gpu(name, maker=Maker.AMD, chip=chip, features=tuple(sorted(features)))


def parse_amd_gpu(text: str) -> Gpu | None:
    """Parse ``gfx1100``, ``gfx90a:xnack-`` or a card's name. Return None if it is none of AMD's."""
    text = text.strip()
    if re.fullmatch(TARGET_ID, text.lower()):
        return amd_gpu(text.lower())
    words = card_words(text).replace(" tm ", " ")
    if re.fullmatch(r" \d{4} (xtx?|gre) ", words):
        words = f" rx{words}"
    cards = amd_facts()["cards"]
    matches = [(len(name), chip) for chip, names in cards.items() for name in names if card_words(name) in words]
    if not matches:
        return None
    return amd_gpu(max(matches)[1], text)


def gfx_runs_on(target_id: str, gpu: Gpu) -> bool:
    """Return whether code for a target runs on a GPU. A feature counts only if both name it."""
    chip, *features = target_id.split(":")
    if chip != gpu.chip and gpu.chip not in amd_facts()["generic"].get(chip, ()):
        return False
    modes = {feature[:-1]: feature for feature in gpu.features}
    return all(modes.get(feature[:-1], feature) == feature for feature in features)
