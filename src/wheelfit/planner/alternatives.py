"""When nothing fits: the nearest requests that the indexes can meet, each with its command."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import datetime, timedelta, timezone
from itertools import islice

from packaging.specifiers import SpecifierSet

from wheelfit.build.fetch import fetch, source_url
from wheelfit.build.sources import Sources
from wheelfit.build.tree import compiles_against
from wheelfit.catalog.requirements import TORCH, Requirement
from wheelfit.findings import Cause, WheelfitError, errors
from wheelfit.planner.invocation import Invocation
from wheelfit.planner.problem import Problem
from wheelfit.planner.proposals import Proposal, worded
from wheelfit.planner.search import MAX_PREFLIGHTS, UNUSUAL_BUILDS, USUAL_BUILDS, WRONG_TORCH, Requirements, Search
from wheelfit.planner.torch_options import TorchOption, TorchOptions
from wheelfit.report import Alternative
from wheelfit.resolve.plan import Failure
from wheelfit.target.describe import markers_for

MOST = 3
MAX_PAGES = 48
MAX_CHANGED_PINS = 40
TIMEOUT = 5
_OLD_SOURCE = timedelta(days=3 * 365)  # only such an sdist is read before a build of it is offered
_SOURCE_LASTS = timedelta(days=180)  # for this long, new torches are taken to compile it
_PYTHONS = range(6, 15)
_ANOTHER_REQUEST_MAY_CURE = (
    *(Cause.NO_PREBUILT_WHEEL, Cause.TORCH_ABI_MISMATCH, Cause.CXX11_ABI_MISMATCH, Cause.CUDA_RUNTIME_MISMATCH),
    *(Cause.BUILT_WITHOUT_CUDA, Cause.ARCH_NOT_BUILT, Cause.OPS_MISSING, Cause.VERSION_WINDOW, Cause.SYSTEM_LIB),
    *(Cause.CONFLICT, Cause.NOT_FOUND, Cause.BUILD_FAILED, *WRONG_TORCH),
)


def alternatives(problem: Problem, failure: Failure, sources: Sources, invocation: Invocation) -> list[Alternative]:
    """List them, least change first. An index that does not answer at once only means that there are fewer."""
    first = errors(failure.findings)[0]
    if not first.package or first.cause not in _ANOTHER_REQUEST_MAY_CURE:
        return []
    sources.session.observer.step("Looking for the nearest that fits")
    with sources.session.pages.budget(MAX_PAGES, TIMEOUT):
        proposals = (
            worded(proposal, problem, invocation, sources.session.trusted)
            for proposal in _Changes(problem, failure, sources).run(invocation.may_build)
        )
        return list(islice(filter(None, proposals), MOST))


class _Changes:
    """Each kind of change to a request, with the search that tells whether it helps."""

    def __init__(self, problem: Problem, failure: Failure, sources: Sources) -> None:
        self._problem, self._session, self._wheels = problem, sources.session, sources.wheels
        self._catalog, self._target, self._old = problem.catalog, problem.target, problem.target.torch
        self._faults, self._reqs = errors(failure.findings), problem.requirements
        self._search = Search(problem, failure, sources)
        self._finder = self._search.finder
        self._moved = False
        """Whether another torch has been found that works with this Python."""

    def run(self, may_build: bool) -> Iterator[Proposal]:
        failure = self._search.last
        nearest = self._with_consent, self._other_version, self._other_torch, self._other_python
        for kind in (*nearest, self._fork, self._source):
            self._search.left, self._search.last = MAX_PREFLIGHTS, failure
            try:
                if (may_build or kind != self._source) and (proposal := kind()):
                    yield proposal
            except WheelfitError as error:
                self._session.observer.detail(str(error))

    def _other_version(self) -> Proposal | None:
        """Let the pins at fault move to their nearest versions, one after another. A range is the user's will."""
        reqs = self._reqs
        for _ in range(MAX_CHANGED_PINS):
            if (eased := self._eased(reqs, self._search.last)) == reqs:
                return None
            reqs, self._search.left = eased, MAX_PREFLIGHTS
            if proposal := self._search.in_place("version", self._finder, reqs, 12):
                return proposal
        return None

    def _eased(self, reqs: Requirements, failure: Failure) -> Requirements:
        """Take one step towards a request that can be met."""
        at_fault = [*(f.package for f in errors(failure.findings)), *(req.parent for req in failure.unmet)]
        names = [req.name for req in reqs]
        rivals = [
            n
            for n in dict.fromkeys(names)
            if (family := self._catalog.family(n)) and family.exclusive and at_fault[0] in family.members
        ]
        if len(rivals) > 1:
            return tuple(req for req in reqs if req.name not in rivals[1:])
        if self._is_bystander(failure) and at_fault[0] not in names:
            return *reqs, Requirement(at_fault[0] or "")  # an installed package that would break may move too
        pins = [req.name for req in reqs if req.is_pin and req.name != TORCH]
        known = [
            name
            for name in pins
            if self._catalog.package(name).known and self._catalog.package(at_fault[0] or "").known
        ]
        loose = [name for name in at_fault if name in pins][:1] or known
        return _unpinned(reqs, lambda name: name in loose)

    def _is_bystander(self, failure: Failure) -> bool:
        """Tell whether the obstacle is an installed package that the user did not name, and that would break."""
        others = self._target.packages.keys() - {TORCH, *(req.name for req in self._reqs)}
        return failure.cause is Cause.CONFLICT and not failure.unmet and errors(failure.findings)[0].package in others

    def _other_torch(self) -> Proposal | None:
        if (self._problem.not_rebuildable and self._old) or not self._catalog.package(
            self._faults[0].package or ""
        ).known:
            return None
        for reqs in dict.fromkeys([_unpinned(self._reqs, lambda name: name == TORCH), self._without_torch_pins()]):
            if proposal := self._search.elsewhere("torch", self._finder, reqs, USUAL_BUILDS + UNUSUAL_BUILDS):
                self._moved = True
                return proposal
        return None

    def _other_python(self) -> Proposal | None:
        """Offer another Python: with the request as it is if possible, and with this torch if there is one."""
        if self._faults[0].cause is Cause.SYSTEM_LIB:  # it would lack the same library
            return None
        if self._is_bystander(self._search.last):
            return None  # any new environment would do, whatever its Python
        own, finders = self._target.python_release[1], []
        for minor in sorted(set(_PYTHONS) - {own}, key=lambda minor: (abs(minor - own), -minor)):
            markers = markers_for(f"3.{minor}", self._target.platform, self._target.machine)
            target = replace(self._target.described(), python=f"3.{minor}", markers=markers, free_threaded=False)
            finders.append(replace(self._finder, target=target))
        if self._search.keeps:
            same = [Requirement.pin(TORCH, self._search.keeps.release)]
            for finder in finders:
                if (chosen := self._search.resolve(finder, self._reqs)) is not None:
                    proposal = (
                        self._search.elsewhere("python", finder, self._reqs, 1, same)
                        if TORCH in chosen
                        else Proposal("python", finder.target, self._reqs, chosen)
                    )
                    if proposal:
                        return proposal
        if self._moved and not any(req.is_pin for req in self._problem.on_torch):
            return None
        for reqs in dict.fromkeys([self._reqs, *([] if self._moved else [self._without_torch_pins()])]):
            for finder in finders:
                self._search.left = MAX_PREFLIGHTS // 2
                if proposal := self._search.with_any_torch("python", finder.on(None), reqs, USUAL_BUILDS):
                    return proposal
        return None

    def _with_consent(self) -> Proposal | None:
        """Offer the request as it is: with a community's build, with a patch, or with both."""
        own, catalog = self._finder, self._catalog
        names = {*(fault.package or "" for fault in self._faults), *self._search.preflight.wanted}
        names |= {variant for name in names for variant in catalog.variants_of(name)}
        untrusted = any(index not in own.allowed(name) for name in names for index in catalog.sources_of(name))
        finders = [own.trusting_all()] if untrusted else []
        if not own.patch and any(catalog.package(name).compiled for name in names):
            asking = {*(req.name for req in self._reqs), *(req.parent for req in self._search.last.unmet)}
            if any(patch.package in asking and patch.needed_with for patch in catalog.patches):
                finders += [replace(finder, patch=True) for finder in (own, *finders)]
        for finder in finders:
            proposal = self._search.in_place(
                "patch" if finder.patch != own.patch else "community", finder, self._reqs, 6
            )
            if proposal and (proposal.community - own.trusted or proposal.kind == "patch"):
                return proposal
        return None

    def _fork(self) -> Proposal | None:
        if (reqs := self._problem.with_forks()) == self._reqs:
            return None
        proposal = self._search.in_place("community", self._finder.trusting_all(), reqs, 6)
        return proposal if proposal and proposal.community - self._finder.trusted else None

    def _source(self) -> Proposal | None:
        """Offer to compile: for the torch that is there, or else for one from the time of the source code."""
        lacking = [f.package for f in self._faults if f.package and self._catalog.package(f.package).compiled]
        if not lacking and self._faults[0].package == TORCH and not self._problem.on_torch:
            lacking = [
                *(req.name for req in self._reqs if self._catalog.is_vendors_only(req.name)),
                *sorted(self._search.preflight.wanted),
            ]
        if not lacking or self._faults[0].cause is Cause.CONFLICT:
            return None
        reqs = [req for req in (*self._reqs, *self._search.last.unmet) if req.name == lacking[0]]
        url, version = source_url(reqs or [Requirement(lacking[0])], self._finder)
        released = self._finder.released(lacking[0], version) if version else None
        is_old = released and datetime.now(timezone.utc) - released > _OLD_SOURCE and not url.startswith("git+")
        folder = fetch(url, self._session).folder if is_old else None
        if self._search.keeps:
            fits = folder is None or compiles_against(folder, self._search.keeps, self._catalog)
            return Proposal("source", self._target, self._reqs, {}, built=lacking[0]) if fits else None
        options = TorchOptions(self._finder, self._wheels, self._search.on_torch(self._reqs), self._problem.backend)

        def too_new_by(option: TorchOption) -> timedelta:
            span = self._catalog.torches.time_of(option.torch)
            return max(span[0] - released - _SOURCE_LASTS, timedelta()) if span and released else timedelta()

        order = sorted(options.all, key=too_new_by)
        running = (o for o in order if o.file and options.is_default(o) and not options.faults(o))
        option = next((o for o in running if folder is None or compiles_against(folder, o.torch, self._catalog)), None)
        return (
            Proposal("source", replace(self._target, torch=option.torch), self._reqs, {}, option, lacking[0])
            if option
            else None
        )

    def _without_torch_pins(self) -> Requirements:
        return _unpinned(self._reqs, lambda name: name == TORCH or bool(self._catalog.package(name).torch_for.rows))


def _unpinned(reqs: Requirements, which: Callable[[str], bool]) -> Requirements:
    return tuple(replace(r, specifier=SpecifierSet(), hashes=frozenset()) if which(r.name) else r for r in reqs)
