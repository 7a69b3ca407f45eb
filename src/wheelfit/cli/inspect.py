"""``wheelfit inspect``."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Sequence
from posixpath import basename

from wheelfit.cli import arguments, tables
from wheelfit.cli.terminal import Cell, Terminal
from wheelfit.report import Binary, Report
from wheelfit.target.model import Target
from wheelfit.target.nvidia import facts
from wheelfit.text import listed, plural

_WAYS = {
    "native": ("native", "green"),
    "jit": ("JIT", "yellow"),
    "partial": ("partial", "yellow"),
    "missing": ("missing", "red"),
}
_MOST_COLUMNS = 3


def configure(parser: arguments.Parser) -> None:
    parser.usage = "%(prog)s [options] WHEEL|URL|PACKAGE"
    parser.add_argument(
        "subject", metavar="WHEEL|URL|PACKAGE", help="also a .so or .pyd; a package need not be installed"
    )
    arguments.ignore_option(parser)
    arguments.target_options(parser)
    arguments.source_options(parser)


def run(given: Namespace, terminal: Terminal) -> Report:
    from wheelfit.api.inspect import inspect_binaries

    report = inspect_binaries(given.subject, arguments.options(given), ignore=given.ignore, observer=terminal)
    for package in report.packages:
        terminal.line((f"{package.name} {package.version}", "bold"), (f"  {package.url or 'installed'}", "dim"))
    if report.target and report.binaries:
        telling = [b for b in report.binaries if b.bound_to_torch or b.required or terminal.verbosity > 0]
        shown = telling or report.binaries
        tables.libraries(terminal, shown)
        if rest := len(report.binaries) - len(shown):
            terminal.line((f" and {rest} more that torch has no part in (-v lists them)", "dim"))
        _generations(terminal, [binary for binary in shown if binary.generations], report.target)
    if report.ok and report.target:
        terminal.conclusion = (
            (f"It fits {report.target}.", "bold green") if report.binaries else "No binary was judged."
        )
    return report


def _generations(terminal: Terminal, binaries: Sequence[Binary], target: Target) -> None:
    """Draw which GPUs each library runs on. Libraries with the same code share a column."""
    columns: dict[tuple[str, ...], list[Binary]] = {}
    for binary in sorted(binaries, key=lambda binary: not binary.required):
        columns.setdefault(tuple(binary.generations.values()), []).append(binary)
    if not columns:
        return
    groups = list(columns.values())[:_MOST_COLUMNS]
    titles = [
        basename(group[0].path).partition(".")[0] + (f" +{len(group) - 1}" if group[1:] else "") for group in groups
    ]
    rows: list[list[Cell]] = [[("GPU", "bold"), "", *((title, "bold") for title in titles), ""]]
    for compute in binaries[0].generations:
        yours = [gpu.name or "yours" for gpu in target.driver.kinds if gpu.compute == compute]
        ways = [_WAYS[group[0].generations[compute]] for group in groups]
        rows.append([compute, facts()["generations"].get(compute, ""), *ways, f"<- {listed(yours)}" if yours else ""])
    terminal.line("")
    terminal.table(rows, " ")
    if hidden := len(columns) - len(groups):
        terminal.line((f" and {plural(hidden, 'more column')} (--json has all)", "dim"))
