"""``wheelfit build``."""

from __future__ import annotations

from argparse import Namespace

from wheelfit.cli import arguments, tables
from wheelfit.cli.parser import Argument, Syntax
from wheelfit.cli.terminal import Terminal
from wheelfit.report import Report
from wheelfit.text import command

SYNTAX = Syntax(
    usage="[options] SOURCE",
    groups={
        "what to build": [
            Argument("source", metavar="SOURCE", help="a name (mmcv==2.2.0), a folder, an sdist or a git URL"),
            Argument("-o", "--output", metavar="DIR", help="also copy the wheel here"),
        ],
        "what to build for": [arguments.PYTHON, *arguments.HARDWARE],
        "how to build": [
            arguments.DRY_RUN.with_help("check the compilers, and compile nothing"),
            arguments.JOBS,
            arguments.IGNORE,
        ],
        "build requirements": [*arguments.SDISTS, *arguments.DATES, *arguments.COMMUNITY],
        "indexes": arguments.INDEXES,
        "cache": [*arguments.CACHE, arguments.REFRESH],
    },
    common=["--output", "--python", "--gpu", "--target", "--jobs", "--dry-run"],
    examples=["wheelfit build mmcv==2.2.0 -o dist", "wheelfit build ./ops --gpu 7.5 --gpu 8.6"],
)


def run(given: Namespace, terminal: Terminal) -> Report:
    from wheelfit.api.build import build_wheel

    report = build_wheel(
        given.source,
        arguments.options(given),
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
        words = ["install", f"{built.name}=={built.version}"]
        if given.python:
            words += ["--python", given.python]
        install = command("wheelfit", *words)
        terminal.conclusion = (f"Built and kept. To install it and run its ops: {install}", "bold green")
    return report
