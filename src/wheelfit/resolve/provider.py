"""wheelfit's candidates in the terms of resolvelib."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice

from packaging.specifiers import SpecifierSet
from resolvelib import AbstractProvider
from resolvelib.structs import RequirementInformation

from wheelfit.catalog.requirements import TORCH, Requirement
from wheelfit.findings import Cause, errors
from wheelfit.resolve.candidates import Candidates
from wheelfit.resolve.extras import require_named_extras
from wheelfit.resolve.graph import FAMILY, Edge, Node, distinct, edges_of
from wheelfit.resolve.incompatibilities import Term
from wheelfit.resolve.look_ahead import LookAhead
from wheelfit.resolve.model import Candidate
from wheelfit.resolve.priorities import Priorities
from wheelfit.resolve.skipping import Skipping
from wheelfit.resolve.variants import Variants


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


class Provider(AbstractProvider[Edge, Node, str]):
    def __init__(
        self, roots: Sequence[Requirement], candidates: Candidates, variants: Variants, limits: Limits
    ) -> None:
        self.priorities = Priorities(candidates)
        self.look_ahead = LookAhead(candidates, self.with_asked, self.followed)
        self._candidates = candidates
        self._variants = variants
        self._limits = limits
        self._asked: dict[str, list[Requirement]] = {}
        """By package, what holds whatever is chosen: the request and the constraints."""
        self._latest: dict[str, list[Requirement]] = {}
        """By package, the requirements that it was last looked up with."""
        self._edges: dict[Node, list[Edge]] = {}
        self._meeting: dict[frozenset[Hashable], Term] = {}
        self._interned: dict[Candidate, Candidate] = {}
        self.constrain([*roots, *limits.constraints])

    def constrain(self, reqs: Iterable[Requirement]) -> None:
        """Hold to these requirements wherever their packages are needed."""
        for req in reqs:
            self._asked.setdefault(req.name, []).append(req)
        self._meeting.clear()

    def with_asked(self, name: str, reqs: Iterable[Requirement]) -> list[Requirement]:
        """Return requirements on a package together with those of the request and the constraints."""
        asked = self._asked.get(name)
        if not asked:
            return list(reqs)
        return list({id(req): req for req in (*reqs, *asked)}.values())

    def identify(self, requirement_or_candidate: Edge | Node) -> str:
        return requirement_or_candidate.key

    def get_preference(
        self,
        identifier: str,
        resolutions: Mapping[str, Node],
        candidates: Mapping[str, Iterator[Node]],
        information: Mapping[str, Iterator[RequirementInformation[Edge, Node]]],
        backtrack_causes: object,
    ) -> tuple[int, ...]:
        edges = [item.requirement for item in information[identifier]]
        return self.priorities.rank(identifier, edges, next(candidates[identifier]).candidate)

    def find_matches(
        self,
        identifier: str,
        requirements: Mapping[str, Iterator[Edge]],
        incompatibilities: Mapping[str, Iterator[Node]],
    ) -> Callable[[], Iterator[Node]]:
        return partial(self._matches, distinct(requirements[identifier]), self._candidates.ordered)

    def to_try(self, edges: Sequence[Edge]) -> Iterator[Node]:
        """Yield the candidates for some edges on one package, in the order in which they are to be judged."""
        name = edges[0].req.name
        if edges[0].key == name or name not in self._latest:
            self._latest[name] = self.with_asked(name, (edge.req for edge in edges))
        order = self._candidates.ordered if self._limits.depth else partial(Skipping, self._candidates)
        for number, node in enumerate(self._matches(edges, order)):
            if number:
                self.look_ahead.older_than(node.candidate, self._latest[name])
            yield node

    def best(self, edges: Sequence[Edge]) -> Node | None:
        return next(self._matches(edges, self._candidates.ordered), None)

    def rules_out_all(self, edge: Edge) -> bool:
        """Return whether an edge has candidates, and each requires what the request forbids. No sdist is built."""
        found = False
        for node in self.to_try([edge]):
            if self._is_unbuilt(node.candidate) or not (self.has_good_metadata(node) and self._is_forbidden(node)):
                return False
            found = True
        return found

    def _is_forbidden(self, node: Node) -> bool:
        edges = self.get_dependencies(node)
        return any(self.is_limited(edge.key) and not edge.req.url and not self.best([edge]) for edge in edges)

    def is_limited(self, key: str) -> bool:
        """Return whether the request or a constraint limits a package's versions."""
        return any(req.specifier for req in self._asked.get(key, ()))

    def meeting(self, edges: Sequence[Edge]) -> Term:
        """Return all the candidates that meet some edges on one package, but for those with a known fault."""
        key = frozenset(edge.demand for edge in edges)
        if key not in self._meeting:
            found = (node.candidate for node in self._matches(edges, self._candidates.ordered))
            self._meeting[key] = frozenset(self._interned.setdefault(each, each) for each in found)
        return self._meeting[key]

    def all_allowed(self, edges: Sequence[Edge]) -> Term:
        """Return the candidates of the edges' package that the request allows. For a URL, no index is asked."""
        if edges[0].key.startswith(FAMILY) or any(edge.req.url for edge in edges):
            return self.meeting(edges)
        return self.meeting([Edge(edges[0].key, replace(edges[0].req, specifier=SpecifierSet()))])

    def _matches(
        self, edges: Sequence[Edge], order: Callable[[str, Sequence[Requirement]], Iterable[Candidate]]
    ) -> Iterator[Node]:
        name = edges[0].req.name
        found: Iterable[Candidate]
        if only := next((edge.exactly for edge in edges if edge.exactly), self._limits.held.get(name)):
            found = [only]
        else:
            found = islice(order(name, self.with_asked(name, (edge.req for edge in edges))), self._limits.depth)
        for candidate in found:
            if self._is_allowed(candidate) and all(self.meets(candidate, edge) for edge in edges):
                yield Node(edges[0].key, candidate)

    def _is_allowed(self, candidate: Candidate) -> bool:
        if self._candidates.verdicts.is_rejected(candidate) or (self._limits.depth and self._is_unbuilt(candidate)):
            return False
        return all(self._candidates.meets(candidate, req) for req in self._asked.get(candidate.name, ()))

    def _is_unbuilt(self, candidate: Candidate) -> bool:
        file = candidate.file
        return file is not None and not file.is_wheel and candidate not in self._candidates.verdicts.found

    def is_satisfied_by(self, requirement: Edge, candidate: Node) -> bool:
        return self.meets(candidate.candidate, requirement)

    def meets(self, candidate: Candidate, edge: Edge) -> bool:
        if edge.key.startswith(FAMILY):
            return edge.req.name == candidate.name
        if edge.exactly:
            return edge.exactly == candidate
        return self._candidates.meets(candidate, edge.req)

    def has_good_metadata(self, node: Node) -> bool:
        """Return whether a candidate's metadata shows no fault. For an sdist, finding out takes a build."""
        candidate = node.candidate
        if node.key.startswith(FAMILY):
            return True
        if errors(self._candidates.verdicts.first_look(candidate, self._latest[candidate.name])):
            self._meeting.clear()
            return False
        require_named_extras(candidate, self._asked.get(candidate.name, ()), self._candidates)
        return True

    def has_good_binaries(self, node: Node) -> bool:
        """Return whether a candidate's binaries fit. Its dependencies are fetched while it is downloaded."""
        candidate = node.candidate
        if node.key.startswith(FAMILY):
            return True
        verdicts = self._candidates.verdicts
        asked = self._latest[candidate.name]
        if not errors(verdicts.by_range(candidate, asked)):
            self.look_ahead.best_for(edge.req for edge in self.get_dependencies(node) if not edge.exactly)
            if not errors(verdicts.in_full(candidate, asked)):
                return True
        self._meeting.clear()
        return False

    def get_dependencies(self, candidate: Node) -> list[Edge]:
        if candidate.key.startswith(FAMILY):
            return []
        if candidate not in self._edges:
            reqs = self.followed(self._declared(candidate))
            if unmet := self._candidates.on_another_torch(reqs):
                self._candidates.for_other_torches[candidate.candidate] = unmet
            self._edges[candidate] = [*self._ties(candidate), *edges_of(reqs)]
        return self._edges[candidate]

    def _declared(self, node: Node) -> list[Requirement]:
        if node.extra is None:
            return self._candidates.dependencies.of(node.candidate)
        return self._candidates.dependencies.of_extra(node.candidate, node.extra)

    def _ties(self, node: Node) -> list[Edge]:
        """Return the edge that ties an extra to its package, or a variant to its exclusive family."""
        candidate = node.candidate
        if node.extra is not None:
            return [Edge(candidate.name, Requirement(candidate.name), exactly=candidate)]
        family = self._candidates.catalog.family(candidate.name)
        if family and family.exclusive:
            return [Edge(FAMILY + family.name, self._latest[candidate.name][0], exactly=candidate)]
        return []

    def followed(self, reqs: Iterable[Requirement]) -> list[Requirement]:
        """Return the requirements that the policy follows, redirected to the right variants. torch's come first."""
        in_force = self._candidates.policy.in_force(filter(self._is_followed, reqs))
        redirected = map(self._variants.redirect, in_force)
        return sorted(redirected, key=lambda req: (req.name != TORCH, req.cause is not Cause.VERSION_WINDOW))

    def _is_followed(self, req: Requirement) -> bool:
        policy = self._candidates.policy
        if policy.no_deps and not (req.name == TORCH and self._candidates.is_fixed(TORCH)):
            return False
        return not policy.metadata_only or policy.follows_all or self._candidates.catalog.package(req.name).known
