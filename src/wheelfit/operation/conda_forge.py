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
    target = problem.target
    here = target.environment
    dist = target.packages.get(TORCH)
    if not (here and dist and target.torch and is_condas(dist, here)):
        return
    for name in dict.fromkeys(finding.package or "" for finding in errors(findings)):
        conda_name = problem.catalog.package(name).conda
        if conda_name and (version := _version_there(name, conda_name, problem, target.torch)):
            pins = f"{conda_name}={version}", f"pytorch={target.torch.release}"
            fix = command(conda.program() or "conda", "install", "-p", here.prefix, "-c", "conda-forge", *pins)
            yield note(Cause.NO_PREBUILT_WHEEL, f"conda-forge has {name} {version} for its {target.torch}.", name, fix)


def _version_there(name: str, conda_name: str, problem: Problem, torch: Torch) -> str | None:
    """Return the best version that conda-forge has for this Python and torch, and that the request allows."""
    wanted = [req.specifier for req in (*problem.requirements, *problem.constraints) if req.name == name]
    for build in conda.search(conda_name) or ():
        version = str(build.get("version"))
        if _is_for(build, problem.target.python_minor, torch) and all(each.contains(version) for each in wanted):
            return version
    return None


def _is_for(build: dict[str, Any], python: str, torch: Torch) -> bool:
    needs = "\n".join(map(str, build.get("depends", ())))
    patterns = rf"^python_abi {re.escape(python)}\.", r"^pytorch >={}\.{}\b".format(*torch.minor)
    cuda = re.search(r"cuda(\d\d)", str(build.get("build")))
    same_device = (cuda and cuda[1]) == (torch.cuda and torch.cuda.partition(".")[0])
    return same_device and all(re.search(pattern, needs, re.MULTILINE) for pattern in patterns)
