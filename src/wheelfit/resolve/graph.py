"""The graph that resolvelib searches."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property

from wheelfit.catalog.requirements import Requirement
from wheelfit.resolve.model import Candidate

FAMILY = "family of "
"""Begins the key of a family of which only one member can be installed."""


@dataclass(frozen=True, eq=False)
class Edge:
    """A requirement on a package, on one extra of it, or on being the one installed member of its family."""

    key: str
    req: Requirement
    exactly: Candidate | None = None

    @cached_property
    def demand(self) -> Hashable:
        """What is equal for edges that the same candidates meet, whoever has them."""
        req = self.req
        return self.key, req.name, str(req.specifier), req.url, req.hashes, req.origin.name, self.exactly

    @cached_property
    def is_exact(self) -> bool:
        return bool(self.exactly or self.req.url or self.req.is_pin)


@dataclass(frozen=True)
class Node:
    """A candidate for a package, for one extra of it, or for its family."""

    key: str
    candidate: Candidate

    @property
    def extra(self) -> str | None:
        _, bracket, rest = self.key.partition("[")
        return rest[:-1] if bracket else None


def distinct(edges: Iterable[Edge]) -> list[Edge]:
    """Return one edge for each demand. Hundreds of packages can ask the same of numpy."""
    return list({edge.demand: edge for edge in edges}.values())


def edges_of(reqs: Iterable[Requirement]) -> list[Edge]:
    """Return an edge for each requirement, and one more for each of its extras."""
    edges = []
    for req in reqs:
        edges.append(Edge(req.name, req))
        edges += [Edge(f"{req.name}[{extra}]", req) for extra in sorted(req.extras)]
    return edges
