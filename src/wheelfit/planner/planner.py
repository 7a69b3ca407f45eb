"""From a request to a plan, with torch as one of the things to choose."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

from wheelfit.catalog.indexes import TorchHint
from wheelfit.catalog.requirements import TORCH, Requirement, installed_requirements, is_pin
from wheelfit.check.subjects import is_bound
from wheelfit.findings import Cause, Finding, WheelfitError, bad_input, errors, failure, note, warning
from wheelfit.fit.gather import Fitting
from wheelfit.index.files import DistFile
from wheelfit.index.missing import nothing_published
from wheelfit.index.wheels import Wheels
from wheelfit.planner.preflight import OpenRequest, Preflight
from wheelfit.planner.torch_options import TorchOption, TorchOptions
from wheelfit.request.hints import BuildHints
from wheelfit.request.read import Request
from wheelfit.resolve.binary_filter import BinaryFilter
from wheelfit.resolve.candidates import Candidate, Candidates, Policy, TorchWanted
from wheelfit.resolve.plan import Plan
from wheelfit.resolve.solve import resolve
from wheelfit.session.open import Session
from wheelfit.target.installed import Distribution
from wheelfit.target.model import Target, Torch
from wheelfit.text import listed

MAX_TORCHES = 6  # that are resolved in full, which downloads extensions
_WITH_ANY_TORCH = (Cause.NOT_FOUND, Cause.HASH_MISMATCH, Cause.BUILD_FAILED)


@dataclass(frozen=True)
class Planned:
    plan: Plan
    candidates: Candidates
    binary_filter: BinaryFilter

    @property
    def target(self) -> Target:
        """With the torch that the plan is for."""
        return self.candidates.target


@dataclass(frozen=True)
class TorchPolicy:
    change: bool = False
    backend: str | None = None
    published: DistFile | None = None
    """The file of the target's own torch, where the plan must hold it."""
    former: Torch | None = None
    """The choice of an earlier lock."""


