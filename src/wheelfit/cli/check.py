"""``wheelfit check``."""

from __future__ import annotations

import os
from argparse import Namespace
from collections.abc import Callable, Sequence
from functools import partial

from wheelfit.cli import arguments, tables
from wheelfit.cli.parser import Argument, Syntax, flag
from wheelfit.cli.terminal import Terminal
from wheelfit.findings import Cause, Severity, bad_input
from wheelfit.report import PackageEntry, Report, StepKind
from wheelfit.target.model import Target
from wheelfit.text import listed

_DEPENDENCY_CAUSES = (Cause.PYTHON_DEPENDENCY, Cause.VERSION_WINDOW, Cause.NUMPY_ABI)

SYNTAX = Syntax(
    usage="[options] [PACKAGE...]",
    groups={
        "what to check": [
            Argument("packages", nargs="*", metavar="PACKAGE", help="default: torch and all that is bound to it"),
            arguments.PYTHON,
            flag("--fix", help="replace or add packages, until the check passes"),
        ],
        "how to check": [
            Argument("--repeat", type=int, default=1, metavar="N", help="run each op N times, to catch a rare fault"),
            arguments.REQUIRE_GPU,
            arguments.TEST,
            arguments.CHECK_TIMEOUT,
            arguments.IGNORE,
            arguments.CATALOG,
            arguments.CACHE_DIR,
        ],
        "other machines' GPUs": arguments.HARDWARE,
        "what may change (only with --fix)": [
            arguments.DRY_RUN.with_help("with --fix: show the plan and change nothing"),
            arguments.CHANGE_TORCH.with_help("with --fix: replace torch if that is what it takes"),
            arguments.BUILD.with_help("with --fix: compile an extension if no wheel fits"),
            arguments.BREAK_SYSTEM_PACKAGES,
            *arguments.COMMUNITY,
            arguments.PATCH,
            *arguments.SDISTS,
            *arguments.VERSIONS,
        ],
        "indexes and cache (only with --fix)": [
            *arguments.PIP_INDEXES,
            arguments.MIRROR,
            arguments.NO_CACHE_DIR,
            arguments.OFFLINE,
            arguments.REFRESH,
            arguments.LINK_MODE,
            *arguments.BYTECODE,
        ],
    },
    common=["--python", "--require-gpu", "--test", "--fix", "--dry-run", "--change-torch", "--build", "--json"],
    examples=["wheelfit check", "wheelfit check --fix --test 'python train.py --steps 1'"],
)


def run(given: Namespace, terminal: Terminal) -> Report:
    job = _job(given)
    if terminal.chatty:
        terminal.on_plan = partial(_show_plan, terminal)
    report = job(
        given.packages,
        arguments.options(given),
        require_gpu=given.require_gpu,
        timeout=given.check_timeout,
        test=given.test,
        repeat=given.repeat,
        ignore=given.ignore,
        observer=terminal,
    )
    if terminal.chatty and report.checks and report.target:
        terminal.paragraph((f"{report.target}; {_hardware(report.target)}", "dim"))
        tables.checks(terminal, report.checks)
    node = os.environ.get("SLURMD_NODENAME")
    prefix = f"{node}: " if node else ""
    if report.ok:
        text, style = _success(report, given.fix)
        terminal.conclusion = (prefix + text, style)
    elif node:
        terminal.conclusion = (f"{prefix}The check failed.", "bold red")
    elif not given.fix and _an_install_may_fix(report):
        terminal.conclusion = ("To repair the environment, run this again with --fix.", "bold")
    return report


def _show_plan(terminal: Terminal, packages: Sequence[PackageEntry]) -> None:
    terminal.name_environment()
    tables.changes(terminal, packages)


def _job(given: Namespace) -> Callable[..., Report]:
    """Return the function that checks, or with ``--fix`` the one that fixes."""
    fix_options = {key: getattr(given, key) for key in ("dry_run", "change_torch", "build", "break_system_packages")}
    if given.fix:
        from wheelfit.api.fix import fix_packages

        return partial(fix_packages, **fix_options)
    if any(fix_options.values()):
        raise bad_input("--dry-run, --change-torch, --build and --break-system-packages go with --fix.")
    from wheelfit.api.check import check_packages

    return check_packages


def _hardware(target: Target) -> str:
    parts = [str(gpu) for gpu in target.driver.kinds]
    if target.driver.version:
        parts.append(f"driver {target.driver.version}")
    return listed(parts) or "no GPU is visible"


def _success(report: Report, is_fixing: bool) -> tuple[str, str]:
    """Return the last line of a check that passed, and its style."""
    proved = tables.proof(report.checks)
    warned_of = {finding.cause for finding in report.findings if finding.severity is Severity.WARNING}
    if not is_fixing and warned_of.intersection(_DEPENDENCY_CAUSES):
        return f"{proved}, but a requirement is not met; see --fix.", "bold"
    outcome = "Fixed" if report.changed else "No fault found"
    return f"{outcome}; {proved}.", "bold green"


def _an_install_may_fix(report: Report) -> bool:
    if not report.checks:
        return False
    if report.checks[-1].kind is StepKind.TEST:  # its finding has its own advice
        return False
    cause = report.findings[0].cause
    return not cause.is_environmental and cause is not Cause.TIMED_OUT
