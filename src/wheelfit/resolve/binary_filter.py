"""Letting the resolver drop a candidate whose binaries do not fit."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from itertools import chain

from wheelfit.binary.contents import Contents
from wheelfit.catalog.model import is_library
from wheelfit.catalog.requirements import TORCH, Requirement
from wheelfit.findings import Cause, Finding, WheelfitError, downgraded, errors
from wheelfit.fit.gather import Fitting
from wheelfit.index.files import DistFile
from wheelfit.index.wheels import LARGE, Wheels
from wheelfit.report import Binary
from wheelfit.resolve.gpu_filter import GpuFilter
from wheelfit.resolve.model import Candidate
from wheelfit.resolve.plan import Plan
from wheelfit.resolve.policy import Policy
from wheelfit.resolve.remote_filter import RemoteFilter
from wheelfit.session.open import Session
from wheelfit.target.installed import Distribution
from wheelfit.target.jetson import is_jetson_wheel
from wheelfit.target.model import Target


class BinaryFilter:
    def __init__(self, target: Target, wheels: Wheels, session: Session, policy: Policy) -> None:
        self._fitting = Fitting(target, session.catalog, session.cache, policy.require_gpu)
        self.gpu = GpuFilter(self._fitting, wheels, policy)
        self._remote = RemoteFilter(self._fitting, wheels, session.catalog, policy.ignored)
        self._wheels = wheels
        self._catalog = session.catalog
        self._observer = session.observer
        self._named = policy.named
        self._ignored = policy.ignored
        self.binaries: dict[Candidate, list[Binary]] = {}
        self.remarks: list[Finding] | None = None
        """About torch and the target, once an extension has made them matter."""
        self._of_torchs_libraries: list[Finding] = []

    def require_torch_to_fit(self) -> None:
        """Refuse a torch that lacks the GPU, once and before any candidate: none can make up for it."""
        if self.remarks is None and self._fitting.torch_has_device_packages:
            self.remarks = []
        elif self.remarks is None:
            found = downgraded(self._fitting.judge_torch(), self._ignored)
            if errors(found):
                raise WheelfitError(*found)
            self.remarks = found

    def require_torch_to_load(self, file: DistFile) -> None:
        """Refuse a new torch for a Jetson that lacks the libraries which it links. Any other brings its own."""
        if not (self._fitting.target.jetpack and is_jetson_wheel(file.tags)):
            return
        self._observer.step(f"Reading the binaries of torch {file.version}")
        contents = self._fitting.of_wheel(self._wheels.local(file))
        found = downgraded(self._fitting.judge_torchs_libraries(contents.libraries), self._ignored)
        if errors(found):
            raise WheelfitError(*found)
        self._of_torchs_libraries = found

    def with_results(self, plan: Plan) -> Plan:
        """Add to a plan what was learned of its binaries and of the target."""
        binaries = tuple(chain.from_iterable(self.binaries.get(step.candidate, ()) for step in plan.steps))
        findings = (*self._of_torchs_libraries, *(self.remarks or ()), *plan.findings, *self.gpu.remarks(plan))
        plan = replace(plan, binaries=binaries, findings=findings)
        if self.remarks is None and not binaries:
            return plan
        return replace(plan, not_judged=tuple(self._fitting.not_judged()))

    def __call__(self, candidate: Candidate, reqs: list[Requirement]) -> list[Finding]:
        """Return what is wrong with the binaries of a candidate that has the requirements ``reqs``."""
        if candidate.name == TORCH:
            return []
        may_use_gpu = self.gpu.is_worth_opening(candidate)
        if not (may_use_gpu or self._may_be_an_extension(candidate.name, reqs)):
            return []
        if candidate.file:
            return self._judge_file(candidate, candidate.file, reqs)
        if candidate.installed:
            return self._judge_installed(candidate, candidate.installed, reqs)
        return []

    def _may_be_an_extension(self, name: str, reqs: list[Requirement]) -> bool:
        if self._fitting.target.torch is None:
            return False
        return name in self._named or self._is_likely_an_extension(name, reqs)

    def _is_likely_an_extension(self, name: str, reqs: list[Requirement]) -> bool:
        """Return whether more speaks for it than that the package is named, as scipy or OpenCV may be."""
        has_shown_it = any(other.name == name for other in self.binaries)
        is_known = self._catalog.indexes_for(name) or self._catalog.package(name).compiled
        return bool(has_shown_it or is_known) or any(req.name == TORCH for req in reqs)

    def _judge_file(self, candidate: Candidate, file: DistFile, reqs: list[Requirement]) -> list[Finding]:
        if file.to_compile:
            return []
        if self._is_pure_python(file):
            return self.gpu.without_gpu_code(candidate)
        self._observer.step(f"Reading the binaries of {candidate}")
        return self._judge(candidate, str(candidate), self._fitting.of_wheel(self._wheels.local(file)), reqs)

    def by_range(self, candidate: Candidate, reqs: list[Requirement]) -> list[Finding]:
        """Return the errors that show without a download."""
        if candidate.name == TORCH:
            return []
        may_use_gpu = self.gpu.is_worth_opening(candidate)
        if may_use_gpu and (faults := self.gpu.by_metadata(candidate)):
            return faults
        file = candidate.file
        if file is None or file.to_compile or self._is_pure_python(file):
            return []
        has_torch = self._fitting.target.torch is not None
        if not (may_use_gpu or (has_torch and self._is_likely_an_extension(candidate.name, reqs))):
            return []
        return self._remote.faults(file, partial(self._judge_heads, candidate, file, reqs))

    def _judge_heads(
        self, candidate: Candidate, file: DistFile, reqs: list[Requirement], heads: Contents
    ) -> list[Finding]:
        if self._fitting.is_extension(candidate.name, heads):
            return self._remote.as_an_extension(file, heads, reqs)
        return self.gpu.noted(candidate, self._remote.without_torch(self.gpu.package(candidate), heads))

    def _is_pure_python(self, file: DistFile) -> bool:
        """Return whether a wheel's tags say so. They are not believed of a vendor's wheel or a known extension.

        The files of a large wheel for the GPU are looked at: bitsandbytes long tagged its libraries as pure Python.
        """
        if self._catalog.package(file.name).compiled or file.link.source:
            return False
        if file.is_platform_specific:
            return False
        is_large = file.is_wheel and (file.link.size or LARGE) >= LARGE
        if not (is_large and self._wheels.metadata(file).mentions_gpu):
            return True
        return not self._wheels.peek(file, lambda wheel: any(map(is_library, wheel.namelist())))

    def _judge_installed(self, candidate: Candidate, dist: Distribution, reqs: list[Requirement]) -> list[Finding]:
        package = self._catalog.package(candidate.name)
        if not (package.known or candidate.name in self._named):
            return self.without_torch(candidate)
        contents = self._fitting.of_installed(dist)
        if package.is_extension(candidate.version) and not package.compiled_among(dist.files):
            return [Finding(Cause.OPS_MISSING, f"The installed {candidate} holds no compiled ops.", candidate.name)]
        return self._judge(candidate, f"the installed {candidate}", contents, reqs)

    def without_torch(self, candidate: Candidate) -> list[Finding]:
        """Return only what is wrong with a candidate's own way to the GPU."""
        if candidate.name == TORCH or not self.gpu.is_worth_opening(candidate):
            return []
        if candidate.installed:
            contents = self._fitting.of_installed(candidate.installed)
        elif candidate.file and not self._is_pure_python(candidate.file):
            contents = self._fitting.of_wheel(self._wheels.local(candidate.file))
        else:
            return []
        return list(self.gpu.by_contents(candidate, contents).findings)

    def _judge(self, candidate: Candidate, label: str, contents: Contents, reqs: list[Requirement]) -> list[Finding]:
        fit = self.gpu.by_contents(candidate, contents)
        findings = list(fit.findings)
        is_extension = self._fitting.target.torch is not None and self._fitting.is_extension(candidate.name, contents)
        if is_extension or fit.paths:
            self.binaries[candidate] = self._fitting.describe(candidate.name, contents, fit.paths)
        if is_extension:
            self.require_torch_to_fit()
            root = candidate.installed.code_root if candidate.installed else None
            findings += self._fitting.judge(candidate.name, candidate.version, label, contents, reqs, root)
        return findings
