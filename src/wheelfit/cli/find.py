"""``wheelfit find``."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

from wheelfit.cli import arguments
from wheelfit.cli.terminal import Cell, Terminal
from wheelfit.report import PackageEntry, Report

_WIDTH = 80


def configure(parser: arguments.Parser) -> None:
    arguments.requirement_arguments(parser)
    parser.add_argument("--all", action="store_true", help="for every torch and CUDA, as a table")
    arguments.backend_option(parser)
    arguments.target_options(parser)
    arguments.source_options(parser)


def run(given: Namespace, terminal: Terminal) -> Report:
    from wheelfit.api.find import find_wheels

    report = find_wheels(
        given.requirements,
        arguments.options(given),
        requirement_files=given.requirement,
        constraint_files=given.constraint,
        torch_backend=given.torch_backend,
        every_torch=given.all,
        observer=terminal,
    )
    if report.target and any(package.torch for package in report.packages):
        for name in dict.fromkeys(package.name for package in report.packages):
            terminal.line((name, "bold"), f" for {replace(report.target, torch=None)}")
            _matrix(terminal, [package for package in report.packages if package.name == name])
        return report
    if report.packages and terminal.chatty:
        terminal.message(f"For {report.target}, best first:")
    terminal.table([(package.name, "bold"), package.version, package.url or ""] for package in report.packages)
    return report


def _matrix(terminal: Terminal, packages: Sequence[PackageEntry]) -> None:
    """Draw torch against CUDA, in as many tables as it takes to fit the screen. A cell has the newest version."""
    cells: dict[str, dict[str, list[str]]] = {}
    for package in packages:
        versions = cells.setdefault(package.torch or "", {}).setdefault(package.device or "any", [])
        versions += [] if (public := package.version.partition("+")[0]) in versions else [public]
    rows: dict[str, dict[str, str]] = {}
    for minor, patches in groupby(cells, key=lambda torch: torch.rpartition(".")[0]):
        own = {
            torch: {d: v[0] + (f" +{len(v) - 1}" if v[1:] else "") for d, v in cells[torch].items()}
            for torch in patches
        }
        first, *others = own.values()
        rows |= {minor: first} if others and all(row == first for row in others) else own
    devices = sorted(
        {d for row in rows.values() for d in row}, key=lambda d: (d.startswith("rocm"), d != "cpu", len(d), d)
    )
    width = max(len(cell) for row in rows.values() for cell in (*row, *row.values())) + 2
    count = max(1, (_WIDTH - 10) // width)
    for start in range(0, len(devices), count):
        shown = devices[start : start + count]
        body: list[list[Cell]] = [
            [t, *(row.get(d, "-") for d in shown)] for t, row in rows.items() if row.keys() & set(shown)
        ]
        terminal.line("")
        terminal.table([[(title, "bold") for title in ("torch", *shown)], *body], " ")
    terminal.conclusion = ("\n+N counts the older versions; --json lists every file.", "dim")
