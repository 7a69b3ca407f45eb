"""From a request to a plan, with torch as one of the things to choose."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

from wheelfit.catalog.indexes import Meant
from wheelfit.catalog.requirements import TORCH, Need, installed_needs, is_pin
from wheelfit.check.subjects import is_bound
from wheelfit.findings import Cause, Finding, WheelfitError, bad_input, errors, failure, note, warning
from wheelfit.fit.gather import Fitting
from wheelfit.index.files import Release
from wheelfit.index.missing import nothing_published
from wheelfit.index.wheels import Wheels
from wheelfit.planner.preflight import Sketcher, Wish
from wheelfit.planner.torch_options import Option, TorchOptions
from wheelfit.request.hints import Habits
from wheelfit.request.read import Request
from wheelfit.resolve.binary_filter import BinaryScreen
from wheelfit.resolve.candidates import Candidate, Candidates, Policy, TorchWanted
from wheelfit.resolve.plan import Plan
from wheelfit.resolve.solve import resolve
from wheelfit.session.open import Services
from wheelfit.target.installed import Distribution
from wheelfit.target.model import Target, Torch
from wheelfit.text import listed

MAX_TORCHES = 6  # that are resolved in full, which downloads extensions
_WITH_ANY_TORCH = (Cause.NOT_FOUND, Cause.HASH_MISMATCH, Cause.BUILD_FAILED)


@dataclass(frozen=True)
class Planned:
    plan: Plan
    candidates: Candidates
    screen: BinaryScreen

    @property
    def target(self) -> Target:
        """With the torch that the plan is for."""
        return self.candidates.target


@dataclass(frozen=True)
class TorchPolicy:
    change: bool = False
    backend: str | None = None
    published: Release | None = None
    """The file of the target's own torch, where the plan must hold it."""
    former: Torch | None = None
    """The choice of an earlier lock."""


