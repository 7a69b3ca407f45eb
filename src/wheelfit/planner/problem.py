"""What the planner is asked."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from packaging.version import Version

from wheelfit.catalog.model import Catalog
from wheelfit.catalog.requirements import TORCH, Requirement, installed_requirements
from wheelfit.check.subjects import is_bound
from wheelfit.findings import Finding
from wheelfit.index.files import DistFile
from wheelfit.planner.preflight import OpenRequest
from wheelfit.request.hints import BuildHints, backend_for
from wheelfit.request.read import Request
from wheelfit.resolve.model import Candidate
from wheelfit.resolve.plan import Plan
from wheelfit.resolve.policy import Policy
from wheelfit.session.settings import Settings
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
    """The candidates that failed the proof, each with the torch that it ran on and its faults."""
    torch_first: bool = False
    """Whether the torch is chosen before the rest, because something may have to be compiled for it."""
    from_source: Mapping[str, str] = field(default_factory=dict)
    """By name, the URL of the source code of each extension of which no wheel fits."""
    dispensable: frozenset[str] = frozenset()
    """The packages to leave out if they have no wheel and do not build. The authors had them from conda, built."""

    @classmethod
    def of(cls, settings: Settings, target: Target, request: Request, hints: BuildHints) -> Problem:
        """Return the problem of installing what a command asks for."""
        command = settings.command
        policy = Policy(
            upgrade=command.upgrade,
            reinstall=command.force_reinstall,
            no_deps=command.no_deps,
            ignored=settings.ignored,
            require_gpu=command.require_gpu,
            overrides=request.overrides,
        )
        return cls(
            target,
            settings.catalog,
            tuple(request.requirements),
            tuple(request.constraints),
            policy,
            hints,
            command.change_torch,
            backend_for(settings.torch_backend, hints),
        )

    @property
    def on_torch(self) -> list[Requirement]:
        return [req for req in self.requirements if req.name == TORCH]

    @property
    def may_choose_torch(self) -> bool:
        if self.on_torch:
            return True
        if self.target.torch:
            return self.change_torch
        return not self.policy.no_deps

    @property
    def torch_stays(self) -> bool:
        """Whether the installed torch is sure to be kept."""
        return not self.change_torch and keeps_torch(self.target.torch, self.requirements, self.backend)

    def would_lose_the_gpu(self, torch: Torch) -> bool:
        """Return whether a CPU build would replace a GPU's unasked. On Windows, PyPI has only the CPU's."""
        installed = self.target.torch
        if self.target.platform != "windows" or self.backend or any(req.url for req in self.on_torch):
            return False
        return installed is not None and installed.maker is not None and torch.maker is None

    @property
    def undeclared(self) -> list[Requirement]:
        """The requirements on what a package was found to import without declaring it."""
        return [req for req in self.requirements if req.is_undeclared and req.parent]

    @cached_property
    def extensions(self) -> list[Distribution]:
        """The installed packages that were compiled for the installed torch. Finding them reads every library."""
        return [dist for dist in self.target.packages.values() if is_bound(dist, self.catalog)]

    @cached_property
    def not_rebuildable(self) -> list[Distribution]:
        """The installed extensions of which no index is known to have a build for another torch."""
        named = {req.name for req in self.requirements}
        return [dist for dist in self.extensions if dist.name not in named and not self._has_other_builds(dist)]

    def _has_other_builds(self, dist: Distribution) -> bool:
        if dist.checkout is not None:
            return False
        if self.catalog.package(dist.name).known:
            return True
        reqs = installed_requirements(dist, self.catalog, self.target)
        return any(req.name == TORCH and req.is_pin for req in reqs)

    def open_request(self, moving: bool = True) -> OpenRequest:
        """Return the request with its torch left open. If torch is ``moving``, the installed extensions move too."""
        bound = []
        if moving:
            bound = [dist.name for dist in self.extensions if dist not in self.not_rebuildable]
        return OpenRequest(self.requirements, self.constraints, self.policy, self.target.torch, tuple(bound))


def keeps_torch(torch: Torch | None, reqs: Iterable[Requirement], backend: str | None = None) -> bool:
    """Return whether ``torch`` meets the requirements on torch among ``reqs``, and is the build ``backend``."""
    if torch is None or backend not in (None, torch.device):
        return False
    return all(not req.url and req.allows(torch.version, by_release=True) for req in reqs if req.name == TORCH)


def versions_in(plan: Plan) -> dict[str, Version]:
    return {step.name: step.candidate.version for step in plan.steps}


def versions_after(plan: Plan) -> dict[str, Version]:
    """Return the versions in a plan, and those of the installed packages that are no part of it."""
    return {name: dist.version for name, dist in plan.target.packages.items()} | versions_in(plan)
