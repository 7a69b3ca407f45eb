"""``wheelfit remove``."""

from __future__ import annotations

from argparse import Namespace

from wheelfit.cli import edit_common
from wheelfit.cli.parser import Argument, Syntax
from wheelfit.cli.terminal import Terminal
from wheelfit.report import Report

SYNTAX = Syntax(
    usage="[options] PACKAGE...",
    groups={
        "what to remove": [
            Argument("requirements", nargs="*", metavar="PACKAGE", help="a package that pyproject.toml lists"),
            Argument("--extra", metavar="NAME", help="remove from this extra"),
            Argument("--group", metavar="NAME", help="remove from this dependency group"),
        ],
        **edit_common.OPTIONS,
    },
    common=["--extra", "--group", "--python", "--venv", "--dry-run"],
    examples=["wheelfit remove torch-scatter", "wheelfit remove pytest --group dev"],
)


def run(given: Namespace, terminal: Terminal) -> Report:
    from wheelfit.api.remove import remove_requirements

    return edit_common.run(given, terminal, remove_requirements)
