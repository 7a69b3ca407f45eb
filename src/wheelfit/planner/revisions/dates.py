"""The dates at which a package that fails may have worked. They are the first guess of a retry."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from datetime import timedelta
from pathlib import Path

from wheelfit.build.git import last_commit
from wheelfit.check.verdict import Clue
from wheelfit.index.finder import Finder
from wheelfit.network.urls import local_path
from wheelfit.planner.revisions.holds import Hold, Moment
from wheelfit.resolve.model import Candidate

MAX_NARROW = 4
MAX_WIDE = 2


class Dates:
    """The dated holds that may cure one failure."""

    def __init__(
        self, clue: Clue, suspects: Sequence[str], package: Candidate | None, finder: Finder, tried: Sequence[Hold]
    ) -> None:
        """``suspects`` are those of the clue that can move, and ``package`` is the release that failed."""
        self._clue = clue
        self._suspects = suspects
        self._tried = [hold for hold in tried if hold.is_dated]
        self._dependencies = tuple(name for name in suspects if name != clue.package)
        self._of_package = _after_last_commit(clue.source, clue.package) or _when_it_worked(package, finder)
        self._of_torch = _when_torch_was_supported(finder)

    def untried(self, holds: Iterable[Hold]) -> Iterator[Hold]:
        """Yield the holds that have not been tried, as far as attempts are left for their kind."""
        for hold in dict.fromkeys(holds):
            alike = [earlier for earlier in self._tried if earlier.wide == hold.wide]
            limit = MAX_WIDE if hold.wide else MAX_NARROW
            if len(alike) < limit and all(earlier.preferences() != hold.preferences() for earlier in alike):
                yield hold

    @property
    def _before_the_package(self) -> list[Moment]:
        """The moments of torch that are earlier than all of the package's own."""
        if not self._of_package:
            return self._of_torch
        return [moment for moment in self._of_torch if moment.date < self._of_package[-1].date]

    def of_itself(self) -> list[Hold]:
        clue = self._clue
        if clue.package not in self._suspects:
            return []
        moments = list(self._before_the_package)
        has_moved = any(hold.packages == (clue.package,) for hold in self._tried)
        if self._of_package and not (clue.wants_other_torch or has_moved):
            # One bad release is common, and two in a row are not.
            moments.insert(0, Moment(self._of_package[-1].date - timedelta(days=2), "before this release"))
        return [Hold((clue.package,), moment, clue) for moment in moments]

    def of_dependencies(self) -> list[Hold]:
        moments = self._of_package
        if self._clue.wants_other_torch and self._of_torch:
            # A dependency that does not support this torch is unlikely to have done so after the torch's time.
            moments = [moment for moment in moments if moment <= self._of_torch[0]]
        holds = []
        for name in self._dependencies[:2]:
            holds += [Hold((name,), moment, self._clue) for moment in moments]
        for name in self._dependencies[:1]:
            holds += [Hold((name,), moment, self._clue) for moment in self._before_the_package]
        if len(self._dependencies) > 1:
            holds += [Hold(self._dependencies, moment, self._clue) for moment in self._of_package[-1:]]
        return holds

    def of_everything(self) -> list[Hold]:
        if self._clue.in_own_code or (self._clue.switched_off and not self._dependencies):
            return []
        moments = [*self._of_package[-1:], *self._before_the_package[-1:]]
        return [Hold(self._dependencies, moment, self._clue, wide=True) for moment in moments]


def _when_it_worked(candidate: Candidate | None, finder: Finder) -> list[Moment]:
    """Return when a package worked, latest first: at its release, or in the months after its last commit."""
    if candidate is None:
        return []
    if moments := _after_last_commit(_source_folder(candidate), candidate.name):
        return moments
    if released := finder.dates.released(candidate.name, candidate.version):
        return [Moment(released + timedelta(days=1), f"the release of {candidate}")]
    return []


def _after_last_commit(folder: Path | None, name: str) -> list[Moment]:
    commit = last_commit(folder) if folder else None
    if commit is None:
        return []
    occasion = f"the last commit of {name}"
    return [Moment(commit + timedelta(days=92), f"three months after {occasion}"), Moment(commit, occasion)]


def _source_folder(candidate: Candidate) -> Path | None:
    if candidate.file and candidate.file.tree:
        return candidate.file.tree.folder
    if candidate.installed and candidate.installed.source:
        return local_path(candidate.installed.source)
    return None


def _when_torch_was_supported(finder: Finder) -> list[Moment]:
    """Return when packages supported the torch, latest first. Most do for a year."""
    torch = finder.target.torch
    if not (torch and (span := finder.catalog.torches.time_of(torch))):
        return []
    series = "torch {}.{}".format(*torch.minor)
    moments = [
        Moment(span[0] + timedelta(days=365), f"a year after {series}"),
        Moment(span[1], f"the time of {series}"),
        Moment(span[0] + timedelta(days=35), f"the first weeks of {series}"),
    ]
    return sorted(moments, reverse=True)
