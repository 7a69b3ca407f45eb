"""Resolving one problem for a given torch."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain

from wheelfit.catalog.requirements import TORCH, Origin, Requirement
from wheelfit.findings import Cause, Finding, WheelfitError, note, warning
from wheelfit.index.files import DistFile
from wheelfit.index.wheels import Wheels
from wheelfit.planner.preflight import OpenRequest
from wheelfit.planner.problem import Problem
from wheelfit.resolve.binary_filter import BinaryFilter
from wheelfit.resolve.candidates import Candidates
from wheelfit.resolve.gpu_filter import GpuFilter
from wheelfit.resolve.model import Candidate
from wheelfit.resolve.older_for_gpu import OlderForGpu
from wheelfit.resolve.plan import Failure, Plan
from wheelfit.resolve.solve import resolve
from wheelfit.session.open import Session
from wheelfit.target.jetson import needs_a_jetpack
from wheelfit.target.model import Torch
from wheelfit.text import listed

_SAME_WITH_ANY_TORCH = (
    Cause.ARCH_NOT_BUILT,
    Cause.SYSTEM_LIB,
    Cause.NO_PREBUILT_WHEEL,
    Cause.BUILD_FAILED,
    Cause.BAD_WHEEL,
    Cause.HASH_MISMATCH,
    Cause.INDEX_UNREACHABLE,
)
"""What a file is rejected for whatever the torch."""


class TorchResolver:
    """Resolves a problem for a given torch, and collects in ``rejected`` the URLs of the files that did not fit."""

    def __init__(self, problem: Problem, session: Session, wheels: Wheels) -> None:
        self.problem = problem
        self.session = session
        self.wheels = wheels
        self.finder = replace(session.finder(problem.target), vendor_first=problem.backend is not None)
        self.rejected: set[str] = set()
        self._failed_torches: dict[Torch, Finding] = {}

    def on(self, torch: Torch | None, file: DistFile | None = None, floor: Requirement | None = None) -> Plan | Failure:
        """Resolve for the installed torch, or for the new one that ``file`` holds. ``floor`` is one more constraint."""
        problem = self.problem
        finder = self.finder.on(torch)
        request = problem.open_request(moving=file is not None)
        roots, policy = request.on(finder)
        policy = replace(policy, chooses_torch=problem.may_choose_torch)

        torch_file = file or problem.published_torch
        new_torch = Candidate.of(torch_file) if torch_file else None
        if new_torch and TORCH not in policy.named:
            roots.append(Requirement(TORCH, origin=Origin.ENVIRONMENT, by="the extensions"))

        binary_filter = BinaryFilter(finder.target, self.wheels, self.session, policy)
        candidates = Candidates(finder, self.wheels, policy, binary_filter, new_torch)
        self._reject_failed(candidates, torch)
        try:
            result = self._resolve(roots, floor, candidates, binary_filter)
        finally:
            self._remember_rejected(candidates)
        if isinstance(result, Failure):
            if torch:
                self._failed_torches.setdefault(torch, result.findings[0])
            return replace(result, torches_that_may_help=_torches_that_may_help(result, candidates))
        if new_torch and torch:
            result = replace(result, findings=(*self._remarks(torch, request), *result.findings))
        return binary_filter.with_results(result)

    def _reject_failed(self, candidates: Candidates, torch: Torch | None) -> None:
        """Rule out the candidates that have already failed their check on this torch."""
        for ran_on, candidate, faults in self.problem.rejected:
            if ran_on == torch:
                candidates.verdicts.reject(candidate, faults)

    def _resolve(
        self, roots: list[Requirement], floor: Requirement | None, candidates: Candidates, binary_filter: BinaryFilter
    ) -> Plan | Failure:
        new_torch = candidates.new_torch
        constraints = [*self.problem.constraints, *filter(None, [floor])]
        try:
            if new_torch and candidates.verdicts.is_rejected(new_torch):
                return Failure(tuple(candidates.verdicts.faults(new_torch)))
            if new_torch and new_torch.file:
                binary_filter.require_torch_to_load(new_torch.file)
            if any(self.problem.catalog.package(req.name).known for req in roots):
                binary_filter.require_torch_to_fit()
            solve = partial(self._with_nvidias_libraries, roots, candidates=candidates, gpu=binary_filter.gpu)
            result = solve(constraints)
            if isinstance(result, Failure):
                return result
            return OlderForGpu(candidates, binary_filter.gpu, constraints, solve).improved(result)
        except WheelfitError as error:
            return Failure(error.findings)

    def _with_nvidias_libraries(
        self, roots: list[Requirement], constraints: list[Requirement], candidates: Candidates, gpu: GpuFilter
    ) -> Plan | Failure:
        """Resolve, and again with NVIDIA's packages that are lacking. Drop a candidate that cannot get them."""
        while True:
            result = resolve(roots, constraints, candidates, self._failed_torches)
            if isinstance(result, Failure) or not (lacking := gpu.to_bring(result)):
                return result
            more = [*roots, *chain.from_iterable(lacking.values())]
            with_them = resolve(more, constraints, candidates, self._failed_torches)
            if isinstance(with_them, Plan) and not gpu.to_bring(with_them):
                return with_them
            if isinstance(with_them, Failure) and with_them.cause.is_environmental:
                return with_them
            if Cause.CUDA_RUNTIME_MISMATCH in candidates.policy.ignored:
                return result
            for candidate in lacking:
                candidates.verdicts.reject(candidate, gpu.unmet(candidate))

    def _remember_rejected(self, candidates: Candidates) -> None:
        for candidate in list(candidates.verdicts.found):
            if candidate.file and candidates.verdicts.is_rejected(candidate):
                self.rejected.add(candidate.file.link.url)

    def _remarks(self, new: Torch, request: OpenRequest) -> Iterator[Finding]:
        """Yield what the user should know about a newly chosen torch."""
        target = self.problem.target
        if target.torch and request.outdates(new):
            for dist in self.problem.not_rebuildable:
                yield warning(Cause.CONFLICT, f"{dist} was compiled for {target.torch}: build it again.", dist.name)
        if target.driver.gpus and new.maker is not target.driver.maker and not self.problem.backend:
            yield note(Cause.CPU_TORCH, f"{new} cannot use {listed(target.driver.kinds)}.", TORCH)
        if new.rocm and not (target.driver.required or self.problem.backend) and target.driver.gpus:
            message = f"{new} was chosen for the processor's own GPU, {listed(target.driver.kinds)}."
            yield note(Cause.NO_GPU, message, TORCH, "For a much smaller torch without it, add --torch-backend cpu.")
        if new.cuda and needs_a_jetpack(target):
            message = f"{new} was chosen without regard to the Jetson's JetPack, and does not run on every one."
            yield warning(Cause.NOT_CHECKED, message, TORCH, "Name it, as in --platform jetpack6.2.")
        if new.cuda and not (target.driver.gpus or target.jetpack) and not self.problem.backend:
            fix = "Name the GPU with --gpu, or take no CUDA with --torch-backend cpu."
            yield note(Cause.NO_GPU, f"No GPU is visible, so {new} was chosen without regard to one.", TORCH, fix)


def _torches_that_may_help(failure: Failure, candidates: Candidates) -> tuple[Requirement, ...] | None:
    """Return the requirements on torch that turned releases away, if this torch had no other part in a failure."""
    if not (failure.unmet or failure.is_too_deep):
        return None
    verdicts = candidates.verdicts
    reqs = failure.involved
    names = {req.parent for req in reqs if req.parent} | {req.name for req in reqs if req.name != TORCH}
    if failure.is_too_deep:  # there is no proof to tell what had a part
        reqs = tuple(chain.from_iterable(candidates.for_other_torches.values()))
        names = {candidate.name for candidate in verdicts.found if verdicts.faults(candidate)}
    faults = (fault for each in verdicts.found if each.name in (*names, TORCH) for fault in verdicts.faults(each))
    if any(fault.cause not in _SAME_WITH_ANY_TORCH for fault in faults):
        return None
    for name in names:
        if name == TORCH or candidates.varies_with_torch(name) or candidates.catalog.package(name).by_cuda.rows:
            return None
    return tuple(candidates.on_another_torch(reqs))
