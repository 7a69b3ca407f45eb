"""What ``add`` and ``remove`` share: the options for locking and syncing, and running the job."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Callable, Sequence
from functools import partial

from wheelfit.cli import arguments, install_common
from wheelfit.cli.parser import Argument, flag
from wheelfit.cli.terminal import Terminal
from wheelfit.report import Report
from wheelfit.text import listed

NO_INSTALL_PROJECT = flag("--no-install-project", help="leave out the project itself")
OPTIONS: dict[str, Sequence[Argument]] = {
    "environment": [*arguments.ENVIRONMENT, NO_INSTALL_PROJECT],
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
}


def run(given: Namespace, terminal: Terminal, edit: Callable[..., Report]) -> Report:
    job = partial(
        edit,
        given.requirements,
        arguments.options(given),
        extra=given.extra,
        group=given.group,
        install_project=not given.no_install_project,
        torch_backend=given.torch_backend,
        build=given.build,
        jobs=given.jobs,
    )
    report = install_common.run(given, terminal, job)
    if locks := report.extra.get("locks"):
        paths = [lock["path"] for lock in locks if lock["written"]]
        terminal.message(f"Updated {listed(['pyproject.toml', *paths])}.")
    return report
