"""When nothing fits: the nearest requests that the indexes can meet, each with its command."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta, timezone
from itertools import islice

from packaging.specifiers import SpecifierSet

from wheelfit.build.fetch import fetch, source_url
from wheelfit.build.sources import Sources
from wheelfit.build.tree import compiles_against
from wheelfit.catalog.requirements import TORCH, Requirement
from wheelfit.catalog.versions import within
from wheelfit.findings import Cause, Finding, WheelfitError, errors
from wheelfit.index.finder import Finder
from wheelfit.planner.invocation import Invocation
from wheelfit.planner.offers import Offer, worded
from wheelfit.planner.preflight import Preflight
from wheelfit.planner.problem import Problem, keeps_torch
from wheelfit.planner.torch_options import TorchOption, TorchOptions
from wheelfit.report import Alternative
from wheelfit.resolve.candidates import Candidate
from wheelfit.resolve.plan import Failure
from wheelfit.target.describe import markers_for
from wheelfit.target.model import Torch

MOST = 3
MAX_PAGES = 48
MAX_PREFLIGHTS = 40
MAX_CHANGED_PINS = 40
TIMEOUT = 5
_USUAL_BUILDS, _UNUSUAL_BUILDS = 24, 6
_OLD_SOURCE = timedelta(days=3 * 365)  # only such an sdist is read before a build of it is offered
_SOURCE_LASTS = timedelta(days=180)  # for this long, new torches are taken to compile it
_PYTHONS = range(6, 15)
_WRONG_TORCH = (Cause.TORCH_ARCH_NOT_BUILT, Cause.DRIVER_TOO_OLD, Cause.CPU_TORCH)
_WRONG_BUILD = (
    *(Cause.NO_PREBUILT_WHEEL, Cause.TORCH_ABI_MISMATCH, Cause.CXX11_ABI_MISMATCH, Cause.CUDA_RUNTIME_MISMATCH),
    *(Cause.BUILT_WITHOUT_CUDA, Cause.ARCH_NOT_BUILT, Cause.OPS_MISSING, Cause.VERSION_WINDOW, Cause.SYSTEM_LIB),
)
_Reqs = tuple[Requirement, ...]


def alternatives(problem: Problem, failure: Failure, sources: Sources, invocation: Invocation) -> list[Alternative]:
    """List them, least change first. An index that does not answer at once only means that there are fewer."""
    first = errors(failure.findings)[0]
    if not first.package or first.cause not in (
        *_WRONG_TORCH,
        *_WRONG_BUILD,
        Cause.CONFLICT,
        Cause.NOT_FOUND,
        Cause.BUILD_FAILED,
    ):
        return []
    sources.session.observer.step("Looking for the nearest that fits")
    with sources.session.pages.budget(MAX_PAGES, TIMEOUT):
        offers = (
            worded(offer, problem, invocation, sources.session.trusted)
            for offer in _Search(problem, failure, sources).run(invocation.may_build)
        )
        return list(islice(filter(None, offers), MOST))


class _Search:
    def __init__(self, problem: Problem, failure: Failure, sources: Sources) -> None:
        self._problem, self._session, self._wheels = problem, sources.session, sources.wheels
        self._finder = replace(
            sources.session.finder(problem.target), vendor_first=problem.backend is not None, compiles=False
        )
        self._catalog, self._target, self._old = problem.catalog, problem.target, problem.target.torch
        self._faults, self._reqs = errors(failure.findings), problem.requirements
        failed = {candidate.file.link.url for _, candidate, _ in problem.rejected if candidate.file}
        near = {req.name: version for req in self._reqs if (version := req.pinned_version)}
        request = problem.open_request()
        request = replace(
            request, policy=replace(request.policy, near={**request.policy.near, **near}, chooses_torch=True)
        )
        self._preflight = Preflight(request, self._wheels, rejected=failed | failure.rejected)
        self._preflight.learn(self._faults, self._finder)
        self._left = MAX_PREFLIGHTS
        self._last = failure
        """Why the latest trial failed."""
        wrong = any(f.cause in _WRONG_TORCH and f.package == TORCH for f in self._faults)
        if self._old and self._old.folder is None:
            wrong |= bool(TorchOptions(self._finder, self._wheels, ()).faults(TorchOption(self._old)))
        self._keeps = self._old if not wrong and keeps_torch(self._old, self._reqs, problem.backend) else None
        """The torch that an alternative may leave in place."""
        self._moved = False
        """Whether another torch has been found that works with this Python."""

    def run(self, may_build: bool) -> Iterator[Offer]:
        failure = self._last
        nearest = self._with_consent, self._other_version, self._other_torch, self._other_python
        for kind in (*nearest, self._fork, self._source):
            self._left, self._last = MAX_PREFLIGHTS, failure
            try:
                if (may_build or kind != self._source) and (offer := kind()):
                    yield offer
            except WheelfitError as error:
                self._session.observer.detail(str(error))

    def _other_version(self) -> Offer | None:
        """Let the pins at fault move to their nearest versions, one after another. A range is the user's will."""
        reqs = self._reqs
        for _ in range(MAX_CHANGED_PINS):
            if (eased := self._eased(reqs, self._last)) == reqs:
                return None
            reqs, self._left = eased, MAX_PREFLIGHTS
            if offer := self._in_place("version", self._finder, reqs, 12):
                return offer
        return None

    def _eased(self, reqs: _Reqs, failure: Failure) -> _Reqs:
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

    def _other_torch(self) -> Offer | None:
        if (self._problem.not_rebuildable and self._old) or not self._catalog.package(
            self._faults[0].package or ""
        ).known:
            return None
        for reqs in dict.fromkeys([_unpinned(self._reqs, lambda name: name == TORCH), self._without_torch_pins()]):
            if offer := self._elsewhere("torch", self._finder, reqs, _USUAL_BUILDS + _UNUSUAL_BUILDS):
                self._moved = True
                return offer
        return None

    def _other_python(self) -> Offer | None:
        """Offer another Python: with the request as it is if possible, and with this torch if there is one."""
        if self._faults[0].cause is Cause.SYSTEM_LIB:  # it would lack the same library
            return None
        if self._is_bystander(self._last):
            return None  # any new environment would do, whatever its Python
        own, finders = self._target.python_release[1], []
        for minor in sorted(set(_PYTHONS) - {own}, key=lambda minor: (abs(minor - own), -minor)):
            markers = markers_for(f"3.{minor}", self._target.platform, self._target.machine)
            target = replace(self._target.described(), python=f"3.{minor}", markers=markers, free_threaded=False)
            finders.append(replace(self._finder, target=target))
        if self._keeps:
            same = [Requirement.pin(TORCH, self._keeps.release)]
            for finder in finders:
                if (chosen := self._try(finder, self._reqs)) is not None:
                    offer = (
                        self._elsewhere("python", finder, self._reqs, 1, same)
                        if TORCH in chosen
                        else Offer("python", finder.target, self._reqs, chosen)
                    )
                    if offer:
                        return offer
        if self._moved and not any(req.is_pin for req in self._problem.on_torch):
            return None
        for reqs in dict.fromkeys([self._reqs, *([] if self._moved else [self._without_torch_pins()])]):
            for finder in finders:
                self._left = MAX_PREFLIGHTS // 2
                if offer := self._with_any_torch("python", finder.on(None), reqs, _USUAL_BUILDS):
                    return offer
        return None

    def _with_consent(self) -> Offer | None:
        """Offer the request as it is: with a community's build, with a patch, or with both."""
        own, catalog = self._finder, self._catalog
        names = {*(fault.package or "" for fault in self._faults), *self._preflight.wanted}
        names |= {variant for name in names for variant in catalog.variants_of(name)}
        untrusted = any(index not in own.allowed(name) for name in names for index in catalog.sources_of(name))
        finders = [own.trusting_all()] if untrusted else []
        if not own.patch and any(catalog.package(name).compiled for name in names):
            asking = {*(req.name for req in self._reqs), *(req.parent for req in self._last.unmet)}
            if any(patch.package in asking and patch.needed_with for patch in catalog.patches):
                finders += [replace(finder, patch=True) for finder in (own, *finders)]
        for finder in finders:
            offer = self._in_place("patch" if finder.patch != own.patch else "community", finder, self._reqs, 6)
            if offer and (offer.community - own.trusted or offer.kind == "patch"):
                return offer
        return None

    def _fork(self) -> Offer | None:
        if (reqs := self._problem.with_forks()) == self._reqs:
            return None
        offer = self._in_place("community", self._finder.trusting_all(), reqs, 6)
        return offer if offer and offer.community - self._finder.trusted else None

    def _source(self) -> Offer | None:
        """Offer to compile: for the torch that is there, or else for one from the time of the source code."""
        lacking = [f.package for f in self._faults if f.package and self._catalog.package(f.package).compiled]
        if not lacking and self._faults[0].package == TORCH and not self._problem.on_torch:
            lacking = [
                *(req.name for req in self._reqs if self._catalog.is_vendors_only(req.name)),
                *sorted(self._preflight.wanted),
            ]
        if not lacking or self._faults[0].cause is Cause.CONFLICT:
            return None
        reqs = [req for req in (*self._reqs, *self._last.unmet) if req.name == lacking[0]] or [Requirement(lacking[0])]
        url, version = source_url(reqs, self._finder)
        released = self._finder.released(lacking[0], version) if version else None
        is_old = released and datetime.now(timezone.utc) - released > _OLD_SOURCE and not url.startswith("git+")
        folder = fetch(url, self._session).folder if is_old else None
        if self._keeps:
            fits = folder is None or compiles_against(folder, self._keeps, self._catalog)
            return Offer("source", self._target, self._reqs, {}, built=lacking[0]) if fits else None
        options = TorchOptions(self._finder, self._wheels, self._on_torch(self._reqs), self._problem.backend)

        def too_new_by(option: TorchOption) -> timedelta:
            span = self._catalog.torches.time_of(option.torch)
            return max(span[0] - released - _SOURCE_LASTS, timedelta()) if span and released else timedelta()

        order = sorted(options.all, key=too_new_by)
        running = (o for o in order if o.file and options.is_default(o) and not options.faults(o))
        option = next((o for o in running if folder is None or compiles_against(folder, o.torch, self._catalog)), None)
        return (
            Offer("source", replace(self._target, torch=option.torch), self._reqs, {}, option, lacking[0])
            if option
            else None
        )

    # The searches.

    def _in_place(self, kind: str, finder: Finder, reqs: _Reqs, most: int) -> Offer | None:
        """Try with the torch that is there; or, if it cannot stay, with any that the request allows."""
        if not self._keeps:
            return self._with_any_torch(kind, finder, reqs, most) if self._problem.may_choose_torch else None
        chosen = self._try(finder, reqs)
        return None if chosen is None else Offer(kind, finder.target, reqs, chosen)

    def _with_any_torch(self, kind: str, finder: Finder, reqs: _Reqs, most: int) -> Offer | None:
        bare = finder.on(None)
        for req in reqs:  # a pin with no file for this Python is quick to find, and no torch helps
            if req.is_pin and not (
                req.url
                or self._catalog.package(req.name).known
                or req.name in bare.target.packages
                or bare.matching(req.name, [req])
            ):
                self._last = Failure((Finding(Cause.NO_PREBUILT_WHEEL, "", req.name),))
                return None
        result = self._preflight_for(bare, reqs).resolve(bare, follows_all=True)
        if not isinstance(result, Failure):
            return Offer(kind, bare.target, reqs, result)
        self._last = self._last if result.wants_torch else result
        return self._elsewhere(kind, finder, reqs, most) if result.wants_torch else None

    def _elsewhere(
        self, kind: str, finder: Finder, reqs: _Reqs, most: int, only: Sequence[Requirement] = ()
    ) -> Offer | None:
        """Find the nearest torch that has the extensions. ``most`` limits the minor releases and builds tried."""
        options = TorchOptions(finder, self._wheels, [*only, *self._on_torch(reqs)])
        old, here = self._old, finder.target.python == self._target.python
        own = {old.device if old else None, self._problem.backend}
        on_cpu = [] if self._target.driver.gpus or self._problem.backend else ["cpu"]
        preflight = self._preflight_for(finder, reqs)

        def is_offered(option: TorchOption) -> bool:
            torch = option.torch
            admitted = torch.device in (*own, *on_cpu) or (options.is_default(option) and not (old and old.rocm))
            is_new = not (here and old and torch.build == old.build)
            return admitted and is_new and not options.faults(option) and preflight.pins_allow(finder.on(torch))

        order = sorted(filter(is_offered, options.all), key=self._distance)
        groups = {(option.torch.minor, option.torch.device): self._is_usual(option.torch) for option in order}
        usual, unusual = ([group for group in groups if groups[group] == wanted] for wanted in (True, False))
        tried = [*usual, *unusual[: _UNUSUAL_BUILDS if here or only else 0]][:most]
        order = [option for option in order if (option.torch.minor, option.torch.device) in tried]
        for option in preflight.in_waves(order, lambda option: finder.on(option.torch)):
            moved, before = finder.on(option.torch), self._last
            try:
                if (chosen := self._try(moved, reqs)) is not None and options.file(option):
                    return Offer(kind, moved.target, reqs, chosen, option)
            except WheelfitError as error:
                self._session.observer.detail(str(error))
            if self._last is not before and not self._catalog.package(self._last.findings[0].package or "").known:
                return None  # a plain package is in the way, whatever the torch
        return None

    def _is_usual(self, torch: Torch) -> bool:
        """Tell whether the vendors are known to build for a torch. For the others, most pages are asked for in vain."""
        names = {*self._preflight.wanted, *(req.name for req in self._reqs)}
        indexes = [[index for index in self._catalog.indexes_for(name) if not index.community] for name in names]
        return all(any(within(torch.release, index.usual_torch) for index in group) for group in indexes if group)

    def _distance(self, option: TorchOption) -> tuple[object, ...]:
        """Rank a torch by how far it is from the installed one, or else from the pinned one."""
        torch, series = option.torch, self._catalog.torches.series
        pinned = next(filter(None, (req.pinned_version for req in self._problem.on_torch)), None)
        old = Torch(pinned) if pinned else self._old

        def place(torch: Torch) -> int:
            return sum(row.versions[0] <= torch.release for row in series)

        wanted = self._problem.backend or (self._old.device if self._old else None)
        other_kind = (torch.device == "cpu") != (wanted == "cpu")
        apart, same = (abs(place(torch) - place(old)), torch.release == old.release) if old else (0, False)
        return not self._is_usual(torch), other_kind, apart, -place(torch), torch.device != wanted, not same

    def _preflight_for(self, finder: Finder, reqs: _Reqs) -> Preflight:
        request = self._preflight.request
        request = replace(request, requirements=reqs, bound=request.bound if finder.target.environment else ())
        renamed = {req.name for req in reqs} != {req.name for req in self._reqs}
        return replace(self._preflight, request=request, wanted=set() if renamed else self._preflight.wanted)

    def _try(self, finder: Finder, reqs: _Reqs) -> dict[str, Candidate] | None:
        """Resolve the catalog's packages, which is quick, and then all. Nothing is built or judged."""
        preflight = self._preflight_for(finder, reqs)
        if not (self._left and preflight.may_work(finder)):
            return None
        self._left -= 1
        if not isinstance(result := preflight.resolve(finder), Failure):
            result = preflight.resolve(finder, follows_all=True)
        if not isinstance(result, Failure):
            return result
        if result.cause.is_environmental:
            raise WheelfitError(*result.findings)
        self._last = result
        return None

    def _on_torch(self, reqs: Iterable[Requirement]) -> list[Requirement]:
        return [req for req in (*reqs, *self._problem.constraints) if req.name == TORCH]

    def _without_torch_pins(self) -> _Reqs:
        return _unpinned(self._reqs, lambda name: name == TORCH or bool(self._catalog.package(name).torch_for.rows))


def _unpinned(reqs: _Reqs, which: Callable[[str], bool]) -> _Reqs:
    return tuple(replace(r, specifier=SpecifierSet(), hashes=frozenset()) if which(r.name) else r for r in reqs)
