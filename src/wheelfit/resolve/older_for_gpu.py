"""Taking an older release that can use the GPU, in place of one that would work on the CPU only."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import groupby, islice

from wheelfit.catalog.requirements import Requirement
from wheelfit.findings import WheelfitError, errors, note
from wheelfit.resolve.candidates import Candidates
from wheelfit.resolve.file_order import FileOrder
from wheelfit.resolve.gpu_filter import GpuFilter
from wheelfit.resolve.model import Candidate
from wheelfit.resolve.plan import Failure, Plan, Step
from wheelfit.resolve.preferences import Prefer

_STEPS_BACK = (1, 2, 4, 8, 12)
"""The releases that are read first, counted from the planned one. The last is as far as the search goes."""


@dataclass(frozen=True)
class OlderForGpu:
    candidates: Candidates
    gpu: GpuFilter
    constraints: Sequence[Requirement]
    resolve: Callable[[list[Requirement]], Plan | Failure]
    """Resolves the same request with other constraints."""

    def improved(self, plan: Plan) -> Plan:
        """Return the plan with each package that falls back to the CPU at a release that does not, if one will do."""
        pins: list[Requirement] = []
        notes = []
        for step in list(filter(self._may_go_back, plan.steps)):
            with suppress(WheelfitError):  # the plan at hand will do
                older = self._newest_that_fits(step)
                if older is None:
                    continue
                pin = Requirement.pin(older.name, older.version)
                other = self.resolve([*self.constraints, *pins, pin])
                if isinstance(other, Plan) and _costs_nothing_else(other, plan, step.name):
                    plan = other
                    pins.append(pin)
                    fault = self.gpu.fit_of(step.candidate).too_new[0]
                    message = f"Not taken: {fault.message} {older} can use the GPU."
                    notes.append(note(fault.cause, message, step.name, "Pin the newer release to use it on the CPU."))
        return replace(plan, findings=(*plan.findings, *notes))

    def _may_go_back(self, step: Step) -> bool:
        file = step.candidate.file
        driver = self.candidates.target.driver
        policy = self.candidates.policy
        faults = self.gpu.fit_of(step.candidate).too_new
        if not (file and faults and (driver.gpus or driver.version)) or faults[0].cause in policy.ignored:
            return False
        if policy.preferences.has(Prefer.HELD_BACK, step.name):
            return False
        if file.version in policy.preferences.versions(Prefer.LOCKED, step.name):
            return False
        # A release that also has a pure Python wheel does all its work without this GPU code.
        return not FileOrder(self.candidates.finder, policy).pure_builds(file, step.required)

    def _newest_that_fits(self, step: Step) -> Candidate | None:
        """Step back to a release that is not too new for the target, and halve from there."""
        reqs = [*step.required, *(req for req in self.constraints if req.name == step.name)]
        older = list(islice(self._older(step, reqs), _STEPS_BACK[-1]))

        def is_old_enough(candidate: Candidate) -> bool:
            faults = errors(self.candidates.verdicts.in_full(candidate, reqs))
            return not (faults or self.gpu.fit_of(candidate).too_new)

        start = 0
        for end in (min(back, len(older)) for back in _STEPS_BACK):
            if end and is_old_enough(older[end - 1]):
                found = older[bisect_left(older, True, start, end - 1, key=is_old_enough)]
                return found if self.gpu.fit_of(found).uses_gpu else None
            start = end
        return None

    def _older(self, step: Step, reqs: Sequence[Requirement]) -> Iterator[Candidate]:
        """Yield the best wheel of each older release, newest first, and none that is older than the installed one."""
        present = self.candidates.present(step.name)
        wheels = (file for file in self.candidates.finder.best_first(step.name, reqs) if file.is_wheel)
        for version, files in groupby(wheels, key=lambda file: file.version):
            if present and version < present.version:
                return
            if version < step.candidate.version:
                yield Candidate.of(next(files))


def _costs_nothing_else(other: Plan, plan: Plan, name: str) -> bool:
    """Return whether another plan changes nothing more that is installed or named, and takes no more sdists."""
    before = {step.candidate for step in plan.changes}
    for step in other.changes:
        if step.name == name or step.candidate in before:
            continue
        file = step.candidate.file
        if step.old or step.name in plan.policy.named or not (file and file.is_wheel):
            return False
    return True
