"""When no plan is found: offer the nearest versions for the pins at fault. A range is never widened."""

from __future__ import annotations

from dataclasses import replace

from wheelfit.catalog.model import Catalog
from wheelfit.catalog.requirements import TORCH, Requirement
from wheelfit.findings import WRONG_BUILD, Cause, Finding, errors
from wheelfit.planner.planner import Planner
from wheelfit.planner.revisions.base import Reviser
from wheelfit.planner.revisions.search import MAX_PREFLIGHTS, Proposal, Requirements, Search, without_pins
from wheelfit.resolve.plan import Failure

_MAX_CHANGED_PINS = 40
_MAX_TORCHES = 12


class OtherVersion(Reviser):
    def alternative(self, search: Search) -> Proposal | None:
        reqs = search.problem.requirements
        if _only_its_binary_tells(search.faults[0], search.problem.catalog):
            return _planned_in_full(search)
        for _ in range(_MAX_CHANGED_PINS):
            loosened = _loosened(reqs, search)
            if loosened == reqs:
                return None
            reqs = loosened
            search.preflights_left = MAX_PREFLIGHTS
            if proposal := search.in_place("version", search.finder, reqs, _MAX_TORCHES):
                return proposal
        return None


def _only_its_binary_tells(fault: Finding, catalog: Catalog) -> bool:
    """Return whether a fault lies in a binary whose address says nothing of what it was built for."""
    name = fault.package or TORCH
    is_of_a_binary = fault.cause in (*WRONG_BUILD, Cause.DRIVER_TOO_OLD)
    return is_of_a_binary and name != TORCH and not catalog.package(name).compiled


def _planned_in_full(search: Search) -> Proposal | None:
    """Plan without the pin at fault. The release next to the pinned one mostly has the same fault."""
    problem = search.problem
    pinned = [req.name for req in problem.requirements if req.is_pin and req.name == search.faults[0].package]
    if not pinned:
        return None
    loosened = replace(problem, requirements=without_pins(problem.requirements, pinned))
    plan = Planner(search.sources).plan(loosened)
    if isinstance(plan, Failure):
        return None
    return Proposal(loosened, kind="version", chosen={step.name: step.candidate for step in plan.steps})


def _loosened(reqs: Requirements, search: Search) -> Requirements:
    """Return the requirements, one step nearer to some that can be met."""
    catalog = search.problem.catalog
    at_fault = [fault.package for fault in errors(search.last.findings)] + [req.parent for req in search.last.unmet]
    first = at_fault[0] or ""
    names = list(dict.fromkeys(req.name for req in reqs))
    rivals = _exclusive_variants(first, names, catalog)
    if len(rivals) > 1:
        return tuple(req for req in reqs if req.name not in rivals[1:])
    if search.would_break_a_dependent and first not in names:
        return *reqs, Requirement(first)  # once it is named, it may move too
    return without_pins(reqs, _pins_at_fault(reqs, at_fault, catalog))


def _exclusive_variants(name: str, among: list[str], catalog: Catalog) -> list[str]:
    """Return the variants of a package that cannot be installed together."""
    family = catalog.family(name)
    if not (family and family.exclusive):
        return []
    return [other for other in among if other in family.members]


def _pins_at_fault(reqs: Requirements, at_fault: list[str | None], catalog: Catalog) -> list[str]:
    """Return the first pinned package at fault. If there is none and one of the catalog's is, return all of those."""
    pinned = [req.name for req in reqs if req.is_pin and req.name != TORCH]
    for name in at_fault:
        if name and name in pinned:
            return [name]
    if not catalog.package(at_fault[0] or "").known:
        return []
    return [name for name in pinned if catalog.package(name).known]
