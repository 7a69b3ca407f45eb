"""Resolving and installing build requirements, apart from the environment."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from wheelfit.build.sources import wheels_for
from wheelfit.catalog.requirements import Need, applies, parse_declared
from wheelfit.index.files import Release
from wheelfit.install.stage import Layout
from wheelfit.resolve.candidates import Candidates, Policy
from wheelfit.resolve.solve import resolve
from wheelfit.session.open import Services
from wheelfit.target.model import Target
from wheelfit.util.tasks import in_parallel


def resolve_tools(requirements: Sequence[str], target: Target, shared: Services) -> list[Release]:
    """For the target's Python, whatever it has installed."""
    empty = replace(target, counted=frozenset(), torch=None)
    services = replace(shared, settings=replace(shared.settings, pre=False))
    wheels_only = replace(shared, settings=replace(shared.settings, only_binary=(":all:",)))  # the tools of a tool
    needs = [Need.of(r, "the build") for r in map(parse_declared, requirements) if r and applies(r, empty.markers)]
    plan = resolve(
        needs, (), Candidates(services.finder(empty), wheels_for(empty, wheels_only), Policy()), services.tasks
    )
    return [step.candidate.release for step in plan.steps if step.candidate.release]


def install_into(folder: Path, releases: Sequence[Release], builder: Target, services: Services) -> None:
    """Into a plain folder, for a build's import path."""
    from wheelfit.install.unpack import stage_wheel

    assert builder.environment
    scheme = {"purelib": folder, "platlib": folder, "data": folder, "scripts": folder / "bin", "headers": folder / "h"}
    layout = Layout.of(scheme, builder.environment.python, builder.platform, builder.machine)
    wheels = in_parallel(wheels_for(builder, services).local, releases)
    for release, wheel in zip(releases, wheels, strict=True):
        for file in stage_wheel(wheel.path, wheel.filename, layout, folder / ".stage" / release.name, {}):
            os.makedirs(os.path.dirname(file.destination), exist_ok=True)
            os.replace(file.source, file.destination)
