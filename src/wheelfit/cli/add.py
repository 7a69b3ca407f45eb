"""``wheelfit add``."""

from __future__ import annotations

from argparse import Namespace
from functools import partial

from wheelfit.cli import arguments, install_common
from wheelfit.cli.terminal import Terminal
from wheelfit.report import Report
from wheelfit.text import listed


def configure(parser: arguments.Parser) -> None:
    parser.usage = "%(prog)s [options] REQUIREMENT..."
    add = parser.add_argument
    add("requirements", nargs="*", metavar="REQUIREMENT", help="as in pyproject.toml: mmcv, 'mmdet<3'")
    add("--extra", metavar="NAME", help="add to this extra, and lock it too")
    add("--group", metavar="NAME", help="add to this dependency group, and lock it too")
    add("--build", action="store_true", help="compile an extension of which no wheel fits")
    install_common.configure(parser)
    arguments.target_options(parser, describe=False, hardware=False, writes=True)
    arguments.source_options(parser)


def run(given: Namespace, terminal: Terminal) -> Report:
    from wheelfit.api.add import add_requirements

    options = arguments.options(given)
    job = partial(
        add_requirements, given.requirements, options, extra=given.extra, group=given.group, build=given.build
    )
    report = install_common.run(given, terminal, job)
    if locks := report.extra.get("locks"):
        terminal.message(f"Updated {listed(['pyproject.toml', *(lock['path'] for lock in locks)])}.")
    return report
