"""``wheelfit check``."""

from __future__ import annotations

import os
from argparse import Namespace
from collections.abc import Callable
from functools import partial

from wheelfit.cli import arguments, tables
from wheelfit.cli.terminal import Terminal
from wheelfit.findings import Cause, Severity, bad_input
from wheelfit.report import Report
from wheelfit.text import listed

_NEIGHBOURS = (Cause.PYTHON_DEPENDENCY, Cause.VERSION_WINDOW, Cause.NUMPY_ABI)


def configure(parser: arguments.Parser) -> None:
    parser.usage = "%(prog)s [options] [PACKAGE...]"
    parser.add_argument("packages", nargs="*", metavar="PACKAGE", help="default: torch and all that is bound to it")
    add = parser.add_argument
    add("--repeat", type=int, default=1, metavar="N", help="run each op so many times, for a fault that comes and goes")
    add("--fix", action="store_true", help="fix what an install can fix, in one transaction")
    add("--dry-run", action="store_true", help="with --fix: show the plan and change nothing")
    add("--change-torch", action="store_true", help="with --fix: replace torch if that is what it takes")
    add("--build", action="store_true", help="with --fix: compile an extension of which no wheel fits")
    add("--break-system-packages", action="store_true", help="with --fix: change a Python that the system manages")
    arguments.check_options(parser)
    arguments.ignore_option(parser)
    arguments.target_options(parser, describe=False)
    arguments.source_options(parser)


def run(given: Namespace, terminal: Terminal) -> Report:
    from wheelfit.api.check import check_packages

    fixing = {key: vars(given)[key] for key in ("dry_run", "change_torch", "build", "break_system_packages")}
    job: Callable[..., Report] = check_packages
    if given.fix:
        from wheelfit.api.fix import fix_packages

        job = partial(fix_packages, **fixing)
        terminal.on_plan = lambda packages: tables.changes(terminal, packages) if terminal.chatty else None
    elif any(fixing.values()):
        raise bad_input("--dry-run, --change-torch, --build and --break-system-packages go with --fix.")
    options = arguments.options(given)
    report = job(
        given.packages,
        options,
        require_gpu=given.require_gpu,
        timeout=given.check_timeout,
        repeat=given.repeat,
        ignore=given.ignore,
        observer=terminal,
    )
    if terminal.chatty and report.checks and report.target:
        driver = report.target.driver
        hardware = [*driver.kinds, *([f"driver {driver.version}"] if driver.version else [])]
        terminal.line((f"{report.target}; {listed(hardware) or 'no GPU is visible'}", "dim"))
        tables.checks(terminal, report.checks)
    node = f"{name}: " if (name := os.environ.get("SLURMD_NODENAME")) else ""
    unmet = any(f.severity is Severity.WARNING and f.cause in _NEIGHBOURS for f in report.findings)
    if report.ok and unmet and not given.fix:
        terminal.conclusion = (f"{node}{tables.proof(report.checks)}, but a requirement is not met; see --fix.", "bold")
    elif report.ok:
        terminal.conclusion = (
            f"{node}{'Fixed' if report.changed else 'No fault found'}; {tables.proof(report.checks)}.",
            "bold green",
        )
    elif node:
        terminal.conclusion = (f"{node}The check failed.", "bold red")
    elif (
        report.checks
        and not given.fix
        and not (report.findings[0].cause.is_environmental or report.findings[0].cause is Cause.TIMED_OUT)
    ):
        terminal.conclusion = ("To fix what an install can fix, run this again with --fix.", "bold")
    return report
