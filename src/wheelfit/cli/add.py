"""``wheelfit add``."""

from __future__ import annotations

from argparse import Namespace

from wheelfit.cli import arguments, edit_common
from wheelfit.cli.parser import Argument, Syntax
from wheelfit.cli.terminal import Terminal
from wheelfit.report import Report

SYNTAX = Syntax(
    usage="[options] REQUIREMENT...",
    groups={
        "what to add": [
            arguments.REQUIREMENTS.with_help("as in pyproject.toml: mmcv, 'mmdet<3'"),
            Argument("--extra", metavar="NAME", help="add to this extra, and lock it too"),
            Argument("--group", metavar="NAME", help="add to this dependency group, and lock it too"),
        ],
        **edit_common.OPTIONS,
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

    return edit_common.run(given, terminal, add_requirements)
