"""``wheelfit find``."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from wheelfit.cli import arguments, tables
from wheelfit.cli.parser import Syntax, flag
from wheelfit.cli.terminal import Cell, Terminal
from wheelfit.report import PackageEntry, Report
from wheelfit.target.model import Target

_WIDTH = 80
_Matrix = dict[str, dict[str, str]]
"""The text of each cell, by torch and then by device."""

SYNTAX = Syntax(
    usage="[options] REQUIREMENT...",
    groups={
        "what to look for": [
            arguments.REQUIREMENTS,
            flag("--all", help="for every torch and CUDA, as a table"),
            *arguments.FILES,
        ],
        "environment": [arguments.PYTHON, arguments.TORCH_BACKEND],
        "a target that is not here": [*arguments.DESCRIPTION, arguments.TARGET],
        "which files count": [*arguments.VERSIONS, *arguments.COMMUNITY, *arguments.SDISTS],
        "indexes": arguments.INDEXES,
        "cache": [*arguments.CACHE, arguments.REFRESH],
    },
    common=["--all", "--python", "--torch", "--python-version", "--community", "--json"],
    examples=["wheelfit find mmcv --all", "wheelfit find torch-scatter --torch 2.1.2+cu118 --python-version 3.10"],
)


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
        _print_matrices(terminal, report.packages, report.target)
    else:
        _print_list(terminal, report)
    return report


def _print_list(terminal: Terminal, report: Report) -> None:
    if report.packages and terminal.chatty:
        terminal.message(f"For {report.target}, best first:")
    terminal.table([(package.name, "bold"), package.version, package.url or ""] for package in report.packages)


def _print_matrices(terminal: Terminal, packages: Sequence[PackageEntry], target: Target) -> None:
    for name in dict.fromkeys(package.name for package in packages):
        terminal.line((name, "bold"), f" for {replace(target, torch=None)}")
        files = [package for package in packages if package.name == name]
        _print_matrix(terminal, _merge_patch_releases(_matrix(files)))
    terminal.conclusion = ("\n+N counts the older versions; --json lists every file.", "dim")


def _matrix(files: Sequence[PackageEntry]) -> _Matrix:
    """Return the newest version for each torch and device, with a count of the older ones."""
    found: dict[tuple[str, str], list[str]] = {}
    for file in files:
        key = (file.torch or "", file.device or "any")
        found.setdefault(key, []).append(file.version.partition("+")[0])
    matrix: _Matrix = {}
    for (torch, device), versions in found.items():
        matrix.setdefault(torch, {})[device] = tables.first_and_count(list(dict.fromkeys(versions)))
    return matrix


def _merge_patch_releases(matrix: _Matrix) -> _Matrix:
    """Return the matrix with one row, such as 2.1, for the patch releases of a torch whose rows are all the same."""
    merged: _Matrix = {}
    for minor, releases in groupby(matrix, key=lambda torch: torch.rpartition(".")[0]):
        rows = {torch: matrix[torch] for torch in releases}
        first, *others = rows.values()
        if others and all(row == first for row in others):
            merged[minor] = first
        else:
            merged |= rows
    return merged


def _print_matrix(terminal: Terminal, matrix: _Matrix) -> None:
    """Print torch against device, in as many tables as it takes to fit the screen."""
    found: set[str] = set()
    widest = 0
    for row in matrix.values():
        found.update(row)
        widest = max(widest, *map(len, row), *map(len, row.values()))
    devices = sorted(found, key=_device_order)
    per_table = max(1, (_WIDTH - 10) // (widest + 2))
    for start in range(0, len(devices), per_table):
        terminal.line("")
        terminal.table(_columns(matrix, devices[start : start + per_table]), " ")


def _columns(matrix: _Matrix, devices: Sequence[str]) -> Iterator[Sequence[Cell]]:
    """Yield the heading for some devices, and each row that has a version for any of them."""
    yield [(title, "bold") for title in ("torch", *devices)]
    for torch, row in matrix.items():
        if row.keys() & set(devices):
            yield [torch, *(row.get(device, "-") for device in devices)]


def _device_order(device: str) -> tuple[bool, bool, int, str]:
    """Sort the CPU first, then CUDA by its version, then ROCm."""
    return device.startswith("rocm"), device != "cpu", len(device), device
