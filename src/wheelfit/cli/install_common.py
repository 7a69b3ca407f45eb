"""What ``install``, ``setup``, ``sync`` and ``add`` share: running the job, and showing its plan and its result."""

from __future__ import annotations

import time
from argparse import Namespace
from collections.abc import Callable, Sequence

from wheelfit.cli import tables
from wheelfit.cli.terminal import Cell, Terminal
from wheelfit.report import PackageEntry, Report
from wheelfit.text import listed, plural


def run(given: Namespace, terminal: Terminal, job: Callable[..., Report]) -> Report:
    shown: list[PackageEntry] = []

    def show_plan(packages: Sequence[PackageEntry]) -> None:
        if terminal.chatty or given.dry_run:
            terminal.name_environment()
            tables.changes(terminal, packages, shown, whole=given.dry_run)
        shown[:] = packages

    terminal.on_plan = show_plan
    started = time.monotonic()
    report = job(
        change_torch=given.change_torch,
        dry_run=given.dry_run,
        check=not given.no_check,
        require_gpu=given.require_gpu,
        timeout=given.check_timeout,
        test=given.test,
        venv=given.venv,
        ignore=given.ignore,
        keep_undo=not given.no_undo,
        break_system_packages=given.break_system_packages,
        observer=terminal,
    )
    if terminal.chatty and report.checks:
        terminal.line("")
        tables.checks(terminal, report.checks)
    terminal.entry_points = report.entry_points
    if report.ok:
        terminal.conclusion = _success(report, given.dry_run, time.monotonic() - started)
    elif "download" in report.extra:
        terminal.paragraph((_what_it_would_do(report), "bold"))
    elif report.packages and not given.dry_run:
        terminal.conclusion = ("Nothing was changed.", "bold")
    return report


def _what_it_would_do(report: Report) -> str:
    """Return the lines that sum up a dry run of ``setup``."""
    changes = plural(sum(package.action != "keep" for package in report.packages), "package")
    download = report.extra["download"]
    amounts = [tables.size(download["bytes"])] if download["bytes"] else []
    if download["unknown"]:
        amounts.append(f"{plural(download['unknown'], 'file')} of unknown size")
    amount = listed(amounts) or "nothing"
    lines = [f"Would change {changes} for {report.target}, and download {amount}."]
    if missing := report.extra.get("not_planned"):
        lines.append(f"That is without {listed(missing, 12)}, and what nothing else requires.")
    lines.append(f"Would compile {report.extra.get('would_compile') or 'no extension'}.")
    return " ".join(lines)


def _success(report: Report, dry_run: bool, seconds: float) -> Cell:
    """Return the last line of a job that succeeded."""
    if "download" in report.extra:
        return _what_it_would_do(report), "bold"
    if builds := report.extra.get("would_compile"):
        if report.packages:
            return f"Would compile {builds}.", "bold"
        return f"Would compile {builds}. The rest of the plan is known only after that.", "bold"
    changes = plural(sum(package.action != "keep" for package in report.packages), "package")
    if dry_run:
        return f"Would change {changes} for {report.target}.", "bold"
    done = f"Changed {changes} in {seconds:.1f} s" if report.changed else "Nothing to change"
    return f"{done}; {tables.proof(report.checks)}.", "bold green"
