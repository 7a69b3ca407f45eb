"""After a failed proof: take some packages as they were at an earlier date."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from wheelfit.build.git import last_commit
from wheelfit.check.verdict import Clue
from wheelfit.findings import Cause, Finding, warning
from wheelfit.index.finder import Finder
from wheelfit.network.urls import local_path
from wheelfit.planner.problem import Problem
from wheelfit.planner.revisions.base import History, Reviser, Revision
from wheelfit.resolve.candidates import Candidate
from wheelfit.resolve.plan import Plan
from wheelfit.resolve.preferences import Prefer, Preference
from wheelfit.text import listed
from wheelfit.util.dates import last_day

MAX_NARROW = 4
MAX_WIDE = 2


class _Moment(NamedTuple):
    date: datetime
    occasion: str
    """What that date is, for messages."""


@dataclass(frozen=True)
class Hold:
    packages: tuple[str, ...]
    moment: _Moment
    clue: Clue
    wide: bool = False
    """Whether every new dependency goes back too."""

    @property
    def when(self) -> str:
        return f"as of {last_day(self.moment.date)} ({self.moment.occasion})"

    def repeats(self, other: Hold) -> bool:
        return (self.packages, self.moment.date, self.wide) == (other.packages, other.moment.date, other.wide)


@dataclass(frozen=True)
class _Holding(Revision):
    holds: tuple[Hold, ...] = ()
    """Those that are in force. The last is the new one."""


class HoldBack(Reviser):
    limit = MAX_NARROW + MAX_WIDE

    def after_failed_proof(self, history: History, plan: Plan) -> Iterator[Revision]:
        if not history.clues:
            return
        clue = history.clues[0]
        tried = [holds[-1] for holds in self._holds_so_far(history)]
        # A hold that was made for another error has cured that, and stays.
        kept = [hold for hold in self._in_force(history) if hold.clue.evidence != clue.evidence]
        for hold in _Options(clue, plan, history.session.finder(plan.target)).in_order(tried):
            holds = (*kept, hold)
            what = "its dependencies" if hold.wide else listed(hold.packages)
            announcement = f"{clue.package} failed the check; trying {what} {hold.when}"
            yield _Holding(_with_holds(history.problem, holds), announcement, tentative=True, holds=holds)

    def explained(self, history: History, plan: Plan) -> Plan:
        """Say which packages are older than in the first plan, and why."""
        holds = self._in_force(history)
        if not holds:
            return plan
        newest = history.failed_versions[0]
        held: dict[Hold, list[Candidate]] = {}
        steps = []
        for step in plan.steps:
            if step.name in newest and step.candidate.version < newest[step.name]:
                hold = _responsible_for(step.name, holds)
                held.setdefault(hold, []).append(step.candidate)
                reason = f"held back from {newest[step.name]}, as of {last_day(hold.moment.date)}"
                because = f"with {step.name} {newest[step.name]}, {hold.clue.package} failed: {hold.clue.evidence}"
                step = replace(step, reason=reason, moved_because=" ".join(because.split()))
            steps.append(step)
        findings = [_warning(hold, candidates) for hold, candidates in held.items()]
        return replace(plan, steps=tuple(steps), findings=(*findings, *plan.findings))

    def _holds_so_far(self, history: History) -> list[tuple[Hold, ...]]:
        return [revision.holds for revision in history.revisions_by(self) if isinstance(revision, _Holding)]

    def _in_force(self, history: History) -> tuple[Hold, ...]:
        return next(reversed(self._holds_so_far(history)), ())


def _responsible_for(name: str, holds: Sequence[Hold]) -> Hold:
    """Return the latest hold that names a package, or else the latest wide one."""
    return max(reversed(holds), key=lambda hold: (name in hold.packages, hold.wide))


def _warning(hold: Hold, candidates: Sequence[Candidate]) -> Finding:
    why = f"Without that, {hold.clue.package} failed: {hold.clue.evidence}"
    return warning(Cause.PYTHON_DEPENDENCY, f"Held back {listed(candidates)}, {hold.when}. {why}", candidates[0].name)


def _with_holds(problem: Problem, holds: Sequence[Hold]) -> Problem:
    dates = []
    for hold in holds:
        dates += [Preference(Prefer.HELD_BACK, name, date=hold.moment.date) for name in hold.packages]
        if hold.wide:
            dates.append(Preference(Prefer.AS_OF, None, date=hold.moment.date))
    others = problem.policy.preferences.without(Prefer.HELD_BACK, Prefer.AS_OF)
    return replace(problem, policy=replace(problem.policy, preferences=others.with_first(dates)))


class _Options:
    """The holds that may cure one failure."""

    def __init__(self, clue: Clue, plan: Plan, finder: Finder) -> None:
        chosen = {step.name: step.candidate for step in plan.steps}
        self._clue = clue
        self._suspects = [name for name in clue.suspects if name in chosen]
        self._suspects = [name for name in self._suspects if not finder.catalog.package(name).compiled]
        self._dependencies = tuple(name for name in self._suspects if name != clue.package)
        self._of_package = _when_it_worked(chosen.get(clue.package), finder)
        self._of_torch = _when_torch_was_supported(finder)

    def in_order(self, tried: Sequence[Hold]) -> Iterator[Hold]:
        """Yield the holds that are left, least change first: one suspect, all dependencies, the package itself."""
        itself = self._of_itself(tried)
        wide = self._of_all_dependencies()
        if self._clue.own_fault and not self._dependencies:
            order = [*itself, *wide]
        else:
            order = [*self._of_one_dependency(), *wide[:1], *itself, *wide[1:]]
        for hold in dict.fromkeys(order):
            alike = [earlier for earlier in tried if earlier.wide == hold.wide]
            limit = MAX_WIDE if hold.wide else MAX_NARROW
            if len(alike) < limit and not any(map(hold.repeats, alike)):
                yield hold

    @property
    def _before_the_package(self) -> list[_Moment]:
        """The moments of torch that are earlier than all of the package's own."""
        if not self._of_package:
            return self._of_torch
        return [moment for moment in self._of_torch if moment.date < self._of_package[-1].date]

    def _of_itself(self, tried: Sequence[Hold]) -> list[Hold]:
        clue = self._clue
        if clue.package not in self._suspects:
            return []
        moments = list(self._before_the_package)
        has_moved = any(hold.packages == (clue.package,) for hold in tried)
        if self._of_package and not (clue.wants_other_torch or has_moved):
            # One bad release is common, and two in a row are not.
            moments.insert(0, _Moment(self._of_package[-1].date - timedelta(days=2), "before this release"))
        return [Hold((clue.package,), moment, clue) for moment in moments]

    def _of_one_dependency(self) -> list[Hold]:
        moments = self._of_package
        if self._clue.wants_other_torch and self._of_torch:
            # A dependency that does not support this torch is unlikely to have done so after the torch's time.
            moments = [moment for moment in moments if moment <= self._of_torch[0]]
        holds = []
        for name in self._dependencies[:2]:
            holds += [Hold((name,), moment, self._clue) for moment in moments]
        for name in self._dependencies[:1]:
            holds += [Hold((name,), moment, self._clue) for moment in self._before_the_package]
        return holds

    def _of_all_dependencies(self) -> list[Hold]:
        if self._clue.switched_off and not self._dependencies:
            return []
        moments = [*self._of_package[-1:], *self._before_the_package[-1:]]
        return [Hold(self._dependencies, moment, self._clue, wide=True) for moment in moments]


