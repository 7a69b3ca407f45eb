"""``wheelfit export``."""

from __future__ import annotations

from argparse import Namespace
from pathlib import Path

from wheelfit.cli import arguments
from wheelfit.cli.terminal import Terminal
from wheelfit.report import Report


def configure(parser: arguments.Parser) -> None:
    parser.usage = "%(prog)s [options] requirements|dockerfile|uv [FILE|TARGET]"
    parser.add_argument(
        "form", choices=["requirements", "dockerfile", "uv"], help="for pip, a Dockerfile or pyproject.toml"
    )
    add = parser.add_argument
    add("file", nargs="?", type=Path, metavar="FILE|TARGET", help="default: pylock.toml, or the project's one target")
    add("--dir", metavar="DIR", help="dockerfile: the folder for the step's program and data (default: docker)")
    add("--write", action="store_true", help="uv: merge the tables into pyproject.toml")
    arguments.target_options(parser, describe=False, hardware=False)
    arguments.source_options(parser, indexes=False)


def run(given: Namespace, terminal: Terminal) -> Report:
    from wheelfit.api.export import export_lock

    report = export_lock(
        given.form, given.file or "pylock.toml", arguments.options(given), folder=given.dir, write=given.write
    )
    if report.ok and given.write:
        terminal.conclusion = ("Updated pyproject.toml. uv sync now installs the locked files.", "bold green")
    elif report.ok and not terminal.as_json:
        terminal.plain(report.extra["text"].removesuffix("\n"))
    return report