class Planner:
    """Can be asked again, after a candidate of its last plan has been rejected."""

    def __init__(
        self,
        target: Target,
        request: Request,
        habits: Habits,
        policy: Policy,
        torch: TorchPolicy,
        shared: Services,
        wheels: Wheels,
    ) -> None:
        if torch.backend and habits.backend and torch.backend != habits.backend:
            raise bad_input(
                f"--torch-backend {torch.backend} and the label +{habits.backend} on torch contradict each other."
            )
        self.target = target
        self.shared = shared
        self.wheels = wheels
        self.backend = torch.backend or habits.backend
        self.finder = replace(shared.finder(target), vendor_first=self.backend is not None)
        self.change = torch.change
        self._torch = torch
        self._habits = habits
        named = TORCH in request.names
        self._free = named or (not policy.no_deps if target.torch is None else torch.change)
        self._wish = Wish(tuple(request.needs), tuple(request.constraints), policy, target.torch)
        self._attempts: dict[tuple[Torch | None, tuple[Need, ...]], tuple[Candidates, BinaryScreen]] = {}
        self._remarks: list[Finding] = []
        self._wanted: set[str] = set()

    def plan(self) -> Planned:
        try:
            planned = self._with_substitutes()
        except WheelfitError as error:
            raise WheelfitError(*error.findings, *self._habits.remarks(self.target.torch, {})) from None
        versions = {step.name: step.candidate.version for step in planned.plan.steps}
        remarks = (
            *self._habits.remarks(planned.target.torch, versions),
            *self._remarks,
            *(planned.screen.remarks or ()),
        )
        return replace(planned, plan=replace(planned.plan, findings=(*remarks, *planned.plan.findings)))

    @property
    def wish(self) -> Wish:
        """With the installed extensions, which takes a look at every installed library."""
        return replace(self._wish, bound=tuple(dist.name for dist in self._bound if dist not in self.stuck))

    @property
    def rejected(self) -> set[str]:
        """The addresses of the files that were tried and did not fit."""
        tried = ((c, candidates) for candidates, _ in self._attempts.values() for c in candidates.verdicts)
        return {c.release.link.url for c, candidates in tried if c.release and candidates.is_rejected(c)}

    def unmet_on(self, torch: Torch | None, release: Release | None) -> tuple[list[Need], list[Finding]]:
        """The needs that nothing meets with this torch, and why; empty if there is a plan. A release is a new torch."""
        try:
            self._resolve(torch, release)
        except WheelfitError as error:
            attempt = self._attempts.get((torch, self._wish.needs))
            return attempt[0].unmet if attempt else [], list(error.findings)
        return [], []

    @cached_property
    def stuck(self) -> list[Distribution]:
        """The installed extensions of which no index is known to have a build for another torch."""
        catalog, named = self.shared.catalog, {need.name for need in self._wish.needs}

        def can_move(dist: Distribution) -> bool:
            pins = any(need.name == TORCH and is_pin(need) for need in installed_needs(dist, catalog, self.target))
            return dist.name in named or (dist.checkout is None and (catalog.package(dist.name).known or pins))

        return [dist for dist in self._bound if not can_move(dist)]

    @cached_property
    def _bound(self) -> list[Distribution]:
        return [dist for dist in self.target.packages.values() if is_bound(dist, self.shared.catalog)]

    def _with_substitutes(self) -> Planned:
        try:
            return self._best()
        except WheelfitError as error:
            forks = substituted(self._wish.needs, self.shared)
            if not self.finder.community or error.cause.exit_code != 1 or forks == self._wish.needs:
                raise
            original, self._wish = self._wish, replace(self._wish, needs=forks)
            try:
                return self._best()
            except WheelfitError:
                self._wish = original
                raise error from None

    def _best(self) -> Planned:
        old, policy, first = self.target.torch, self._wish.policy, None
        other_build = old is not None and self.backend not in (None, old.device)
        if other_build and not self._free:
            message = (
                f"The build {self.backend} was asked for, and this is {old}, which wheelfit does not move unasked."
            )
            raise failure(Cause.CONFLICT, message, TORCH, "Add --change-torch.")
        named = [need for need in self._wish.needs if need.name == TORCH]
        renewed = bool(named) and (policy.upgrade or policy.reinstall or any(need.url for need in named))
        wants_gpu = self.change and old is not None and old.device == "cpu" and bool(self.target.driver.gpus)
        unmet = old is not None and not all(need.allows(old.version, True) for need in named)
        if not (self._free and old and (other_build or renewed or unmet or (wants_gpu and not self.backend))):
            try:
                return self._resolve(old, None)
            except TorchWanted as wanted:
                self._wanted.update(filter(self.shared.catalog.is_vendors_only, [wanted.name]))
            except WheelfitError as error:
                if not (self._free and old) or _is_final(error):
                    raise
                first = error
        return self._choose(first)

    def _choose(self, first: WheelfitError | None) -> Planned:
        """``first`` is why the installed torch will not do."""
        self.shared.observer.step("Choosing a torch")
        wish, old = self.wish, self.target.torch
        needs = [need for need in (*wish.needs, *wish.constraints) if need.name == TORCH]
        options = TorchOptions(
            self.finder, self.wheels, needs, self.backend or (old.device if old and old.rocm else None)
        )
        order = self._in_order(options, needs)
        sketcher = Sketcher(wish, self.wheels, self._wanted)
        sketcher.learn(first.findings if first else (), self.finder)
        tried: list[WheelfitError] = []
        unfit: list[WheelfitError] = []
        unreachable: WheelfitError | None = None
        failed: set[object] = set()
        for option in sketcher.in_waves(order, lambda option: self.finder.on(option.torch)):
            finder = self.finder.on(option.torch)
            is_old = (
                old is not None
                and old.build == option.torch.build
                and not (wish.policy.reinstall or any(n.url for n in needs))
            )
            if (is_old and first) or (unreachable and not option.release) or not (is_old or sketcher.may_work(finder)):
                continue
            try:
                if is_old:
                    return self._resolve(old, None)
                chosen = sketcher.sketch(finder).values()
            except WheelfitError as error:
                if _is_final(error):
                    raise
                unfit.append(error)
                continue
            # Its patch releases would meet the very same wheels.
            same = option.torch.minor, option.torch.device, *(c for c in chosen if c.release and c.release.link.vendor)
            try:
                release = None if same in failed else options.release(option)
            except WheelfitError as error:
                unreachable = error
                self._remarks += [finding.softened() for finding in error.findings]
                continue
            try:
                if release:
                    return self._resolve(replace(option.torch, version=release.version), release)
            except WheelfitError as error:
                if _is_final(error):
                    raise
                sketcher.learn(error.findings, finder)
                tried.append(error)
                failed.update([] if error.cause is Cause.CONFLICT else [same])
                if len(tried) == MAX_TORCHES:
                    break
        raise unreachable or WheelfitError(
            *self._why_none(order, sketcher, [*tried, *filter(None, [first]), *unfit], bool(tried))
        )

    def _in_order(self, options: TorchOptions, needs: Sequence[Need]) -> list[Option]:
        """Those that run on the hardware. First come the ones that the request itself points to."""
        old, ignored = self.target.torch, self._wish.policy.ignored
        stays_on_cpu = old is not None and old.device == "cpu" and not self.target.driver.gpus
        hints = [*self._habits.hints, *([Meant(device="cpu")] if stays_on_cpu else [])]
        hinted = {hint.device for hint in hints}
        offered = [option for option in options.all if options.is_default(option) or option.torch.device in hinted]
        if not offered:
            finder = self.finder.on(Torch.of(old.version, self.backend) if old and self.backend else None)
            if self.backend or options.all:
                wanted = f"{self.backend or 'CUDA'} build of {needs[0] if needs else TORCH}"
                message = f"No {wanted} was found for {replace(self.target, torch=None)}."
                raise failure(Cause.NO_PREBUILT_WHEEL, message, TORCH, "Name another with --torch-backend.")
            raise WheelfitError(*nothing_published(TORCH, needs or [Need(TORCH)], finder))
        faults = {option: [f for f in options.faults(option) if f.cause not in ignored] for option in offered}
        if not (running := [option for option in offered if not faults[option]]):
            newest, *others = (faults[option] for option in offered)
            more = f" No other build of {needs[0] if needs else TORCH} runs there either." if others else ""
            raise WheelfitError(replace(newest[0], message=newest[0].message + more, fix=None), *newest[1:])
        if self.stuck and Cause.CONFLICT not in ignored:
            running = [option for option in running if not self._wish.outdates(option.torch) or old is None]
        pins = list(self._declared_pins())

        def pointed_to(option: Option) -> int:
            return sum(h.agrees_with(option.torch) for h in hints) + sum(
                p.allows(option.torch.version, True) for p in pins
            )

        former = self._torch.former and self._torch.former.build
        return sorted(running, key=lambda option: (option.torch.build == former, pointed_to(option)), reverse=True)

    def _declared_pins(self) -> Iterator[Need]:
        """The torch that the newest release of a named package asks for is worth more than the newest torch."""
        catalog = self.shared.catalog
        candidates = Candidates(self.finder.on(None), self.wheels, replace(self._wish.policy, sketch=True))
        for need in self._wish.needs:
            if not (catalog.indexes_for(need.name) or catalog.package(need.name).compiled):
                with suppress(WheelfitError):
                    if best := next(candidates.ordered(need.name, [need]), None):
                        yield from (n for n in candidates.needs_of(best) if n.name == TORCH and n.specifier)

    def _why_none(
        self, order: Sequence[Option], sketcher: Sketcher, failures: list[WheelfitError], tried: bool
    ) -> list[Finding]:
        found = list(failures[0].findings) if failures else []
        if self.stuck and self.target.torch and Cause.CONFLICT not in self._wish.policy.ignored:
            message = f"{listed(self.stuck)} would stop working with another torch, and no other build of it is known."
            fix = "Uninstall it, or move torch regardless with --ignore conflict."
            return [Finding(Cause.CONFLICT, message, self.stuck[0].name, fix), *found]
        if len({option.torch.release for option in order}) == 1 and not found:
            try:
                sketcher.sketch(self.finder.on(order[0].torch))
            except WheelfitError as error:
                return list(error.findings)
        if tried:
            return found
        roots = (
            [need for need in sketcher.wish.on(self.finder.on(order[0].torch))[0] if need.name != TORCH]
            if order
            else []
        )
        wanted = [need for need in roots if self.shared.catalog.package(need.name).known] or roots
        gpus = f" that runs on {listed(self.target.driver.kinds)}" if self.target.driver.gpus else ""
        what = f"has a wheel of {'each of ' if wanted[1:] else ''}{listed(wanted)}" if wanted else "was found"
        message = f"No torch for {replace(self.target, torch=None)}{gpus} {what}."
        package = min(sketcher.wanted, default=wanted[0].name if wanted else TORCH)
        return [Finding(Cause.NO_PREBUILT_WHEEL, message, package), *found]

    def _resolve(self, torch: Torch | None, release: Release | None) -> Planned:
        wish = self.wish if release else self._wish
        finder = self.finder.on(torch)
        roots, policy = wish.on(finder)
        if (torch, wish.needs) not in self._attempts:
            policy = replace(policy, chooses_torch=self._free)
            screen = BinaryScreen(
                Fitting(finder.target, self.shared.catalog, self.shared.cache), self.wheels, self.shared, policy
            )
            file = release or self._torch.published
            candidates = Candidates(finder, self.wheels, policy, screen, Candidate.of(file) if file else None)
            self._attempts[torch, wish.needs] = candidates, screen
        candidates, screen = self._attempts[torch, wish.needs]
        if release and candidates.is_rejected(Candidate.of(release)):
            raise WheelfitError(*errors(candidates.verdicts[Candidate.of(release)]))
        if any(self.shared.catalog.package(need.name).known for need in roots):
            screen.require_torch_to_fit()
        roots += [Need(TORCH, by="the extensions")] if release and TORCH not in policy.named else []
        plan = resolve(roots, wish.constraints, candidates, self.shared.tasks)
        return Planned(replace(plan, findings=(*self._on_moving(torch, release), *plan.findings)), candidates, screen)

    def _on_moving(self, torch: Torch | None, release: Release | None) -> Iterator[Finding]:
        if release and torch and self.target.torch and self._wish.outdates(torch):
            for dist in self.stuck:
                yield warning(
                    Cause.CONFLICT, f"{dist} was compiled for {self.target.torch}: build it again.", dist.name
                )
        if release and torch and torch.cuda and not self.target.driver.gpus and not self.backend:
            message = f"No GPU is visible, so {torch} was chosen without regard to one."
            yield note(
                Cause.NO_GPU, message, TORCH, "Name the GPU with --gpu, or take no CUDA with --torch-backend cpu."
            )


def substituted(needs: Sequence[Need], shared: Services) -> tuple[Need, ...]:
    """With a community's fork in place of each package that has one. A fork has its own version numbers."""
    forks = (None if need.url or is_pin(need) else shared.catalog.package(need.name).substitute for need in needs)
    return tuple(replace(need, name=fork or need.name) for need, fork in zip(needs, forks, strict=True))


def _is_final(error: WheelfitError) -> bool:
    """Whether another torch cannot help."""
    return error.cause.exit_code != 1 or error.cause in _WITH_ANY_TORCH