def _when_it_worked(candidate: Candidate | None, finder: Finder) -> list[_Moment]:
    """Return when a package worked, latest first: at its release, or in the months after its last commit."""
    if candidate is None:
        return []
    folder = _source_folder(candidate)
    if folder and (commit := last_commit(folder)):
        occasion = f"the last commit of {candidate.name}"
        return [_Moment(commit + timedelta(days=92), f"three months after {occasion}"), _Moment(commit, occasion)]
    if released := finder.released(candidate.name, candidate.version):
        return [_Moment(released + timedelta(days=1), f"the release of {candidate}")]
    return []


def _source_folder(candidate: Candidate) -> Path | None:
    if candidate.file and candidate.file.tree:
        return candidate.file.tree.folder
    if candidate.installed and candidate.installed.source:
        return local_path(candidate.installed.source)
    return None


def _when_torch_was_supported(finder: Finder) -> list[_Moment]:
    """Return when packages supported the torch, latest first. Most do for a year."""
    torch = finder.target.torch
    if not (torch and (span := finder.catalog.torches.time_of(torch))):
        return []
    series = "torch {}.{}".format(*torch.minor)
    moments = [
        _Moment(span[0] + timedelta(days=365), f"a year after {series}"),
        _Moment(span[1], f"the time of {series}"),
        _Moment(span[0] + timedelta(days=35), f"the first weeks of {series}"),
    ]
    return sorted(moments, reverse=True)
