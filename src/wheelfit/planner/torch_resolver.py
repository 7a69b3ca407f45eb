"""Resolving one problem for a given torch."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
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
from wheelfit.resolve.plan import Failure, Plan
from wheelfit.resolve.solve import resolve
from wheelfit.session.open import Session
from wheelfit.target.model import Torch


class TorchResolver:
    """Resolves a problem for a given torch, and collects in ``rejected`` the URLs of the files that did not fit."""

    def __init__(self, problem: Problem, session: Session, wheels: Wheels) -> None:
        self.problem = problem
        self.session = session
        self.wheels = wheels
        self.finder = replace(session.finder(problem.target), vendor_first=problem.backend is not None)
        self.rejected: set[str] = set()

    def on(self, torch: Torch | None, file: DistFile | None = None) -> Plan | Failure:
        """Resolve for the installed torch, or for the new one that ``file`` holds."""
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
            result = self._resolve(roots, candidates, binary_filter, new_torch)
        finally:
            self._remember_rejected(candidates)
        if isinstance(result, Failure):
            return result
        if new_torch and torch:
            result = replace(result, findings=(*self._remarks(torch, request), *result.findings))
        return binary_filter.with_results(result)

    def _reject_failed(self, candidates: Candidates, torch: Torch | None) -> None:
        """Rule out the candidates that have already failed their check on this torch."""
        for ran_on, candidate, faults in self.problem.rejected:
            if ran_on == torch:
                candidates.verdicts.reject(candidate, faults)

    def _resolve(
        self, roots: list[Requirement], candidates: Candidates, binary_filter: BinaryFilter, new_torch: Candidate | None
    ) -> Plan | Failure:
        try:
            if new_torch and candidates.verdicts.is_rejected(new_torch):
                return Failure(tuple(candidates.verdicts.faults(new_torch)))
            if any(self.problem.catalog.package(req.name).known for req in roots):
                binary_filter.require_torch_to_fit()
            return self._with_nvidias_libraries(roots, candidates, binary_filter.gpu)
        except WheelfitError as error:
            return Failure(error.findings)

    def _with_nvidias_libraries(
        self, roots: list[Requirement], candidates: Candidates, gpu: GpuFilter
    ) -> Plan | Failure:
        """Resolve, and again with NVIDIA's packages that are lacking. Drop a candidate that cannot get them."""
        constraints = self.problem.constraints
        while True:
            result = resolve(roots, constraints, candidates)
            if isinstance(result, Failure) or not (lacking := gpu.to_bring(result)):
                return result
            with_them = resolve([*roots, *chain.from_iterable(lacking.values())], constraints, candidates)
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
        if new.cuda and not target.driver.gpus and not self.problem.backend:
            fix = "Name the GPU with --gpu, or take no CUDA with --torch-backend cpu."
            yield note(Cause.NO_GPU, f"No GPU is visible, so {new} was chosen without regard to one.", TORCH, fix)
