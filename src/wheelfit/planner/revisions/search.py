"""Finding out whether the indexes can meet a changed request, and with which torch. Nothing is built."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from packaging.specifiers import SpecifierSet

from wheelfit.build.sources import Sources
from wheelfit.catalog.requirements import TORCH, Requirement
from wheelfit.catalog.versions import within
from wheelfit.findings import WRONG_BUILD, Cause, Finding, WheelfitError, errors
from wheelfit.index.finder import Finder
from wheelfit.planner.preflight import Preflight
from wheelfit.planner.problem import Problem, keeps_torch
from wheelfit.planner.revisions.base import Revision
from wheelfit.planner.revisions.offer_filter import OfferFilter
from wheelfit.planner.torch_options import TorchOption, TorchOptions
from wheelfit.resolve.binary_filter import BinaryFilter
from wheelfit.resolve.budget import Budget
from wheelfit.resolve.model import Candidate
from wheelfit.resolve.plan import Failure
from wheelfit.resolve.preferences import nearest_to
from wheelfit.target.model import Torch

MAX_PREFLIGHTS = 40
USUAL_BUILDS = 24
UNUSUAL_BUILDS = 6
WRONG_TORCH = (Cause.TORCH_ARCH_NOT_BUILT, Cause.DRIVER_TOO_OLD, Cause.CPU_TORCH)
_FOUND_IN_BINARIES = (*WRONG_BUILD, Cause.DRIVER_TOO_OLD, Cause.SYSTEM_LIB)
Requirements = tuple[Requirement, ...]


@dataclass(frozen=True, kw_only=True)
class Proposal(Revision):
    """A revision that needs the user's consent, with what the indexes would give for it."""

    kind: str
    """That of the ``Alternative`` which it becomes."""
    chosen: Mapping[str, Candidate] = field(default_factory=dict)
    new_torch: TorchOption | None = None
    built: str | None = None
    """The package that has to be compiled."""

    @property
    def community(self) -> set[str]:
        """The titles of the community's sources that it uses."""
        links = [candidate.file.link for candidate in self.chosen.values() if candidate.file]
        if self.new_torch and self.new_torch.file:
            links.append(self.new_torch.file.link)
        return {link.source.title for link in links if link.source and link.is_community}


def without_pins(reqs: Requirements, names: Collection[str]) -> Requirements:
    """Return the requirements with any version allowed of the packages ``names``."""
    return tuple(replace(r, specifier=SpecifierSet(), hashes=frozenset()) if r.name in names else r for r in reqs)


