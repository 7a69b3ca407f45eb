"""Which of a plan's packages are there only for some of the project's extras and groups."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from wheelfit.catalog.requirements import TORCH, Origin, Requirement
from wheelfit.catalog.sections import Section
from wheelfit.lock.model import Locked
from wheelfit.planner.problem import Problem
from wheelfit.resolve.plan import Plan

_Node = tuple[str, str]
"""A package and one of its extras; or, with no extra, the package itself."""


def with_sections(packages: Sequence[Locked], problem: Problem, plan: Plan) -> tuple[Locked, ...]:
    """Return the entries, each with the sections that need it. One that is always needed gets none."""
    graph = _Graph(problem, plan)
    locked = {package.name for package in packages}
    prerequisites = [(step.name, "") for step in plan.steps if step.name not in locked]
    always = graph.reached_from([*graph.roots[None], *prerequisites])
    by_section = {section: graph.reached_from(nodes) for section, nodes in graph.roots.items() if section}

    def sections_of(name: str) -> frozenset[Section]:
        if name in always:
            return frozenset()
        return frozenset(section for section, names in by_section.items() if name in names)

    return tuple(replace(package, sections=sections_of(package.name)) for package in packages)


class _Graph:
    def __init__(self, problem: Problem, plan: Plan) -> None:
        self.roots: defaultdict[Section | None, list[_Node]] = defaultdict(list)
        """What each section requires; and under None, what is required in any case."""
        self._edges: defaultdict[_Node, list[_Node]] = defaultdict(list)
        self._planned = {step.name for step in plan.steps}
        for step in plan.steps:
            stood_in_for = [req for req in problem.requirements if req.name in step.stands_in_for]
            for req in (*step.required, *stood_in_for):
                self._add(req, step.name)
        for binary in plan.binaries:
            if binary.bound_to_torch and binary.package:  # it may not declare that
                self._edges[binary.package, ""].append((TORCH, ""))

    def _add(self, req: Requirement, name: str) -> None:
        """Record a requirement that the package ``name`` meets."""
        nodes = [(name, extra) for extra in ("", *req.extras)]
        if req.parent in self._planned:
            self._edges[req.parent, req.of_extra] += nodes
            return
        for section in _whose(req):
            self.roots[section] += nodes

    def reached_from(self, roots: Iterable[_Node]) -> set[str]:
        """Return the packages that some nodes need, themselves included."""
        seen = set(roots)
        pending = list(seen)
        while pending:
            new = set(self._edges.get(pending.pop(), ())) - seen
            seen |= new
            pending += new
        return {name for name, _ in seen}


def _whose(req: Requirement) -> Iterator[Section | None]:
    """Yield the sections that have a requirement of the request, or None for the project itself."""
    if req.sections:
        yield from req.sections
    elif req.origin is not Origin.ENVIRONMENT:  # that only keeps in place what something else needs
        yield None