class Planner:
    """Can be asked again, after a candidate of its last plan has been rejected."""

    def __init__(
        self,
        target: Target,
        request: Request,
        hints: BuildHints,
        policy: Policy,
        torch: TorchPolicy,
        session: Session,
        wheels: Wheels,
    ) -> None:
        if torch.backend and hints.backend and torch.backend != hints.backend:
            raise bad_input(
                f"--torch-backend {torch.backend} and the label +{hints.backend} on torch contradict each other."
            )
        self.target = target
        self.session = session
        self.wheels = wheels
        self.backend = torch.backend or hints.backend
        self.finder = replace(session.finder(target), vendor_first=self.backend is not None)
        self.change = torch.change
        self._torch = torch
        self._hints = hints
        named = TORCH in request.names
        self._free = named or (not policy.no_deps if target.torch is None else torch.change)
        self._request = OpenRequest(tuple(request.requirements), tuple(request.constraints), policy, target.torch)
        self._attempts: dict[tuple[Torch | None, tuple[Requirement, ...]], tuple[Candidates, BinaryFilter]] = {}
        self._remarks: list[Finding] = []
        self._wanted: set[str] = set()

    def plan(self) -> Planned:
        try:
            planned = self._with_substitutes()
        except WheelfitError as error:
            raise WheelfitError(*error.findings, *self._hints.remarks(self.target.torch, {})) from None
        versions = {step.name: step.candidate.version for step in planned.plan.steps}
        remarks = (
            *self._hints.remarks(planned.target.torch, versions),
            *self._remarks,
            *(planned.binary_filter.remarks or ()),
        )
        return replace(planned, plan=replace(planned.plan, findings=(*remarks, *planned.plan.findings)))

    @property
    def request(self) -> OpenRequest:
        """With the installed extensions, which takes a look at every installed library."""
        return replace(
            self._request, bound=tuple(dist.name for dist in self._bound if dist not in self.not_rebuildable)
        )

    @property
    def rejected(self) -> set[str]:
        """The addresses of the files that were tried and did not fit."""
        tried = ((c, candidates) for candidates, _ in self._attempts.values() for c in candidates.verdicts)
        return {c.file.link.url for c, candidates in tried if c.file and candidates.is_rejected(c)}

    def unmet_on(self, torch: Torch | None, file: DistFile | None) -> tuple[list[Requirement], list[Finding]]:
        """The needs that nothing meets with this torch, and why; empty if there is a plan. A release is a new torch."""
        try:
            self._resolve(torch, file)
        except WheelfitError as error:
            attempt = self._attempts.get((torch, self._request.requirements))
            return attempt[0].unmet if attempt else [], list(error.findings)
        return [], []

    @cached_property
    def not_rebuildable(self) -> list[Distribution]:
        """The installed extensions of which no index is known to have a build for another torch."""
        catalog, named = self.session.catalog, {req.name for req in self._request.requirements}

        def can_move(dist: Distribution) -> bool:
            pins = any(req.name == TORCH and is_pin(req) for req in installed_requirements(dist, catalog, self.target))
            return dist.name in named or (dist.checkout is None and (catalog.package(dist.name).known or pins))

        return [dist for dist in self._bound if not can_move(dist)]

    @cached_property
    def _bound(self) -> list[Distribution]:
        return [dist for dist in self.target.packages.values() if is_bound(dist, self.session.catalog)]

    def _with_substitutes(self) -> Planned:
        try:
            return self._best()
        except WheelfitError as error:
            forks = substituted(self._request.requirements, self.session)
            if not self.finder.community or error.cause.exit_code != 1 or forks == self._request.requirements:
                raise
            original, self._request = self._request, replace(self._request, requirements=forks)
            try:
                return self._best()
            except WheelfitError:
                self._request = original
                raise error from None

    def _best(self) -> Planned:
        old, policy, first = self.target.torch, self._request.policy, None
        other_build = old is not None and self.backend not in (None, old.device)
        if other_build and not self._free:
            message = (
                f"The build {self.backend} was asked for, and this is {old}, which wheelfit does not move unasked."
            )
            raise failure(Cause.CONFLICT, message, TORCH, "Add --change-torch.")
        named = [req for req in self._request.requirements if req.name == TORCH]
        renewed = bool(named) and (policy.upgrade or policy.reinstall or any(req.url for req in named))
        wants_gpu = self.change and old is not None and old.device == "cpu" and bool(self.target.driver.gpus)
        unmet = old is not None and not all(req.allows(old.version, True) for req in named)
        if not (self._free and old and (other_build or renewed or unmet or (wants_gpu and not self.backend))):
            try:
                return self._resolve(old, None)
            except TorchWanted as wanted:
                self._wanted.update(filter(self.session.catalog.is_vendors_only, [wanted.name]))
            except WheelfitError as error:
                if not (self._free and old) or _is_final(error):
                    raise
                first = error
        return self._choose(first)

    def _choose(self, first: WheelfitError | None) -> Planned:
        """``first`` is why the installed torch will not do."""
        self.session.observer.step("Choosing a torch")
        request, old = self.request, self.target.torch
        reqs = [req for req in (*request.requirements, *request.constraints) if req.name == TORCH]
        options = TorchOptions(
            self.finder, self.wheels, reqs, self.backend or (old.device if old and old.rocm else None)
        )
        order = self._in_order(options, reqs)
        preflight = Preflight(request, self.wheels, self._wanted)
        preflight.learn(first.findings if first else (), self.finder)
        tried: list[WheelfitError] = []
        unfit: list[WheelfitError] = []
        unreachable: WheelfitError | None = None
        failed: set[object] = set()
        for option in preflight.in_waves(order, lambda option: self.finder.on(option.torch)):
            finder = self.finder.on(option.torch)
            is_old = (
                old is not None
                and old.build == option.torch.build
                and not (request.policy.reinstall or any(n.url for n in reqs))
            )
            if (is_old and first) or (unreachable and not option.file) or not (is_old or preflight.may_work(finder)):
                continue
            try:
                if is_old:
                    return self._resolve(old, None)
                chosen = preflight.resolve(finder).values()
            except WheelfitError as error:
                if _is_final(error):
                    raise
                unfit.append(error)
                continue
            # Its patch releases would meet the very same wheels.
            same = option.torch.minor, option.torch.device, *(c for c in chosen if c.file and c.file.link.vendor)
            try:
                file = None if same in failed else options.file(option)
            except WheelfitError as error:
                unreachable = error
                self._remarks += [finding.softened() for finding in error.findings]
                continue
            try:
                if file:
                    return self._resolve(replace(option.torch, version=file.version), file)
            except WheelfitError as error:
                if _is_final(error):
                    raise
                preflight.learn(error.findings, finder)
                tried.append(error)
                failed.update([] if error.cause is Cause.CONFLICT else [same])
                if len(tried) == MAX_TORCHES:
                    break
        raise unreachable or WheelfitError(
            *self._why_none(order, preflight, [*tried, *filter(None, [first]), *unfit], bool(tried))
        )

    def _in_order(self, options: TorchOptions, reqs: Sequence[Requirement]) -> list[TorchOption]:
        """Those that run on the hardware. First come the ones that the request itself points to."""
        old, ignored = self.target.torch, self._request.policy.ignored
        stays_on_cpu = old is not None and old.device == "cpu" and not self.target.driver.gpus
        hints = [*self._hints.hints, *([TorchHint(device="cpu")] if stays_on_cpu else [])]
        hinted = {hint.device for hint in hints}
        offered = [option for option in options.all if options.is_default(option) or option.torch.device in hinted]
        if not offered:
            finder = self.finder.on(Torch.of(old.version, self.backend) if old and self.backend else None)
            if self.backend or options.all:
                wanted = f"{self.backend or 'CUDA'} build of {reqs[0] if reqs else TORCH}"
                message = f"No {wanted} was found for {replace(self.target, torch=None)}."
                raise failure(Cause.NO_PREBUILT_WHEEL, message, TORCH, "Name another with --torch-backend.")
            raise WheelfitError(*nothing_published(TORCH, reqs or [Requirement(TORCH)], finder))
        faults = {option: [f for f in options.faults(option) if f.cause not in ignored] for option in offered}
        if not (running := [option for option in offered if not faults[option]]):
            newest, *others = (faults[option] for option in offered)
            more = f" No other build of {reqs[0] if reqs else TORCH} runs there either." if others else ""
            raise WheelfitError(replace(newest[0], message=newest[0].message + more, fix=None), *newest[1:])
        if self.not_rebuildable and Cause.CONFLICT not in ignored:
            running = [option for option in running if not self._request.outdates(option.torch) or old is None]
        pins = list(self._declared_pins())

        def pointed_to(option: TorchOption) -> int:
            return sum(h.agrees_with(option.torch) for h in hints) + sum(
                p.allows(option.torch.version, True) for p in pins
            )

        former = self._torch.former and self._torch.former.build
        return sorted(running, key=lambda option: (option.torch.build == former, pointed_to(option)), reverse=True)

    def _declared_pins(self) -> Iterator[Requirement]:
        """The torch that the newest release of a named package asks for is worth more than the newest torch."""
        catalog = self.session.catalog
        candidates = Candidates(self.finder.on(None), self.wheels, replace(self._request.policy, metadata_only=True))
        for req in self._request.requirements:
            if not (catalog.indexes_for(req.name) or catalog.package(req.name).compiled):
                with suppress(WheelfitError):
                    if best := next(candidates.ordered(req.name, [req]), None):
                        yield from (n for n in candidates.requirements_of(best) if n.name == TORCH and n.specifier)

    def _why_none(
        self, order: Sequence[TorchOption], preflight: Preflight, failures: list[WheelfitError], tried: bool
    ) -> list[Finding]:
        found = list(failures[0].findings) if failures else []
        if self.not_rebuildable and self.target.torch and Cause.CONFLICT not in self._request.policy.ignored:
            message = f"{listed(self.not_rebuildable)} would stop working with another torch, and no other build of it is known."
            fix = "Uninstall it, or move torch regardless with --ignore conflict."
            return [Finding(Cause.CONFLICT, message, self.not_rebuildable[0].name, fix), *found]
        if len({option.torch.release for option in order}) == 1 and not found:
            try:
                preflight.resolve(self.finder.on(order[0].torch))
            except WheelfitError as error:
                return list(error.findings)
        if tried:
            return found
        roots = (
            [req for req in preflight.request.on(self.finder.on(order[0].torch))[0] if req.name != TORCH]
            if order
            else []
        )
        wanted = [req for req in roots if self.session.catalog.package(req.name).known] or roots
        gpus = f" that runs on {listed(self.target.driver.kinds)}" if self.target.driver.gpus else ""
        what = f"has a wheel of {'each of ' if wanted[1:] else ''}{listed(wanted)}" if wanted else "was found"
        message = f"No torch for {replace(self.target, torch=None)}{gpus} {what}."
        package = min(preflight.wanted, default=wanted[0].name if wanted else TORCH)
        return [Finding(Cause.NO_PREBUILT_WHEEL, message, package), *found]

    def _resolve(self, torch: Torch | None, file: DistFile | None) -> Planned:
        request = self.request if file else self._request
        finder = self.finder.on(torch)
        roots, policy = request.on(finder)
        if (torch, request.requirements) not in self._attempts:
            policy = replace(policy, chooses_torch=self._free)
            binary_filter = BinaryFilter(
                Fitting(finder.target, self.session.catalog, self.session.cache), self.wheels, self.session, policy
            )
            file = file or self._torch.published
            candidates = Candidates(finder, self.wheels, policy, binary_filter, Candidate.of(file) if file else None)
            self._attempts[torch, request.requirements] = candidates, binary_filter
        candidates, binary_filter = self._attempts[torch, request.requirements]
        if file and candidates.is_rejected(Candidate.of(file)):
            raise WheelfitError(*errors(candidates.verdicts[Candidate.of(file)]))
        if any(self.session.catalog.package(req.name).known for req in roots):
            binary_filter.require_torch_to_fit()
        roots += [Requirement(TORCH, by="the extensions")] if file and TORCH not in policy.named else []
        plan = resolve(roots, request.constraints, candidates, self.session.tasks)
        return Planned(
            replace(plan, findings=(*self._on_moving(torch, file), *plan.findings)), candidates, binary_filter
        )

    def _on_moving(self, torch: Torch | None, file: DistFile | None) -> Iterator[Finding]:
        if file and torch and self.target.torch and self._request.outdates(torch):
            for dist in self.not_rebuildable:
                yield warning(
                    Cause.CONFLICT, f"{dist} was compiled for {self.target.torch}: build it again.", dist.name
                )
        if file and torch and torch.cuda and not self.target.driver.gpus and not self.backend:
            message = f"No GPU is visible, so {torch} was chosen without regard to one."
            yield note(
                Cause.NO_GPU, message, TORCH, "Name the GPU with --gpu, or take no CUDA with --torch-backend cpu."
            )


def substituted(reqs: Sequence[Requirement], session: Session) -> tuple[Requirement, ...]:
    """With a community's fork in place of each package that has one. A fork has its own version numbers."""
    forks = (None if req.url or is_pin(req) else session.catalog.package(req.name).substitute for req in reqs)
    return tuple(replace(req, name=fork or req.name) for req, fork in zip(reqs, forks, strict=True))


def _is_final(error: WheelfitError) -> bool:
    """Whether another torch cannot help."""
    return error.cause.exit_code != 1 or error.cause in _WITH_ANY_TORCH
