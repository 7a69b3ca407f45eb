"""``wheelfit sync``."""

from __future__ import annotations

from argparse import Namespace
from functools import partial
from pathlib import Path

from wheelfit.cli import arguments, install_common
from wheelfit.cli.edit_common import NO_INSTALL_PROJECT
from wheelfit.cli.parser import Argument, Syntax, flag
from wheelfit.cli.sections import SELECTION
from wheelfit.cli.terminal import Terminal
from wheelfit.report import Report

SYNTAX = Syntax(
    usage="[options] [FILE|TARGET]",
    groups={
        "what to install": [
            Argument(
                "file",
                nargs="?",
                type=Path,
                metavar="FILE|TARGET",
                help="default: pylock.toml, or the project's lock for this machine",
            ),
            *SELECTION,
            NO_INSTALL_PROJECT,
            flag("--locked", help="fail if the lock is stale"),
            flag("--exact", help="remove the packages that are not in the lock, or not chosen"),
            flag("--fix", help="if the proof fails, lock again with versions that pass"),
            arguments.CHANGE_TORCH.with_help("install the locked torch in place of another"),
        ],
        "environment": arguments.ENVIRONMENT,
        "other machines' GPUs": arguments.HARDWARE,
        "safeguards": arguments.SAFEGUARDS,
        "source code": [arguments.NO_BUILD_ISOLATION],
        "downloads": [arguments.MIRROR, arguments.TRUSTED_HOST, arguments.CATALOG],
        "cache": [*arguments.CACHE, arguments.LINK_MODE, *arguments.BYTECODE],
    },
    common=["--python", "--venv", "--group", "--no-group", "--extra", "--locked", "--exact", "--fix", "--dry-run"],
    examples=["wheelfit sync", "wheelfit sync server --no-group dev --venv .venv --require-gpu"],
)


def run(given: Namespace, terminal: Terminal) -> Report:
    from wheelfit.api.sync import sync_lock

    job = partial(
        sync_lock,
        given.file or "pylock.toml",
        arguments.options(given),
        locked=given.locked,
        exact=given.exact,
        fix=given.fix,
        no_extras=given.no_extras,
        no_groups=given.no_groups,
        install_project=not given.no_install_project,
    )
    return install_common.run(given, terminal, job)
