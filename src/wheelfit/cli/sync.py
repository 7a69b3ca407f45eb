"""``wheelfit sync``."""

from __future__ import annotations

from argparse import Namespace
from functools import partial
from pathlib import Path

from wheelfit.cli import arguments, install_common
from wheelfit.cli.terminal import Terminal
from wheelfit.report import Report


def configure(parser: arguments.Parser) -> None:
    parser.usage = "%(prog)s [options] [FILE|TARGET]"
    add = parser.add_argument
    add(
        "file",
        nargs="?",
        type=Path,
        metavar="FILE|TARGET",
        help="default: pylock.toml, or the project's lock for this machine",
    )
    add("--locked", action="store_true", help="fail if the lock is stale")
    add("--exact", action="store_true", help="remove the packages that are not in the lock")
    install_common.configure(parser)
    arguments.target_options(parser, describe=False, writes=True)
    arguments.source_options(parser, indexes=False, downloads=True)


def run(given: Namespace, terminal: Terminal) -> Report:
    from wheelfit.api.sync import sync_lock

    return install_common.run(
        given,
        terminal,
        partial(
            sync_lock, given.file or "pylock.toml", arguments.options(given), locked=given.locked, exact=given.exact
        ),
    )
