"""``wheelfit undo``."""

from __future__ import annotations

from argparse import Namespace

from wheelfit.cli import arguments, tables
from wheelfit.cli.terminal import Screen
from wheelfit.report import Report
from wheelfit.text import plural


def configure(parser: arguments.Parser) -> None:
    parser.usage = "%(prog)s [options]"
    arguments.target_options(parser, describe=False, hardware=False, writes=True)
    arguments.source_options(parser, indexes=False)


def run(given: Namespace, screen: Screen) -> Report:
    from wheelfit.api.undo import undo_last_change

    report = undo_last_change(arguments.options(given), observer=screen)
    if screen.chatty and report.ok:
        tables.changes(screen, report.packages)
        screen.conclusion = (f"Undid the change to {plural(len(report.packages), 'package')}.", "bold green")
    return report
