"""Run ``wheelfit explain`` from the command line."""

from __future__ import annotations

import os
import sys
from argparse import Namespace

from wheelfit.cli import arguments
from wheelfit.cli.terminal import Terminal
from wheelfit.findings import Fix, bad_input
from wheelfit.report import Report
from wheelfit.util.files import read_ends


def configure(parser: arguments.Parser) -> None:
    parser.usage = "%(prog)s [options] FILE|-"
    parser.add_argument(
        "file", nargs="?", default="-", metavar="FILE|-", help="a traceback, pip's log or collect_env's report"
    )
    arguments.target_options(parser)
    arguments.source_options(parser, indexes=False)


def run(given: Namespace, terminal: Terminal) -> Report:
    from wheelfit.api.explain import explain_log

    if given.file == "-" and sys.stdin.isatty():
        terminal.message(f"Paste the error, and end with Ctrl-{'Z and Enter' if os.name == 'nt' else 'D'}.")
    try:
        with open(sys.stdin.fileno() if given.file == "-" else given.file, "rb", closefd=given.file != "-") as file:
            text = read_ends(file)
    except (OSError, ValueError) as error:
        fix = Fix.run("explain", "-", text="For text that is not in a file, paste it into")
        raise bad_input(f"{given.file[:200]} cannot be read: {getattr(error, 'strerror', error)}.", fix) from None
    report = explain_log(text, arguments.options(given))
    terminal.findings_are_results = report.status is not None
    if not report.findings:
        terminal.line(("unknown", "bold"), ": nothing in this text names a cause that wheelfit knows.")
        python = ("--python", given.python) if given.python else ()
        terminal.message(str(Fix.run("check", *python, text="Where it failed, this judges the install itself")))
    return report
