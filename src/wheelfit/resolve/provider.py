"""wheelfit's candidates in the terms of resolvelib."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import Any

from packaging.version import InvalidVersion, Version
from resolvelib import AbstractProvider, BaseReporter, ResolutionImpossible, ResolutionTooDeep, Resolver
from resolvelib.structs import RequirementInformation

from wheelfit.catalog.requirements import TORCH, Requirement
from wheelfit.findings import Cause, errors, failure
from wheelfit.resolve.candidates import Candidate, Candidates
from wheelfit.resolve.variants import Variants

MAX_ROUNDS = 20_000
_LOOK_AHEAD = 6
_PATIENCE = 5  # dead ends or lagging releases of one package, before starting over with that package first
_FAMILY = "family of "


@dataclass(frozen=True, eq=False)
class Edge:
    """A requirement on a package, on one extra of it, or on the single seat of its family."""

    key: str
    req: Requirement
    exactly: Candidate | None = None
    impossible: bool = False


@dataclass(frozen=True)
class Node:
    key: str
    candidate: Candidate


@dataclass(frozen=True)
class Limits:
    """What narrows one resolution."""

    constraints: tuple[Requirement, ...] = ()
    held: Mapping[str, Candidate] = field(default_factory=dict)
    """Packages that may be nothing else, if they are needed at all."""
    depth: int | None = None
    """How far down its list of candidates a package may slide. With a limit, nothing new is built."""
    rounds: int | None = None
    """For a trial that only looks for something better: after so many steps it is a dead end."""


@dataclass(frozen=True)
class Solution:
    chosen: dict[str, Candidate]
    requirements: dict[str, list[Requirement]]
    """For each chosen package, who requires it."""


class DeadEnd(Exception):
    """No candidate meets all of these requirements."""

    def __init__(self, reqs: Sequence[Requirement], family: bool) -> None:
        super().__init__()
        self.requirements = reqs
        self.family = family


class _StartOver(Exception):
    """One package has been the dead end too often. It was reached too late."""

    def __init__(self, key: str) -> None:
        super().__init__(key)
        self.key = key


class Provider(AbstractProvider[Edge, Node, str]):
    def __init__(self, candidates: Candidates, variants: Variants, limits: Limits) -> None:
        self._candidates = candidates
        self._variants = variants
        self._tasks = candidates.finder.tasks
        self._limits = limits
        self._requirements: dict[str, list[Requirement]] = {}  # the latest that each package was looked up with
        self._edges: dict[Node, list[Edge]] = {}
        self._met_by: dict[Edge, Node] = {}
        self._tried: set[str] = set()
        self._troubled: set[str] = set()
        self._promoted: set[str] = set()
        self._order: dict[str, int] = {}

    def solve(self, roots: Sequence[Requirement]) -> Solution:
        self.look_ahead(roots)
        while True:
            try:
                return self._resolve(roots)
            except _StartOver as again:
                self._promoted.add(again.key)
                self._constrain_if_fixed(again.key)

    def _constrain_if_fixed(self, name: str) -> None:
        """Apply from the start the requirements of a package that cannot move, such as torch.

        Putting it first does not help while only other packages lead to it.
        """
        if fixed := self._candidates.fixed(name):
            reqs = self._followed(self._candidates.requirements_of(fixed))
            self._limits = replace(self._limits, constraints=(*self._limits.constraints, *reqs))

    def _resolve(self, roots: Sequence[Requirement]) -> Solution:
        reporter = _Reporter(self._promoted)
        try:
            result = Resolver(self, reporter).resolve(
                [e for req in roots for e in _edges(req)], self._limits.rounds or MAX_ROUNDS
            )
        except ResolutionImpossible as error:
            edges = reporter.best_explanation(list(error.causes))
            reqs = [edge.req for edge in edges if not edge.impossible]
            family = edges[0].key.startswith(_FAMILY)
            raise DeadEnd(reqs if family else self._constrained(edges[0].req.name, reqs), family) from None
        except ResolutionTooDeep:
            if self._limits.rounds:
                raise DeadEnd(roots, family=False) from None
            message = f"No set of versions was found in {MAX_ROUNDS} steps."
            raise failure(Cause.CONFLICT, message, fix="Pin the packages that matter most.") from None
        chosen = {key: node.candidate for key, node in result.mapping.items() if key == node.candidate.name}
        requirements_of = {
            name: [
                edge.req
                for edge, parent in result.criteria[name].information
                if not edge.exactly and (parent is None or result.mapping.get(parent.key) == parent)
            ]
            for name in chosen
        }
        return Solution(chosen, requirements_of)

    def look_ahead(self, reqs: Iterable[Requirement]) -> None:
        """Fetch in the background what the resolver will most likely ask for next."""
        for req in reqs:
            self._tasks.start((self._candidates, req.name, str(req.specifier)), partial(self._fetch_best, req))

    def _fetch_best(self, req: Requirement) -> None:
        candidates = self._candidates
        best = next(candidates.ordered(req.name, self._constrained(req.name, [req])), None)
        if not (best and best.file and best.file.is_wheel) or candidates.is_opaque(best.file):
            return
        if self._suits_torch(reqs := self._followed(candidates.requirements_of(best))):
            self.look_ahead(req for req in reqs if not req.url)  # a URL may have to be built

    def _constrained(self, name: str, reqs: Iterable[Requirement]) -> list[Requirement]:
        return list(dict.fromkeys([*reqs, *(req for req in self._limits.constraints if req.name == name)]))

    def identify(self, requirement_or_candidate: Edge | Node) -> str:
        return requirement_or_candidate.key

    def get_preference(
        self,
        identifier: str,
        resolutions: Mapping[str, Node],
        candidates: Mapping[str, Iterator[Node]],
        information: Mapping[str, Iterator[RequirementInformation[Edge, Node]]],
        backtrack_causes: Sequence[RequirementInformation[Edge, Node]],
    ) -> tuple[bool | int, ...]:
        """Put first what narrows others most: torch, pins, and packages whose requirements have upper bounds."""
        self._troubled.update(cause.requirement.key for cause in backtrack_causes)
        edges = [item.requirement for item in information[identifier]]
        package = self._candidates.catalog.package(identifier)
        return (
            identifier != TORCH and not identifier.startswith(_FAMILY),
            not any(edge.exactly or edge.req.url or edge.req.is_pin for edge in edges),
            not package.version_asserts,
            identifier not in self._promoted,
            identifier not in self._troubled,
            not package.known,
            identifier not in self._candidates.policy.named,
            self._order.setdefault(identifier, len(self._order)),
        )

    def find_matches(
        self,
        identifier: str,
        requirements: Mapping[str, Iterator[Edge]],
        incompatibilities: Mapping[str, Iterator[Node]],
    ) -> Callable[[], Iterator[Node]]:
        edges, banned = list(requirements[identifier]), set(incompatibilities[identifier])
        if not edges:
            return lambda: iter(())
        name = edges[0].req.name
        reqs = self._constrained(name, (edge.req for edge in edges))
        if identifier == name and not any(edge.impossible for edge in edges):
            self._requirements[name] = reqs

        def matches() -> Iterator[Node]:
            if any(edge.impossible for edge in edges):
                return
            exact = next((edge.exactly for edge in edges if edge.exactly), None) or self._limits.held.get(name)
            found = [exact] if exact else islice(self._candidates.ordered(name, reqs), self._limits.depth)
            for candidate in found:
                node = Node(identifier, candidate)
                usable = node not in banned and not self._candidates.is_rejected(candidate)
                if usable and self._is_within_limits(node) and all(self._meets(node, edge) for edge in edges):
                    yield node

        return matches

    def _is_within_limits(self, node: Node) -> bool:
        candidate, limits = node.candidate, self._limits
        unbuilt = candidate.file and not candidate.file.is_wheel and candidate not in self._candidates.verdicts
        return not (limits.depth and unbuilt) and all(
            self._candidates.meets(candidate, req) for req in self._constrained(candidate.name, ())
        )

    def is_satisfied_by(self, requirement: Edge, candidate: Node) -> bool:
        """Tell whether a pin still holds. resolvelib asks that of every pin in every round, so a yes is remembered."""
        if self._met_by.get(requirement) is not candidate:
            if not self._meets(candidate, requirement):
                return False
            self._met_by[requirement] = candidate
        return True

    def _meets(self, node: Node, edge: Edge) -> bool:
        if edge.key.startswith(_FAMILY):
            return edge.req.name == node.candidate.name
        if edge.exactly:
            return edge.exactly == node.candidate
        return not edge.impossible and self._candidates.meets(node.candidate, edge.req)

    def get_dependencies(self, candidate: Node) -> list[Edge]:
        if candidate not in self._edges:
            self._edges[candidate] = [] if candidate.key.startswith(_FAMILY) else self._dependencies(candidate)
        return self._edges[candidate]

    def _dependencies(self, node: Node) -> list[Edge]:
        """List what a candidate requires; or, if it is rejected, one edge that nothing can meet."""
        candidates, candidate = self._candidates, node.candidate
        name, asked = candidate.name, self._requirements.get(candidate.name, [])
        if node.key in self._tried:
            self._fetch_older(candidate, asked)
        self._tried.add(node.key)
        refused = [Edge(node.key, Requirement(name), impossible=True)]
        if errors(candidates.first_look(candidate, asked)):
            return refused
        if node.key == name:
            reqs = candidates.requirements_of(candidate)
            edges = []
            if (family := candidates.catalog.family(name)) and family.exclusive:
                edges.append(Edge(_FAMILY + family.name, next(iter(asked), Requirement(name)), exactly=candidate))
        else:
            reqs = candidates.requirements_of_extra(candidate, node.key[len(name) + 1 : -1])
            edges = [Edge(name, Requirement(name), exactly=candidate)]
        if self._suits_torch(reqs := self._followed(reqs)):
            self.look_ahead(reqs)
            if errors(candidates.verdict(candidate, asked)):
                return refused
        return [*edges, *(edge for req in reqs for edge in _edges(req))]

    def _followed(self, reqs: Iterable[Requirement]) -> list[Requirement]:
        """Keep the requirements that the policy follows, and aim them at the right variants. torch's come first."""
        candidates, policy = self._candidates, self._candidates.policy
        if policy.no_deps:
            reqs = [req for req in reqs if req.name == TORCH and candidates.is_fixed(TORCH)]
        if policy.metadata_only and not policy.follows_all:
            reqs = [req for req in reqs if candidates.catalog.package(req.name).known]
        aimed = map(self._variants.redirect, policy.in_force(reqs))
        return sorted(aimed, key=lambda req: (req.name != TORCH, req.cause is not Cause.VERSION_WINDOW))

    def _suits_torch(self, reqs: Iterable[Requirement]) -> bool:
        """Tell whether a release is for this torch. If not, no page of its other requirements need be read."""
        torch = self._candidates.fixed(TORCH)
        return not torch or all(self._candidates.meets(torch, req) for req in reqs if req.name == TORCH)

    def _fetch_older(self, candidate: Candidate, reqs: Sequence[Requirement]) -> None:
        """Prefetch older releases. A package that has had one candidate dropped tends to drop several."""
        if candidate.file and not any(req.url for req in reqs) and not self._candidates.is_opaque(candidate.file):
            files = self._candidates.finder.best_first(candidate.name, reqs)
            for file in islice((each for each in files if each.version < candidate.version), _LOOK_AHEAD):
                self._candidates.wheels.prefetch(file)


