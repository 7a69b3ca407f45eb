"""After a failed proof: move the packages that it implicates, to an earlier date or to another release."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from wheelfit.check.verdict import Clue
from wheelfit.findings import WheelfitError
from wheelfit.index.finder import Finder
from wheelfit.planner.problem import versions_in
from wheelfit.planner.revisions.base import History, Reviser, Revision
from wheelfit.planner.revisions.dates import MAX_NARROW, MAX_WIDE, Dates
from wheelfit.planner.revisions.holds import Hold, Holding, Tried, gist, tried_so_far
from wheelfit.planner.revisions.moves import with_moves_explained
from wheelfit.planner.revisions.own_lines import OwnLines, goes_with_torch
from wheelfit.planner.revisions.releases import MAX_PROBES, ReleaseSearch, chosen_in, is_from_a_url
from wheelfit.resolve.plan import Failure, Plan
from wheelfit.text import listed

_MAX_DEPENDENCIES = 2


class HoldBack(Reviser):
    limit = MAX_NARROW + MAX_WIDE + MAX_PROBES + 1  # the last keeps what a trial has shown to pass

    def after_failed_proof(self, history: History, plan: Plan) -> Iterator[Revision]:
        if history.clues or _is_searching(history):
            yield from self._revisions(history)

    def after_no_plan(self, history: History, failure: Failure) -> Iterator[Revision]:
        """Go on with a search, if another reviser has taken up one of its failures and come to a dead end."""
        if _is_searching(history) and history.last.reviser is not self:
            yield from self._revisions(history)

    def explained(self, history: History, plan: Plan) -> Plan:
        holds = self._holds_so_far(history)
        if not holds:
            return plan
        return with_moves_explained(plan, holds[-1], list(tried_so_far(history)))

    def _revisions(self, history: History) -> Iterator[Revision]:
        tried = list(tried_so_far(history))
        if passed := [each for each in tried if each.error is None and each.holds]:
            hold = passed[-1].holds[-1]
            own_lines = OwnLines(history, history.session.finder(passed[-1].plan.target))
            yield from ReleaseSearch(hold.packages[0], passed[-1], hold.clue, tried, own_lines).to_the_end()
            return
        if any(fault.cause.is_environmental for fault in history.last.faults) and not history.last.verdict.findings:
            return
        made = [holds[-1] for holds in self._holds_so_far(history)]
        obstacles: list[WheelfitError] = []
        for failure, clue in _to_cure(tried):
            own_lines = OwnLines(history, history.session.finder(failure.plan.target))
            if clue.miss and goes_with_torch(clue.miss.dependency, own_lines.finder.catalog):
                continue
            if clue.miss and (last := own_lines.traced(clue.miss).last):
                name = clue.miss.dependency
                yield failure.revised(Hold((name,), last, clue), f"{clue.miss}; trying {name} {last}")
                continue
            cures = _Cures(failure, clue, tried, made, own_lines)
            yield from cures.in_order()
            obstacles += cures.obstacles
        if obstacles:
            raise obstacles[0]

    def _holds_so_far(self, history: History) -> list[tuple[Hold, ...]]:
        return [revision.holds for revision in history.revisions_by(self) if isinstance(revision, Holding)]


def _is_searching(history: History) -> bool:
    """Return whether the last hold that was tried is a search's."""
    holdings = [attempt.revision for attempt in history.attempts if isinstance(attempt.revision, Holding)]
    return bool(holdings and holdings[-1].probes)


def _to_cure(tried: Sequence[Tried]) -> Iterable[tuple[Tried, Clue]]:
    """Return one attempt for each error, the latest first. Those that a search may have caused itself come last."""
    by_error: dict[str, tuple[Tried, Clue]] = {}
    latest_first = reversed(tried)
    for failure in sorted(latest_first, key=_may_be_the_probes_fault):
        if failure.clue and not (failure.clue.missing and failure is not tried[-1]):
            by_error.setdefault(gist(failure.clue), (failure, failure.clue))
    return by_error.values()


