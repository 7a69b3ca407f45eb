"""The nearest plan with a torch that runs on these GPUs, where the authors' own does not."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from wheelfit.binary.model import Code
from wheelfit.catalog.model import Catalog
from wheelfit.catalog.requirements import TORCH, Leeway, Requirement
from wheelfit.catalog.torch_builds import Series
from wheelfit.fit.gpu import runs_on
from wheelfit.planner.ease import bound_of
from wheelfit.planner.problem import Problem
from wheelfit.target.model import Target, Torch

MAX_SERIES = 8


@dataclass(frozen=True)
class Move:
    version: Version
    pythons: SpecifierSet
    as_of: datetime | None
    """When that torch was the newest, for its neighbours."""

    def applied(self, problem: Problem) -> Problem:
        """Pin the new torch, free what is bound to the old one, and let every other pin give way if it must."""
        near, reqs = dict(problem.policy.near), []
        for req in problem.requirements:
            package = problem.catalog.package(req.name)
            if req.name == TORCH:
                req = replace(req, specifier=SpecifierSet(f"=={self.version}"))
            elif package.torch_for.rows or problem.catalog.torches.is_companion(req.name):
                req = replace(req, specifier=SpecifierSet())
            elif req.leeway is Leeway.NONE and not req.url:
                req = replace(req, leeway=Leeway.VERSION)
            near |= {req.name: version} if (version := bound_of(req)) else {}
            reqs += [] if problem.catalog.torches.is_companion(req.name) else [req]
        hints, policy = replace(problem.hints, backend=None, device=None), replace(problem.policy, near=near)
        backend = None if problem.backend == problem.hints.backend else problem.backend
        return replace(problem, requirements=tuple(reqs), hints=hints, policy=policy, backend=backend)


def moves(reqs: Sequence[Requirement], target: Target, catalog: Catalog) -> Iterator[Move]:
    """Yield the next torches that have code for the GPUs, if none that the requirements allow has."""
    table, wanted = catalog.torches, [req for req in reqs if req.name == TORCH]

    def runs(series: Series) -> bool:
        torches = (Torch.of(series.versions[-1], build) for build in series.builds if build.startswith("cu"))
        return any(
            all(any(runs_on(Code(a, ""), gpu, torch.cuda) for a in table.cubins(torch, target)) for gpu in gpus)
            for torch in torches
        )

    gpus = target.driver.kinds
    theirs = [row for row in table.series if any(all(req.allows(v, True) for req in wanted) for v in row.versions)]
    if gpus and theirs and not any(map(runs, theirs)):
        own = table.series.index(theirs[-1])
        others = sorted(filter(runs, table.series), key=lambda row: abs(table.series.index(row) - own))
        for series in others[:MAX_SERIES]:
            span = table.time_of(Torch(series.versions[-1]))
            yield Move(series.versions[-1], series.pythons, span and span[1])
