"""What the planner is asked."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from wheelfit.catalog.model import Catalog
from wheelfit.catalog.requirements import TORCH, Requirement, installed_requirements
from wheelfit.check.subjects import is_bound
from wheelfit.findings import Finding
from wheelfit.index.files import DistFile
from wheelfit.planner.preflight import OpenRequest
from wheelfit.request.hints import BuildHints
from wheelfit.resolve.candidates import Candidate
from wheelfit.resolve.policy import Policy
from wheelfit.target.installed import Distribution
from wheelfit.target.model import Target, Torch


@dataclass(frozen=True)
class Problem:
    target: Target
    catalog: Catalog
    requirements: tuple[Requirement, ...]
    constraints: tuple[Requirement, ...] = ()
    policy: Policy = field(default_factory=Policy)
    hints: BuildHints = field(default_factory=BuildHints)
    change_torch: bool = False
    backend: str | None = None
    """The build of torch that was asked for."""
    needs_nvcc: bool = False
    """Whether CUDA code is to be compiled against the torch."""
    published_torch: DistFile | None = None
    """The file of the target's own torch, where the plan must hold it."""
    rejected: tuple[tuple[Torch | None, Candidate, Sequence[Finding]], ...] = ()
    """The candidates that failed their check, each with the torch that it ran on and its faults."""

    @property
    def on_torch(self) -> list[Requirement]:
        return [req for req in self.requirements if req.name == TORCH]

    @property
    def may_choose_torch(self) -> bool:
        return bool(self.on_torch) or (self.change_torch if self.target.torch else not self.policy.no_deps)

    @cached_property
    def extensions(self) -> list[Distribution]:
        """The installed packages that were compiled for the installed torch. Finding them reads every library."""
        return [dist for dist in self.target.packages.values() if is_bound(dist, self.catalog)]

    @cached_property
    def not_rebuildable(self) -> list[Distribution]:
        """The installed extensions of which no index is known to have a build for another torch."""
        catalog, named = self.catalog, {req.name for req in self.requirements}

        def can_move(dist: Distribution) -> bool:
            pins = any(req.name == TORCH and req.is_pin for req in installed_requirements(dist, catalog, self.target))
            return dist.name in named or (dist.checkout is None and (catalog.package(dist.name).known or pins))

        return [dist for dist in self.extensions if not can_move(dist)]

    def open_request(self, moving: bool = True) -> OpenRequest:
        """Give the request with its torch left open. If torch is ``moving``, the installed extensions move too."""
        bound = [dist.name for dist in self.extensions if dist not in self.not_rebuildable] if moving else []
        return OpenRequest(self.requirements, self.constraints, self.policy, self.target.torch, tuple(bound))

    def with_forks(self) -> tuple[Requirement, ...]:
        """Give the requirements with a community's fork in place of each unpinned package that has one."""
        forks = (
            None if req.url or req.is_pin else self.catalog.package(req.name).substitute for req in self.requirements
        )
        return tuple(replace(req, name=fork or req.name) for req, fork in zip(self.requirements, forks, strict=True))


def keeps_torch(torch: Torch | None, reqs: Iterable[Requirement], backend: str | None = None) -> bool:
    """Tell whether ``torch`` meets the requirements on torch among ``reqs``, and is the build ``backend``."""
    if torch is None or backend not in (None, torch.device):
        return False
    return all(not req.url and req.allows(torch.version, by_release=True) for req in reqs if req.name == TORCH)
