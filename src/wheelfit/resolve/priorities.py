"""Which package is pinned next. That decides which of two packages gives way, and how soon a conflict shows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from packaging.version import InvalidVersion, Version

from wheelfit.catalog.requirements import TORCH
from wheelfit.resolve.candidates import Candidates
from wheelfit.resolve.graph import FAMILY, Edge
from wheelfit.resolve.incompatibilities import Incompatibility, Rejection
from wheelfit.resolve.model import Candidate

_PATIENCE = 5  # dead ends or lagging releases of one package, before starting over with that package first


class StartOver(Exception):
    """One package has failed too often. It was reached too late, and now comes first."""

    def __init__(self, key: str) -> None:
        super().__init__(key)
        self.key = key


class Priorities:
    def __init__(self, candidates: Candidates) -> None:
        self._candidates = candidates
        self._order: dict[str, int] = {}
        self._troubled: set[str] = set()
        self._promoted: set[str] = set()
        self._dead_ends = Counter[str]()
        self._lagging = 0

    def rank(self, key: str, edges: Sequence[Edge], best: Candidate) -> tuple[int, ...]:
        """Put first what narrows others most: torch, pins, and packages whose requirements have upper bounds.

        An sdist comes last, so that it is not built while there is a conflict among the wheels.
        """
        package = self._candidates.catalog.package(key)
        is_promoted = key in self._promoted
        return (
            key != TORCH and not key.startswith(FAMILY),
            _is_an_sdist(best) and not (package.known or is_promoted),
            not any(edge.is_exact for edge in edges),
            not package.version_asserts,
            not is_promoted,
            key not in self._troubled,
            not package.known,
            key not in self._candidates.policy.named,
            self._order.setdefault(key, len(self._order)),
        )

    def rejected(self, rejections: Sequence[Rejection]) -> None:
        """Note the last of one package's rejections. It may raise ``StartOver``."""
        last = rejections[-1]
        if len(rejections) == 1:
            self._lagging = 0
        if last.cause is None:
            return
        if _lags_behind(last.cause.first_cause()):
            self._lagging += 1
            self._promote_if_stuck(last.node.key, self._lagging)
        if last.cause.rejections:
            self._count_dead_end(last.cause.key)

    def dead_end(self, found: Incompatibility) -> None:
        """Note a package with no candidate left. It may raise ``StartOver``."""
        self._troubled.update(found.terms)
        self._count_dead_end(found.key)

    def _count_dead_end(self, key: str) -> None:
        self._dead_ends[key] += 1
        self._promote_if_stuck(key, self._dead_ends[key])

    def _promote_if_stuck(self, key: str, failures: int) -> None:
        if failures == _PATIENCE and key not in self._promoted:
            self._promoted.add(key)
            raise StartOver(key)


def _is_an_sdist(candidate: Candidate) -> bool:
    file = candidate.file
    return file is not None and not (file.is_wheel or file.tree)


def _lags_behind(clash: Incompatibility) -> bool:
    """Return whether a release wants an older dependency than another package does. Its older releases will too."""
    if clash.rejections or clash.key == TORCH:
        return False
    *earlier, own = clash.edges
    floors = [floor for edge in earlier if edge.req.parent or edge.exactly for floor in _bounds(edge)[:1]]
    bounds = _bounds(own)
    return bool(bounds and floors) and max(bounds) <= max(floors)


def _bounds(edge: Edge) -> list[Version]:
    """Return the versions that an edge mentions, lowest first."""
    if edge.exactly:
        return [edge.exactly.version]
    try:
        return sorted(Version(spec.version.removesuffix(".*")) for spec in edge.req.specifier)
    except InvalidVersion:
        return []
