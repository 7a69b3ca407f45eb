"""Resolving one problem for one torch after another."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from wheelfit.catalog.requirements import TORCH, Origin, Requirement
from wheelfit.findings import Cause, Finding, WheelfitError, errors, note, warning
from wheelfit.index.files import DistFile
from wheelfit.index.wheels import Wheels
from wheelfit.planner.preflight import OpenRequest
from wheelfit.planner.problem import Problem
from wheelfit.resolve.binary_filter import BinaryFilter
from wheelfit.resolve.candidates import Candidate, Candidates
from wheelfit.resolve.plan import Failure, Plan
from wheelfit.resolve.solve import resolve
from wheelfit.session.open import Session
from wheelfit.target.model import Torch


class Attempts:
    """Resolves, and keeps account of the files that did not fit."""

    def __init__(self, problem: Problem, session: Session, wheels: Wheels) -> None:
        self.problem = problem
        self.session = session
        self.wheels = wheels
        self.finder = replace(session.finder(problem.target), vendor_first=problem.backend is not None)
        self.rejected: set[str] = set()

    def on(self, torch: Torch | None, file: DistFile | None = None) -> Plan | Failure:
        """Resolve for the installed torch, or for the new one that ``file`` holds."""
        problem, finder = self.problem, self.finder.on(torch)
        request = problem.open_request(moving=file is not None)
        roots, policy = request.on(finder)
        policy = replace(policy, chooses_torch=problem.may_choose_torch)
        binary_filter = BinaryFilter(finder.target, self.wheels, self.session, policy)
        new = Candidate.of(held) if (held := file or problem.published_torch) else None
        candidates = Candidates(finder, self.wheels, policy, binary_filter, new)
        for ran_on, candidate, faults in problem.rejected:
            if ran_on == torch:
                candidates.reject(candidate, faults)
        if new and TORCH not in policy.named:
            roots.append(Requirement(TORCH, origin=Origin.ENVIRONMENT, by="the extensions"))
        try:
            if new and candidates.is_rejected(new):
                return Failure(tuple(errors(candidates.verdicts[new])))
            if any(problem.catalog.package(req.name).known for req in roots):
                binary_filter.require_torch_to_fit()
            result = resolve(roots, problem.constraints, candidates)
        except WheelfitError as error:
            result = Failure(error.findings)
        finally:
            self.rejected.update(
                c.file.link.url for c in list(candidates.verdicts) if c.file and candidates.is_rejected(c)
            )
        if isinstance(result, Failure):
            return result
        remarks = self._remarks(torch, request) if new and torch else ()
        return binary_filter.with_results(replace(result, findings=(*remarks, *result.findings)))

    def _remarks(self, new: Torch, request: OpenRequest) -> Iterator[Finding]:
        target = self.problem.target
        if target.torch and request.outdates(new):
            for dist in self.problem.not_rebuildable:
                yield warning(Cause.CONFLICT, f"{dist} was compiled for {target.torch}: build it again.", dist.name)
        if new.cuda and not target.driver.gpus and not self.problem.backend:
            fix = "Name the GPU with --gpu, or take no CUDA with --torch-backend cpu."
            yield note(Cause.NO_GPU, f"No GPU is visible, so {new} was chosen without regard to one.", TORCH, fix)