def _edges(req: Requirement) -> list[Edge]:
    return [Edge(req.name, req), *(Edge(f"{req.name}[{extra}]", req) for extra in sorted(req.extras))]


def _lags_behind(candidate: Node, information: Iterable[RequirementInformation[Edge, Node]]) -> bool:
    """Tell whether a candidate wants an older dependency than another package does. Its older releases will too."""
    own, others = list[Version](), list[Version]()
    for edge, parent in information:
        if parent and edge.key != TORCH:
            with suppress(InvalidVersion):
                bounds = [Version(spec.version.removesuffix(".*")) for spec in edge.req.specifier]
                (own if parent == candidate else others).extend(bounds if parent == candidate else sorted(bounds)[:1])
    return bool(own and others) and max(own) <= max(others)


class _Reporter(BaseReporter[Edge, Node, str]):
    """resolvelib reports its last failure, which is about the oldest candidates. Users want the best one's."""

    def __init__(self, promoted: Collection[str]) -> None:
        self._promoted, self._counts = promoted, Counter[str]()
        self._first_of_round: list[Edge] = []
        self._dead_ends: list[tuple[str, list[Edge]]] = []
        self._candidate, self._lagging = "", 0

    def starting_round(self, index: int) -> None:
        self._first_of_round, self._lagging = [], 0

    def rejecting_candidate(self, criterion: Any, candidate: Node) -> None:
        if not self._first_of_round:
            self._first_of_round, self._candidate = list(criterion.iter_requirement()), candidate.key
        self._lagging += _lags_behind(candidate, criterion.information)
        if self._lagging == _PATIENCE and candidate.key not in self._promoted:
            raise _StartOver(candidate.key)

    def resolving_conflicts(self, causes: Any) -> None:
        self._dead_ends.append((self._candidate, self._first_of_round))
        self._counts[self._candidate] += 1
        if self._counts[self._candidate] == _PATIENCE and self._candidate not in self._promoted:
            raise _StartOver(self._candidate)

    def best_explanation(self, causes: list[RequirementInformation[Edge, Node]]) -> list[Edge]:
        involved = {cause.requirement.key for cause in causes} | {c.parent.key for c in causes if c.parent}
        for key, edges in self._dead_ends:
            if edges and involved & {key, edges[0].key}:
                return edges
        return [cause.requirement for cause in causes if cause.requirement.key == causes[0].requirement.key]
