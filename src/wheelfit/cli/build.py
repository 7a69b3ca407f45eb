"""``wheelfit build``."""

from __future__ import annotations

from argparse import Namespace

from wheelfit.cli import arguments, tables
from wheelfit.cli.terminal import Terminal
from wheelfit.report import Report
from wheelfit.text import command


def configure(parser: arguments.Parser) -> None:
    parser.usage = "%(prog)s [options] SOURCE"
    parser.add_argument("source", metavar="SOURCE", help="a name such as mmcv==2.2.0, a folder, an sdist or a git URL")
    parser.add_argument("-o", "--output", metavar="DIR", help="also copy the wheel here")
    parser.add_argument("--dry-run", action="store_true", help="check the compilers, and compile nothing")
    arguments.jobs_option(parser)
    arguments.ignore_option(parser)
    arguments.target_options(parser, describe=False)
    arguments.source_options(parser)


def run(given: Namespace, terminal: Terminal) -> Report:
    from wheelfit.api.build import build_wheel

    options = arguments.options(given)
    report = build_wheel(
        given.source,
        options,
        output=given.output,
        jobs=given.jobs,
        dry_run=given.dry_run,
        ignore=given.ignore,
        observer=terminal,
    )
    if how := report.extra.get("would_compile"):
        terminal.conclusion = (f"Would compile {how}.", "bold")
    elif report.ok:
        if terminal.chatty:
            tables.libraries(terminal, report.binaries)
        terminal.line(report.extra["wheel"])
        built = report.packages[0]
        install = command("wheelfit", "install", f"{built.name}=={built.version}", *options.target_argv())
        terminal.conclusion = (f"Built and kept. To install it and run its ops: {install}", "bold green")
    return report