class Search:
    """One search for the alternatives to a problem that has failed. Each reviser goes on from what it has learned."""

    def __init__(self, problem: Problem, failure: Failure, sources: Sources, budget: Budget) -> None:
        self.problem = problem
        self.session = sources.session
        self.wheels = sources.wheels
        finder = sources.session.finder(problem.target)
        self.finder = replace(finder, vendor_first=problem.backend is not None, compiles=False)
        self.faults = errors(failure.findings)
        self.preflight = self._first_preflight(failure, budget)
        self.preflights_left = MAX_PREFLIGHTS
        self.last = failure
        """Why the latest resolution failed."""
        self.kept_torch = self._torch_that_may_stay()
        self.found_another_torch = False
        """Whether another torch has been found that works with this Python."""
        self._failure = failure
        self._downloaded: set[Candidate] = set()

    def _first_preflight(self, failure: Failure, budget: Budget) -> Preflight:
        problem = self.problem
        failed = {candidate.file.link.url for _, candidate, _ in problem.rejected if candidate.file}
        near = nearest_to((req.name, req.pinned_version) for req in problem.requirements)
        policy = replace(problem.policy.preferring(near), chooses_torch=True)
        request = replace(problem.open_request(), policy=policy)
        preflight = Preflight(request, self.wheels, rejected=failed | failure.rejected, budget=budget)
        preflight.learn(self.faults, self.finder)
        return preflight

    def _torch_that_may_stay(self) -> Torch | None:
        torch = self.problem.target.torch
        if torch is None or not keeps_torch(torch, self.problem.requirements, self.problem.backend):
            return None
        if any(fault.cause in WRONG_TORCH and fault.package == TORCH for fault in self.faults):
            return None
        is_described = torch.folder is None
        if is_described and TorchOptions(self.finder, self.wheels, ()).faults(TorchOption(torch)):
            return None
        return torch

    def restart(self) -> None:
        """Go back to the problem's own failure, with a new budget."""
        self.preflights_left = MAX_PREFLIGHTS
        self.last = self._failure

    @property
    def would_break_a_dependent(self) -> bool:
        """Whether the latest obstacle is an installed package that the user did not name, and that would break."""
        if self.last.cause is not Cause.CONFLICT or self.last.unmet:
            return False
        name = errors(self.last.findings)[0].package
        named = [req.name for req in self.problem.requirements]
        return name in self.problem.target.packages and name not in (TORCH, *named)

    def on_torch(self, reqs: Iterable[Requirement]) -> list[Requirement]:
        """Return the requirements and constraints on torch."""
        return [req for req in (*reqs, *self.problem.constraints) if req.name == TORCH]

    def in_place(self, kind: str, finder: Finder, reqs: Requirements, most: int) -> Proposal | None:
        """Try with the torch that is there; or, if it cannot stay, with any that the request allows."""
        if self.kept_torch:
            return self.resolve(kind, finder, reqs)
        if self.problem.may_choose_torch:
            return self.with_any_torch(kind, finder, reqs, most)
        return None

    def with_any_torch(self, kind: str, finder: Finder, reqs: Requirements, most: int) -> Proposal | None:
        """Try with no torch, and then with others if the request turns out to need one."""
        bare = finder.on(None)
        for req in reqs:  # this is quick to find, and no torch helps
            if _is_an_unpublished_pin(req, bare):
                self.last = Failure((Finding(Cause.NO_PREBUILT_WHEEL, "", req.name),))
                return None
        result = self._preflight_for(bare, reqs).resolve(bare, follows_all=True, judge=self._judge(bare, reqs))
        if not isinstance(result, Failure):
            return self._proposal(kind, bare, reqs, result)
        if result.wants_torch:
            return self.on_another_torch(kind, finder, reqs, most)
        self.last = result
        return None

    def on_another_torch(
        self, kind: str, finder: Finder, reqs: Requirements, most: int, only: Sequence[Requirement] = ()
    ) -> Proposal | None:
        """Find the nearest torch that has the extensions. ``most`` limits the minor releases and builds tried."""
        options = TorchOptions(finder, self.wheels, [*only, *self.on_torch(reqs)])
        preflight = self._preflight_for(finder, reqs)
        admitted = [option for option in options.all if self._is_admitted(option, options, finder)]
        allowed = [option for option in admitted if preflight.pins_allow(finder.on(option.torch))]
        order = self._nearest(allowed, most, unusual_too=bool(only) or self._has_this_python(finder))
        for option in preflight.with_prefetch(order, lambda option: finder.on(option.torch)):
            before = self.last
            if proposal := self._on(option, options, kind, finder, reqs):
                return proposal
            if self.last is not before and not self.problem.catalog.package(self.last.findings[0].package or "").known:
                return None  # a plain package is in the way, whatever the torch
        return None

    def _on(
        self, option: TorchOption, options: TorchOptions, kind: str, finder: Finder, reqs: Requirements
    ) -> Proposal | None:
        try:
            proposal = self.resolve(kind, finder.on(option.torch), reqs)
            if proposal and (file := options.file(option)):
                binary_filter = BinaryFilter(proposal.problem.target, self.wheels, self.session, self.problem.policy)
                binary_filter.require_torch_to_load(file)
                return replace(proposal, new_torch=option)
        except WheelfitError as error:
            self.session.observer.detail(str(error))
        return None

    def resolve(self, kind: str, finder: Finder, reqs: Requirements) -> Proposal | None:
        """Resolve the catalog's packages for the finder's torch, which is quick, and then all."""
        preflight = self._preflight_for(finder, reqs)
        if not (self.preflights_left and preflight.may_work(finder)):
            return None
        self.preflights_left -= 1
        result = preflight.resolve(finder)
        if not isinstance(result, Failure):
            result = preflight.resolve(finder, follows_all=True, judge=self._judge(finder, reqs))
        if not isinstance(result, Failure):
            return self._proposal(kind, finder, reqs, result)
        if result.cause.is_environmental:
            raise WheelfitError(*result.findings)
        self.last = result
        return None

    def _judge(self, finder: Finder, reqs: Requirements) -> OfferFilter:
        _, policy = replace(self.preflight.request, requirements=reqs).on(finder)
        binary_filter = BinaryFilter(finder.target, self.wheels, self.session, policy)
        unfit = {fault.package for fault in self.faults if fault.package and fault.cause in _FOUND_IN_BINARIES}
        return OfferFilter(binary_filter, self.wheels, policy.named - {TORCH}, unfit, self._downloaded)

    def _proposal(self, kind: str, finder: Finder, reqs: Requirements, chosen: Mapping[str, Candidate]) -> Proposal:
        return Proposal(replace(self.problem, target=finder.target, requirements=reqs), kind=kind, chosen=chosen)

    def _preflight_for(self, finder: Finder, reqs: Requirements) -> Preflight:
        request = replace(self.preflight.request, requirements=reqs)
        if finder.target.environment is None:
            request = replace(request, bound=())
        if {req.name for req in reqs} != {req.name for req in self.problem.requirements}:
            return replace(self.preflight, request=request, wanted=set())
        return replace(self.preflight, request=request)

    def _has_this_python(self, finder: Finder) -> bool:
        return finder.target.python == self.problem.target.python

    def _is_admitted(self, option: TorchOption, options: TorchOptions, finder: Finder) -> bool:
        """Return whether a torch is a new one, of a kind that the user would take, that runs on the hardware."""
        old = self.problem.target.torch
        if old and old.build == option.torch.build and self._has_this_python(finder):
            return False
        if self.problem.would_lose_the_gpu(option.torch):
            return False
        if option.torch.device in self._expected_devices():
            return not options.faults(option)
        is_tied = old is not None and old.maker is not None and not old.cuda
        if old and old.rocm and self.problem.target.driver.gpus:  # they decide
            is_tied = False
        return options.is_default(option) and not is_tied and not options.faults(option)

    def _expected_devices(self) -> list[str]:
        """Return the builds of torch that the user has, asks for, or could do with for lack of a GPU."""
        problem = self.problem
        devices = []
        if problem.target.torch:
            devices.append(problem.target.torch.device)
        if problem.backend:
            devices.append(problem.backend)
        elif not problem.target.driver.required:
            devices.append("cpu")
        return devices

    def _nearest(self, options: Sequence[TorchOption], most: int, unusual_too: bool) -> list[TorchOption]:
        """Return the torches of the ``most`` nearest series and builds, nearest first."""
        order = sorted(options, key=self._distance)
        is_usual = {_series_and_build(option): self._is_usual(option.torch) for option in order}
        tried = [group for group in is_usual if is_usual[group]]
        if unusual_too:
            tried += [group for group in is_usual if not is_usual[group]][:UNUSUAL_BUILDS]
        return [option for option in order if _series_and_build(option) in tried[:most]]

    def _is_usual(self, torch: Torch) -> bool:
        """Return whether the vendors are known to build for a torch. For the others, most pages do not exist."""
        for name in {*self.preflight.wanted, *(req.name for req in self.problem.requirements)}:
            indexes = [index for index in self.problem.catalog.indexes_for(name) if not index.community]
            if indexes and not any(within(torch.release, index.usual_torch) for index in indexes):
                return False
        return True

    def _distance(self, option: TorchOption) -> tuple[object, ...]:
        """Rank a torch by how far it is from the pinned one, or else from the installed one."""
        torch = option.torch
        installed = self.problem.target.torch
        pinned = next(filter(None, (req.pinned_version for req in self.problem.on_torch)), None)
        start = Torch(pinned) if pinned else installed
        device = self.problem.backend
        if installed and not device:
            device = installed.device
        apart = abs(self._series_number(torch) - self._series_number(start)) if start else 0
        return (
            not self._is_usual(torch),
            (torch.device == "cpu") != (device == "cpu"),
            apart,
            -self._series_number(torch),
            torch.device != device,
            start is None or torch.release != start.release,
        )

    def _series_number(self, torch: Torch) -> int:
        return sum(series.versions[0] <= torch.release for series in self.problem.catalog.torches.series)


def _series_and_build(option: TorchOption) -> tuple[tuple[int, ...], str]:
    return option.torch.minor, option.torch.device


def _is_an_unpublished_pin(req: Requirement, finder: Finder) -> bool:
    """Return whether a requirement pins a plain package to a version that has no file for the finder's Python."""
    if not req.is_pin or req.url or finder.catalog.package(req.name).known or req.name in finder.target.packages:
        return False
    return not finder.matching(req.name, [req])
