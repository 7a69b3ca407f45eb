"""When no plan is found: take the sibling for the target's CUDA, as cupy-cuda13x or jax[cuda13]."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

from wheelfit.catalog.requirements import Requirement
from wheelfit.findings import Cause, warning
from wheelfit.fit.variants import cuda_to_take, sibling_for
from wheelfit.planner.revisions.base import History, Reviser, Revision
from wheelfit.resolve.plan import Failure, Plan

_EXTRA_FOR_A_CUDA = re.compile(r"(.*cu(?:da)?-?)(1\d)(\D*)")


class Sibling(Reviser):
    def after_no_plan(self, history: History, failure: Failure) -> Iterator[Revision]:
        if failure.cause.is_environmental:
            return
        problem = history.problem
        reqs = tuple(_for_this_cuda(req, history) for req in problem.requirements)
        if reqs != problem.requirements:
            yield Revision(replace(problem, requirements=reqs), tentative=True)

    def explained(self, history: History, plan: Plan) -> Plan:
        if not history.revisions_by(self):
            return plan
        remarks = []
        for asked in history.asked.requirements:
            taken = _for_this_cuda(asked, history)
            if taken != asked:
                message = f"{taken.argv()[-1]} is taken in place of {asked.argv()[-1]}, as it is for this CUDA."
                remarks.append(warning(Cause.CUDA_RUNTIME_MISMATCH, message, taken.name))
        return replace(plan, findings=(*remarks, *plan.findings))


def _for_this_cuda(req: Requirement, history: History) -> Requirement:
    """Return a requirement with the name and the extras for the target's CUDA. One with a URL or a hash stays."""
    problem = history.problem
    if req.url or req.hashes:
        return req
    name = sibling_for(req.name, problem.target, problem.catalog) or req.name
    req = replace(req, name=name)
    return replace(req, extras=frozenset(_extra_for_this_cuda(extra, req, history) for extra in req.extras))


def _extra_for_this_cuda(extra: str, req: Requirement, history: History) -> str:
    """Return the extra that differs from this one only in its CUDA, if the package has one for the target."""
    asked = _EXTRA_FOR_A_CUDA.fullmatch(extra)
    if not asked:
        return extra
    by_cuda = {}
    for other in _extras_of(req, history):
        found = _EXTRA_FOR_A_CUDA.fullmatch(other)
        if found and (found[1], found[3]) == (asked[1], asked[3]):
            by_cuda[int(found[2])] = other
    cuda = cuda_to_take(int(asked[2]), by_cuda, history.problem.target)
    return by_cuda[cuda] if cuda else extra


def _extras_of(req: Requirement, history: History) -> list[str]:
    """Return the extras of the best wheel for a requirement."""
    for file in history.session.finder(history.problem.target).best_first(req.name, [req]):
        if file.is_wheel:
            return history.planner.sources.wheels.metadata(file).extras
    return []
