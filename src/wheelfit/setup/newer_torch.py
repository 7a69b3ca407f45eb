"""The nearest torch that can be used on this machine, where the authors' own cannot."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import islice

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from wheelfit.build import nvcc
from wheelfit.catalog.model import Catalog
from wheelfit.catalog.requirements import TORCH, Requirement, Softness
from wheelfit.catalog.torch_builds import Series, TorchBuilds
from wheelfit.catalog.versions import within
from wheelfit.findings import Cause, Finding, error_finding, errors
from wheelfit.fit.torch import judge_published
from wheelfit.planner.problem import Problem
from wheelfit.planner.revisions.relax_pins import highest_version, unpinned
from wheelfit.resolve.preferences import nearest_to
from wheelfit.setup.python import nearest
from wheelfit.target.model import Driver, Maker, Target, Torch, numbers
from wheelfit.text import listed

MAX_SERIES = 8


@dataclass(frozen=True)
class NewerTorch:
    version: Version
    pythons: SpecifierSet
    as_of: datetime | None
    """When it was the newest torch. The other packages are taken as of then."""

    def python_near(self, minor: str) -> str:
        """Return the nearest minor release of Python for which there is this torch."""
        return nearest(self.pythons, minor)[0]

    def revised(self, problem: Problem) -> Problem:
        """Return a problem with this torch pinned, what is bound to the old one unpinned, and every other pin soft."""
        catalog = problem.catalog
        reqs = [self._revised(req, catalog) for req in problem.requirements]
        if not problem.on_torch:
            reqs.append(Requirement.pin(TORCH, self.version))
        near = nearest_to((req.name, highest_version(req)) for req in reversed(reqs))
        loosened = frozenset(req.name for req in reqs if not req.url)
        # A pin that has won over the project's metadata would come back as an override.
        asked = {(req.name, req.by) for req in problem.requirements if req.by != "--override"}
        overrides = {
            name: theirs
            for name, theirs in problem.policy.overrides.items()
            if asked.isdisjoint((req.name, req.by) for req in theirs)
        }
        return replace(
            problem,
            requirements=tuple(req for req in reqs if not catalog.torches.is_companion(req.name)),
            hints=replace(problem.hints, backend=None, device=None),
            policy=replace(problem.policy.preferring(near), overrides=overrides, loosened=loosened),
            backend=None if problem.backend == problem.hints.backend else problem.backend,
        )

    def _revised(self, req: Requirement, catalog: Catalog) -> Requirement:
        if req.name == TORCH:
            return replace(req, specifier=SpecifierSet(f"=={self.version}"))
        if catalog.package(req.name).torch_for.rows or catalog.torches.is_companion(req.name):
            return unpinned(req)
        if req.softness in (Softness.NONE, Softness.SYSTEM) and not req.url:
            return replace(req, softness=Softness.VERSION)
        return req


@dataclass(frozen=True)
class UsableTorches:
    """Judges the series of torch, by the table, for a target's GPUs and for the nvcc that can be had."""

    target: Target
    table: TorchBuilds
    needs_nvcc: bool
    python: tuple[str, str] | None = None
    """The minor release of Python that the repository asks for, and where. An old one rules out the later torches."""

    def in_place_of(self, reqs: Sequence[Requirement]) -> Iterator[NewerTorch]:
        """Yield the nearest torches that can be used, if none that the requirements allow can."""
        if not (self.target.driver.required or self.needs_nvcc):
            return
        allowed = self._allowed(reqs)
        if not allowed or any(map(self._is_usable, allowed)):
            return
        series = self.table.series
        own = series.index(allowed[-1])
        by_distance = sorted(series, key=lambda row: abs(series.index(row) - own))
        for other in islice(filter(self._is_usable, by_distance), MAX_SERIES):
            span = self.table.time_of(Torch(other.versions[-1]))
            yield NewerTorch(other.versions[-1], other.pythons, span[1] if span else None)

    def refusal(self, reqs: Sequence[Requirement]) -> Finding:
        """Return why the torch that the requirements allow cannot be used."""
        asks = self._what_is_asked(reqs)
        torches: list[Torch] = []
        for series in self._allowed(reqs):
            torches += self._running(series)
        if not torches:
            message = f"{asks}, and no build of that runs on {listed(self.target.driver.kinds)}."
            return error_finding(Cause.TORCH_ARCH_NOT_BUILT, message, TORCH)
        cuda = max((torch.cuda or "" for torch in torches), key=numbers)
        message = f"{asks}. Compiling for that takes nvcc {cuda}, which is not here and cannot be fetched."
        return error_finding(Cause.TOOLCHAIN_MISMATCH, message, TORCH, nvcc.how_to_get(cuda))

    def _what_is_asked(self, reqs: Sequence[Requirement]) -> str:
        if self.python and any(map(self._is_usable, replace(self, python=None)._allowed(reqs))):
            minor, place = self.python
            return f"{place} asks for Python {minor}, whose last torch is {self._allowed(reqs)[-1].versions[-1]}"
        pin = max((req for req in reqs if req.specifier), key=lambda req: "==" in str(req.specifier))
        return f"{pin.by} asks for {pin}"

    def can_compile_for(self, cuda: str | None) -> bool:
        return not self.needs_nvcc or nvcc.can_be_had(cuda, self.target)

    def _allowed(self, reqs: Sequence[Requirement]) -> list[Series]:
        rows = [row for row in self.table.series if any(all(r.allows(v, True) for r in reqs) for v in row.versions)]
        return [row for row in rows if self.python and within(Version(self.python[0]), row.pythons)] or rows

    def _is_usable(self, series: Series) -> bool:
        return any(torch.rocm or self.can_compile_for(torch.cuda) for torch in self._running(series))

    def _running(self, series: Series) -> Iterator[Torch]:
        """Yield each build that has code for all the GPUs."""
        gpus = self.target.driver.required
        maker = gpus[0].maker if gpus else Maker.NVIDIA
        for build in self.table.builds_for(series, self.target):
            torch = Torch.of(series.versions[-1], build)
            target = replace(self.target, torch=torch, driver=Driver(gpus=gpus))
            if torch.maker is maker and not errors(judge_published(target, self.table)):
                yield torch
