"""``wheelfit setup``."""

from __future__ import annotations

from argparse import Namespace
from functools import partial

from wheelfit.cli import arguments, install_common
from wheelfit.cli.terminal import Terminal
from wheelfit.report import Report


def configure(parser: arguments.Parser) -> None:
    parser.usage = "%(prog)s [options] [DIR]"
    add = parser.add_argument
    add("folder", nargs="?", default=".", metavar="DIR", help="the repository (default: this folder)")
    add("--build", action="store_true", help="compile its extensions, and any of which no wheel fits")
    arguments.file_options(parser)
    arguments.backend_option(parser)
    add("-y", "--yes", action="store_true", help="has no effect: wheelfit asks no questions")
    add("-U", "--upgrade", action="store_true", help="take the newest of the named packages")
    add("--force-reinstall", action="store_true", help="install the named packages anew")
    arguments.jobs_option(parser)
    install_common.configure(parser)
    arguments.target_options(parser, describe=False, default=".venv in DIR")
    arguments.source_options(parser)


def run(given: Namespace, terminal: Terminal) -> Report:
    from wheelfit.api.setup import set_up_repository

    job = partial(
        set_up_repository,
        given.folder,
        arguments.options(given),
        requirement_files=given.requirement,
        constraint_files=given.constraint,
        torch_backend=given.torch_backend,
        build=given.build,
        jobs=given.jobs,
        upgrade=given.upgrade,
        force_reinstall=given.force_reinstall,
    )
    report = install_common.run(given, terminal, job)
    if "lock" in (steps := report.extra.get("setup", {})):
        terminal.next_steps = {"To use it": steps["activate"], "To lock it": steps["lock"]}
    return report
