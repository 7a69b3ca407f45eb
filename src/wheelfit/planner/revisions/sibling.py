"""When no plan is found: take a package's sibling for the target's CUDA, as cupy-cuda13x for cupy-cuda12x."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from wheelfit.findings import Cause, warning
from wheelfit.fit.variants import sibling_for
from wheelfit.planner.problem import Problem
from wheelfit.planner.revisions.base import History, Reviser, Revision
from wheelfit.resolve.plan import Failure, Plan


class Sibling(Reviser):
    def after_no_plan(self, history: History, failure: Failure) -> Iterator[Revision]:
        problem = history.problem
        siblings = _siblings(problem)
        if siblings and not failure.cause.is_environmental:
            reqs = (replace(req, name=siblings.get(req.name, req.name)) for req in problem.requirements)
            yield Revision(replace(problem, requirements=tuple(reqs)), tentative=True)

    def explained(self, history: History, plan: Plan) -> Plan:
        if not history.revisions_by(self):
            return plan
        remarks = []
        for name, sibling in _siblings(history.asked).items():
            message = f"{sibling} is taken in place of {name}, as it is the build for this CUDA."
            remarks.append(warning(Cause.CUDA_RUNTIME_MISMATCH, message, sibling))
        return replace(plan, findings=(*remarks, *plan.findings))


def _siblings(problem: Problem) -> dict[str, str]:
    """Return the sibling of each requested package that has a better one. A URL or a hash means that very package."""
    fixed = {req.name for req in problem.requirements if req.url or req.hashes}
    names = (req.name for req in problem.requirements if req.name not in fixed)
    return {name: sibling for name in names if (sibling := sibling_for(name, problem.target, problem.catalog))}
