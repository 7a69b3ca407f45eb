"""Choosing the torch: the installed one if it will do, and otherwise the best one for which there is a plan."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import compress

from wheelfit.catalog.requirements import TORCH, Requirement
from wheelfit.findings import Cause, Finding, WheelfitError
from wheelfit.index.finder import Finder
from wheelfit.planner.preflight import Preflight
from wheelfit.planner.problem import Problem, keeps_torch
from wheelfit.planner.torch_options import TorchOption, TorchOptions
from wheelfit.planner.torch_ranking import TorchRanking
from wheelfit.planner.torch_resolver import TorchResolver
from wheelfit.planner.torch_rounds import TorchRounds
from wheelfit.resolve.model import Candidate
from wheelfit.resolve.plan import Failure, Plan
from wheelfit.target.installed import Distribution
from wheelfit.target.model import Torch
from wheelfit.text import listed
from wheelfit.util.tasks import in_parallel

_SAME_WITH_ANY_TORCH = (Cause.NOT_FOUND, Cause.HASH_MISMATCH, Cause.BUILD_FAILED)


def with_best_torch(resolver: TorchResolver) -> Plan | Failure:
    """Plan with the installed torch; or with another, if that is allowed and the installed one will not do."""
    problem = resolver.problem
    installed = problem.target.torch
    if installed and not problem.may_choose_torch and not keeps_torch(installed, (), problem.backend):
        return _other_build_installed(problem, installed)
    if installed and problem.may_choose_torch and _asks_for_another(resolver, installed):
        return _TorchSearch(resolver, None).best()
    result = resolver.on(installed)
    if isinstance(result, Failure) and _another_may_help(problem, result):
        return _TorchSearch(resolver, result).best()
    return result


def _other_build_installed(problem: Problem, installed: Torch) -> Failure:
    message = (
        f"The build {problem.backend} was asked for, and this is {installed}, which wheelfit replaces only if you ask."
    )
    return Failure((Finding(Cause.CONFLICT, message, TORCH, "Add --change-torch."),))


def _asks_for_another(resolver: TorchResolver, installed: Torch) -> bool:
    """Return whether the request calls for a new choice of torch, even if the installed one would resolve."""
    problem = resolver.problem
    if problem.on_torch and (problem.policy.upgrade or problem.policy.reinstall):
        return True
    driver = problem.target.driver
    has_unused_gpu = installed.maker is not driver.maker and bool(driver.gpus if problem.on_torch else driver.required)
    if problem.change_torch and has_unused_gpu and not problem.backend:
        return True
    if problem.change_torch and _is_described_and_cannot_run(resolver, installed):
        return True
    return not keeps_torch(installed, problem.requirements, problem.backend)


def _is_described_and_cannot_run(resolver: TorchResolver, torch: Torch) -> bool:
    """Return whether the tables rule out a torch that has no libraries here, which would fail the resolution."""
    if torch.folder is not None:
        return False
    faults = TorchOptions(resolver.finder, resolver.wheels, ()).faults(TorchOption(torch))
    return any(fault.cause not in resolver.problem.policy.ignored for fault in faults)


def _another_may_help(problem: Problem, failure: Failure) -> bool:
    """Return whether to search for a torch after a failure with the installed one, or with none."""
    if failure.wants_torch:
        return True
    return problem.target.torch is not None and problem.may_choose_torch and not _is_final(failure)


def _is_final(failure: Failure) -> bool:
    """Return whether no other torch can help."""
    return failure.cause.is_environmental or failure.cause in _SAME_WITH_ANY_TORCH


def _required_build(problem: Problem) -> str | None:
    """Return the only build of torch to consider: the one asked for, or a ROCm or XPU one with no GPU in sight."""
    if problem.backend:
        return problem.backend
    installed = problem.target.torch
    if installed and installed.maker and not installed.cuda and not (installed.rocm and problem.target.driver.gpus):
        return installed.device
    return None


def _protected_extensions(problem: Problem) -> list[Distribution]:
    """Return the installed extensions that another torch would break for good, unless conflicts are ignored."""
    if not problem.target.torch or Cause.CONFLICT in problem.policy.ignored:
        return []
    return problem.not_rebuildable


def _wheel_set(torch: Torch, chosen: Iterable[Candidate]) -> tuple[object, ...]:
    """Return a key that is equal for the patch releases of one build that would get the very same vendor wheels."""
    from_vendors = [candidate for candidate in chosen if candidate.file and candidate.file.link.source]
    return (torch.minor, torch.device, *from_vendors)


class _TorchSearch:
    """Tries one torch after another, best first, until there is a plan."""

    def __init__(self, resolver: TorchResolver, before: Failure | None) -> None:
        """Prepare the search. ``before`` is the failure with the installed torch, or with none."""
        problem = resolver.problem
        self._resolver = resolver
        self._problem = problem
        self._finder = resolver.finder
        self._installed = problem.target.torch
        self._wanted = [req for req in (*problem.requirements, *problem.constraints) if req.name == TORCH]
        self._options = TorchOptions(self._finder, resolver.wheels, self._wanted, _required_build(problem))
        self._preflight = Preflight(problem.open_request(), resolver.wheels)
        if before:
            self._preflight.learn(before.findings, self._finder)
        self._protected = _protected_extensions(problem)

        self._failure_with_installed = before if self._installed else None
        self._failures: list[Failure] = []
        """The failures of the torches that were resolved in full."""
        self._early_failures: list[Failure] = []
        """The failures of the preflight, and of the installed torch."""
        self._floor: Requirement | None = None
        self._failed_wheel_sets: set[object] = set()
        self._failures_of_round: list[Failure] = []
        self._index_errors: list[Finding] = []
        """Why PyTorch's index could not be read. After one such error it is not asked again."""

    def best(self) -> Plan | Failure:
        self._resolver.session.observer.step("Choosing a torch")
        options = self._ranked_options()
        for option in self._in_rounds(options):
            result = self._try(option)
            if isinstance(result, Plan):
                warnings = [error.softened() for error in (*self._index_errors, *self._lacking_libraries())]
                return replace(result, findings=(*warnings, *result.findings))
            if result and _is_final(result):
                return result
        if self._index_errors:
            return Failure((self._index_errors[-1],))
        furthest = self._furthest_failure()
        findings = tuple(self._explain_failure(options))
        return Failure(findings, unmet_with_a_torch=furthest.unmet, involved=furthest.involved)

    def _lacking_libraries(self) -> list[Finding]:
        """Return why the best of the torches that would not load here was passed over."""
        faults = (failure.findings[0] for failure in self._failures)
        return [fault for fault in faults if (fault.cause, fault.package) == (Cause.SYSTEM_LIB, TORCH)][:1]

    def _in_rounds(self, options: Sequence[TorchOption]) -> Iterator[TorchOption]:
        """Yield the torches to try, but for those that would fail as an earlier one of their round did."""
        for each in TorchRounds(self._resolver).of(options):
            self._floor = each.floor
            self._failed_wheel_sets = set()
            self._failures_of_round = []
            for option in self._preflight.with_prefetch(each.options, lambda option: self._finder.on(option.torch)):
                if not any(failure.would_recur_with(option.torch) for failure in self._failures_of_round):
                    yield option

    def _ranked_options(self) -> list[TorchOption]:
        """Return the torches that run on the hardware and break no protected extension, best first."""
        ranking = TorchRanking(self._resolver, self._options, self._wanted)
        options = ranking.runnable()
        if self._protected:
            options = [option for option in options if not self._preflight.request.outdates(option.torch)]
        return ranking.best_first(options)

    def _try(self, option: TorchOption) -> Plan | Failure | None:
        """Resolve with one torch. Return None if it is skipped."""
        if self._index_errors and not option.file:
            return None
        if self._is_installed(option):
            return self._try_installed()
        finder = self._finder.on(option.torch)
        if not self._preflight.may_work(finder):
            return None
        chosen = self._preflight.resolve(finder)
        if isinstance(chosen, Failure):
            self._early_failures.append(chosen)
            return chosen
        wheel_set = _wheel_set(option.torch, chosen.values())
        if wheel_set in self._failed_wheel_sets:
            return None
        return self._resolve_in_full(option, finder, wheel_set)

    def _is_installed(self, option: TorchOption) -> bool:
        """Return whether the installed torch can stand for an option, so that no torch is installed."""
        if self._problem.policy.reinstall or any(req.url for req in self._wanted):
            return False
        return self._installed is not None and self._installed.build == option.torch.build

    def _try_installed(self) -> Plan | Failure | None:
        if self._failure_with_installed:
            return None
        result = self._resolver.on(self._installed, floor=self._floor)
        if isinstance(result, Failure):
            self._early_failures.append(result)
        return result

    def _resolve_in_full(self, option: TorchOption, finder: Finder, wheel_set: object) -> Plan | Failure | None:
        """Resolve with a new torch, downloading the extensions. Return None if that torch has no file."""
        try:
            file = self._options.file(option)
        except WheelfitError as error:
            self._index_errors += error.findings
            return None
        if not file:
            return None
        result = self._resolver.on(replace(option.torch, version=file.version), file, self._floor)
        if isinstance(result, Failure):
            self._preflight.learn(result.findings, finder)
            self._failures.append(result)
            self._failures_of_round.append(result)
            if result.cause is not Cause.CONFLICT:
                self._failed_wheel_sets.add(wheel_set)
        return result

    def _explain_failure(self, options: Sequence[TorchOption]) -> Sequence[Finding]:
        """Return why none of the options gave a plan."""
        found = self._furthest_failure().findings
        if self._protected:
            return [_would_break(self._protected), *found]
        only_one_release = len({option.torch.release for option in options}) == 1
        if only_one_release and not found:
            result = self._preflight.resolve(self._finder.on(options[0].torch))
            if isinstance(result, Failure):
                return result.findings
        if self._failures:
            return found
        return [self._no_torch_has_wheels(options), *found]

    def _furthest_failure(self) -> Failure:
        failures = [*self._failures, self._failure_with_installed, *self._early_failures]
        return next(filter(None, failures), Failure(()))

    def _no_torch_has_wheels(self, options: Sequence[TorchOption]) -> Finding:
        """Return an error that names a package with no wheel for any torch, or else the packages that share none."""
        reqs = self._likely_culprits(options)
        if not reqs:
            return self._no_torch("was found.", min(self._preflight.wanted, default=TORCH))
        series = {req: self._series_with_files(req, options) for req in reqs}
        for req, found in series.items():
            if not found:
                return self._no_torch(f"has a wheel of {req}.", req.name)

        package = min(self._preflight.wanted, default=reqs[0].name)
        if len(reqs) == 1:
            return self._no_torch(f"has a wheel of {reqs[0]}.", package)
        details = "".join(f" {req} has them for torch {listed(series[req], 4)}." for req in reqs[:4])
        return self._no_torch(f"has a wheel of each of {listed(reqs)}.{details}", package)

    def _no_torch(self, predicate: str, package: str) -> Finding:
        target = self._problem.target
        limits = ",".join(dict.fromkeys(str(req.specifier) for req in self._wanted if req.specifier))
        torch = f"torch{limits}"
        if build := _required_build(self._problem):
            torch = f"{build} build of {torch}"
        subject = f"No {torch} for {replace(target, torch=None)}"
        if target.driver.required:
            subject += f" that runs on {listed(target.driver.required)}"
        fix = None
        if target.torch and self._problem.would_lose_the_gpu(Torch.of(target.torch.release, "cpu")):
            fix = "The CPU's builds were not tried. To give up the GPU, add --torch-backend cpu."
        return Finding(Cause.NO_PREBUILT_WHEEL, f"{subject} {predicate}", package, fix)

    def _likely_culprits(self, options: Sequence[TorchOption]) -> list[Requirement]:
        """Return the requirements on the catalog's packages, or if there are none, all but those on torch."""
        if not options:
            return []
        roots, _ = self._preflight.request.on(self._finder.on(options[0].torch))
        roots = [req for req in roots if req.name != TORCH]
        known = [req for req in roots if self._problem.catalog.package(req.name).known]
        return known or roots

    def _series_with_files(self, req: Requirement, options: Sequence[TorchOption]) -> list[str]:
        """Return the series of torch, such as ``2.1``, for which some file meets a requirement."""
        finders = [self._finder.on(option.torch) for option in options]
        has_files = in_parallel(lambda finder: bool(req.url or finder.matching(req.name, [req])), finders)
        series = ["{}.{}".format(*option.torch.minor) for option in compress(options, has_files)]
        return list(dict.fromkeys(series))


def _would_break(extensions: Sequence[Distribution]) -> Finding:
    message = f"{listed(extensions)} would stop working with another torch, and no other build of it is known."
    fix = "Uninstall it, or move torch regardless with --ignore conflict."
    return Finding(Cause.CONFLICT, message, extensions[0].name, fix)
