"""The graph that resolvelib searches, and a reporter that watches the search for conflicts."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias

from packaging.version import InvalidVersion, Version
from resolvelib import BaseReporter
from resolvelib.structs import RequirementInformation

from wheelfit.catalog.requirements import TORCH, Requirement
from wheelfit.resolve.model import Candidate

_PATIENCE = 5  # dead ends or lagging releases of one package, before starting over with that package first


@dataclass(frozen=True, eq=False)
class Edge:
    """A requirement on a package, on one extra of it, or on being the one installed member of its family."""

    key: str
    req: Requirement
    exactly: Candidate | None = None
    impossible: bool = False


@dataclass(frozen=True)
class Node:
    """A candidate for a package, for one extra of it, or for its family."""

    key: str
    candidate: Candidate

    @property
    def extra(self) -> str | None:
        _, bracket, rest = self.key.partition("[")
        return rest[:-1] if bracket else None


Information: TypeAlias = "RequirementInformation[Edge, Node]"
"""An edge, and the node that it comes from."""


class StartOver(Exception):
    """One package has been the dead end too often. It was reached too late."""

    def __init__(self, key: str) -> None:
        super().__init__(key)
        self.key = key


def _lags_behind(candidate: Node, information: Iterable[Information]) -> bool:
    """Return whether a candidate wants an older dependency than another package does. Its older releases will too."""
    own: list[Version] = []
    others: list[Version] = []
    for edge, parent in information:
        if parent is None or edge.key == TORCH:
            continue
        if parent == candidate:
            own += _bounds(edge.req)
        else:
            others += _bounds(edge.req)[:1]
    return bool(own and others) and max(own) <= max(others)


def _bounds(req: Requirement) -> list[Version]:
    """Return the versions in a requirement's specifier, lowest first."""
    try:
        return sorted(Version(spec.version.removesuffix(".*")) for spec in req.specifier)
    except InvalidVersion:
        return []


class ConflictReporter(BaseReporter[Edge, Node, str]):
    """Remembers why the best candidates failed. resolvelib reports only its last failure, about the oldest ones.

    It also starts the resolution over when one package keeps failing.
    """

    def __init__(
        self, promoted: Collection[str], named: Collection[str], given_up: dict[Candidate, list[Edge]]
    ) -> None:
        """``given_up`` is filled with the last conflict that each release of a ``named`` package has met."""
        self._named = named
        self._given_up = given_up
        self._pinned: dict[str, Candidate] = {}
        self._promoted = promoted
        self._counts = Counter[str]()
        self._dead_ends: list[tuple[str, list[Edge]]] = []
        self._key = ""
        self._first_of_round: list[Edge] = []
        """With ``_key``: the package of the first candidate that was rejected in this round, and the conflict."""
        self._lagging = 0

    def starting_round(self, index: int) -> None:
        self._first_of_round = []
        self._lagging = 0

    def pinning(self, candidate: Node) -> None:
        if candidate.candidate.name in self._named:
            self._pinned[candidate.candidate.name] = candidate.candidate

    def rejecting_candidate(self, criterion: Any, candidate: Node) -> None:
        if candidate.candidate.name in self._named:
            self._pinned.pop(candidate.candidate.name, None)
            self._given_up[candidate.candidate] = list(criterion.iter_requirement())
        if not self._first_of_round:
            self._key = candidate.key
            self._first_of_round = list(criterion.iter_requirement())
        if _lags_behind(candidate, criterion.information):
            self._lagging += 1
        self._start_over_if_stuck(candidate.key, self._lagging)

    def resolving_conflicts(self, causes: Any) -> None:
        self._dead_ends.append((self._key, self._first_of_round))
        self._given_up.update(dict.fromkeys(self._pinned.values(), self.best_explanation(list(causes))))
        self._counts[self._key] += 1
        self._start_over_if_stuck(self._key, self._counts[self._key])

    def _start_over_if_stuck(self, key: str, failures: int) -> None:
        if failures == _PATIENCE and key not in self._promoted:
            raise StartOver(key)

    def best_explanation(self, causes: list[Information]) -> list[Edge]:
        """Return the earliest conflict over a package that the last one involves; or else the last one."""
        involved = _keys_in(causes)
        for key, edges in self._dead_ends:
            if edges and involved & {key, edges[0].key}:
                return edges
        return [edge for edge, _ in causes if edge.key == causes[0].requirement.key]


def _keys_in(causes: Iterable[Information]) -> set[str]:
    keys = set()
    for edge, parent in causes:
        keys.add(edge.key)
        if parent:
            keys.add(parent.key)
    return keys
