"""When no plan is found: take a community's build, a community's fork, or a patch."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from wheelfit.catalog.requirements import Requirement
from wheelfit.index.finder import Finder
from wheelfit.planner.problem import Problem
from wheelfit.planner.revisions.base import History, Reviser, Revision
from wheelfit.planner.revisions.search import Proposal, Requirements, Search
from wheelfit.resolve.plan import Failure

_MAX_TORCHES = 6


class CommunityBuild(Reviser):
    """Offers the request as it is: with a community's build, with a patch, or with both.

    There is nothing to retry. Once the user has allowed either, it counts from the first plan.
    """

    def alternative(self, search: Search) -> Proposal | None:
        own = search.finder
        for finder in _with_more_consent(search):
            kind = "community" if finder.patch == own.patch else "patch"
            proposal = search.in_place(kind, finder, search.problem.requirements, _MAX_TORCHES)
            if proposal and (proposal.community - own.trusted or kind == "patch"):
                return proposal
        return None


def _with_more_consent(search: Search) -> list[Finder]:
    """Return the finders that would see more of the packages at fault."""
    own = search.finder
    names = set()
    for name in (*(fault.package or "" for fault in search.faults), *search.preflight.wanted):
        names |= {name, *own.catalog.variants_of(name)}
    finders = []
    if any(_has_an_untrusted_source(name, own) for name in names):
        finders.append(own.trusting_all())
    if _may_need_a_patch(names, search):
        finders += [replace(finder, patch=True) for finder in (own, *finders)]
    return finders


def _has_an_untrusted_source(name: str, finder: Finder) -> bool:
    return finder.trusting_all().allowed(name) != finder.allowed(name)


def _may_need_a_patch(names: set[str], search: Search) -> bool:
    """Return whether an extension is at fault, and a package that asks for it has a patch to accept other versions."""
    catalog = search.problem.catalog
    if search.finder.patch or not any(catalog.package(name).compiled for name in names):
        return False
    asking = {req.name for req in search.problem.requirements} | {req.parent for req in search.last.unmet}
    return any(patch.package in asking and patch.needed_with for patch in catalog.patches)


class Fork(Reviser):
    """Takes a community's fork in place of each unpinned package that has one."""

    def after_no_plan(self, history: History, failure: Failure) -> Iterator[Revision]:
        problem = history.problem
        forks = _with_forks(problem)
        if history.session.trusted and not failure.cause.is_environmental and forks != problem.requirements:
            yield Revision(replace(problem, requirements=forks), tentative=True)

    def alternative(self, search: Search) -> Proposal | None:
        forks = _with_forks(search.problem)
        if forks == search.problem.requirements:
            return None
        proposal = search.in_place("community", search.finder.trusting_all(), forks, _MAX_TORCHES)
        if proposal and proposal.community - search.finder.trusted:
            return proposal
        return None


def _with_forks(problem: Problem) -> Requirements:
    def forked(req: Requirement) -> Requirement:
        if req.url or req.is_pin:
            return req
        return replace(req, name=problem.catalog.package(req.name).substitute or req.name)

    return tuple(map(forked, problem.requirements))
