"""Halving among large wheels whose fault shows only once they are downloaded, as a missing GPU arch does.

It changes the order of the candidates, and rejects none unread. So it cannot turn a release that fits into a refusal.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import dropwhile, islice, takewhile

from wheelfit.catalog.requirements import Requirement
from wheelfit.findings import Cause, errors
from wheelfit.resolve.candidates import Candidates
from wheelfit.resolve.model import Candidate


@dataclass(frozen=True)
class Skipping:
    """Orders the candidates of the package ``name`` that meet ``reqs``."""

    candidates: Candidates
    name: str
    reqs: Sequence[Requirement]

    def __iter__(self) -> Iterator[Candidate]:
        """Yield the candidates, best first. A wheel between two that fail alike comes after the other wheels."""
        verdicts = self.candidates.verdicts
        skipped: set[Candidate] = set()
        put_off: list[Candidate] = []
        for candidate in self.candidates.ordered(self.name, self.reqs):
            if candidate in skipped:
                put_off.append(candidate)
                continue
            if candidate.file and not candidate.file.is_wheel:
                yield from put_off
                put_off = []
            yield candidate
            if verdicts.was_downloaded(candidate) and verdicts.faults(candidate) and self._is_costly(candidate):
                skipped.update(self._failing_like(candidate))
                verdicts.skipped.update(skipped)
        yield from put_off

    def _is_costly(self, candidate: Candidate) -> bool:
        """Return whether a candidate is a large wheel. A vendor's builds are few, and each is read."""
        file = candidate.file
        return file is not None and not file.link.source and self.candidates.wheels.is_large(file)

    def _failing_like(self, failed: Candidate) -> list[Candidate]:
        """Return the older wheels up to the last that fails in the same way. Steps double, and then they halve."""
        cause = self.candidates.verdicts.faults(failed)[0].cause
        source = self._worth_a_download(failed)
        older: list[Candidate] = []
        failing = 0
        while more := list(islice(source, max(1, failing))):
            older += more
            if not self._fails(older[-1], cause):
                break
            failing = len(older)
        other = len(older)
        while other - failing > 1:
            middle = (failing + other) // 2
            if self._fails(older[middle - 1], cause):
                failing = middle
            else:
                other = middle
        return older[:failing]

    def _worth_a_download(self, failed: Candidate) -> Iterator[Candidate]:
        """Yield the large wheels that follow one, but for those that their metadata or first bytes rule out."""
        verdicts = self.candidates.verdicts
        rest = dropwhile(lambda other: other != failed, self.candidates.ordered(self.name, self.reqs))
        for candidate in takewhile(self._is_costly, islice(rest, 1, None)):
            if verdicts.was_downloaded(candidate) or self._passes_cheap_checks(candidate):
                yield candidate

    def _passes_cheap_checks(self, candidate: Candidate) -> bool:
        candidates = self.candidates
        if errors(candidates.verdicts.first_look(candidate, self.reqs)):
            return False
        own = candidates.policy.in_force(candidates.dependencies.of(candidate))
        return not candidates.on_another_torch(own) and not errors(candidates.verdicts.by_range(candidate, self.reqs))

    def _fails(self, candidate: Candidate, cause: Cause) -> bool:
        return any(fault.cause is cause for fault in errors(self.candidates.verdicts.in_full(candidate, self.reqs)))
