"""When no plan is found: offer another torch, or another Python."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from itertools import product

from packaging.specifiers import SpecifierSet

from wheelfit.catalog.requirements import TORCH, Requirement, applies
from wheelfit.catalog.versions import within
from wheelfit.findings import Cause
from wheelfit.index.finder import Finder
from wheelfit.index.missing import not_for_this_system
from wheelfit.planner.problem import Problem
from wheelfit.planner.revisions.base import Reviser
from wheelfit.planner.revisions.search import (
    MAX_PREFLIGHTS,
    UNUSUAL_BUILDS,
    USUAL_BUILDS,
    Proposal,
    Requirements,
    Search,
    without_pins,
)
from wheelfit.resolve.dependencies import Dependencies
from wheelfit.target.describe import markers_for
from wheelfit.target.model import Target

_PYTHONS = range(6, 15)


class OtherTorch(Reviser):
    def alternative(self, search: Search) -> Proposal | None:
        problem = search.problem
        if problem.not_rebuildable and problem.target.torch:
            return None
        if not problem.catalog.package(search.faults[0].package or "").known:
            return None
        finders = [search.finder]
        if search.finder.trusting_all().allowed(TORCH) != search.finder.allowed(TORCH):  # a community builds torch
            finders.append(search.finder.trusting_all())
        requests = dict.fromkeys([without_pins(problem.requirements, [TORCH]), _without_torch_pins(problem)])
        for finder, reqs in product(finders, requests):
            if proposal := search.on_another_torch("torch", finder, reqs, USUAL_BUILDS + UNUSUAL_BUILDS):
                search.found_another_torch = True
                return proposal
        return None


class OtherPython(Reviser):
    """Offers another Python: with the request as it is if possible, and with this torch if there is one."""

    def alternative(self, search: Search) -> Proposal | None:
        if search.faults[0].cause is Cause.SYSTEM_LIB:
            return None  # it would lack the same library
        if search.would_break_a_dependent:
            return None  # any new environment would do, whatever its Python
        if _is_for_other_systems(search):
            return None
        finders = _other_pythons(search.finder)
        if _is_a_conflict_of_common_releases(search):
            finders = [finder for finder in finders if _is_rid_of_any(search.last.involved, finder.target)]
        proposal = _with_the_same_torch(search, finders) or _with_any_torch(search, finders)
        if proposal and _lacks_a_named_extra(proposal, search):
            return None
        return proposal


def _lacks_a_named_extra(proposal: Proposal, search: Search) -> bool:
    """Return whether a chosen release lacks an extra. An old Python's last release may be from before it."""
    finder = replace(search.finder, target=proposal.problem.target)
    dependencies = Dependencies(finder, search.wheels, replace(search.problem.policy, metadata_only=True))
    for req in search.problem.requirements:
        chosen = proposal.chosen.get(req.name)
        if chosen and any(dependencies.lacks_extra(chosen, extra) for extra in req.extras):
            return True
    return False


def _is_for_other_systems(search: Search) -> bool:
    """Return whether a plain package is at fault that has no wheel for this operating system, on any Python."""
    fault = search.faults[0]
    name = fault.package
    if fault.cause is not Cause.NO_PREBUILT_WHEEL or not name or search.problem.catalog.package(name).compiled:
        return False
    return name != TORCH and not_for_this_system(name, [Requirement(name)], search.finder) is not None


def _is_rid_of_any(reqs: Iterable[Requirement], target: Target) -> bool:
    """Return whether a target's markers turn one of these requirements off."""
    return any(req.source and not applies(req.source, target.markers, req.of_extra) for req in reqs)


def _is_a_conflict_of_common_releases(search: Search) -> bool:
    """Return whether plain packages conflict, and another Python has no release of them that this one lacks."""
    involved = search.last.involved
    if search.faults[0].cause is not Cause.CONFLICT or not involved:
        return False
    if any(req.url or req.name == TORCH or req.parent == TORCH for req in involved):
        return False
    names = {req.name for req in involved}
    if any(search.problem.catalog.package(name).known for name in names):
        return False
    return not any(_has_more_elsewhere([req for req in involved if req.name == name], search.finder) for name in names)


def _has_more_elsewhere(reqs: list[Requirement], finder: Finder) -> bool:
    """Return whether a package has a wheel only for other targets, which the request and some dependent allow."""
    asked = [req for req in reqs if not req.parent]
    dependents = {req.specifier for req in reqs if req.parent} or {SpecifierSet()}
    files = finder.file_list(reqs[0].name, asked)
    wheels = (file for file in files.published if file.is_wheel and file.link.yanked is None)
    elsewhere = {file.version for file in wheels} - {file.version for file in files.usable if file.is_wheel}
    allowed = (each for each in elsewhere if not each.is_prerelease and all(req.allows(each) for req in asked))
    return any(within(version, versions) for version in allowed for versions in dependents)


def _other_pythons(finder: Finder) -> list[Finder]:
    """Return a finder for each other Python, nearest first."""
    own = finder.target.python_release[1]
    finders = []
    for minor in sorted(set(_PYTHONS) - {own}, key=lambda minor: (abs(minor - own), -minor)):
        markers = markers_for(f"3.{minor}", finder.target.platform, finder.target.machine)
        target = replace(finder.target.described(), python=f"3.{minor}", markers=markers, free_threaded=False)
        finders.append(replace(finder, target=target))
    return finders


def _with_the_same_torch(search: Search, finders: list[Finder]) -> Proposal | None:
    if search.kept_torch is None:
        return None
    reqs = search.problem.requirements
    same = [Requirement.pin(TORCH, search.kept_torch.release)]
    for finder in finders:
        proposal = search.resolve("python", finder, reqs)
        if proposal and TORCH in proposal.chosen:  # the new environment needs that torch too
            proposal = search.on_another_torch("python", finder, reqs, 1, same)
        if proposal:
            return proposal
    return None


def _with_any_torch(search: Search, finders: list[Finder]) -> Proposal | None:
    problem = search.problem
    requests = [problem.requirements]
    if not search.found_another_torch:
        requests.append(_without_torch_pins(problem))
    elif not any(req.is_pin for req in problem.on_torch):
        return None
    for reqs in dict.fromkeys(requests):
        for finder in finders:
            search.preflights_left = MAX_PREFLIGHTS // 2
            if proposal := search.with_any_torch("python", finder.on(None), reqs, USUAL_BUILDS):
                return proposal
    return None


def _without_torch_pins(problem: Problem) -> Requirements:
    """Return the requirements with torch unpinned, and each package whose releases go with those of torch."""
    bound = [req.name for req in problem.requirements if problem.catalog.package(req.name).torch_for.rows]
    return without_pins(problem.requirements, [TORCH, *bound])
