"""``wheelfit mirror``."""

from __future__ import annotations

from argparse import Namespace

from wheelfit.cli import arguments, tables
from wheelfit.cli.parser import Argument, Syntax
from wheelfit.cli.terminal import Terminal
from wheelfit.report import Report
from wheelfit.text import plural

SYNTAX = Syntax(
    usage="[options] DIR [FILE...]",
    groups={
        "what to copy": [
            Argument("folder", metavar="DIR", help="created if need be; what it holds stays"),
            Argument("files", nargs="*", metavar="FILE", help="default: all the project's locks"),
            arguments.PYTHON.with_help("for another tool's lock: the Python to choose files for"),
        ],
        "downloads": [arguments.MIRROR, arguments.TRUSTED_HOST, arguments.CATALOG],
        "cache": arguments.CACHE,
    },
    common=["--mirror", "--offline"],
    examples=["wheelfit mirror wheels", "wheelfit mirror wheels pylock.toml pylock.server.toml"],
)


def run(given: Namespace, terminal: Terminal) -> Report:
    from wheelfit.api.mirror import mirror_locks

    report = mirror_locks(given.folder, given.files, arguments.options(given), observer=terminal)
    if report.ok:
        held = f"{plural(len(report.packages), 'file')} ({tables.size(report.extra['mirror']['size'])})"
        new = sum(package.action != "keep" for package in report.packages)
        terminal.conclusion = (f"{given.folder} holds {held}, {new} of them new.", "bold green")
    return report
