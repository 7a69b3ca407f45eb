"""Resolving and installing build requirements, apart from the environment."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from wheelfit.catalog.requirements import Origin, Requirement, applies, parse_declared
from wheelfit.findings import WheelfitError
from wheelfit.index.files import DistFile
from wheelfit.index.finder import Finder
from wheelfit.index.wheels import Wheels
from wheelfit.install.stage import Layout
from wheelfit.resolve.candidates import Candidates
from wheelfit.resolve.plan import Failure
from wheelfit.resolve.policy import Policy
from wheelfit.resolve.solve import resolve
from wheelfit.target.model import LiveTarget
from wheelfit.util.owned import Owned
from wheelfit.util.tasks import in_parallel


def resolve_build_requirements(requirements: Sequence[str], finder: Finder, wheels: Wheels) -> list[DistFile]:
    """Return the files to install for the finder's Python. Nothing may count as installed there."""
    reqs = []
    for declared in filter(None, map(parse_declared, requirements)):
        if applies(declared, finder.target.markers):
            reqs.append(Requirement.of(declared, Origin.METADATA, "the build"))
    result = resolve(reqs, (), Candidates(finder, wheels, Policy()))
    if isinstance(result, Failure):
        raise WheelfitError(*result.findings)
    return result.files


def install_into(folder: Path, files: Sequence[DistFile], target: LiveTarget, wheels: Wheels) -> None:
    """Unpack files into a plain folder, for a build's import path."""
    from wheelfit.install.unpack import stage_wheel

    scheme = {"purelib": folder, "platlib": folder, "data": folder, "scripts": folder / "bin", "headers": folder / "h"}
    layout = Layout.of(scheme, target.environment.python, target.platform, target.machine)
    scratch = Owned(folders=[folder])
    for file, wheel in zip(files, in_parallel(wheels.local, files), strict=True):
        for staged in stage_wheel(wheel.path, wheel.filename, layout, folder / ".stage" / file.name, {}):
            os.makedirs(os.path.dirname(staged.destination), exist_ok=True)
            scratch.move(staged.source, staged.destination)
