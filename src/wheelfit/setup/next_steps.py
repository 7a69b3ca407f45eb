"""The commands that activate and lock an environment that has been set up."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from wheelfit.catalog.model import Catalog
from wheelfit.catalog.requirements import Softness
from wheelfit.command import Command
from wheelfit.report import Report
from wheelfit.request.read import Request
from wheelfit.setup.conda_packages import is_from_conda_forge
from wheelfit.setup.repository import RepositorySetup
from wheelfit.target.installed import Distribution
from wheelfit.target.model import Environment
from wheelfit.text import command, redact
from wheelfit.util.files import path_from


def activation(environment: Environment) -> str:
    if environment.kind == "conda":
        return command("conda", "activate", environment.prefix)
    if not environment.virtual:
        return command(environment.python)
    prefix = os.fspath(environment.prefix)
    if environment.prefix.is_relative_to(os.getcwd()):
        prefix = os.path.relpath(prefix)
    if os.name == "nt":
        return command(os.path.join(prefix, "Scripts", "activate"))
    return command("source", f"{prefix}/bin/activate")


def locking(setup: RepositorySetup, request: Request, report: Report) -> str:
    """Return the lock command. It overrides each requirement that the environment does not meet as written."""
    assert report.target and report.target.environment
    settings = setup.settings
    root = setup.survey.root
    installed = {name: dist for name, dist in report.target.packages.items() if not is_from_conda_forge(dist)}
    pins = [*_as_installed(request, report, installed), *_for_left_out(request, installed, settings.catalog)]
    options = replace(
        settings.options,
        overrides=[*settings.options.overrides, *dict.fromkeys(pins)],
        skip=[*settings.options.skip, *_root_if_left_out(setup, installed)],
        as_of=None,
        link_mode=None,
        compile_bytecode=None,
        user=False,
        python=path_from(".", report.target.environment.prefix),
    )
    lock = Command(
        "lock",
        options,
        arguments=report.extra.get("imported", ()),
        own_options=[] if os.path.samefile(root, ".") else ["-o", os.fspath(root / "pylock.toml")],
        requirement_files=[root, *settings.command.requirement_files],
        constraint_files=settings.command.constraint_files,
        build=settings.build or any(project.is_extension for project in setup.survey.projects),
    )
    return redact(command("wheelfit", *lock.argv()))


def _root_if_left_out(setup: RepositorySetup, installed: Mapping[str, Distribution]) -> list[Path]:
    root = setup.survey.root
    checkouts = {dist.checkout.resolve() for dist in installed.values() if dist.checkout}
    is_a_project = any(project.folder == root for project in setup.survey.projects)
    return [root] if is_a_project and setup.survey.runs_uninstalled and root.resolve() not in checkouts else []


def _as_installed(request: Request, report: Report, installed: Mapping[str, Distribution]) -> Iterator[str]:
    """Yield a pin for each package that is at another version than was asked for, or that a retry has added."""
    present = [req for req in request.requirements if req.name in installed]
    unmet = [req.name for req in present if not req.allows(installed[req.name].version, by_release=True)]
    for name in (*unmet, *report.extra.get("added", ())):
        if name in installed:
            yield f"{name}=={installed[name].version.public}"


def _for_left_out(request: Request, installed: Mapping[str, Distribution], catalog: Catalog) -> Iterator[str]:
    """Yield an override for each line that only ``setup`` leaves out, or takes by its name."""
    relaxed = [
        req for req in request.requirements if (req.softness is not Softness.NONE or req.is_hint) and not req.url
    ]
    absent = [req.name for req in relaxed if installed.keys().isdisjoint(catalog.variants_of(req.name))]
    for name in (*request.left_out, *absent):
        if name in installed and name in request.names:
            yield f"{name}=={installed[name].version.public}"
        else:
            yield f'{name}; sys_platform == "never"'
