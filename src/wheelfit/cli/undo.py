"""``wheelfit undo``."""

from __future__ import annotations

from argparse import Namespace

from wheelfit.cli import arguments, tables
from wheelfit.cli.parser import Syntax
from wheelfit.cli.terminal import Terminal
from wheelfit.report import Report
from wheelfit.text import plural

SYNTAX = Syntax(
    usage="[options]",
    groups={"environment": [arguments.PYTHON, arguments.USER]},
    common=["--python", "--user"],
    examples=["wheelfit undo", "wheelfit undo --python .venv"],
)


def run(given: Namespace, terminal: Terminal) -> Report:
    from wheelfit.api.undo import undo_last_change

    report = undo_last_change(arguments.options(given), observer=terminal)
    if terminal.chatty and report.ok:
        terminal.name_environment()
        tables.changes(terminal, report.packages)
        terminal.conclusion = (f"Undid the change to {plural(len(report.packages), 'package')}.", "bold green")
    return report
