"""``wheelfit install``."""

from __future__ import annotations

from argparse import Namespace
from functools import partial

from wheelfit.cli import arguments, install_common
from wheelfit.cli.parser import Syntax, flag
from wheelfit.cli.terminal import Terminal
from wheelfit.report import Report

SYNTAX = Syntax(
    usage="[options] REQUIREMENT...",
    groups={
        "what to install": [
            arguments.REQUIREMENTS,
            arguments.EDITABLE,
            *arguments.FILES,
            flag("--no-deps", help="install only the named packages"),
            flag("--python-headers", help="give an embedded Python on Windows the headers that Triton needs"),
        ],
        "environment": arguments.ENVIRONMENT,
        "versions": [
            arguments.UPGRADE,
            arguments.FORCE_REINSTALL,
            arguments.CHANGE_TORCH,
            arguments.TORCH_BACKEND,
            *arguments.VERSIONS,
        ],
        "other machines' GPUs": arguments.HARDWARE,
        "when no official wheel fits": [
            arguments.BUILD,
            arguments.JOBS,
            *arguments.COMMUNITY,
            arguments.PATCH,
            *arguments.SDISTS,
        ],
        "safeguards": [*arguments.SAFEGUARDS, arguments.YES],
        "indexes": arguments.INDEXES,
        "cache": [*arguments.CACHE, arguments.REFRESH, arguments.LINK_MODE, *arguments.BYTECODE],
        "a target that is not here (only with --dry-run)": arguments.DESCRIPTION,
    },
    common=[
        "--requirement",
        "--python",
        "--venv",
        "--upgrade",
        "--gpu",
        "--change-torch",
        "--torch-backend",
        "--build",
        "--community",
        "--dry-run",
    ],
    examples=["wheelfit install mmcv-full", "wheelfit install -r requirements.txt --venv .venv"],
)


def run(given: Namespace, terminal: Terminal) -> Report:
    from wheelfit.api.install import install_packages

    job = partial(
        install_packages,
        given.requirements,
        arguments.options(given),
        requirement_files=given.requirement,
        constraint_files=given.constraint,
        editables=given.editable,
        torch_backend=given.torch_backend,
        build=given.build,
        jobs=given.jobs,
        upgrade=given.upgrade,
        force_reinstall=given.force_reinstall,
        no_deps=given.no_deps,
        python_headers=given.python_headers,
    )
    return install_common.run(given, terminal, job)
