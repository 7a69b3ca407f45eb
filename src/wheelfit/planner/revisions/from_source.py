"""When no wheel of an extension fits: compile it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from datetime import datetime, timedelta, timezone
from pathlib import Path

from wheelfit.build.fetch import fetch
from wheelfit.build.releases import best_sdist, sdists, source_url, url_of
from wheelfit.build.tree import compiles_against
from wheelfit.catalog.requirements import TORCH, Requirement
from wheelfit.findings import WRONG_BUILD, Cause, WheelfitError, errors
from wheelfit.index.files import DistFile
from wheelfit.index.finder import Finder, Where
from wheelfit.planner.preflight import Preflight
from wheelfit.planner.revisions.base import History, Reviser, Revision
from wheelfit.planner.revisions.search import Proposal, Search
from wheelfit.planner.torch_options import TorchOption, TorchOptions
from wheelfit.resolve.plan import Failure, Plan
from wheelfit.target.model import Torch

_OLD_SOURCE = timedelta(days=3 * 365)  # only such an sdist is read before a build of it is offered
_SOURCE_LASTS = timedelta(days=180)  # for this long, new torches are taken to compile it
_A_BUILD_CURES = (
    Cause.NO_PREBUILT_WHEEL,
    *WRONG_BUILD,
    Cause.SYSTEM_LIB,
    Cause.CPU_TORCH,
)


class FromSource(Reviser):
    limit = 100

    def after_no_plan(self, history: History, failure: Failure) -> Iterator[Revision]:
        """Choose the torch first, if there is a choice. Then take one extension after another from its source."""
        problem = history.problem
        sources = history.planner.sources
        if not sources.may_compile or failure.cause.is_environmental:
            return
        if not problem.torch_first and (problem.may_choose_torch or problem.target.torch is None):
            revised = replace(problem, torch_first=True)
            result = history.planner.plan(revised)
            if isinstance(result, Plan) or _a_build_cures(result):
                yield Revision(revised)
        elif _a_build_cures(failure):
            yield from _with_source_of_unmet(history, failure)

    def alternative(self, search: Search) -> Proposal | None:
        """Offer to compile: for the torch that is there, or else for one from the time of the source code."""
        name = _lacking_extension(search)
        if name is None:
            return None
        released, folder = _source_of(name, search)
        problem = search.problem
        if search.kept_torch:
            if not _compiles(folder, search.kept_torch, search):
                return None
            return Proposal(problem, kind="source", built=name)
        for option in _torches_for(released, search):
            if _compiles(folder, option.torch, search):
                moved = replace(problem, target=replace(problem.target, torch=option.torch))
                return Proposal(moved, kind="source", new_torch=option, built=name)
        return None


def _a_build_cures(failure: Failure) -> bool:
    if not failure.unmet or any(req.url or req.name == TORCH for req in failure.unmet):
        return False
    return any(fault.cause in _A_BUILD_CURES and fault.package != TORCH for fault in errors(failure.findings))


def _with_source_of_unmet(history: History, failure: Failure) -> Iterator[Revision]:
    problem = history.problem
    name = failure.unmet[0].name
    try:
        url = _source_for(failure.unmet, history)
    except WheelfitError as error:
        if error.cause is not Cause.NOT_FOUND:
            raise
        why_no_wheel = [fault.softened().with_fix(None) for fault in errors(failure.findings)]
        raise WheelfitError(*error.findings, *why_no_wheel) from None
    # A compiled wheel is found in the cache. But a hash is its sdist's, and so it is reached through that.
    was_tried = url in history.planner.sources.compiled and not any(req.hashes for req in failure.unmet)
    if not was_tried and name not in problem.from_source:
        yield Revision(replace(problem, torch_first=True, from_source={**problem.from_source, name: url}))


def _source_for(unmet: Sequence[Requirement], history: History) -> str:
    """Return the URL of the source code to compile.

    The resolver stopped at the first requirement that no wheel met, and others may narrow it. So the request is
    resolved again from metadata alone, as if each sdist of the extension were a wheel.
    """
    problem = history.problem
    name = unmet[0].name
    base = history.planner.torch_alone(problem)
    finder = history.session.finder(problem.target)
    if isinstance(base, Plan):
        finder = finder.on(base.target.torch)
    if not problem.catalog.package(name).repository:
        request = problem.open_request(moving=False)
        roots = [req for req in history.planner.with_names(problem).requirements if _is_on_an_index(req, finder)]
        preflight = Preflight(replace(request, requirements=tuple(roots)), history.planner.sources.wheels)
        chosen = preflight.resolve(_SourceFinder.like(finder, name), follows_all=True)
        if not isinstance(chosen, Failure) and name in chosen and (sdist := chosen[name].file):
            return url_of(sdist)
    return source_url(unmet, finder, history.session)


def _is_on_an_index(req: Requirement, finder: Finder) -> bool:
    return bool(req.url) or not finder.catalog.package(req.name).repository


@dataclass(frozen=True, eq=False)
class _SourceFinder(Finder):
    """Offers the sdists of one extension in place of its wheels, and those of any other that has no wheel."""

    lacking: str = ""

    @classmethod
    def like(cls, finder: Finder, lacking: str) -> _SourceFinder:
        return cls(**{field.name: getattr(finder, field.name) for field in fields(finder)}, lacking=lacking)

    def best_first(self, name: str, reqs: Sequence[Requirement], where: Where = Where.ANYWHERE) -> Iterator[DistFile]:
        wheels = super().best_first(name, reqs, where)
        if name != self.lacking and (best := next(wheels, None)):
            yield best
            yield from wheels
        elif name == self.lacking or self.catalog.package(name).compiled:
            yield from sdists([Requirement(name), *reqs], self)


def _lacking_extension(search: Search) -> str | None:
    """Return the name of the extension of which no wheel fits."""
    problem = search.problem
    first = search.faults[0]
    if first.cause is Cause.CONFLICT:
        return None
    for fault in search.faults:
        if fault.package and problem.catalog.package(fault.package).compiled:
            return fault.package
    if first.package != TORCH or problem.on_torch:
        return None
    named = [req.name for req in problem.requirements if problem.catalog.is_vendors_only(req.name)]
    return next(iter([*named, *sorted(search.preflight.wanted)]), None)


def _source_of(name: str, search: Search) -> tuple[datetime | None, Path | None]:
    """Return when an extension's source code was released; and if that is long ago, the folder that now holds it."""
    reqs = [req for req in (*search.problem.requirements, *search.last.unmet) if req.name == name]
    if search.problem.catalog.package(name).repository:
        pinned = next(filter(None, (req.pinned_version for req in reqs)), None)
        return (search.finder.dates.released(name, pinned) if pinned else None), None
    sdist = best_sdist(reqs or [Requirement(name)], search.finder)
    released = search.finder.dates.released(name, sdist.version)
    if released is None or datetime.now(timezone.utc) - released <= _OLD_SOURCE:
        return released, None
    return released, fetch(url_of(sdist), search.session).folder


def _compiles(folder: Path | None, torch: Torch, search: Search) -> bool:
    return folder is None or compiles_against(folder, torch, search.problem.catalog)


def _torches_for(released: datetime | None, search: Search) -> Iterator[TorchOption]:
    """Yield the torches of pip's index that run here and suit the pins. Those much newer than the source come last."""
    problem = search.problem
    options = TorchOptions(search.finder, search.wheels, search.on_torch(problem.requirements), problem.backend)

    def too_new_by(option: TorchOption) -> timedelta:
        span = problem.catalog.torches.time_of(option.torch)
        if not (span and released):
            return timedelta()
        return max(span[0] - released - _SOURCE_LASTS, timedelta())

    for option in sorted(options.all, key=too_new_by):
        is_allowed = search.preflight.pins_allow(search.finder.on(option.torch))
        if is_allowed and option.file and options.is_default(option) and not options.faults(option):
            yield option
