"""Saying once for each package why its later releases were not taken."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby, takewhile

from wheelfit.catalog.requirements import TORCH, Requirement, sentences
from wheelfit.findings import Cause, Finding, WheelfitError, note, warning
from wheelfit.resolve.candidates import Candidates
from wheelfit.resolve.failures import explain_conflict
from wheelfit.resolve.model import Candidate
from wheelfit.resolve.solver import Solution
from wheelfit.target.model import Torch
from wheelfit.text import listed

_FAR_BACK = 3  # later releases, from which on a named package is worth a note although none was rejected
_MOST_REASONS = 3

_Reasons = list[tuple[Candidate, Finding]]


@dataclass(frozen=True)
class PassedOver:
    solution: Solution
    asked: Sequence[Requirement]
    """The user's own requirements and constraints."""
    candidates: Candidates
    failed_torches: Mapping[Torch, Finding]
    """Why each torch that was tried before this one gave no plan."""

    def findings(self) -> Iterator[Finding]:
        for chosen in self.solution.chosen.values():
            rejected = self._rejected(chosen)
            for candidate in rejected:
                if not candidate.file:
                    yield _not_taken(self.candidates.verdicts.faults(candidate)[0])
            if finding := self._about(chosen, [candidate for candidate in rejected if candidate.file]):
                yield finding
            yield from self._best_with_another_torch(chosen)

    def _rejected(self, chosen: Candidate) -> list[Candidate]:
        """Return the rejected candidates that are worth a word: the installed one, and those that are no older."""
        verdicts = self.candidates.verdicts
        rejected = []
        for candidate in verdicts.found:
            if candidate.name != chosen.name or (candidate.file and candidate.version < chosen.version):
                continue
            faults = verdicts.faults(candidate)
            # An index with no Requires-Python on its pages makes that cause routine.
            if faults and (faults[0].cause is not Cause.NO_PREBUILT_WHEEL or self.candidates.is_essential(chosen.name)):
                rejected.append(candidate)
        return rejected

    def _about(self, chosen: Candidate, rejected: list[Candidate]) -> Finding | None:
        """Return a warning if a later release was rejected, or else a note if a named package is far back."""
        unread = self.candidates.verdicts.unread(chosen)
        later = sorted({*rejected, *unread, *self._far_ahead(chosen)}, key=_newest_first, reverse=True)
        reasons = [(candidate, reason) for candidate in later if (reason := self._reason(candidate, later[0]))]
        if not reasons:
            return None
        first = reasons[0][1]
        if len(later) == 1:
            return _not_taken(first)
        parts = [f"Not taken: {chosen.name} {_span(later)}.", *_one_of_each_run(reasons)]
        if unread:
            versions = listed(candidate.version for candidate in later if candidate in unread)
            parts.append(f"Not read, as the releases on both sides fail alike: {versions}. Pin one to have it judged.")
        return (warning if rejected else note)(first.cause, " ".join(parts), chosen.name)

    def _best_with_another_torch(self, chosen: Candidate) -> Iterator[Finding]:
        """Yield a note if the newest release of a named package was left only because the catalog prefers this one."""
        candidates = self.candidates
        name = chosen.name
        package = candidates.catalog.package(name)
        torch = candidates.target.torch
        if not (chosen.file and torch and name in candidates.policy.named and package.suits(chosen.version, torch)):
            return
        reqs = [req for req in (*self.asked, *self.solution.requirements[name]) if req.name == name]
        if any(req.url for req in reqs):
            return
        newest = max((file.version for file in candidates.finder.matching(name, reqs)), default=chosen.version)
        if newest > chosen.version and not package.suits(newest, torch):
            message = f"Not taken: {name} {newest.public}, as {chosen.version.public} is the one made for {torch}."
            yield note(Cause.VERSION_WINDOW, f"{message} To take it, ask for {name}=={newest.public}.", name)

    def _far_ahead(self, chosen: Candidate) -> list[Candidate]:
        """Return the later releases that the user's own requirements would have taken, if there are several."""
        candidates = self.candidates
        name = chosen.name
        follows_torch = name == TORCH or candidates.catalog.package(name).torch_for.rows
        if name not in candidates.policy.named or follows_torch or not (chosen.file or candidates.policy.upgrade):
            return []
        ahead = []
        with suppress(WheelfitError):  # an index that the resolution could do without
            ordered = candidates.ordered(name, [req for req in self.asked if req.name == name])
            ahead = list(takewhile(lambda candidate: candidate.version > chosen.version, ordered))
        return ahead if len({candidate.version for candidate in ahead}) >= _FAR_BACK else []

    def _reason(self, candidate: Candidate, newest: Candidate) -> Finding | None:
        """Return why a release was not taken, as far as the resolution has found out. A conflict is told only once."""
        if faults := self.candidates.verdicts.faults(candidate):
            return faults[0]
        if on_torch := self.candidates.for_other_torches.get(candidate):
            return self._about_its_torch(candidate, on_torch)
        if candidate == newest:
            return self._conflict(candidate)
        return None

    def _about_its_torch(self, candidate: Candidate, reqs: Sequence[Requirement]) -> Finding:
        if not self.candidates.new_torch or any(req.name == TORCH and req.is_pin for req in self.asked):
            message = f"{sentences(reqs)}, but this is {self.candidates.target.torch}."
            return Finding(Cause.CONFLICT, message, candidate.name)
        for torch, fault in self.failed_torches.items():
            if all(req.allows(torch.version, by_release=True) for req in reqs):
                return Finding(fault.cause, f"With {torch}: {fault.message}", candidate.name)
        message = f"{sentences(reqs)}, of which no build was found that suits this target and the other packages."
        return Finding(Cause.CONFLICT, message, candidate.name)

    def _conflict(self, candidate: Candidate) -> Finding | None:
        """Return the requirements that exclude a release; or else the dead end that it led to."""
        reqs = self.solution.requirements[candidate.name]
        if excluding := [req for req in reqs if not self.candidates.meets(candidate, req)]:
            return Finding(Cause.CONFLICT, f"{sentences(excluding)}.", candidate.name)
        dead_end = self.solution.dead_ends.get(candidate)
        if dead_end is None:
            return None
        fault = explain_conflict(dead_end, self.candidates)[0]
        return Finding(fault.cause, f"With {candidate}: {fault.message}", candidate.name)


