"""What ``install`` and ``sync`` share: their options, and how they show a change."""

from __future__ import annotations

import time
from argparse import Namespace
from collections.abc import Callable, Sequence

from wheelfit.cli import arguments, tables
from wheelfit.cli.terminal import Terminal
from wheelfit.report import PackageEntry, Report
from wheelfit.text import plural


def configure(parser: arguments.Parser) -> None:
    add = parser.add_argument
    add("--change-torch", action="store_true", help="replace torch if that is what it takes")
    add("--dry-run", action="store_true", help="show the plan and change nothing")
    add("--venv", metavar="DIR", help="install into this virtual environment, creating it if need be")
    add("--no-check", action="store_true", help="do not run the ops")
    arguments.check_options(parser)
    arguments.ignore_option(parser)
    add("--no-undo", action="store_true", help="keep no backup of what is replaced")
    add("--break-system-packages", action="store_true", help="install into a Python that the system manages")


def run(given: Namespace, terminal: Terminal, job: Callable[..., Report]) -> Report:
    shown: list[PackageEntry] = []

    def show_plan(packages: Sequence[PackageEntry]) -> None:
        if terminal.chatty or given.dry_run:
            if terminal.environment and not shown:
                terminal.line((f"Environment: {terminal.environment}", "dim"))
            tables.changes(terminal, packages, shown, whole=given.dry_run)
        shown[:] = packages

    terminal.on_plan, started = show_plan, time.monotonic()
    report = job(
        change_torch=given.change_torch,
        dry_run=given.dry_run,
        check=not given.no_check,
        require_gpu=given.require_gpu,
        timeout=given.check_timeout,
        venv=given.venv,
        ignore=given.ignore,
        keep_undo=not given.no_undo,
        break_system_packages=given.break_system_packages,
        observer=terminal,
    )
    if terminal.chatty and report.checks:
        terminal.line("")
        tables.checks(terminal, report.checks)
    changes = plural(sum(package.action != "keep" for package in report.packages), "package")
    if not report.ok:
        terminal.conclusion = ("Nothing was changed.", "bold") if report.packages and not given.dry_run else None
    elif how := report.extra.get("would_compile"):
        rest = "" if report.packages else " The rest is known once that is done."
        terminal.conclusion = (f"Would compile {how}.{rest}", "bold")
    elif given.dry_run:
        terminal.conclusion = (f"Would change {changes} for {report.target}.", "bold")
    else:
        done = f"Changed {changes} in {time.monotonic() - started:.1f} s" if report.changed else "Nothing to change"
        terminal.conclusion = (f"{done}; {tables.proof(report.checks)}.", "bold green")
    return report
