"""The failures that do not count against a package: of an optional part, or for something that this machine lacks."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence

from wheelfit.catalog.model import Catalog
from wheelfit.catalog.requirements import declares_torch
from wheelfit.check.modules import owners_of_files
from wheelfit.check.runner import Outcome
from wheelfit.check.subjects import Subject
from wheelfit.check.symptoms import is_optional_feature
from wheelfit.check.trials import Trial
from wheelfit.findings import Cause, Finding, note, warning
from wheelfit.fit.extension import may_be_optional
from wheelfit.inside.step_verdict import lack_of_machine, wants_a_driver
from wheelfit.report import StepKind
from wheelfit.target.model import LiveTarget

_LOADS = (StepKind.LOAD, StepKind.GPU_LOAD)


class Excuses:
    def __init__(
        self, target: LiveTarget, catalog: Catalog, trials: Sequence[Trial], outcomes: Mapping[str, Outcome]
    ) -> None:
        self._target, self._catalog = target, catalog
        self._has_gpu = bool(target.environment.driver.gpus)
        self._failed_libraries: dict[str, str | None] = {}
        """Those that the imports and ops tried to load, each with its last error."""
        self.loaded: set[tuple[str, str]] = set()
        """Each package and device for which a ``load`` step passed."""
        for trial, outcome in ((trial, outcomes[trial.step.id]) for trial in trials):
            if trial.kind not in _LOADS:
                self._failed_libraries |= {os.path.realpath(path): error for path, error in outcome.libraries}
            elif not (outcome.error or outcome.skipped):
                self.loaded.add((trial.package, trial.step.device))
        driverless = (path for path, error in self._failed_libraries.items() if wants_a_driver(error or ""))
        self.need_a_driver = [] if self._has_gpu else owners_of_files(driverless, target)
        """The packages with a library that cannot load here, as it links the GPU's driver."""

    def of(self, trial: Trial, outcome: Outcome, subject: Subject, said: str) -> Finding | None:
        """Say why a failure, which reads ``said``, does not count, if it does not."""
        dist, start = subject.dist, f"{subject.dist}: {trial.label}"
        lack = lack_of_machine(vars(outcome), self._has_gpu, bool(subject.ops))
        if lack := lack or ("GPU driver" if dist.name in self.need_a_driver else None):
            return warning(Cause.NOT_CHECKED, f"{start} was not checked, as there is no {lack}: {said}", dist.name)
        if trial.limitation:
            return warning(Cause.PYTHON_DEPENDENCY, f"{start} failed: {said}", dist.name, trial.limitation)
        if outcome.unshipped:
            return note(Cause.NOT_CHECKED, f"{start} was not run: {said}", dist.name)
        if trial.may_be_optional and is_optional_feature(outcome, dist, self._target, self._catalog):
            return note(Cause.NOT_CHECKED, f"{start} is an optional feature that is not installed: {said}", dist.name)
        if trial.kind in _LOADS and (trial.package, trial.step.device) in self.loaded:
            return note(Cause.NOT_CHECKED, f"{start} failed, but another of its libraries loads: {said}", dist.name)
        if trial.kind in _LOADS and self._can_do_without_libraries(subject):
            message = f"{start} failed, but importing it does not use that library: {said}"
            return warning(Cause.NOT_CHECKED, message, dist.name)
        return None

    def _can_do_without_libraries(self, subject: Subject) -> bool:
        dist, paths = subject.dist, [path for path, _ in subject.loads]
        wanted = any(self._failed_libraries.get(os.path.realpath(dist.locate(path))) for path in paths)
        return not wanted and may_be_optional(paths, dist.files, declares_torch(dist.requires, self._target))
