"""wheelfit's candidates in the terms of resolvelib."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import Any

from resolvelib import AbstractProvider, ResolutionImpossible, ResolutionTooDeep, Resolver

from wheelfit.catalog.requirements import TORCH, Requirement
from wheelfit.findings import Cause, Finding, WheelfitError, errors
from wheelfit.resolve.candidates import Candidates
from wheelfit.resolve.extras import PredatesAnExtra, require_named_extras
from wheelfit.resolve.graph import ConflictReporter, Edge, Information, Node, StartOver
from wheelfit.resolve.model import Candidate
from wheelfit.resolve.skipping import Skipping
from wheelfit.resolve.variants import Variants

MAX_ROUNDS = 20_000
_LOOK_AHEAD = 6
_FAMILY = "family of "


@dataclass(frozen=True)
class Limits:
    """What narrows one resolution."""

    constraints: tuple[Requirement, ...] = ()
    held: Mapping[str, Candidate] = field(default_factory=dict)
    """Packages that may be nothing else, if they are needed at all."""
    depth: int | None = None
    """How many of each package's candidates may be tried. With a limit, nothing new is built."""
    rounds: int | None = None
    """For a trial that only looks for something better: after so many steps it is a dead end."""


@dataclass(frozen=True)
class Solution:
    chosen: dict[str, Candidate]
    requirements: dict[str, list[Requirement]]
    """For each chosen package, who requires it."""
    dead_ends: Mapping[Candidate, DeadEnd] = field(default_factory=dict)
    """What each release of a named package led to, if it was given up."""


class DeadEnd(Exception):
    """No candidate meets all of these requirements."""

    def __init__(self, reqs: Sequence[Requirement], family: bool) -> None:
        super().__init__()
        self.requirements = reqs
        self.family = family


