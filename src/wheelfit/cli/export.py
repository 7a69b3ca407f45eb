"""``wheelfit export``."""

from __future__ import annotations

from argparse import Namespace
from pathlib import Path

from wheelfit.cli import arguments
from wheelfit.cli.parser import Argument, Syntax, flag
from wheelfit.cli.sections import SELECTION
from wheelfit.cli.terminal import Terminal
from wheelfit.report import Report

SYNTAX = Syntax(
    usage="[options] requirements|dockerfile|uv [FILE|TARGET]",
    groups={
        "what to export": [
            Argument(
                "form", choices=["requirements", "dockerfile", "uv"], help="for pip, a Dockerfile or pyproject.toml"
            ),
            Argument(
                "file",
                nargs="?",
                type=Path,
                metavar="FILE|TARGET",
                help="default: pylock.toml, or the project's one target",
            ),
            *SELECTION,
            arguments.PYTHON.with_help("for another tool's lock: the Python to choose files for"),
            arguments.CATALOG,
        ],
        "only with dockerfile": [
            Argument("--dir", metavar="DIR", help="dockerfile: where its files go (default: docker)"),
            arguments.MIRROR.with_help("dockerfile: have the build read from this mirror"),
        ],
        "only with uv": [flag("--write", help="uv: merge the tables into pyproject.toml")],
    },
    common=["--group", "--no-group", "--extra", "--dir", "--mirror", "--write"],
    examples=["wheelfit export requirements > requirements.txt", "wheelfit export dockerfile >> Dockerfile"],
)


def run(given: Namespace, terminal: Terminal) -> Report:
    from wheelfit.api.export import export_lock

    report = export_lock(
        given.form,
        given.file or "pylock.toml",
        arguments.options(given),
        folder=given.dir,
        write=given.write,
        no_extras=given.no_extras,
        no_groups=given.no_groups,
    )
    if report.ok and given.write:
        terminal.conclusion = ("Updated pyproject.toml. uv sync now installs the locked files.", "bold green")
    elif report.ok and not terminal.as_json:
        terminal.plain(report.extra["text"].removesuffix("\n"))
        if given.form == "dockerfile":
            terminal.message(f"Wrote the step's files into the folder {given.dir or 'docker'}. Commit it.")
    return report
