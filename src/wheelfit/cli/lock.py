"""``wheelfit lock``."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from wheelfit.cli import arguments, tables
from wheelfit.cli.parser import Argument, Syntax, flag, repeatable
from wheelfit.cli.terminal import Terminal
from wheelfit.report import CheckResult, Report, Status, StepKind

SYNTAX = Syntax(
    usage="[options] [REQUIREMENT...]",
    groups={
        "what to lock": [
            arguments.REQUIREMENTS.with_help("default: those of the lock, or of pyproject.toml"),
            arguments.EDITABLE,
            *arguments.FILES,
        ],
        "the lock file": [
            Argument(
                "-o",
                "--output",
                type=Path,
                metavar="FILE",
                help="default: pylock.toml, or pylock.NAME.toml for each of the project's targets",
            ),
            flag("--check", help="write nothing, and fail if the lock is stale"),
            arguments.IGNORE,
        ],
        "versions": [
            arguments.UPGRADE.with_help("drop the pins, and take the newest"),
            repeatable("-P", "--upgrade-package", metavar="NAME", help="drop one pin"),
            arguments.TORCH_BACKEND,
            *arguments.VERSIONS,
        ],
        "the proof": [
            flag("--no-check", help="do not install and run the lock in a scratch environment"),
            arguments.TEST,
            arguments.CHECK_TIMEOUT,
        ],
        "what to lock for": [
            arguments.PYTHON,
            flag("--retarget", help="lock for this environment, not for the lock's old target"),
            *arguments.HARDWARE,
        ],
        "a target that is not here": arguments.DESCRIPTION,
        "when no official wheel fits": [
            arguments.BUILD.with_help("compile an extension, and keep its wheel with the lock"),
            arguments.JOBS,
            *arguments.COMMUNITY,
            arguments.PATCH,
            *arguments.SDISTS,
        ],
        "indexes": arguments.INDEXES,
        "cache": [*arguments.CACHE, arguments.REFRESH],
    },
    common=["--requirement", "--output", "--check", "--upgrade", "--upgrade-package", "--python", "--gpu", "--build"],
    examples=["wheelfit lock mmcv-full", "wheelfit lock mmdet --python-version 3.10 --gpu A100"],
)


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
        prove=not given.no_check,
        timeout=given.check_timeout,
        test=given.test,
        retarget=given.retarget,
        build=given.build,
        jobs=given.jobs,
        ignore=given.ignore,
        observer=terminal,
    )
    if report.ok and terminal.chatty:
        for lock in report.extra["locks"]:
            terminal.close()  # prints the previous lock's conclusion
            terminal.conclusion = (tables.lock(terminal, lock), "bold green")
            _show_proof(terminal, lock)
    return report


def _show_proof(terminal: Terminal, lock: Mapping[str, Any]) -> None:
    if lock.get("proof") == "skipped":
        terminal.line(("Nothing was run, as --no-check asked.", "dim"))
    if lock.get("proof") == "passed":
        results = [_result(row) for row in lock["checks"]]
        tables.checks(terminal, results)
        terminal.paragraph((f"In a scratch environment, {tables.proof(results)}.", "green"))


def _result(row: dict[str, Any]) -> CheckResult:
    return CheckResult(**{**row, "status": Status(row["status"]), "kind": StepKind(row["kind"])})
