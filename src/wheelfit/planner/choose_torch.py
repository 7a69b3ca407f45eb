"""Choosing the torch: the installed one if it will do, and otherwise the best one for which there is a plan."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from packaging.version import Version

from wheelfit.build import nvcc
from wheelfit.catalog.indexes import TorchHint
from wheelfit.catalog.requirements import TORCH, Requirement
from wheelfit.catalog.versions import within
from wheelfit.findings import Cause, Finding, WheelfitError, downgraded, errors, failure, note
from wheelfit.index.missing import nothing_published
from wheelfit.planner.attempts import Attempts
from wheelfit.planner.preflight import Preflight
from wheelfit.planner.problem import keeps_torch
from wheelfit.planner.torch_options import TorchOption, TorchOptions
from wheelfit.resolve.candidates import Candidates
from wheelfit.resolve.plan import Failure, Plan
from wheelfit.resolve.preferences import Prefer
from wheelfit.target.model import Torch
from wheelfit.text import listed
from wheelfit.util.tasks import in_parallel

MAX_TORCHES = 6  # that are resolved in full, which downloads extensions
_WITH_ANY_TORCH = (Cause.NOT_FOUND, Cause.HASH_MISMATCH, Cause.BUILD_FAILED)


def with_best_torch(attempts: Attempts) -> Plan | Failure:
    """Plan with the installed torch; or with another, if that is allowed and the installed one will not do."""
    problem = attempts.problem
    old, policy = problem.target.torch, problem.policy
    if old and not problem.may_choose_torch and not keeps_torch(old, (), problem.backend):
        message = (
            f"The build {problem.backend} was asked for, and this is {old}, which wheelfit replaces only if you ask."
        )
        return Failure((Finding(Cause.CONFLICT, message, TORCH, "Add --change-torch."),))
    if old and problem.may_choose_torch:
        renewed = bool(problem.on_torch) and (policy.upgrade or policy.reinstall)
        wants_gpu = problem.change_torch and old.device == "cpu" and problem.target.driver.gpus and not problem.backend
        if renewed or wants_gpu or not keeps_torch(old, problem.requirements, problem.backend):
            return _Choice(attempts, None).best()
    result = attempts.on(old)
    if isinstance(result, Failure) and (
        result.wants_torch or (old and problem.may_choose_torch and not _is_final(result))
    ):
        return _Choice(attempts, result).best()
    return result


def _is_final(failure: Failure) -> bool:
    """Tell whether no other torch can help."""
    return failure.cause.is_environmental or failure.cause in _WITH_ANY_TORCH


class _Choice:
    def __init__(self, attempts: Attempts, before: Failure | None) -> None:
        """Prepare the search. ``before`` is the failure with the installed torch, or with none."""
        problem = attempts.problem
        self._attempts, self._problem, self._finder = attempts, problem, attempts.finder
        self._target, self._old = problem.target, problem.target.torch
        self._reqs = [req for req in (*problem.requirements, *problem.constraints) if req.name == TORCH]
        backend = problem.backend or (self._old.device if self._old and self._old.rocm else None)
        self._options = TorchOptions(self._finder, attempts.wheels, self._reqs, backend)
        self._preflight = Preflight(problem.open_request(), attempts.wheels)
        self._preflight.learn(before.findings if before else (), self._finder)
        self._with_old = before if self._old else None
        self._held = problem.not_rebuildable if self._old and Cause.CONFLICT not in problem.policy.ignored else []
        self._tried: list[Failure] = []
        self._unfit: list[Failure] = []
        """Those that the index pages alone have ruled out."""
        self._hopeless: set[object] = set()
        self._unreachable: list[Finding] = []

    def best(self) -> Plan | Failure:
        self._attempts.session.observer.step("Choosing a torch")
        order = self._in_order()
        for option in self._preflight.in_waves(order, lambda option: self._finder.on(option.torch)):
            result = self._try(option)
            if isinstance(result, Plan):
                return replace(result, findings=(*(f.softened() for f in self._unreachable), *result.findings))
            if result and _is_final(result):
                return result
            if len(self._tried) == MAX_TORCHES:
                break
        return Failure(tuple(self._unreachable[-1:] or self._why_none(order)))

    def _try(self, option: TorchOption) -> Plan | Failure | None:
        """Resolve with one torch. Return None if it is skipped."""
        finder, anew = self._finder.on(option.torch), self._problem.policy.reinstall or any(r.url for r in self._reqs)
        if self._unreachable and not option.file:
            return None
        if self._old and self._old.build == option.torch.build and not anew:
            result = None if self._with_old else self._attempts.on(self._old)
            self._unfit += [result] if isinstance(result, Failure) else []
            return result
        if not self._preflight.may_work(finder):
            return None
        if isinstance(chosen := self._preflight.resolve(finder), Failure):
            self._unfit.append(chosen)
            return chosen
        # Its patch releases would meet the very same wheels.
        same = option.torch.minor, option.torch.device, *(c for c in chosen.values() if c.file and c.file.link.source)
        try:
            file = None if same in self._hopeless else self._options.file(option)
        except WheelfitError as error:
            self._unreachable += error.findings
            return None
        result = self._attempts.on(replace(option.torch, version=file.version), file) if file else None
        if isinstance(result, Failure):
            self._preflight.learn(result.findings, finder)
            self._tried.append(result)
            self._hopeless.update([] if result.cause is Cause.CONFLICT else [same])
        return result

    def _in_order(self) -> list[TorchOption]:
        """List the torches that run on the hardware. First come those that the request itself points to."""
        problem, options, old, backend = self._problem, self._options, self._old, self._problem.backend
        stays_on_cpu = old is not None and old.device == "cpu" and not self._target.driver.gpus
        hints = [*problem.hints.hints, *([TorchHint(device="cpu")] if stays_on_cpu else [])]
        offered = [o for o in options.all if options.is_default(o) or o.torch.device in (h.device for h in hints)]
        wanted = self._reqs or [Requirement(TORCH)]
        if not offered and (backend or options.all):
            message = f"No {backend or 'CUDA'} build of {wanted[0]} was found for {replace(self._target, torch=None)}."
            pinned, python = wanted[0].pinned_version, Version(self._target.python_minor)
            series = problem.catalog.torches.series_of(Torch(pinned)) if pinned else None
            if series and not within(python, series.pythons):
                pythons = [f"3.{minor}" for minor in range(5, 20) if within(Version(f"3.{minor}"), series.pythons)]
                raise failure(Cause.NO_PREBUILT_WHEEL, f"{message} That torch is for Python {listed(pythons)}.", TORCH)
            builds = f" Its builds are {listed(['cpu', *series.builds], 9)}." if series else ""
            raise failure(Cause.NO_PREBUILT_WHEEL, message + builds, TORCH, "Name another with --torch-backend.")
        if not offered:
            raise WheelfitError(*nothing_published(TORCH, wanted, self._finder.on(None)))
        faults = {option: errors(downgraded(options.faults(option), problem.policy.ignored)) for option in offered}
        if all(faults.values()):
            more = [note(faults[offered[0]][0].cause, f"No other build of {wanted[0]} runs there either.", TORCH)]
            raise WheelfitError(*(f.with_fix(None) for f in faults[offered[0]]), *(more if len(offered) > 1 else []))
        running = [
            o for o in offered if not faults[o] and not (self._held and self._preflight.request.outdates(o.torch))
        ]
        pins = list(self._declared_pins())
        locked = problem.policy.preferences.version(Prefer.LOCKED, TORCH)
        cudas = {option.torch.cuda for option in running} if problem.needs_nvcc else set()
        without_nvcc = {cuda for cuda in cudas if not nvcc.can_be_had(cuda, self._target)}

        def merit(option: TorchOption) -> tuple[bool, bool, int]:
            torch = option.torch
            votes = sum(hint.agrees_with(torch) for hint in hints) + sum(keeps_torch(torch, [pin]) for pin in pins)
            is_locked = locked is not None and torch.build == (Torch(locked).release, locked.local)
            return is_locked, torch.cuda not in without_nvcc, votes

        return sorted(running, key=merit, reverse=True)

    def _declared_pins(self) -> Iterator[Requirement]:
        """Yield what the newest release of each named package requires of torch. That beats the newest torch."""
        catalog, policy = self._problem.catalog, replace(self._problem.policy, metadata_only=True)
        candidates = Candidates(self._finder.on(None), self._attempts.wheels, policy)
        for req in self._problem.requirements:
            if not (catalog.indexes_for(req.name) or catalog.package(req.name).compiled):
                with suppress(WheelfitError):
                    if best := next(candidates.ordered(req.name, [req]), None):
                        yield from (r for r in candidates.requirements_of(best) if r.name == TORCH and r.specifier)

    def _why_none(self, order: Sequence[TorchOption]) -> Sequence[Finding]:
        failures = [*self._tried, *filter(None, [self._with_old]), *self._unfit]
        found = failures[0].findings if failures else ()
        if self._held:
            message = f"{listed(self._held)} would stop working with another torch, and no other build of it is known."
            fix = "Uninstall it, or move torch regardless with --ignore conflict."
            return [Finding(Cause.CONFLICT, message, self._held[0].name, fix), *found]
        newest = self._finder.on(order[0].torch) if order else self._finder
        only_one = len({option.torch.release for option in order}) == 1
        if only_one and not found and isinstance(result := self._preflight.resolve(newest), Failure):
            return result.findings
        if self._tried:
            return found
        roots = [req for req in self._preflight.request.on(newest)[0] if req.name != TORCH and order]
        wanted = [req for req in roots if self._problem.catalog.package(req.name).known] or roots
        served = {req: self._torches_with(req, order) for req in wanted}
        lacking = [req for req in wanted if not served[req]]
        wanted = lacking[:1] or wanted
        gpus = f" that runs on {listed(self._target.driver.kinds)}" if self._target.driver.gpus else ""
        what = f"has a wheel of {'each of ' if len(wanted) > 1 else ''}{listed(wanted)}" if wanted else "was found"
        package = (
            lacking[0].name if lacking else min(self._preflight.wanted, default=wanted[0].name if wanted else TORCH)
        )
        message = f"No torch for {replace(self._target, torch=None)}{gpus} {what}."
        if len(wanted) > 1:
            message += "".join(f" {req} has them for torch {listed(served[req], 4)}." for req in wanted[:4])
        return [Finding(Cause.NO_PREBUILT_WHEEL, message, package), *found]

    def _torches_with(self, req: Requirement, order: Sequence[TorchOption]) -> list[str]:
        """Name the series of torch for which there is a file that meets a requirement."""
        finders = [self._finder.on(option.torch) for option in order]
        has = in_parallel(lambda finder: bool(req.url or finder.matching(req.name, [req])), finders)
        return list(dict.fromkeys("{}.{}".format(*o.torch.minor) for o, found in zip(order, has, strict=True) if found))
