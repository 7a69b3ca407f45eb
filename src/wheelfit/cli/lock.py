"""``wheelfit lock``."""

from __future__ import annotations

from argparse import Namespace
from pathlib import Path

from wheelfit.cli import arguments, tables
from wheelfit.cli.terminal import Terminal
from wheelfit.report import Report


def configure(parser: arguments.Parser) -> None:
    arguments.requirement_arguments(parser, editable=True)
    add = parser.add_argument
    add(
        "-o",
        "--output",
        type=Path,
        metavar="FILE",
        help="default: pylock.toml, or pylock.NAME.toml for each stated target",
    )
    add("-U", "--upgrade", action="store_true", help="drop the pins, and take the newest")
    add("-P", "--upgrade-package", action="append", default=[], metavar="NAME", help="drop one pin; repeatable")
    add("--check", action="store_true", help="write nothing, and fail if the lock is stale")
    add("--retarget", action="store_true", help="lock for this environment, not the one that the lock was made for")
    add("--build", action="store_true", help="compile an extension of which no wheel fits, and keep it with the lock")
    arguments.jobs_option(parser)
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
        output=given.output or "pylock.toml",
        torch_backend=given.torch_backend,
        upgrade=given.upgrade,
        upgrade_packages=given.upgrade_package,
        check=given.check,
        retarget=given.retarget,
        build=given.build,
        jobs=given.jobs,
        ignore=given.ignore,
        observer=terminal,
    )
    if report.ok and terminal.chatty:
        for lock in report.extra["locks"]:
            terminal.close()  # the line that ends the one before
            terminal.conclusion = (tables.lock(terminal, lock), "bold green")
    return report
