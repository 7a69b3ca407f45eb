"""``wheelfit explain``."""

from __future__ import annotations

import os
import re
import sys
from argparse import Namespace

from wheelfit.cli import arguments
from wheelfit.cli.parser import Argument, Syntax
from wheelfit.cli.terminal import Terminal
from wheelfit.findings import Fix, bad_input
from wheelfit.report import Report
from wheelfit.util.files import read_ends

SYNTAX = Syntax(
    usage="[options] FILE|TEXT|-",
    groups={
        "what to explain": [
            Argument(
                "file",
                nargs="?",
                default="-",
                metavar="FILE|TEXT|-",
                help="a traceback, pip's log or collect_env's report (default: paste it)",
            ),
            arguments.CATALOG,
        ],
        "facts that the log lacks": [
            arguments.PYTHON.with_help("take the torch and GPUs from this environment (default: none)"),
            arguments.GPU.with_help("it ran on: 8.6, sm_86, 'RTX 3090'; repeatable"),
            arguments.DRIVER,
            arguments.TARGET,
            *arguments.DESCRIPTION,
        ],
    },
    common=["--python", "--torch", "--gpu", "--json"],
    examples=["wheelfit explain error.txt", "wheelfit explain - --torch 2.4.0+cu121 --gpu 'RTX 5090'"],
)


def run(given: Namespace, terminal: Terminal) -> Report:
    from wheelfit.api.explain import explain_log

    if given.file == "-" and sys.stdin.isatty():
        keys = "Ctrl-Z and Enter" if os.name == "nt" else "Ctrl-D"
        terminal.message(f"Paste the error, and end with {keys}.")
    log = os.fsencode(given.file) if _is_the_error_itself(given.file) else _read(given.file)
    report = explain_log(log, arguments.options(given))
    terminal.findings_are_results = report.status is not None
    if not report.findings:
        terminal.line(("unknown", "bold"), ": nothing in this text names a cause that wheelfit knows.")
        python = ("--python", given.python) if given.python else ()
        terminal.message(str(Fix.run("check", *python, text="To check the install itself, run this where it failed")))
    return report


def _is_the_error_itself(argument: str) -> bool:
    """Return whether an argument names no file, and reads like a message and not like a mistyped path."""
    if os.path.lexists(argument):
        return False
    is_a_sentence = len(argument.split()) > 3 and not re.search(r"[/\\]|\.\w+$", argument)
    return is_a_sentence or ": " in argument or "\n" in argument


def _read(name: str) -> bytes:
    """Return the start and the end of a file, or of the standard input for ``-``."""
    is_stdin = name == "-"
    try:
        source = sys.stdin.fileno() if is_stdin else name
        with open(source, "rb", closefd=not is_stdin) as file:
            return read_ends(file)
    except (OSError, ValueError) as error:
        fix = Fix.run("explain", "-", text="For text that is not in a file, paste it into")
        raise bad_input(f"{name[:200]} cannot be read: {getattr(error, 'strerror', error)}.", fix) from None
