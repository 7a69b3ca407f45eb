"""GPU names and driver numbers, as users write them."""

from __future__ import annotations

import re
from functools import cache
from pathlib import Path
from typing import Any

from wheelfit.findings import bad_input
from wheelfit.target.model import Gpu, numbers
from wheelfit.text import parse_toml


@cache
def facts() -> dict[str, Any]:
    return parse_toml(Path(__file__).with_suffix(".toml").read_text("utf-8"))


def parse_gpu(text: str) -> Gpu:
    """Parse ``8.6``, ``sm_86``, ``86`` or a card's name."""
    spelled = re.fullmatch(r"(?:sm_?|compute_)?([3-9]|[12]\d)\.?(\d)[af]?", text.strip().lower())
    if spelled:
        return Gpu("", (int(spelled[1]), int(spelled[2])))
    capability = _capability_of_card(text)
    if not capability:
        advice = "give its compute capability or its gfx name, as in --gpu 8.6 or --gpu gfx1100"
        raise bad_input(f"--gpu {text}: not a card that wheelfit knows; {advice}.")
    major, minor = numbers(capability)
    return Gpu(text.strip(), (major, minor))


def _capability_of_card(text: str) -> str | None:
    """Return the compute capability of the known card with the longest name that is in the text."""
    words = card_words(text)
    full_names = []
    if re.fullmatch(r" \d{4} (ti |super )*", words):  # a bare model number, such as 3090
        full_names = [f" rtx{words[:6]}", f" gtx{words[:6]}"]
    matches: list[tuple[int, str]] = []
    for capability, names in facts()["cards"].items():
        for name in names:
            if card_words(name) in words or card_words(name) in full_names:
                matches.append((len(name), capability))
    if not matches:
        return None
    _, capability = max(matches)
    return str(capability)


def card_words(name: str) -> str:
    return f" {' '.join(re.findall(r'[a-z]+|[0-9]+', name.lower()))} "


def driver_for(cuda: str, platform: str) -> str | None:
    """Return the oldest driver on which a CUDA release runs; None for a release that the tables lack."""
    pairs = facts()["drivers"].get(cuda), facts()["minor-version-floors"].get(cuda.partition(".")[0])
    return min((str(pair[platform == "windows"]) for pair in pairs if pair), key=numbers, default=None)


def cuda_for_ptx(isa: tuple[int, int]) -> str:
    """Return the CUDA that a driver must support in full to compile PTX of this version."""
    major, minor = isa
    usual = f"{major + 4}.{minor}" if major > 6 else "8.0"
    return str(facts()["ptx"].get(f"{major}.{minor}", usual))


def at_least(driver: str, floor: str) -> bool:
    """Return whether a driver is no older than ``floor``. ``535`` alone counts as any driver of that branch."""
    given = numbers(driver)
    return given >= numbers(floor)[: len(given)]


def cuda_of_driver(driver: str, platform: str) -> str | None:
    """Return the newest CUDA that a driver supports in full; None for a driver newer than the table."""
    drivers = {cuda: pair[platform == "windows"] for cuda, pair in facts()["drivers"].items()}
    branch = numbers(driver)[0]
    if branch >= max(numbers(shipped)[0] for shipped in drivers.values()) + 5:
        return None
    supported = [cuda for cuda, shipped in drivers.items() if branch >= numbers(shipped)[0]]
    return max(supported, key=numbers, default="8.0")