def _not_taken(fault: Finding) -> Finding:
    return warning(fault.cause, f"Not taken: {fault.message}", fault.package)


def _newest_first(candidate: Candidate) -> tuple[object, ...]:
    return candidate.version, candidate.file and candidate.file.link.url


def _span(newest_first: Sequence[Candidate]) -> str:
    versions = list(dict.fromkeys(candidate.version for candidate in reversed(newest_first)))
    if len(versions) <= 2:
        return listed(versions)
    return f"{versions[0]} to {versions[-1]}"


def _kind(fault: Finding) -> tuple[Cause, str]:
    """Return what is equal for faults that differ only in their details, which follow a colon or a semicolon."""
    return fault.cause, re.split("[:;]", fault.problem or "")[0]


def _one_of_each_run(reasons: _Reasons) -> Iterator[str]:
    """Yield the newest release's reason for each run of releases that fail alike."""
    runs = [list(run) for _, run in groupby(reasons, key=lambda pair: _kind(pair[1]))]
    for (first, reason), *rest in runs[:_MOST_REASONS]:
        yield reason.message
        if others := [candidate for candidate, _ in rest if candidate.version != first.version]:
            yield f"Likewise {_span(others)}."
    if rest_of_runs := runs[_MOST_REASONS:]:
        causes = dict.fromkeys(run[0][1].cause.value for run in rest_of_runs)
        yield f"The others fail with {listed(causes)}."
