"""The nearest torch that can be used on this machine, where the authors' own cannot."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import islice

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from wheelfit.binary.model import Code
from wheelfit.build import nvcc
from wheelfit.catalog.requirements import TORCH, Leeway, Requirement
from wheelfit.catalog.torch_builds import Series, TorchBuilds
from wheelfit.findings import Cause, Finding, error_finding
from wheelfit.fit.gpu import runs_on
from wheelfit.planner.ease import bound_of
from wheelfit.planner.problem import Problem
from wheelfit.resolve.preferences import nearest_to
from wheelfit.target.model import Target, Torch, numbers
from wheelfit.text import listed

MAX_SERIES = 8


@dataclass(frozen=True)
class Move:
    version: Version
    pythons: SpecifierSet
    as_of: datetime | None
    """When that torch was the newest, for its neighbours."""

    def applied(self, problem: Problem) -> Problem:
        """Pin the new torch, free what is bound to the old one, and let every other pin give way if it must."""
        near, reqs = dict[str, Version](), []
        for req in problem.requirements:
            package = problem.catalog.package(req.name)
            if req.name == TORCH:
                req = replace(req, specifier=SpecifierSet(f"=={self.version}"))
            elif package.torch_for.rows or problem.catalog.torches.is_companion(req.name):
                req = replace(req, specifier=SpecifierSet())
            elif req.leeway in (Leeway.NONE, Leeway.SYSTEM) and not req.url:
                req = replace(req, leeway=Leeway.VERSION)
            near |= {req.name: version} if (version := bound_of(req)) else {}
            reqs += [] if problem.catalog.torches.is_companion(req.name) else [req]
        hints, policy = (
            replace(problem.hints, backend=None, device=None),
            problem.policy.preferring(nearest_to(near.items())),
        )
        backend = None if problem.backend == problem.hints.backend else problem.backend
        return replace(problem, requirements=tuple(reqs), hints=hints, policy=policy, backend=backend)


@dataclass(frozen=True)
class Usable:
    """Judges the series of torch, by the table, for a target's GPUs and for the nvcc that can be had."""

    target: Target
    table: TorchBuilds
    needs_nvcc: bool

    def moves(self, reqs: Sequence[Requirement]) -> Iterator[Move]:
        """Yield the nearest torches that can be used, if none that the requirements allow can."""
        series, theirs = self.table.series, self._allowed(reqs)
        if (self.target.driver.gpus or self.needs_nvcc) and theirs and not any(map(self._is_usable, theirs)):
            own = series.index(theirs[-1])
            nearest = sorted(series, key=lambda row: abs(series.index(row) - own))
            for other in islice(filter(self._is_usable, nearest), MAX_SERIES):
                span = self.table.time_of(Torch(other.versions[-1]))
                yield Move(other.versions[-1], other.pythons, span and span[1])

    def refusal(self, reqs: Sequence[Requirement]) -> Finding:
        """Say why the torch that the requirements allow cannot be used."""
        pin = max((req for req in reqs if req.specifier), key=lambda req: "==" in str(req.specifier))
        asks, cudas = f"{pin.by} asks for {pin}", [cuda for row in self._allowed(reqs) for cuda in self._running(row)]
        if not cudas:
            message = f"{asks}, and no build of that runs on {listed(self.target.driver.kinds)}."
            return error_finding(Cause.TORCH_ARCH_NOT_BUILT, message, TORCH)
        cuda = max(cudas, key=numbers)
        message = f"{asks}. Compiling for that takes nvcc {cuda}, which is not here and cannot be fetched."
        return error_finding(Cause.TOOLCHAIN_MISMATCH, message, TORCH, nvcc.how_to_get(cuda))

    def can_compile_for(self, cuda: str | None) -> bool:
        return not self.needs_nvcc or nvcc.can_be_had(cuda, self.target)

    def _allowed(self, reqs: Sequence[Requirement]) -> list[Series]:
        return [row for row in self.table.series if any(all(r.allows(v, True) for r in reqs) for v in row.versions)]

    def _is_usable(self, series: Series) -> bool:
        return any(map(self.can_compile_for, self._running(series)))

    def _running(self, series: Series) -> Iterator[str]:
        """Yield the CUDA of each build that has code for all the GPUs."""
        for torch in (Torch.of(series.versions[-1], build) for build in series.builds):
            codes = [Code(arch, "") for arch in self.table.cubins(torch, self.target)]
            if torch.cuda and all(any(runs_on(c, gpu, torch.cuda) for c in codes) for gpu in self.target.driver.kinds):
                yield torch.cuda
