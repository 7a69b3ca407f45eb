"""``wheelfit add``."""

from __future__ import annotations

from argparse import Namespace
from functools import partial

from wheelfit.cli import arguments, install_common
from wheelfit.cli.parser import Argument, Syntax
from wheelfit.cli.terminal import Terminal
from wheelfit.report import Report
from wheelfit.text import listed

SYNTAX = Syntax(
    usage="[options] REQUIREMENT...",
    groups={
        "what to add": [
            arguments.REQUIREMENTS.with_help("as in pyproject.toml: mmcv, 'mmdet<3'"),
            Argument("--extra", metavar="NAME", help="add to this extra, and lock it too"),
            Argument("--group", metavar="NAME", help="add to this dependency group, and lock it too"),
        ],
        "environment": arguments.ENVIRONMENT,
        "versions": [arguments.CHANGE_TORCH, arguments.TORCH_BACKEND, *arguments.VERSIONS],
        "other machines' GPUs": arguments.HARDWARE,
        "when no official wheel fits": [
            arguments.BUILD,
            arguments.JOBS,
            *arguments.COMMUNITY,
            arguments.PATCH,
            *arguments.SDISTS,
        ],
        "safeguards": arguments.SAFEGUARDS,
        "indexes": arguments.INDEXES,
        "cache": [*arguments.CACHE, arguments.REFRESH, arguments.LINK_MODE, *arguments.BYTECODE],
    },
    common=[
        "--extra",
        "--group",
        "--python",
        "--venv",
        "--gpu",
        "--change-torch",
        "--torch-backend",
        "--build",
        "--dry-run",
    ],
    examples=["wheelfit add torch-scatter", "wheelfit add pytest --group dev"],
)


def run(given: Namespace, terminal: Terminal) -> Report:
    from wheelfit.api.add import add_requirements

    options = arguments.options(given)
    job = partial(
        add_requirements,
        given.requirements,
        options,
        extra=given.extra,
        group=given.group,
        torch_backend=given.torch_backend,
        build=given.build,
        jobs=given.jobs,
    )
    report = install_common.run(given, terminal, job)
    if locks := report.extra.get("locks"):
        paths = [lock["path"] for lock in locks]
        terminal.message(f"Updated {listed(['pyproject.toml', *paths])}.")
    return report
