"""What a search learns from its dead ends: the sets of versions that no solution has together, as in PubGrub.

An incompatibility says nothing of the choices that led to it. So it holds for the rest of the search, and rules out
any release that would bring it about again.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from resolvelib.resolvers import Criterion

from wheelfit.resolve.graph import Edge, Node
from wheelfit.resolve.model import Candidate

Term = frozenset[Candidate]


@dataclass(frozen=True, eq=False)
class Incompatibility:
    """No solution has, for every key of ``terms``, one of its candidates."""

    terms: Mapping[str, Term]
    key: str
    """The package that was left with no candidate."""
    edges: Sequence[Edge]
    """What was required of it then."""
    rejections: Sequence[Rejection] = ()
    """Why each candidate that met those failed, best first. Empty if none met them."""

    @classmethod
    def of_clash(cls, edges: Sequence[Edge]) -> Incompatibility:
        """Return that of edges on one package which no candidate meets."""
        return cls({edges[0].key: frozenset()}, edges[0].key, edges)

    def follows_from(self, other: Incompatibility) -> bool:
        return all(key in self.terms and self.terms[key] <= term for key, term in other.terms.items())

    def first_cause(self) -> Incompatibility:
        """Return where the best candidates led in the end: to a clash, or to a package whose best one has a fault."""
        found = self
        while found.rejections and (cause := found.rejections[0].cause):
            found = cause
        return found

    def derivation(self) -> Iterator[Incompatibility]:
        """Yield this one and all that it follows from, each once. The causes for better candidates come first."""
        seen = set()
        waiting = [self]
        while waiting:
            each = waiting.pop()
            if each not in seen:
                seen.add(each)
                yield each
                waiting += filter(None, (rejection.cause for rejection in reversed(each.rejections)))


@dataclass(frozen=True, eq=False)
class Rejection:
    """Why a candidate was not pinned."""

    node: Node
    cause: Incompatibility | None = None
    """None if it has a fault of its own."""
    edges: Sequence[Edge] = ()
    """Its own edges on the packages of the cause."""

    @classmethod
    def of(cls, node: Node, cause: Incompatibility, edges: Iterable[Edge]) -> Rejection:
        return cls(node, cause, [edge for edge in edges if edge.key in cause.terms])

    def is_unconditional(self, releases: Releases) -> bool:
        """Return whether the candidate's own edges are enough to bring the cause about, whatever else is chosen."""
        if self.cause is None:
            return False
        terms = ((term, self.edges_on(key)) for key, term in self.cause.terms.items() if key != self.node.key)
        return all(edges and releases.meeting(edges) <= term for term, edges in terms)

    def edges_on(self, key: str) -> list[Edge]:
        return [edge for edge in self.edges if edge.key == key]

    def repeated_for(self, node: Node, edges: Sequence[Edge]) -> Rejection | None:
        """Return the same rejection of the package's next candidate, if that has the same part in the cause."""
        if self.cause is None or node.key in self.cause.terms:
            return None
        again = Rejection.of(node, self.cause, edges)
        is_alike = [edge.demand for edge in again.edges] == [edge.demand for edge in self.edges]
        return again if is_alike else None


class Releases(Protocol):
    """Knows which candidates meet which edges."""

    def meeting(self, edges: Sequence[Edge]) -> Term:
        """Return the candidates that meet all these edges, which are on one package."""

    def all_allowed(self, edges: Sequence[Edge]) -> Term:
        """Return the candidates of these edges' package that the request itself allows."""

    def meets(self, candidate: Candidate, edge: Edge) -> bool: ...


@dataclass(frozen=True)
class Position:
    """What is required at one point of a search."""

    criteria: Mapping[str, Criterion[Edge, Node]]
    fixed: Mapping[str, Candidate]
    """The pins that a later requirement cannot move."""
    releases: Releases

    def edges(self, key: str) -> list[Edge]:
        return list(self.criteria[key].iter_requirement())

    def left(self, key: str) -> Term:
        """Return the candidates that a required package still has."""
        if key in self.fixed:
            return frozenset([self.fixed[key]])
        return self.releases.meeting(self.edges(key))

    def is_doomed_by(self, incompatibility: Incompatibility) -> bool:
        """Return whether each of its packages is required, and has no candidate left outside its term."""
        terms = incompatibility.terms
        return self.criteria.keys() >= terms.keys() and all(self.left(key) <= term for key, term in terms.items())

    def with_pin(self, node: Node, criteria: Mapping[str, Criterion[Edge, Node]]) -> Position:
        return replace(self, criteria=criteria, fixed={**self.fixed, node.key: node.candidate})


class Learned:
    """The incompatibilities that a search has found."""

    def __init__(self) -> None:
        self.rejections: dict[Node, Rejection] = {}
        """The latest of each candidate."""
        self._by_key: dict[str, list[Incompatibility]] = {}

    def __contains__(self, key: str) -> bool:
        return key in self._by_key

    def dooming(self, position: Position, keys: Iterable[str]) -> Incompatibility | None:
        """Return one that dooms a position, of those about these packages."""
        about_them = dict.fromkeys(each for key in keys for each in self._by_key.get(key, ()))
        return next(filter(position.is_doomed_by, about_them), None)

    def from_dead_end(self, position: Position, key: str, rejections: Sequence[Rejection]) -> Incompatibility:
        """Learn from a package of which every candidate that was left has been rejected."""
        terms = _other_terms(position, key, rejections)
        terms[key] = position.left(key).union(rejection.node.candidate for rejection in rejections)
        found = Incompatibility(terms, key, position.edges(key), rejections)
        for name in terms:
            others = (each for each in self._by_key.get(name, ()) if not each.follows_from(found))
            self._by_key[name] = [*others, found]
        return found


def _other_terms(position: Position, key: str, rejections: Sequence[Rejection]) -> dict[str, Term]:
    """Return the other packages' part in a dead end: of each, the candidates with which every rejection stands."""
    releases = position.releases
    terms: dict[str, Term] = {}
    for other, doomed, edges in _parts(rejections):
        is_all_its_own = other not in position.criteria or (edges and releases.meeting(edges) <= doomed)
        if other == key or is_all_its_own:
            continue
        so_far = terms[other] if other in terms else releases.all_allowed(position.edges(other))
        ways_out = [each for each in so_far - doomed if all(releases.meets(each, edge) for edge in edges)]
        terms[other] = so_far.difference(ways_out)
    return {other: term | position.left(other) for other, term in terms.items()}


def _parts(rejections: Sequence[Rejection]) -> Iterable[tuple[str, Term, list[Edge]]]:
    """Return each term of the causes, with a rejected candidate's edges on its package. Equal ones come once."""
    parts = {}
    for rejection in rejections:
        for key, term in rejection.cause.terms.items() if rejection.cause else ():
            edges = rejection.edges_on(key)
            parts[key, term, tuple(edge.demand for edge in edges)] = key, term, edges
    return parts.values()
