"""Planning a lock. An installed torch or extension is locked as a file if an index has that very build."""

from __future__ import annotations

from dataclasses import dataclass, replace

from wheelfit.catalog.requirements import TORCH, Requirement
from wheelfit.index.files import DistFile
from wheelfit.install.owners import is_condas
from wheelfit.lock.problem import is_elsewhere, requires_torch
from wheelfit.lock.spec import LockSpec
from wheelfit.planner.planner import Planner
from wheelfit.planner.problem import Problem
from wheelfit.planner.torch_options import TorchOptions
from wheelfit.resolve.model import Candidate
from wheelfit.resolve.plan import Action, Failure, Plan
from wheelfit.target.installed import Distribution
from wheelfit.target.model import Torch


@dataclass(frozen=True)
class LockPlanner(Planner):
    spec: LockSpec

    def plan(self, problem: Problem) -> Plan | Failure:
        """Plan; and again without the installed packages that an index has, or what only a dropped package needed."""
        looked_up = {TORCH} if requires_torch(self.spec) and is_elsewhere(self.spec) else set()
        while isinstance(plan := super().plan(problem), Plan):
            again = self._with_published(problem, plan, looked_up) or _without_leftovers(problem, plan)
            if again is None:
                break
            problem = again
        return plan

    def _with_published(self, problem: Problem, plan: Plan, looked_up: set[str]) -> Problem | None:
        """Return the problem in which the kept packages that an index has are not installed. None if there is none."""
        torch = problem.target.torch
        if torch is None:
            return None
        kept = [step.candidate for step in plan.steps if step.action is Action.KEEP and step.name not in looked_up]
        looked_up.update(candidate.name for candidate in kept)
        found = {candidate.name: self._published(candidate, torch) for candidate in kept}
        published = {name for name in found if found[name]}
        if not published:
            return None
        target = replace(self.spec.target.counting(problem.target.packages.keys() - published), torch=torch)
        return replace(problem, target=target, published_torch=found.get(TORCH) or problem.published_torch)

    def _published(self, candidate: Candidate, torch: Torch) -> DistFile | None:
        """Return the file of this very build, if an index has it."""
        if candidate.installed is None:
            return self._file_of_described(torch)
        return self._file_of_installed(candidate.installed)

    def _file_of_described(self, torch: Torch) -> DistFile | None:
        finder = self.sources.session.finder(self.spec.target)
        options = TorchOptions(finder, self.sources.wheels, [Requirement.pin(TORCH, torch.version)])
        for option in options.all:
            if option.torch.build == torch.build and torch.cxx11_abi in (None, option.torch.cxx11_abi):
                return options.file(option)
        return None

    def _file_of_installed(self, dist: Distribution) -> DistFile | None:
        here = self.spec.target.environment
        if dist.checkout or not dist.record or (here and is_condas(dist, here)):
            return None
        finder = self.sources.session.finder(self.spec.target)
        for file in finder.matching(dist.name, [Requirement.pin(dist.name, dist.version)]):
            if file.is_wheel and self.sources.wheels.is_installed(file, dist):
                return file
        return None


def _without_leftovers(problem: Problem, plan: Plan) -> Problem | None:
    """Return the problem without the undeclared requirements of packages that are gone. None if it has none."""
    planned = {step.name for step in plan.steps}
    leftovers = [req for req in problem.undeclared if req.parent not in planned]
    if not leftovers:
        return None
    return replace(problem, requirements=tuple(req for req in problem.requirements if req not in leftovers))
