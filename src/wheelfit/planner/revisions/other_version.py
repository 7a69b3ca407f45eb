"""When no plan is found: offer the nearest versions for the pins at fault. A range is never widened."""

from __future__ import annotations

from wheelfit.catalog.model import Catalog
from wheelfit.catalog.requirements import TORCH, Requirement
from wheelfit.findings import errors
from wheelfit.planner.revisions.base import Reviser
from wheelfit.planner.revisions.search import MAX_PREFLIGHTS, Proposal, Requirements, Search, without_pins

_MAX_CHANGED_PINS = 40
_MAX_TORCHES = 12


class OtherVersion(Reviser):
    def alternative(self, search: Search) -> Proposal | None:
        reqs = search.problem.requirements
        for _ in range(_MAX_CHANGED_PINS):
            loosened = _loosened(reqs, search)
            if loosened == reqs:
                return None
            reqs = loosened
            search.preflights_left = MAX_PREFLIGHTS
            if proposal := search.in_place("version", search.finder, reqs, _MAX_TORCHES):
                return proposal
        return None


def _loosened(reqs: Requirements, search: Search) -> Requirements:
    """Return the requirements, one step nearer to some that can be met."""
    catalog = search.problem.catalog
    at_fault = [fault.package for fault in errors(search.last.findings)] + [req.parent for req in search.last.unmet]
    at_fault += [req.name for req in search.last.involved]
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
