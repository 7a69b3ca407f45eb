"""A hold keeps packages at a date or at a version, in order to cure one failure."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import NamedTuple

from packaging.version import Version

from wheelfit.catalog.requirements import Requirement
from wheelfit.check.verdict import Clue
from wheelfit.planner.problem import Problem, versions_in
from wheelfit.planner.revisions.absent_module import still_lacks_the_module
from wheelfit.planner.revisions.base import Attempt, History, Revision
from wheelfit.planner.revisions.own_lines import OwnLines
from wheelfit.report import Status
from wheelfit.resolve.plan import Failure, Plan
from wheelfit.resolve.preferences import Prefer, Preference
from wheelfit.util.dates import last_day

_NUMBER = re.compile(r"0x[0-9a-f]+|\b\d[\w.]*")


class Moment(NamedTuple):
    date: datetime
    occasion: str
    """What that date is, for messages."""

    def __str__(self) -> str:
        return f"as of {last_day(self.date)} ({self.occasion})"


@dataclass(frozen=True)
class Hold:
    packages: tuple[str, ...]
    at: Moment | Version
    clue: Clue
    wide: bool = False
    """Whether every new dependency goes back too."""

    @property
    def is_dated(self) -> bool:
        return isinstance(self.at, Moment)

    def preferences(self) -> list[Preference]:
        if isinstance(self.at, Version):
            return [Preference(Prefer.HELD_BACK, name, self.at) for name in self.packages]
        dates = [Preference(Prefer.HELD_BACK, name, date=self.at.date) for name in self.packages]
        if self.wide:
            dates.append(Preference(Prefer.AS_OF, None, date=self.at.date))
        return dates

    def replaces(self, earlier: Hold) -> bool:
        """Return whether the two cannot both be in force. Of two dates the earlier counts, so those can."""
        if earlier.is_dated:
            return not self.is_dated and earlier.is_only_of(self.packages[0])
        return earlier.packages[0] in self.packages

    def is_only_of(self, name: str) -> bool:
        return self.packages == (name,) and not self.wide


@dataclass(frozen=True)
class Holding(Revision):
    holds: tuple[Hold, ...] = ()
    """Those that are in force. The last is the new one."""

    def is_worth_trying(self, result: Plan | Failure, history: History) -> bool:
        if not super().is_worth_trying(result, history):
            return False
        if isinstance(result, Failure):
            return True
        clue = self.holds[-1].clue
        if clue.miss and self.holds[-1].is_dated:  # a search asks for itself, as it has to know the answer
            own_lines = OwnLines(history, history.session.finder(result.target))
            files = [file for file in result.files if file.name == clue.miss.dependency]
            if files and own_lines.would_fail_with(clue.miss, files[0]):
                return False
        return not still_lacks_the_module(result, clue, history.planner.sources.wheels)


@dataclass(frozen=True)
class Tried:
    """An attempt that was carried out, with the holds that were in force."""

    attempt: Attempt
    plan: Plan
    holds: tuple[Hold, ...]

    @property
    def clue(self) -> Clue | None:
        verdict = self.attempt.verdict
        return None if verdict.blamed else next(iter(verdict.clues), None)

    @property
    def error(self) -> str | None:
        """What tells its failure from others. None if it passed."""
        if self.attempt.verdict.only_a_trial:
            return None
        if self.clue:
            return gist(self.clue)
        return self.attempt.faults[0].cause.value

    @property
    def cures(self) -> tuple[Hold, ...]:
        """The holds that were made for another error. They have cured that, and stay."""
        return tuple(hold for hold in self.holds if gist(hold.clue) != self.error)

    def failed_in_the_proof_of(self, name: str) -> bool:
        """Return whether a package failed its own steps, and was not only met by a script or a test."""
        return any(each.package == name and each.status is Status.FAILED for each in self.attempt.verdict.results)

    def revised(self, hold: Hold, announcement: str) -> Holding:
        """Return this attempt's problem with one more hold."""
        holds = (*(cure for cure in self.cures if not hold.replaces(cure)), hold)
        problem = _with_holds(self.attempt.revision.problem, holds, self.plan)
        return Holding(problem, announcement, tentative=True, holds=holds)


def gist(clue: Clue) -> str:
    """Return an error without its versions, line numbers and addresses, which differ from one attempt to the next."""
    return _NUMBER.sub("", clue.evidence)


def tried_so_far(history: History) -> Iterator[Tried]:
    holds: tuple[Hold, ...] = ()
    for attempt in history.attempts:
        if isinstance(attempt.revision, Holding):
            holds = attempt.revision.holds
        if attempt.report and isinstance(attempt.result, Plan):
            yield Tried(attempt, attempt.result, holds)


def _with_holds(problem: Problem, holds: Sequence[Hold], plan: Plan) -> Problem:
    preferences: list[Preference] = []
    for hold in holds:
        preferences += hold.preferences()
    others = problem.policy.preferences.without(Prefer.HELD_BACK, Prefer.AS_OF)
    policy = replace(problem.policy, preferences=others.with_first(preferences))
    # An installed package that nothing in the request requires would be no part of the resolution.
    outside = [name for name in holds[-1].packages if name not in versions_in(plan)]
    brought_in = [Requirement(name).undeclared("the proof failed in it", "the environment") for name in outside]
    return replace(problem, requirements=(*problem.requirements, *brought_in), policy=policy)
