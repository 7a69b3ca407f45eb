"""``wheelfit lock``."""

from __future__ import annotations

from argparse import Namespace

from wheelfit.cli import arguments, tables
from wheelfit.cli.terminal import Terminal
from wheelfit.report import Report
from wheelfit.text import listed, plural


def configure(parser: arguments.Parser) -> None:
    arguments.requirement_arguments(parser, editable=True)
    add = parser.add_argument
    add(
        "-o", "--output", default="pylock.toml", metavar="FILE", help="pylock.toml, or pylock.NAME.toml for each target"
    )
    add("-U", "--upgrade", action="store_true", help="drop the pins, and take the newest")
    add("-P", "--upgrade-package", action="append", default=[], metavar="NAME", help="drop one pin; repeatable")
    add("--check", action="store_true", help="write nothing, and fail if the lock is stale")
    arguments.backend_option(parser)
    arguments.ignore_option(parser)
    arguments.target_options(parser)
    arguments.source_options(parser)


def run(given: Namespace, terminal: Terminal) -> Report:
    from wheelfit.api.lock import lock_packages

    report = lock_packages(
        given.requirements,
        arguments.options(given),
        requirement_files=given.requirement,
        constraint_files=given.constraint,
        editables=given.editable,
        output=given.output,
        torch_backend=given.torch_backend,
        upgrade=given.upgrade,
        upgrade_packages=given.upgrade_package,
        check=given.check,
        ignore=given.ignore,
        observer=terminal,
    )
    if report.ok and terminal.chatty:
        tables.changes(terminal, report.packages)
        lock, count = report.extra["lock"], sum(package.action != "remove" for package in report.packages)
        if lock.get("requires"):
            terminal.line((f"To be installed already, as no index has it: {listed(lock['requires'])}.", "dim"))
        done = f"Locked {plural(count, 'package')} in {given.output} for {report.target}."
        terminal.conclusion = (done if lock["written"] else f"{given.output} is up to date.", "bold green")
    return report
