"""Fetching in the background the pages and the metadata that the resolver will most likely ask for next."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice

from wheelfit.catalog.any_of import exclude_each_other
from wheelfit.catalog.requirements import Requirement
from wheelfit.resolve.candidates import Candidates
from wheelfit.resolve.model import Candidate

_FEWEST_OLDER = 6
_MOST_OLDER = 48


@dataclass(frozen=True)
class LookAhead:
    candidates: Candidates
    with_asked: Callable[[str, Iterable[Requirement]], list[Requirement]]
    """Adds the request's own requirements on a package."""
    followed: Callable[[Iterable[Requirement]], list[Requirement]]
    """Turns what a release declares into what the resolver will look for."""
    _passed: Counter[str] = field(default_factory=Counter)
    _enough_until: set[Candidate] = field(default_factory=set)

    def best_for(self, reqs: Iterable[Requirement], deep: bool = True) -> None:
        """Fetch the best release for each requirement; and if ``deep``, so on for what those require."""
        tasks = self.candidates.finder.tasks
        for req in reqs:
            key = self.candidates, req.name, str(req.specifier), deep
            tasks.start(key, partial(self._fetch_best, req, deep))

    def _fetch_best(self, req: Requirement, deep: bool) -> None:
        candidates = self.candidates
        best = next(candidates.ordered(req.name, self.with_asked(req.name, [req])), None)
        if not (best and best.file and best.file.is_wheel) or candidates.dependencies.is_opaque(best.file):
            return
        reqs = self.followed(candidates.dependencies.of(best))
        if deep and not (candidates.on_another_torch(reqs) or any(map(self._is_ruled_out, reqs))):
            self.best_for(req for req in reqs if not req.url)  # a URL may have to be built

    def _is_ruled_out(self, req: Requirement) -> bool:
        """Return whether a requirement plainly contradicts the request. Its release will then not be taken."""
        asked = self.with_asked(req.name, ())
        return bool(req.specifier) and any(exclude_each_other(req.specifier, each.specifier) for each in asked)

    def older_than(self, candidate: Candidate, reqs: Sequence[Requirement]) -> None:
        """Fetch the metadata of older releases. The more of a package's were dropped, the more will be."""
        candidates = self.candidates
        file = candidate.file
        self._passed[candidate.name] += 1
        if file is None or candidate in self._enough_until:
            return
        if any(req.url for req in reqs) or candidates.dependencies.is_opaque(file):
            return
        count = min(max(self._passed[candidate.name], _FEWEST_OLDER), _MOST_OLDER)
        files = candidates.finder.best_first(candidate.name, reqs)
        older = list(islice((each for each in files if each.version < candidate.version), count))
        self._enough_until.update([candidate], map(Candidate.of, older[: count // 2]))
        for each in older:
            candidates.wheels.prefetch(each)