def _may_be_the_probes_fault(failure: Tried) -> bool:
    """Return whether an attempt is a search's, and did not get past its error to one in another package."""
    if not (failure.attempt.revision.probes and failure.clue):
        return False
    hold = failure.holds[-1]
    suspects = failure.clue.suspects
    return gist(hold.clue) == failure.error or hold.packages[0] in suspects or set(suspects) <= {hold.clue.package}


class _Cures:
    """The revisions that may cure one failure."""

    def __init__(
        self, failure: Tried, clue: Clue, tried: Sequence[Tried], made: Sequence[Hold], own_lines: OwnLines
    ) -> None:
        finder = own_lines.finder
        self._failure = failure
        self._clue = clue
        candidates = dict.fromkeys([*clue.suspects, *clue.used_with])
        movable = [name for name in candidates if _can_move(name, failure.plan, finder)]
        unlisted = _unlisted(movable, failure.plan, finder)
        self.obstacles = list(unlisted.values())
        """Why the releases of some suspects cannot be had."""
        suspects = [name for name in movable if name not in unlisted]
        package = None if clue.package in unlisted else chosen_in(failure.plan, clue.package)
        implicated = [name for name in suspects if name in clue.suspects]
        self._dates = Dates(clue, implicated, package, finder, made)
        self._names_a_dependency = any(name != clue.package for name in implicated)
        self._dependencies = [name for name in suspects if name != clue.package][:_MAX_DEPENDENCIES]
        searched = [name for name in suspects if name in (*self._dependencies, clue.package)]
        if clue.own_fault and clue.suspects[:1] == (clue.package,):  # the others have only called it
            searched = [name for name in searched if name == clue.package]
        self._searches = {name: ReleaseSearch(name, failure, clue, tried, own_lines) for name in searched}

    def in_order(self) -> Iterator[Revision]:
        """Yield the good guesses, and then the searches. What the error does not implicate moves last, if it can."""
        dates = self._dates
        wide = dates.of_everything()
        yield from self._dated(dates.of_dependencies())
        if self._clue.package in self._searches:
            yield from self._searches[self._clue.package].later()
        if not (self._names_a_dependency or self._clue.own_fault):  # it has met a change in some package
            yield from self._dated(wide[:1])
        for name in self._before_the_package():
            yield from self._searches[name].anywhere()
        if self._clue.wants_other_torch or self._failure.failed_in_the_proof_of(self._clue.package):
            yield from self._dated(dates.of_itself())  # no date tells which release a script was written for
        for name, search in self._searches.items():
            if name not in self._before_the_package():
                yield from search.anywhere()
        yield from self._dated(wide)

    def _before_the_package(self) -> list[str]:
        """Return the dependencies whose releases are searched before the package that the user wants goes back."""
        if self._clue.own_fault:
            return []
        if self._failure.failed_in_the_proof_of(self._clue.package):
            return self._dependencies[:1]
        return self._dependencies

    def _dated(self, holds: Iterable[Hold]) -> Iterator[Revision]:
        for hold in self._dates.untried(holds):
            what = "its dependencies" if hold.wide else listed(hold.packages)
            yield self._failure.revised(hold, f"{self._clue.package} failed the check; trying {what} {hold.at}")


def _unlisted(names: Iterable[str], plan: Plan, finder: Finder) -> dict[str, WheelfitError]:
    """Return the error for each package whose index is unknown, such as one that was installed from a wheel's file."""
    found = {}
    for name in names:
        try:
            if not is_from_a_url(chosen_in(plan, name)):
                finder.pip_indexes(name).only()
        except WheelfitError as error:
            if error.cause.is_environmental:
                raise
            found[name] = error
    return found


def _can_move(name: str, plan: Plan, finder: Finder) -> bool:
    """Return whether a package is a plain one, and either in the plan or installed from an index."""
    candidate = chosen_in(plan, name)
    if candidate is None or finder.catalog.package(name).compiled:
        return False
    return name in versions_in(plan) or not is_from_a_url(candidate)
