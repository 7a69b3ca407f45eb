"""``wheelfit inspect``."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Sequence
from posixpath import basename

from wheelfit.cli import arguments, tables
from wheelfit.cli.parser import Argument, Syntax
from wheelfit.cli.terminal import Cell, Terminal
from wheelfit.report import Binary, Report
from wheelfit.target.amd import amd_facts
from wheelfit.target.model import Target
from wheelfit.target.nvidia import facts
from wheelfit.text import listed, plural

_SUPPORT = {
    "native": ("native", "green"),
    "jit": ("JIT", "yellow"),
    "partial": ("partial", "yellow"),
    "missing": ("missing", "red"),
}
_MOST_COLUMNS = 3

SYNTAX = Syntax(
    usage="[options] WHEEL|URL|PACKAGE",
    groups={
        "what to inspect": [
            Argument(
                "subject", metavar="WHEEL|URL|PACKAGE", help="also a .so or .pyd; a package need not be installed"
            ),
            arguments.PYTHON,
            arguments.IGNORE,
        ],
        "other machines' GPUs": arguments.HARDWARE,
        "a target that is not here": arguments.DESCRIPTION,
        "which wheel (only for a package that is not installed)": [*arguments.VERSIONS, *arguments.COMMUNITY],
        "indexes": arguments.INDEXES,
        "cache": [*arguments.CACHE, arguments.REFRESH],
    },
    common=["--python", "--gpu", "--torch", "--json"],
    examples=["wheelfit inspect mmcv", "wheelfit inspect mmcv --torch 2.1.2+cu121 --gpu H100"],
)


def run(given: Namespace, terminal: Terminal) -> Report:
    from wheelfit.api.inspect import inspect_binaries

    report = inspect_binaries(given.subject, arguments.options(given), ignore=given.ignore, observer=terminal)
    for package in report.packages:
        terminal.line((f"{package.name} {package.version}", "bold"), (f"  {package.url or 'installed'}", "dim"))
    if report.target is None:
        return report
    if report.binaries:
        shown = _print_libraries(terminal, report.binaries)
        for of_one_maker in _by_maker(shown):
            _print_gpu_support(terminal, of_one_maker, report.target)
    if report.ok and report.binaries:
        terminal.conclusion = (f"It fits {report.target}.", "bold green")
    elif report.ok:
        terminal.conclusion = "No binary was judged."
    return report


def _print_libraries(terminal: Terminal, binaries: Sequence[Binary]) -> Sequence[Binary]:
    """Print the libraries that matter to torch, or else all of them. Return those that were printed."""
    relevant = [binary for binary in binaries if binary.bound_to_torch or binary.required]
    shown = binaries
    if relevant and terminal.verbosity <= 0:
        shown = relevant
    tables.libraries(terminal, shown)
    if rest := len(binaries) - len(shown):
        terminal.line((f" and {rest} more that do not link to torch (-v lists them)", "dim"))
    return shown


def _by_maker(binaries: Sequence[Binary]) -> list[list[Binary]]:
    """Return the libraries with GPU code, in groups that were judged for the same GPUs."""
    groups: dict[tuple[str, ...], list[Binary]] = {}
    for binary in binaries:
        if binary.generations:
            groups.setdefault(tuple(binary.generations), []).append(binary)
    return list(groups.values())


def _print_gpu_support(terminal: Terminal, binaries: Sequence[Binary], target: Target) -> None:
    """Print which GPUs each library runs on. Libraries with the same code share a column."""
    by_code: dict[tuple[str, ...], list[Binary]] = {}
    for binary in sorted(binaries, key=lambda binary: not binary.required):
        by_code.setdefault(tuple(binary.generations.values()), []).append(binary)
    columns = list(by_code.values())[:_MOST_COLUMNS]
    titles = [(_title(column), "bold") for column in columns]
    rows: list[list[Cell]] = [[("GPU", "bold"), "", *titles, ""]]
    cards = facts()["generations"] | amd_facts()["generations"]
    for compute in binaries[0].generations:
        support = [_SUPPORT[column[0].generations[compute]] for column in columns]
        rows.append([compute, cards.get(compute, ""), *support, _own_gpus(target, compute)])
    terminal.line("")
    terminal.table(rows, " ")
    if hidden := len(by_code) - len(columns):
        terminal.line((f" and {plural(hidden, 'more column')} (--json has all)", "dim"))


def _title(column: Sequence[Binary]) -> str:
    return tables.first_and_count([basename(binary.path).partition(".")[0] for binary in column])


def _own_gpus(target: Target, compute: str) -> str:
    """Return the mark for a compute capability that the target's GPUs have."""
    names = [gpu.name or "yours" for gpu in target.driver.kinds if gpu.compute == compute]
    return f"<- {listed(names)}" if names else ""
