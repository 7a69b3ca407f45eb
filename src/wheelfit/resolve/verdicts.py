"""Why some candidates will not do: first by their metadata, and then by their binaries."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from typing import Protocol

from packaging.version import Version

from wheelfit.catalog.requirements import (
    Requirement,
)
from wheelfit.findings import Cause, Finding, WheelfitError, about, errors, failure
from wheelfit.index.files import DistFile
from wheelfit.network.client import HttpError
from wheelfit.resolve.dependencies import Dependencies
from wheelfit.resolve.file_checks import FileChecks
from wheelfit.resolve.model import Candidate
from wheelfit.resolve.policy import Policy

MAX_FAILED_BUILDS = 2
NOT_TRIED = "was not tried, as newer sdists had failed"
CANDIDATES_FAULT = (Cause.BAD_WHEEL, Cause.BUILD_FAILED, Cause.NO_PREBUILT_WHEEL)


class Filter(Protocol):
    """Judges the binaries of a candidate that has the given requirements."""

    def __call__(self, candidate: Candidate, reqs: list[Requirement]) -> Sequence[Finding]: ...

    def by_range(self, candidate: Candidate, reqs: list[Requirement]) -> Sequence[Finding]:
        """Return the errors that show without a download."""


class Verdicts:
    """Judges each candidate once. ``banned`` holds the URLs of files that count as rejected."""

    def __init__(
        self,
        checks: FileChecks,
        dependencies: Dependencies,
        policy: Policy,
        binary_filter: Filter | None,
        banned: Collection[str],
    ) -> None:
        self.found: dict[Candidate, list[Finding]] = {}
        self.skipped: set[Candidate] = set()
        """The wheels that were put off, as they lie between two that fail alike."""
        self._checks = checks
        self._finder = checks.finder
        self._target = checks.finder.target
        self._dependencies = dependencies
        self._policy = policy
        self._filter = binary_filter
        self._banned = banned
        self._read_by_range: set[Candidate] = set()
        self._read_in_full: set[Candidate] = set()
        self._failed_builds: Counter[str] = Counter()

    def faults(self, candidate: Candidate) -> list[Finding]:
        """Return the errors that have been found in a candidate so far."""
        return errors(self.found.get(candidate, ()))

    def faulty(self, name: str) -> dict[Version, Finding]:
        """Return the releases of a package that have a fault, oldest first, each with its first."""
        found = {each.version: faults[0] for each in self.found if each.name == name and (faults := self.faults(each))}
        return dict(sorted(found.items()))

    def reject(self, candidate: Candidate, findings: Sequence[Finding]) -> None:
        self.found[candidate] = list(findings)

    def is_rejected(self, candidate: Candidate) -> bool:
        banned = candidate.file is not None and candidate.file.link.url in self._banned
        return banned or bool(self.faults(candidate))

    def was_downloaded(self, candidate: Candidate) -> bool:
        return candidate in self._read_in_full

    def unread(self, chosen: Candidate) -> set[Candidate]:
        """Return the later releases of a chosen package that were put off, and never judged."""
        later = (other for other in self.skipped if other.name == chosen.name and other.version > chosen.version)
        return set(later) - self._read_in_full

    def first_look(self, candidate: Candidate, reqs: Sequence[Requirement]) -> list[Finding]:
        """Return what the metadata holds against a candidate. For an sdist, finding out takes a build."""
        if candidate not in self.found:
            self.found[candidate] = self._guarded(candidate, lambda: self._faults_in_metadata(candidate, reqs))
        return self.found[candidate]

    def by_range(self, candidate: Candidate, reqs: Sequence[Requirement]) -> list[Finding]:
        """Return what is wrong with a candidate, as far as that shows without a download."""
        if not errors(self.first_look(candidate, reqs)) and self._filter:
            self._judge_binaries(candidate, self._filter.by_range, self._read_by_range)
        return self.found[candidate]

    def in_full(self, candidate: Candidate, reqs: Sequence[Requirement]) -> list[Finding]:
        """Return all that is wrong with a candidate. The binary filter may have to download it."""
        if not errors(self.by_range(candidate, reqs)) and self._filter:
            self._judge_binaries(candidate, self._filter, self._read_in_full)
        return self.found[candidate]

    def _judge_binaries(
        self,
        candidate: Candidate,
        judge: Callable[[Candidate, list[Requirement]], Sequence[Finding]],
        done: set[Candidate],
    ) -> None:
        if candidate in done:
            return
        done.add(candidate)
        self.found[candidate] += self._guarded(candidate, lambda: judge(candidate, self._dependencies.of(candidate)))

    def _guarded(self, candidate: Candidate, judge: Callable[[], Iterable[Finding]]) -> list[Finding]:
        """Return what ``judge`` finds. An error that it raises is a finding too, if another candidate may do better."""
        try:
            return self._policy.counted(judge())
        except WheelfitError as error:
            if not _is_about_one_candidate(error):
                raise
            if error.cause is not Cause.BAD_WHEEL and not _is_blocked(error):
                self._failed_builds[candidate.name] += 1
            return [replace(finding, package=candidate.name) for finding in error.findings]

    def _faults_in_metadata(self, candidate: Candidate, reqs: Sequence[Requirement]) -> list[Finding]:
        file = candidate.file
        if file is None:
            return []
        if file.is_wheel and self._finder.rank(file) is None:
            raise failure(Cause.NO_PREBUILT_WHEEL, f"{file.link.filename} is not for {self._target}.")
        if self._dependencies.is_opaque(file):
            return []
        self._require_builds_left(file)
        if not self._policy.metadata_only and (mismatch := self._checks.hashes(file, reqs)):
            return [mismatch]
        return [*self._checks.metadata(file), *self._checks.version_range(file, self._dependencies.of(candidate), reqs)]

    def _require_builds_left(self, file: DistFile) -> None:
        if not file.is_wheel and self._failed_builds[file.name] >= MAX_FAILED_BUILDS:
            raise WheelfitError(about(f"{file.name} {file.version}", NOT_TRIED, Cause.BUILD_FAILED, file.name))


def _is_about_one_candidate(error: WheelfitError) -> bool:
    return error.cause in CANDIDATES_FAULT or _is_blocked(error)


def _is_blocked(error: WheelfitError) -> bool:
    """Return whether a file was refused with 403. A company's index may block any number of releases."""
    return isinstance(error, HttpError) and error.status == 403
