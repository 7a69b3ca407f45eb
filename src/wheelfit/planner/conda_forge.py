"""Telling a user of conda's torch that conda-forge has the build that the vendor lacks."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any

from wheelfit.catalog.requirements import TORCH
from wheelfit.findings import Cause, Finding, errors, note
from wheelfit.install.owners import is_condas
from wheelfit.planner.problem import Problem
from wheelfit.target import conda
from wheelfit.target.model import Torch
from wheelfit.text import command


def conda_hints(problem: Problem, findings: Sequence[Finding]) -> Iterator[Finding]:
    """Ask conda-forge for each package of which no wheel fits, if this torch is conda's."""
    target, here = problem.target, problem.target.environment
    dist, torch = target.packages.get(TORCH), target.torch
    if not (here and dist and torch and is_condas(dist, here)):
        return
    for name in dict.fromkeys(finding.package or "" for finding in errors(findings)):
        if not (theirs := problem.catalog.package(name).conda) or (builds := conda.search(theirs)) is None:
            continue
        wanted = [req.specifier for req in (*problem.requirements, *problem.constraints) if req.name == name]
        for build in (build for build in builds if _is_for(build, target.python_minor, torch)):
            version = str(build.get("version"))
            if all(versions.contains(version) for versions in wanted):
                pins = f"{theirs}={version}", f"pytorch={torch.release}"
                fix = command(conda.program() or "conda", "install", "-p", here.prefix, "-c", "conda-forge", *pins)
                yield note(Cause.NO_PREBUILT_WHEEL, f"conda-forge has {name} {version} for its {torch}.", name, fix)
                break


def _is_for(build: dict[str, Any], python: str, torch: Torch) -> bool:
    needs = "\n".join(map(str, build.get("depends", ())))
    patterns = rf"^python_abi {re.escape(python)}\.", r"^pytorch >={}\.{}\b".format(*torch.minor)
    cuda = re.search(r"cuda(\d\d)", str(build.get("build")))
    same_device = (cuda and cuda[1]) == (torch.cuda and torch.cuda.partition(".")[0])
    return same_device and all(re.search(pattern, needs, re.MULTILINE) for pattern in patterns)