class TooDeep(WheelfitError):
    """The resolver has run out of steps."""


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
        self._given_up: dict[Candidate, list[Edge]] = {}
        self._order: dict[str, int] = {}
        self._asked: list[Requirement] = []

    def solve(self, roots: Sequence[Requirement]) -> Solution:
        self._asked = [*roots, *self._limits.constraints]
        self.look_ahead(roots)
        while True:
            try:
                return self._resolve(roots)
            except StartOver as again:
                self._promoted.add(again.key)
                self._constrain_if_fixed(again.key)
            except PredatesAnExtra as early:
                self._constrain([early.limit])

    def _constrain_if_fixed(self, name: str) -> None:
        """Apply from the start the requirements of a package that cannot change, such as torch.

        Putting it first does not help while only other packages lead to it.
        """
        if fixed := self._candidates.fixed(name):
            self._constrain(self._followed(self._candidates.dependencies.of(fixed)))

    def _constrain(self, reqs: Iterable[Requirement]) -> None:
        self._limits = replace(self._limits, constraints=(*self._limits.constraints, *reqs))

    def _resolve(self, roots: Sequence[Requirement]) -> Solution:
        reporter = ConflictReporter(self._promoted, self._candidates.policy.named, self._given_up)
        try:
            result = Resolver(self, reporter).resolve(_edges(roots), self._limits.rounds or MAX_ROUNDS)
        except ResolutionImpossible as error:
            raise self._dead_end(reporter.best_explanation(list(error.causes))) from None
        except ResolutionTooDeep:
            if self._limits.rounds:
                raise DeadEnd(roots, family=False) from None
            message = f"No set of versions was found in {MAX_ROUNDS} steps."
            raise TooDeep(Finding(Cause.CONFLICT, message, fix="Pin the packages that matter most.")) from None
        dead_ends = {candidate: self._dead_end(edges) for candidate, edges in self._given_up.items() if edges}
        return replace(_solution(result.mapping, result.criteria), dead_ends=dead_ends)

    def _dead_end(self, edges: Sequence[Edge]) -> DeadEnd:
        reqs = [edge.req for edge in edges if not edge.impossible]
        if edges[0].key.startswith(_FAMILY):
            return DeadEnd(reqs, family=True)
        return DeadEnd(self._constrained(edges[0].req.name, reqs), family=False)

    def look_ahead(self, reqs: Iterable[Requirement]) -> None:
        """Fetch in the background what the resolver will most likely ask for next."""
        for req in reqs:
            self._tasks.start((self._candidates, req.name, str(req.specifier)), partial(self._fetch_best, req))

    def _fetch_best(self, req: Requirement) -> None:
        candidates = self._candidates
        best = next(candidates.ordered(req.name, self._constrained(req.name, [req])), None)
        if not (best and best.file and best.file.is_wheel) or candidates.dependencies.is_opaque(best.file):
            return
        reqs = self._followed(candidates.dependencies.of(best))
        if not candidates.on_another_torch(reqs):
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
        information: Mapping[str, Iterator[Information]],
        backtrack_causes: Sequence[Information],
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
        edges = list(requirements[identifier])
        banned = set(incompatibilities[identifier])
        if not edges or any(edge.impossible for edge in edges):
            return lambda: iter(())
        name = edges[0].req.name
        reqs = self._constrained(name, (edge.req for edge in edges))
        if identifier == name:
            self._requirements[name] = reqs
        return partial(self._matches, identifier, edges, reqs, banned)

    def _matches(self, key: str, edges: list[Edge], reqs: list[Requirement], banned: set[Node]) -> Iterator[Node]:
        for candidate in self._to_try(edges, reqs):
            node = Node(key, candidate)
            if node in banned or self._candidates.verdicts.is_rejected(candidate):
                continue
            if self._is_within_limits(candidate) and all(self._meets(node, edge) for edge in edges):
                yield node

    def _to_try(self, edges: list[Edge], reqs: list[Requirement]) -> Iterable[Candidate]:
        name = edges[0].req.name
        for edge in edges:
            if edge.exactly:
                return [edge.exactly]
        if held := self._limits.held.get(name):
            return [held]
        if self._limits.depth:
            return islice(self._candidates.ordered(name, reqs), self._limits.depth)
        return Skipping(self._candidates, name, reqs)

    def _is_within_limits(self, candidate: Candidate) -> bool:
        if self._limits.depth and self._is_unbuilt(candidate):
            return False
        return all(self._candidates.meets(candidate, req) for req in self._constrained(candidate.name, ()))

    def _is_unbuilt(self, candidate: Candidate) -> bool:
        file = candidate.file
        return file is not None and not file.is_wheel and candidate not in self._candidates.verdicts.found

    def is_satisfied_by(self, requirement: Edge, candidate: Node) -> bool:
        """Return whether a pin still holds. resolvelib asks of every pin in every round, so a yes is remembered."""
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
        if candidate.key.startswith(_FAMILY):
            return []
        if candidate not in self._edges:
            self._edges[candidate] = self._dependencies(candidate)
        return self._edges[candidate]

    def _dependencies(self, node: Node) -> list[Edge]:
        """Return what a candidate requires; or, if it is rejected, one edge that nothing can meet."""
        candidate = node.candidate
        asked = self._requirements.get(candidate.name, [])
        if node.key in self._tried:
            self._fetch_older(candidate, asked)
        self._tried.add(node.key)
        refused = [Edge(node.key, Requirement(candidate.name), impossible=True)]
        if errors(self._candidates.verdicts.first_look(candidate, asked)):
            return refused
        require_named_extras(candidate, self._asked, self._candidates)
        reqs = self._followed(self._declared(node))
        if unmet := self._candidates.on_another_torch(reqs):  # so no page of its other requirements need be read
            self._candidates.for_other_torches[candidate] = unmet
        elif errors(self._candidates.verdicts.by_range(candidate, asked)):
            return refused
        else:
            self.look_ahead(reqs)
            if errors(self._candidates.verdicts.in_full(candidate, asked)):
                return refused
        return [*self._ties(node, asked), *_edges(reqs)]

    def _declared(self, node: Node) -> list[Requirement]:
        if node.extra is None:
            return self._candidates.dependencies.of(node.candidate)
        return self._candidates.dependencies.of_extra(node.candidate, node.extra)

    def _ties(self, node: Node, asked: Sequence[Requirement]) -> list[Edge]:
        """Return the edge that ties an extra to its package, or a variant to its exclusive family."""
        candidate = node.candidate
        any_version = Requirement(candidate.name)
        if node.extra is not None:
            return [Edge(candidate.name, any_version, exactly=candidate)]
        family = self._candidates.catalog.family(candidate.name)
        if family and family.exclusive:
            return [Edge(_FAMILY + family.name, next(iter(asked), any_version), exactly=candidate)]
        return []

    def _followed(self, reqs: Iterable[Requirement]) -> list[Requirement]:
        """Return the requirements that the policy follows, redirected to the right variants. torch's come first."""
        in_force = self._candidates.policy.in_force(filter(self._is_followed, reqs))
        redirected = map(self._variants.redirect, in_force)
        return sorted(redirected, key=lambda req: (req.name != TORCH, req.cause is not Cause.VERSION_WINDOW))

    def _is_followed(self, req: Requirement) -> bool:
        policy = self._candidates.policy
        if policy.no_deps and not (req.name == TORCH and self._candidates.is_fixed(TORCH)):
            return False
        return not policy.metadata_only or policy.follows_all or self._candidates.catalog.package(req.name).known

    def _fetch_older(self, candidate: Candidate, reqs: Sequence[Requirement]) -> None:
        """Prefetch older releases. A package that has had one candidate dropped tends to drop several."""
        if (
            candidate.file
            and not any(req.url for req in reqs)
            and not self._candidates.dependencies.is_opaque(candidate.file)
        ):
            files = self._candidates.finder.best_first(candidate.name, reqs)
            for file in islice((each for each in files if each.version < candidate.version), _LOOK_AHEAD):
                self._candidates.wheels.prefetch(file)


def _edges(reqs: Iterable[Requirement]) -> list[Edge]:
    """Return an edge for each requirement, and one more for each of its extras."""
    edges = []
    for req in reqs:
        edges.append(Edge(req.name, req))
        edges += [Edge(f"{req.name}[{extra}]", req) for extra in sorted(req.extras)]
    return edges


def _solution(pins: Mapping[str, Node], criteria: Mapping[str, Any]) -> Solution:
    chosen = {key: node.candidate for key, node in pins.items() if key == node.candidate.name}
    return Solution(chosen, {name: _in_effect(criteria[name].information, pins) for name in chosen})


def _in_effect(information: Iterable[Information], pins: Mapping[str, Node]) -> list[Requirement]:
    """Return the requirements that come from the request, or from a candidate that was chosen in the end."""
    reqs = []
    for edge, parent in information:
        if not edge.exactly and (parent is None or pins.get(parent.key) == parent):
            reqs.append(edge.req)
    return reqs
