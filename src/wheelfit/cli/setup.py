"""``wheelfit setup``."""

from __future__ import annotations

from argparse import Namespace
from functools import partial

from wheelfit.cli import arguments, install_common
from wheelfit.cli.parser import Argument, Syntax
from wheelfit.cli.terminal import Terminal
from wheelfit.report import Report

SYNTAX = Syntax(
    usage="[options] [DIR]",
    groups={
        "what to install": [
            Argument("folder", nargs="?", default=".", metavar="DIR", help="the repository (default: this folder)"),
            *arguments.FILES,
        ],
        "environment": [
            arguments.PYTHON.with_help("an environment, or a version such as 3.10 (default: .venv in DIR)"),
            arguments.VENV,
            arguments.BREAK_SYSTEM_PACKAGES,
        ],
        "versions": [
            arguments.UPGRADE,
            arguments.FORCE_REINSTALL,
            arguments.CHANGE_TORCH,
            arguments.TORCH_BACKEND,
            *arguments.VERSIONS,
        ],
        "other machines' GPUs": arguments.HARDWARE,
        "when no official wheel fits": [
            arguments.BUILD.with_help("compile its extensions, and any with no fitting wheel"),
            arguments.JOBS,
            *arguments.COMMUNITY,
            arguments.PATCH,
            *arguments.SDISTS,
        ],
        "safeguards": [*arguments.SAFEGUARDS, arguments.YES],
        "indexes": arguments.INDEXES,
        "cache": [*arguments.CACHE, arguments.REFRESH, arguments.LINK_MODE, *arguments.BYTECODE],
    },
    common=["--build", "--requirement", "--skip", "--python", "--gpu", "--change-torch", "--as-of", "--dry-run"],
    examples=["wheelfit setup --build", "wheelfit setup paper -r paper/requirements-gpu.txt --dry-run"],
)


def run(given: Namespace, terminal: Terminal) -> Report:
    from wheelfit.api.setup import set_up_repository

    job = partial(
        set_up_repository,
        given.folder,
        arguments.options(given),
        requirement_files=given.requirement,
        constraint_files=given.constraint,
        torch_backend=given.torch_backend,
        build=given.build,
        jobs=given.jobs,
        upgrade=given.upgrade,
        force_reinstall=given.force_reinstall,
    )
    report = install_common.run(given, terminal, job)
    steps = report.extra.get("setup", {})
    if "lock" in steps:
        terminal.next_steps = {"To use it": steps["activate"], "To lock it": steps["lock"]}
    if "start" in steps:
        terminal.next_steps = {"To start it": steps["start"]}
    return report
