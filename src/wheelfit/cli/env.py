"""``wheelfit env``."""

from __future__ import annotations

import os
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator
from typing import Any

from wheelfit.cli import arguments
from wheelfit.cli.terminal import Terminal
from wheelfit.report import Report
from wheelfit.target.model import Target
from wheelfit.text import plural


def configure(parser: arguments.Parser) -> None:
    parser.usage = "%(prog)s [options]"
    arguments.target_options(parser)
    arguments.source_options(parser, indexes=False)


def run(given: Namespace, terminal: Terminal) -> Report:
    from wheelfit.api.env import describe_target

    report = describe_target(arguments.options(given))
    if report.target and os.environ.get("SLURM_STEP_NUM_TASKS", "1") != "1":
        terminal.to_json = _in_one_piece
    if report.target:
        rows = list(_rows(report.target))
        if report.target.environment:
            shown = [p for p in report.packages if terminal.verbosity > 0 or p.name in report.extra["catalogued"]]
            rest = len(report.packages) - len(shown)
            more = [f"{plural(rest, 'other') if shown else rest} (-v lists them)"] if rest else []
            rows.append(("Packages", ", ".join([*(f"{p.name} {p.version}" for p in shown), *more]) or "none"))
        terminal.table([(label, "bold"), value] for label, value in rows)
    return report


def _in_one_piece(report: Report) -> dict[str, Any]:
    """Shorten the JSON to fit 1,024 bytes. Slurm cuts output into such pieces, and mixes those of different tasks."""
    whole = report.to_json()
    gpus = list({gpu["name"]: gpu for gpu in whole["target"]["gpus"]}.values())
    target = {**whole["target"], "markers": {}, "gpus": gpus}
    return {"format": whole["format"], "ok": whole["ok"], "node": os.environ.get("SLURMD_NODENAME"), "target": target}


def _rows(target: Target) -> Iterator[tuple[str, str]]:
    here, torch, driver = target.environment, target.torch, target.driver
    yield "Python", f"{target.python} ({here.kind}) {here.python}" if here else f"{target.python} (described)"
    yield "Platform", f"{target.platform} {target.machine}" + (f", glibc {target.glibc}" if target.glibc else "")
    abi = {True: ", C++11 ABI", False: ", pre-C++11 ABI", None: ""}[torch.cxx11_abi if torch else None]
    yield "torch", f"{torch.version.public} ({torch.backend}){abi}" if torch else "not installed"
    reach = f" (up to CUDA {driver.cuda})" if driver.cuda else ""
    yield "Driver", (driver.version or ("unknown" if driver.cuda or driver.gpus or driver.error else "none")) + reach
    counted = [f"{count} x {gpu}" if count > 1 else str(gpu) for gpu, count in Counter(driver.gpus).items()]
    yield "GPUs", ", ".join(counted) or "none visible"
