"""``wheelfit env``."""

from __future__ import annotations

import os
from argparse import Namespace
from collections import Counter
from typing import Any

from wheelfit.cli import arguments, tables
from wheelfit.cli.parser import Syntax
from wheelfit.cli.terminal import Terminal
from wheelfit.report import Report
from wheelfit.target.model import Driver, Maker, Target, Torch
from wheelfit.text import plural

SYNTAX = Syntax(
    usage="[options]",
    groups={
        "environment": [arguments.PYTHON, arguments.CATALOG],
        "other machines' GPUs": arguments.HARDWARE,
        "a target that is not here": arguments.DESCRIPTION,
    },
    common=["--python", "--json", "--verbose"],
    examples=["wheelfit env", "wheelfit env --json > node.json"],
)


def run(given: Namespace, terminal: Terminal) -> Report:
    from wheelfit.api.env import describe_target

    report = describe_target(arguments.options(given))
    target = report.target
    if target is None:
        return report
    if os.environ.get("SLURM_STEP_NUM_TASKS", "1") != "1":
        terminal.to_json = _short_json
    rows = {
        "Python": _python(target),
        "Platform": _platform(target),
        "torch": _torch(target.torch),
        "Driver": _driver(target.driver),
        "GPUs": _gpus(target.driver),
    }
    if target.environment:
        rows["Packages"] = _packages(report, list_all=terminal.verbosity > 0)
    terminal.table([(label, "bold"), value] for label, value in rows.items())
    return report


def _short_json(report: Report) -> dict[str, Any]:
    """Return JSON that fits 1,024 bytes. Slurm cuts output into such pieces, and mixes those of different tasks."""
    whole = report.to_json()
    gpus = list({(gpu["name"], gpu["capability"]): gpu for gpu in whole["target"]["gpus"]}.values())
    target = {**whole["target"], "markers": {}, "gpus": gpus}
    return {"format": whole["format"], "ok": whole["ok"], "node": os.environ.get("SLURMD_NODENAME"), "target": target}


def _python(target: Target) -> str:
    if target.environment is None:
        return f"{target.python} (described)"
    return f"{target.python} ({target.environment.kind}) {target.environment.python}"


def _platform(target: Target) -> str:
    text = f"{target.platform} {target.machine}"
    if target.jetpack:
        text += f", JetPack {target.jetpack}"
    if target.glibc:
        text += f", glibc {target.glibc}"
    return text


def _torch(torch: Torch | None) -> str:
    if torch is None:
        return "not installed"
    text = f"{torch.version.public} ({torch.backend})"
    if torch.cxx11_abi is not None:
        text += f", {tables.ABI_NAMES[torch.cxx11_abi]}"
    return text


def _driver(driver: Driver) -> str:
    if driver.maker and driver.maker is not Maker.NVIDIA:
        return f"{driver.maker.value}'s"
    version = driver.version or "unknown"
    if driver.cuda:
        return f"{version} (up to CUDA {driver.cuda})"
    if driver.version or driver.gpus or driver.error:
        return version
    return "none"


def _gpus(driver: Driver) -> str:
    kinds = []
    for gpu, count in Counter(driver.gpus).items():
        times = f"{count} x " if count > 1 else ""
        kinds.append(f"{times}{gpu}")
    return ", ".join(kinds) or "none visible"


def _packages(report: Report, list_all: bool) -> str:
    """List the packages that the catalog knows, or all of them, and count the rest."""
    shown = [package for package in report.packages if list_all or package.name in report.extra["catalogued"]]
    parts = [f"{package.name} {package.version}" for package in shown]
    if rest := len(report.packages) - len(shown):
        count = plural(rest, "other") if shown else str(rest)
        parts.append(f"{count} (-v lists them)")
    return ", ".join(parts) or "none"
