"""resolvelib's search, made to learn from each dead end and to jump back to its cause.

resolvelib has no hook for that, so five private methods of its ``Resolution`` are replaced. pyproject.toml therefore
allows one minor release of it.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Protocol

from resolvelib import BaseReporter
from resolvelib.resolvers import Criterion, RequirementsConflicted, Resolution
from resolvelib.structs import State

from wheelfit.catalog.requirements import TORCH
from wheelfit.resolve.graph import Edge, Node, distinct
from wheelfit.resolve.incompatibilities import Incompatibility, Learned, Position, Rejection
from wheelfit.resolve.provider import Provider

if TYPE_CHECKING:
    from resolvelib.providers import Preference

_MOST_EVICTIONS = 4
_Criteria = dict[str, Criterion[Edge, Node]]


class Refuted(Exception):
    """The request itself is incompatible."""

    def __init__(self, proof: Incompatibility) -> None:
        super().__init__()
        self.proof = proof


class Watcher(Protocol):
    """Follows a search, and may end it with an exception."""

    def rejected(self, rejections: Sequence[Rejection]) -> None:
        """Note the last of these, which are of one package's candidates in turn."""

    def dead_end(self, found: Incompatibility) -> None: ...


class LearningResolution(Resolution[Edge, Node, str]):
    def __init__(self, provider: Provider, learned: Learned, watcher: Watcher) -> None:
        super().__init__(provider, BaseReporter())
        self._provider = provider
        self._learned = learned
        self._watcher = watcher
        self._last_learned: Incompatibility
        self._settled: set[str] = set()
        """The packages that went round in a circle. A requirement can no longer evict their pins."""
        self._ranks: dict[str, tuple[Criterion[Edge, Node], Preference]] = {}
        self._satisfied: dict[str, tuple[Criterion[Edge, Node], Node]] = {}

    def _is_current_pin_satisfying(self, name: str, criterion: Criterion[Edge, Node]) -> bool:
        """Return whether a package has a pin that holds. resolvelib asks in every round, so a yes is remembered."""
        pin = self._states[-1].mapping.get(name)
        if pin is None:
            return False
        if self._satisfied.get(name) != (criterion, pin):
            if not all(self._provider.is_satisfied_by(edge, pin) for edge in distinct(criterion.iter_requirement())):
                return False
            self._satisfied[name] = criterion, pin
        return True

    def _get_preference(self, name: str) -> Preference:
        """Return a package's rank. resolvelib asks for each in every round, so it is kept while its criterion is."""
        criterion = self.state.criteria[name]
        if name not in self._ranks or self._ranks[name][0] is not criterion:
            self._ranks[name] = criterion, super()._get_preference(name)
        return self._ranks[name][1]

    def _attempt_to_pin_criterion(self, name: str) -> list[Criterion[Edge, Node]]:
        """Pin a package's best candidate that is not doomed. If there is none, learn why, and return its criterion."""
        position = self._position(self.state)
        rejections: list[Rejection] = []
        for node in self._provider.to_try(position.edges(name)):
            rejection = self._pin(node, position, rejections[-1] if rejections else None)
            if rejection is None:
                return []
            rejections.append(rejection)
            self._learned.rejections[node] = rejection
            self._watcher.rejected(rejections)
        self._last_learned = self._learned.from_dead_end(position, name, rejections)
        self._watcher.dead_end(self._last_learned)
        return [position.criteria[name]]

    def _pin(self, node: Node, before: Position, previous: Rejection | None) -> Rejection | None:
        """Pin a candidate, or return why not.

        What is known already is held against it first. Only then are its binaries read, and its other dependencies.
        """
        earlier = self._learned.rejections.get(node)
        if earlier and earlier.is_unconditional(self._provider):
            return earlier
        if not self._provider.has_good_metadata(node):
            return Rejection(node)
        edges = self._provider.get_dependencies(node)
        if previous and (again := previous.repeated_for(node, edges)):
            return again

        criteria = dict(before.criteria)
        after = before.with_pin(node, criteria)
        suspects, known, new = self._likeliest_first(edges, before, previous)
        cause = self._add(suspects, node, criteria, after) or self._add(known, node, criteria, after)
        if not cause and not self._provider.has_good_binaries(node):
            return Rejection(node)
        cause = cause or self._add(new, node, criteria, after)
        if cause:
            return Rejection.of(node, cause, edges)
        self.state.criteria.update(criteria)
        self.state.mapping[node.key] = node
        return None

    def _likeliest_first(
        self, edges: Sequence[Edge], position: Position, previous: Rejection | None
    ) -> tuple[list[Edge], list[Edge], list[Edge]]:
        """Split edges: on what ruled out the release before, on other packages that are narrowed, and the rest."""
        blamed = previous.cause.terms if previous and previous.cause else ()
        suspects = []
        known = []
        new = []
        for edge in edges:
            if edge.key == TORCH or edge.key in blamed:
                suspects.append(edge)
            elif edge.key in position.criteria or edge.key in self._learned or self._provider.is_limited(edge.key):
                known.append(edge)
            else:
                new.append(edge)
        return suspects, known, new

    def _add(self, edges: Sequence[Edge], parent: Node, criteria: _Criteria, after: Position) -> Incompatibility | None:
        """Add a candidate's edges to the criteria of the position after its pin. Return what then dooms that."""
        for edge in edges:
            try:
                self._add_to_criteria(criteria, edge, parent)
            except RequirementsConflicted as clash:
                return Incompatibility.of_clash(list(clash.criterion.iter_requirement()))
            if edge.key in after.fixed and not self._provider.meets(after.fixed[edge.key], edge):
                return Incompatibility.of_clash(after.edges(edge.key))
        return self._learned.dooming(after, [parent.key, *(edge.key for edge in edges)])

    def _backjump(self, causes: object) -> bool:
        """Go back to the latest state that the dead end does not doom. What was pinned since had no part in it."""
        found = self._last_learned
        self._ranks.clear()
        while self._states and self._position(self.state).is_doomed_by(found):
            self._states.pop()
        if not self._states:
            raise Refuted(found)
        self._push_new_state()
        return True

    def _remove_information_from_criteria(self, criteria: _Criteria, parents: Collection[str]) -> None:
        """Evict the pins that the latest one has ruled out, and choose again for what those have held back."""
        pins = self.state.mapping
        self._settled.update(key for key in parents if self._evictions(pins[key]) >= _MOST_EVICTIONS)
        while parents:
            for key in parents:
                del pins[key]
            loosened = self._drop_stale(criteria, pins)
            parents = [key for key in loosened if key in pins and self._has_a_better(pins[key], criteria[key])]

    def _has_a_better(self, pin: Node, criterion: Criterion[Edge, Node]) -> bool:
        return self._provider.best(list(criterion.iter_requirement())) != pin

    def _drop_stale(self, criteria: _Criteria, pins: dict[str, Node]) -> list[str]:
        """Remove what no pin requires any longer. Return the keys that are left with fewer requirements."""
        loosened = []
        for key in criteria.keys() - self._required(pins):
            del criteria[key]
            pins.pop(key, None)
        for key, criterion in criteria.items():
            kept = [each for each in criterion.information if each.parent is None or each.parent.key in pins]
            if len(kept) < len(criterion.information):
                criteria[key] = Criterion(criterion.candidates, kept, ())
                loosened.append(key)
        return loosened

    def _evictions(self, node: Node) -> int:
        """Return how often a pin has been evicted on the way to the state before this one."""
        pins = (state.mapping.get(node.key) for state in self._states[:-1])
        return sum(later is None and earlier == node for earlier, later in pairwise(pins))

    def _required(self, pins: Mapping[str, Node]) -> set[str]:
        """Return the keys that the request leads to through these pins."""
        waiting = list(self._states[0].criteria)
        found = set()
        while waiting:
            key = waiting.pop()
            if key not in found and key in pins:
                waiting += (edge.key for edge in self._provider.get_dependencies(pins[key]))
            found.add(key)
        return found

    def _position(self, state: State[Edge, Node, str]) -> Position:
        fixed = {key: state.mapping[key].candidate for key in self._settled if key in state.mapping}
        return Position(state.criteria, fixed, self._provider)
