"""Letting the resolver drop a candidate that could not use the GPU, whether or not it links torch."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from wheelfit.binary.contents import Contents
from wheelfit.catalog.requirements import Requirement
from wheelfit.findings import Cause, Finding, Fix, WheelfitError, about, errors
from wheelfit.fit.declared import Declared
from wheelfit.fit.gather import Fitting
from wheelfit.fit.gpu_package import GpuFit, GpuPackage
from wheelfit.index.wheels import Wheels
from wheelfit.resolve.model import Candidate
from wheelfit.resolve.plan import Plan
from wheelfit.resolve.policy import Policy
from wheelfit.target.nvidia_libraries import cuda_in_name


class GpuFilter:
    def __init__(self, fitting: Fitting, wheels: Wheels, policy: Policy) -> None:
        self._fitting = fitting
        self._wheels = wheels
        self._policy = policy
        self._fits: dict[Candidate, GpuFit] = {}
        self._refused: set[str] = set()
        """The packages of which a release has GPU code that does not fit."""

    def package(self, candidate: Candidate) -> GpuPackage:
        extras = frozenset(extra for name, extra in self._policy.extras if name == candidate.name)
        if dist := candidate.installed:
            declared = replace(self._fitting.declared_by(dist), extras=extras)
            return self._fitting.gpu_package(f"the installed {candidate}", declared, dist.code_root)
        declared = Declared(candidate.name, (), self._fitting.target, extras=extras)
        if candidate.file:
            metadata = self._wheels.metadata(candidate.file)
            declared = replace(declared, requires=metadata.requires, mentions_gpu=metadata.mentions_gpu)
        return self._fitting.gpu_package(str(candidate), declared)

    def fit_of(self, candidate: Candidate) -> GpuFit:
        """Return the verdict on a candidate's binaries. It is empty if they were not read, or hold no GPU code."""
        return self._fits.get(candidate, GpuFit())

    def is_worth_opening(self, candidate: Candidate) -> bool:
        """Return whether a candidate may have a way to the GPU that matters on this target."""
        if self._policy.metadata_only:
            return False
        is_named = candidate.name in self._policy.named
        package = self.package(candidate)
        may_use_gpu = is_named or package.declared.may_use_gpu or candidate.name in self._refused
        return may_use_gpu and package.is_worth_judging

    def by_metadata(self, candidate: Candidate) -> list[Finding]:
        """Return the errors that show before a candidate is downloaded.

        They are raised if the user asked for the CUDA in its name, as no older release can then do better.
        """
        if self._is_to_stay(candidate):
            return []
        package = self.package(candidate)
        reqs = () if self._policy.no_deps else self._policy.in_force(package.declared.in_effect)
        faults = package.judge_overwrites(reqs) or self._fitting.judge_gpu_metadata(package)
        faults = [fault for fault in faults if fault.cause not in self._policy.ignored]
        cuda = cuda_in_name(candidate.name)
        if faults and cuda and (candidate.name in self._policy.named or cuda in self._policy.cudas):
            raise WheelfitError(*faults)
        return self.noted(candidate, faults)

    def by_contents(self, candidate: Candidate, contents: Contents) -> GpuFit:
        fit = self._fitting.judge_gpu_use(self.package(candidate), contents)
        if not fit.paths and not contents.has_gpu_code:
            return GpuFit(self.without_gpu_code(candidate))
        if self._is_to_stay(candidate):
            findings = fit.among(self._fitting.target.packages)
            return GpuFit([finding.softened() for finding in findings], fit.paths)
        self._fits[candidate] = fit
        self.noted(candidate, list(fit.findings))
        return fit

    def _is_to_stay(self, candidate: Candidate) -> bool:
        """Return whether a candidate is an installed dependency. Its faults were there before, and are warnings."""
        is_asked_about = candidate.name in self._policy.named or self._policy.require_gpu
        return candidate.installed is not None and not is_asked_about

    def without_gpu_code(self, candidate: Candidate) -> list[Finding]:
        """Return an error for a release with no GPU code, if another's was refused: that is no reason to take this."""
        if candidate.name not in self._refused:
            return []
        return [about(str(candidate), "holds no GPU code", Cause.BUILT_WITHOUT_CUDA, candidate.name)]

    def noted(self, candidate: Candidate, findings: list[Finding]) -> list[Finding]:
        if any(fault.cause not in self._policy.ignored for fault in errors(findings)):
            self._refused.add(candidate.name)
        return findings

    def to_bring(self, plan: Plan) -> dict[Candidate, list[Requirement]]:
        """Return NVIDIA's packages that a plan lacks, by the candidate that would be of no use without them."""
        if self._policy.no_deps:
            return {}
        return {candidate: list(fit.to_bring) for candidate, fit in self._lacking(plan) if errors(fit.without_them)}

    def unmet(self, candidate: Candidate) -> list[Finding]:
        """Return what is wrong with a candidate if NVIDIA's packages cannot be brought for it."""
        return self.noted(candidate, list(self._fits[candidate].without_them))

    def remarks(self, plan: Plan) -> list[Finding]:
        """Return a warning for each package whose NVIDIA libraries the plan does not bring, or takes away."""
        lacking = [finding for _, fit in self._lacking(plan) for finding in fit.without_them]
        return [finding.softened() for finding in (*lacking, *self._left_behind(plan))]

    def _left_behind(self, plan: Plan) -> Iterator[Finding]:
        """Yield the faults that the installed packages outside a plan would have with its new torch."""
        if not plan.new_torch:
            return
        planned = {step.name for step in plan.steps}
        for dist in plan.target.packages.values():
            candidate = Candidate.of_installed(dist)
            if dist.name not in planned and self.is_worth_opening(candidate):
                fit = self._fitting.judge_gpu_use(self.package(candidate), self._fitting.of_installed(dist))
                for fault in errors(fit.among(plan.target.packages)):
                    yield fault.with_fix(Fix.run("check", dist.name, "--fix", text="Afterwards"))

    def _lacking(self, plan: Plan) -> Iterator[tuple[Candidate, GpuFit]]:
        """Yield the candidates that need packages of NVIDIA's which are no part of the plan.

        One that is installed has to be in it too, as it may be for another CUDA.
        """
        planned = {step.name for step in plan.steps}
        for step in plan.steps:
            fit = self._fits.get(step.candidate)
            if fit and fit.lacks(planned if errors(fit.without_them) else {*planned, *plan.target.packages}):
                yield step.candidate, fit
