"""``wheelfit install``."""

from __future__ import annotations

from argparse import Namespace
from functools import partial

from wheelfit.cli import arguments, install_common
from wheelfit.cli.terminal import Terminal
from wheelfit.report import Report


def configure(parser: arguments.Parser) -> None:
    arguments.requirement_arguments(parser, editable=True)
    add = parser.add_argument
    arguments.backend_option(parser)
    add("-y", "--yes", action="store_true", help="has no effect: wheelfit asks no questions")
    add("-U", "--upgrade", action="store_true", help="take the newest of the named packages")
    add("--force-reinstall", action="store_true", help="install the named packages anew")
    add("--no-deps", action="store_true", help="install only the named packages")
    add("--build", action="store_true", help="compile an extension of which no wheel fits")
    arguments.jobs_option(parser)
    install_common.configure(parser)
    arguments.target_options(parser, writes=True)
    arguments.source_options(parser)


def run(given: Namespace, terminal: Terminal) -> Report:
    from wheelfit.api.install import install_packages

    job = partial(
        install_packages,
        given.requirements,
        arguments.options(given),
        requirement_files=given.requirement,
        constraint_files=given.constraint,
        editables=given.editable,
        torch_backend=given.torch_backend,
        build=given.build,
        jobs=given.jobs,
        upgrade=given.upgrade,
        force_reinstall=given.force_reinstall,
        no_deps=given.no_deps,
    )
    return install_common.run(given, terminal, job)
