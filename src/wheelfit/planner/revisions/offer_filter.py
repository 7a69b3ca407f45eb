"""Judging the binaries of an alternative, so that what is offered is not refused in its turn."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from wheelfit.catalog.requirements import Requirement
from wheelfit.findings import Cause, Finding, about, errors
from wheelfit.index.files import DistFile
from wheelfit.index.wheels import Wheels
from wheelfit.resolve.binary_filter import BinaryFilter
from wheelfit.resolve.model import Candidate

_MOST_DOWNLOADS = 4  # of large wheels, for all the alternatives. One that is left unread is not offered


@dataclass(frozen=True)
class OfferFilter:
    """Judges the packages whose binaries did not fit, and the named ones that no vendor has built for this torch."""

    binary_filter: BinaryFilter
    wheels: Wheels
    named: Collection[str]
    unfit: set[str]
    downloaded: set[Candidate]

    def by_range(self, candidate: Candidate, reqs: list[Requirement]) -> Sequence[Finding]:
        if not (candidate.file and self._is_judged(candidate.file)):
            return ()
        if not candidate.file.is_wheel:  # it has to be compiled, which is another kind of offer
            return [_not_read(candidate)]
        return self._noted(candidate, self.binary_filter.by_range(candidate, reqs))

    def __call__(self, candidate: Candidate, reqs: list[Requirement]) -> Sequence[Finding]:
        if not (candidate.file and self._is_judged(candidate.file)):
            return ()
        if candidate not in self.downloaded and self.wheels.is_large(candidate.file):
            if len(self.downloaded) == _MOST_DOWNLOADS:
                return self._noted(candidate, [_not_read(candidate)])
            self.downloaded.add(candidate)
        return self._noted(candidate, self.binary_filter(candidate, reqs))

    def _is_judged(self, file: DistFile) -> bool:
        return file.name in self.unfit or (file.name in self.named and file.is_wheel and not file.link.source)

    def _noted(self, candidate: Candidate, findings: list[Finding]) -> list[Finding]:
        if errors(findings):
            self.unfit.add(candidate.name)
        return findings


def _not_read(candidate: Candidate) -> Finding:
    return about(str(candidate), "was not read", Cause.NOT_CHECKED, candidate.name)
