"""Finding a torch for which the indexes can meet a changed request. Nothing is built or judged."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from wheelfit.build.sources import Sources
from wheelfit.catalog.requirements import TORCH, Requirement
from wheelfit.catalog.versions import within
from wheelfit.findings import Cause, Finding, WheelfitError, errors
from wheelfit.index.finder import Finder
from wheelfit.planner.preflight import Preflight
from wheelfit.planner.problem import Problem, keeps_torch
from wheelfit.planner.proposals import Proposal
from wheelfit.planner.torch_options import TorchOption, TorchOptions
from wheelfit.resolve.candidates import Candidate
from wheelfit.resolve.plan import Failure
from wheelfit.resolve.preferences import nearest_to
from wheelfit.target.model import Torch

MAX_PREFLIGHTS = 40
USUAL_BUILDS, UNUSUAL_BUILDS = 24, 6
WRONG_TORCH = (Cause.TORCH_ARCH_NOT_BUILT, Cause.DRIVER_TOO_OLD, Cause.CPU_TORCH)
Requirements = tuple[Requirement, ...]


class Search:
    def __init__(self, problem: Problem, failure: Failure, sources: Sources) -> None:
        self._problem, self._session, self._wheels = problem, sources.session, sources.wheels
        self.finder = replace(
            sources.session.finder(problem.target), vendor_first=problem.backend is not None, compiles=False
        )
        self._catalog, self._target, self._old = problem.catalog, problem.target, problem.target.torch
        self._faults, self._reqs = errors(failure.findings), problem.requirements
        failed = {candidate.file.link.url for _, candidate, _ in problem.rejected if candidate.file}
        near = nearest_to((req.name, req.pinned_version) for req in self._reqs)
        request = problem.open_request()
        request = replace(request, policy=replace(request.policy.preferring(near), chooses_torch=True))
        self.preflight = Preflight(request, self._wheels, rejected=failed | failure.rejected)
        self.preflight.learn(self._faults, self.finder)
        self.left = MAX_PREFLIGHTS
        """How many more resolutions may be tried."""
        self.last = failure
        """Why the latest trial failed."""
        wrong = any(f.cause in WRONG_TORCH and f.package == TORCH for f in self._faults)
        if self._old and self._old.folder is None:
            wrong |= bool(TorchOptions(self.finder, self._wheels, ()).faults(TorchOption(self._old)))
        self.keeps = self._old if not wrong and keeps_torch(self._old, self._reqs, problem.backend) else None
        """The torch that an alternative may leave in place."""

    def in_place(self, kind: str, finder: Finder, reqs: Requirements, most: int) -> Proposal | None:
        """Try with the torch that is there; or, if it cannot stay, with any that the request allows."""
        if not self.keeps:
            return self.with_any_torch(kind, finder, reqs, most) if self._problem.may_choose_torch else None
        chosen = self.resolve(finder, reqs)
        return None if chosen is None else Proposal(kind, finder.target, reqs, chosen)

    def with_any_torch(self, kind: str, finder: Finder, reqs: Requirements, most: int) -> Proposal | None:
        bare = finder.on(None)
        for req in reqs:  # a pin with no file for this Python is quick to find, and no torch helps
            if req.is_pin and not (
                req.url
                or self._catalog.package(req.name).known
                or req.name in bare.target.packages
                or bare.matching(req.name, [req])
            ):
                self.last = Failure((Finding(Cause.NO_PREBUILT_WHEEL, "", req.name),))
                return None
        result = self._preflight_for(bare, reqs).resolve(bare, follows_all=True)
        if not isinstance(result, Failure):
            return Proposal(kind, bare.target, reqs, result)
        self.last = self.last if result.wants_torch else result
        return self.elsewhere(kind, finder, reqs, most) if result.wants_torch else None

    def elsewhere(
        self, kind: str, finder: Finder, reqs: Requirements, most: int, only: Sequence[Requirement] = ()
    ) -> Proposal | None:
        """Find the nearest torch that has the extensions. ``most`` limits the minor releases and builds tried."""
        options = TorchOptions(finder, self._wheels, [*only, *self.on_torch(reqs)])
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
        tried = [*usual, *unusual[: UNUSUAL_BUILDS if here or only else 0]][:most]
        order = [option for option in order if (option.torch.minor, option.torch.device) in tried]
        for option in preflight.in_waves(order, lambda option: finder.on(option.torch)):
            moved, before = finder.on(option.torch), self.last
            try:
                if (chosen := self.resolve(moved, reqs)) is not None and options.file(option):
                    return Proposal(kind, moved.target, reqs, chosen, option)
            except WheelfitError as error:
                self._session.observer.detail(str(error))
            if self.last is not before and not self._catalog.package(self.last.findings[0].package or "").known:
                return None  # a plain package is in the way, whatever the torch
        return None

    def _is_usual(self, torch: Torch) -> bool:
        """Tell whether the vendors are known to build for a torch. For the others, most pages are asked for in vain."""
        names = {*self.preflight.wanted, *(req.name for req in self._reqs)}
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

    def _preflight_for(self, finder: Finder, reqs: Requirements) -> Preflight:
        request = self.preflight.request
        request = replace(request, requirements=reqs, bound=request.bound if finder.target.environment else ())
        renamed = {req.name for req in reqs} != {req.name for req in self._reqs}
        return replace(self.preflight, request=request, wanted=set() if renamed else self.preflight.wanted)

    def resolve(self, finder: Finder, reqs: Requirements) -> dict[str, Candidate] | None:
        """Resolve the catalog's packages, which is quick, and then all."""
        preflight = self._preflight_for(finder, reqs)
        if not (self.left and preflight.may_work(finder)):
            return None
        self.left -= 1
        if not isinstance(result := preflight.resolve(finder), Failure):
            result = preflight.resolve(finder, follows_all=True)
        if not isinstance(result, Failure):
            return result
        if result.cause.is_environmental:
            raise WheelfitError(*result.findings)
        self.last = result
        return None

    def on_torch(self, reqs: Iterable[Requirement]) -> list[Requirement]:
        return [req for req in (*reqs, *self._problem.constraints) if req.name == TORCH]
