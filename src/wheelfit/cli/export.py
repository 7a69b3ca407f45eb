"""``wheelfit export``."""

from __future__ import annotations

from argparse import Namespace

from wheelfit.cli import arguments
from wheelfit.cli.terminal import Terminal
from wheelfit.report import Report


def configure(parser: arguments.Parser) -> None:
    parser.usage = "%(prog)s [options] requirements|dockerfile|uv [FILE]"
    parser.add_argument(
        "form", choices=["requirements", "dockerfile", "uv"], help="for pip, a Dockerfile or pyproject.toml"
    )
    parser.add_argument("file", nargs="?", default="pylock.toml", metavar="FILE", help="default: pylock.toml")
    arguments.target_options(parser, describe=False, hardware=False)
    arguments.source_options(parser, indexes=False)


def run(given: Namespace, terminal: Terminal) -> Report:
    from wheelfit.api.export import export_lock

    report = export_lock(given.form, given.file, arguments.options(given))
    if report.ok and not terminal.as_json:
        terminal.plain(report.extra["text"].removesuffix("\n"))
    return report
