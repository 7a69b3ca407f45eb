"""From a problem to a plan. Planning changes no environment and compiles no extension.

One plan is a search in itself. ``choose_torch`` tries the installed torch and then others, and for each of them
``resolve`` backtracks. What is tried after a plan has failed is in ``revisions``.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from wheelfit.build.sources import Sources
from wheelfit.build.tree import has_cuda_sources
from wheelfit.catalog.requirements import TORCH, Origin, Requirement
from wheelfit.findings import WheelfitError
from wheelfit.index.files import SourceTree, is_wheel_url
from wheelfit.planner.choose_torch import with_best_torch
from wheelfit.planner.problem import Problem, keeps_torch, versions_in
from wheelfit.planner.torch_resolver import TorchResolver
from wheelfit.resolve.plan import Failure, Plan, Step
from wheelfit.resolve.policy import Policy
from wheelfit.text import listed


@dataclass(frozen=True)
class Planner:
    sources: Sources

    def plan(self, problem: Problem) -> Plan | Failure:
        names = [req.name for req in problem.requirements if req.name]
        self.sources.session.observer.step(f"Resolving {listed(names, 4)}")
        try:
            result = self._plan(problem)
        except WheelfitError as error:
            result = Failure(error.findings)
        if isinstance(result, Failure):
            return replace(result, findings=(*result.findings, *problem.hints.remarks(problem.target.torch, {})))
        remarks = problem.hints.remarks(result.target.torch, versions_in(result))
        return replace(result, findings=(*remarks, *result.findings))

    def with_names(self, problem: Problem) -> Problem:
        """Return a problem with the names of its folders and git URLs, which only their metadata tells."""
        named = (replace(req, name=req.name or self.sources.wheels.direct(req).name) for req in problem.requirements)
        reqs = tuple(named)
        folders = frozenset(req.name for req in reqs if (req.url or "").startswith("file:"))
        return replace(problem, requirements=reqs, policy=replace(problem.policy, folders=folders))

    def _plan(self, problem: Problem) -> Plan | Failure:
        if not self.sources.may_compile:
            return self._with_best_torch(problem)
        trees = self._trees(problem)
        if any(tree.to_compile and has_cuda_sources(tree.folder) for tree in trees):
            problem = replace(problem, needs_nvcc=True)
        if problem.torch_first or not all(tree.wheel for tree in trees):
            return self._with_torch_first(problem, trees)
        return self._with_builds(problem, self._with_best_torch(problem))

    def _resolver(self, problem: Problem) -> TorchResolver:
        return TorchResolver(self.with_names(problem), self.sources.session, self.sources.wheels)

    def _with_best_torch(self, problem: Problem) -> Plan | Failure:
        resolver = self._resolver(problem)
        result = with_best_torch(resolver)
        if isinstance(result, Failure):
            return replace(result, rejected=frozenset(resolver.rejected))
        return result

    def _trees(self, problem: Problem) -> list[SourceTree]:
        """Fetch the source code that a problem names, and that of the extensions which it takes from source."""
        trees = []
        for req in problem.requirements:
            if req.url and not is_wheel_url(req.url):
                trees.append(self.sources.tree(req.url, req.editable, req.name))
        for url in problem.from_source.values():
            trees.append(self.sources.extension_tree(url))
        return trees

    def _with_torch_first(self, problem: Problem, trees: Sequence[SourceTree]) -> Plan | Failure:
        """Choose the torch alone, and plan the rest for that one."""
        base = self.torch_alone(problem)
        if isinstance(base, Failure):
            return base
        sources = [
            Requirement(name, url=url, origin=Origin.ENVIRONMENT, by="--build")
            for name, url in problem.from_source.items()
        ]
        problem = replace(problem, constraints=(*problem.constraints, *sources))
        unread = {tree.url for tree in trees if not tree.wheel}
        if not unread:
            return self._with_builds(problem, self._resolver(problem).on(base.target.torch, base.new_torch))
        builds = tuple(tree for tree in trees if tree.to_compile)
        steps = self._steps_without(unread, problem, base)
        return replace(base, steps=steps, builds=builds, torch_files=tuple(base.files))

    def _steps_without(self, unread: set[str], problem: Problem, base: Plan) -> tuple[Step, ...]:
        """Plan all but the trees that do not say what they require until they are compiled."""
        if not unread.isdisjoint(req.url for req in problem.constraints):
            return ()
        rest = replace(problem, requirements=tuple(req for req in problem.requirements if req.url not in unread))
        plan = self._resolver(rest).on(base.target.torch, base.new_torch)
        if isinstance(plan, Failure):
            return ()
        return plan.steps

    def _with_builds(self, problem: Problem, plan: Plan | Failure) -> Plan | Failure:
        """Add to a plan its builds, and the files of the torch that they are compiled against."""
        if isinstance(plan, Failure):
            return plan
        builds = tuple(file.tree for file in plan.files if file.tree and file.to_compile)
        if not (builds and plan.new_torch):
            return replace(plan, builds=builds)
        base = self._resolver(_only_torch(problem)).on(plan.target.torch, plan.new_torch)
        if isinstance(base, Failure):
            return base
        return replace(plan, builds=builds, torch_files=tuple(base.files))

    def torch_alone(self, problem: Problem) -> Plan | Failure:
        """Return the plan for the torch that a problem's extensions would be compiled against."""
        if keeps_torch(problem.target.torch, problem.requirements, problem.backend):
            return Plan(problem.target, problem.policy, ())
        result = self._with_best_torch(_only_torch(problem))
        if isinstance(result, Failure):
            return result
        return replace(result, target=replace(problem.target, torch=result.target.torch))


def _torch_of_the_pins(problem: Problem) -> list[Requirement]:
    """Return a requirement on torch for each pinned package, such as torchvision, that was built for certain ones."""
    found = []
    for req in problem.requirements:
        if req.pinned_version and (torches := problem.catalog.package(req.name).built_for(req.pinned_version)):
            found.append(Requirement(TORCH, torches).undeclared("it was built for that", str(req)))
    return found


def _only_torch(problem: Problem) -> Problem:
    """Return the problem of finding a torch to compile against, in an empty environment."""
    return replace(
        problem,
        target=problem.target.counting(),
        requirements=tuple(problem.on_torch or _torch_of_the_pins(problem) or [Requirement(TORCH)]),
        constraints=tuple(req for req in problem.constraints if req.url not in problem.from_source.values()),
        policy=Policy(ignored=problem.policy.ignored),
        needs_nvcc=True,
    )
