"""Resolving and installing build requirements, apart from the environment."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from wheelfit.build.sources import wheels_for
from wheelfit.catalog.requirements import Requirement, applies, parse_declared
from wheelfit.index.files import DistFile
from wheelfit.install.stage import Layout
from wheelfit.resolve.candidates import Candidates, Policy
from wheelfit.resolve.solve import resolve
from wheelfit.session.open import Session
from wheelfit.target.model import Target
from wheelfit.util.tasks import in_parallel


def resolve_build_requirements(requirements: Sequence[str], target: Target, session: Session) -> list[DistFile]:
    """For the target's Python, whatever it has installed."""
    empty = replace(target, counted=frozenset(), torch=None)
    session = replace(session, settings=replace(session.settings, pre=False))
    wheels_only = replace(session, settings=replace(session.settings, only_binary=(":all:",)))  # the tools of a tool
    reqs = [
        Requirement.of(r, "the build") for r in map(parse_declared, requirements) if r and applies(r, empty.markers)
    ]
    plan = resolve(reqs, (), Candidates(session.finder(empty), wheels_for(empty, wheels_only), Policy()), session.tasks)
    return [step.candidate.file for step in plan.steps if step.candidate.file]


def install_into(folder: Path, files: Sequence[DistFile], builder: Target, session: Session) -> None:
    """Into a plain folder, for a build's import path."""
    from wheelfit.install.unpack import stage_wheel

    assert builder.environment
    scheme = {"purelib": folder, "platlib": folder, "data": folder, "scripts": folder / "bin", "headers": folder / "h"}
    layout = Layout.of(scheme, builder.environment.python, builder.platform, builder.machine)
    wheels = in_parallel(wheels_for(builder, session).local, files)
    for file, wheel in zip(files, wheels, strict=True):
        for download in stage_wheel(wheel.path, wheel.filename, layout, folder / ".stage" / file.name, {}):
            os.makedirs(os.path.dirname(download.destination), exist_ok=True)
            os.replace(download.source, download.destination)
