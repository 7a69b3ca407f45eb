"""``wheelfit mirror``."""

from __future__ import annotations

from argparse import Namespace

from wheelfit.cli import arguments, tables
from wheelfit.cli.terminal import Terminal
from wheelfit.report import Report
from wheelfit.text import plural


def configure(parser: arguments.Parser) -> None:
    parser.usage = "%(prog)s [options] DIR [FILE...]"
    parser.add_argument("folder", metavar="DIR", help="created if need be; what it holds stays")
    parser.add_argument("files", nargs="*", metavar="FILE", help="default: all the project's locks")
    arguments.target_options(parser, describe=False, hardware=False)
    arguments.source_options(parser, indexes=False, downloads=True)


def run(given: Namespace, terminal: Terminal) -> Report:
    from wheelfit.api.mirror import mirror_locks

    report = mirror_locks(given.folder, given.files, arguments.options(given), observer=terminal)
    if report.ok:
        held = f"{plural(len(report.packages), 'file')} ({tables.size(report.extra['mirror']['size'])})"
        new = sum(package.action != "keep" for package in report.packages)
        terminal.conclusion = (f"{given.folder} holds {held}, {new} of them new.", "bold green")
    return report
