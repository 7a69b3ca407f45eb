"""Letting the resolver drop a candidate whose binaries do not fit."""

from __future__ import annotations

import zipfile
from dataclasses import replace

from wheelfit.binary.contents import Contents, heads_of_wheel
from wheelfit.catalog.model import is_library
from wheelfit.catalog.requirements import TORCH, Requirement
from wheelfit.findings import Cause, Finding, WheelfitError, downgraded, errors
from wheelfit.fit.gather import Fitting
from wheelfit.index.wheels import Wheels
from wheelfit.report import Binary
from wheelfit.resolve.candidates import Candidate
from wheelfit.resolve.plan import Plan
from wheelfit.resolve.policy import Policy
from wheelfit.session.open import Session
from wheelfit.target.model import Target

_WORTH_A_LOOK = 16 << 20
_MOST_HEADS = 12
_SHOWN_BY_SYMBOLS = (Cause.TORCH_ABI_MISMATCH, Cause.CXX11_ABI_MISMATCH)


class BinaryFilter:
    def __init__(self, target: Target, wheels: Wheels, session: Session, policy: Policy) -> None:
        self._fitting = Fitting(target, session.catalog, session.cache)
        self._wheels = wheels
        self._catalog = session.catalog
        self._observer = session.observer
        self._named = policy.named
        self._ignored = policy.ignored
        self.binaries: dict[Candidate, list[Binary]] = {}
        self.remarks: list[Finding] | None = None
        """About torch and the target, once an extension has made them matter."""

    def require_torch_to_fit(self) -> None:
        """Refuse a torch that lacks the GPU, once and before any candidate: none can make up for it."""
        if self.remarks is None:
            found = downgraded(self._fitting.judge_torch(), self._ignored)
            if errors(found):
                raise WheelfitError(*found)
            self.remarks = found

    def with_results(self, plan: Plan) -> Plan:
        """Add to a plan what was learned of its binaries and of the target."""
        binaries = tuple(binary for step in plan.steps for binary in self.binaries.get(step.candidate, ()))
        if self.remarks is None:
            return replace(plan, binaries=binaries)
        findings, gaps = (*self.remarks, *plan.findings), tuple(self._fitting.not_judged())
        return replace(plan, binaries=binaries, findings=findings, not_judged=gaps)

    def __call__(self, candidate: Candidate, reqs: list[Requirement]) -> list[Finding]:
        name, file, dist = candidate.name, candidate.file, candidate.installed
        package = self._catalog.package(name)
        suspect = name in self._named or self._catalog.indexes_for(name) or any(req.name == TORCH for req in reqs)
        if name == TORCH or self._fitting.target.torch is None or not suspect or (file and file.to_compile):
            return []
        if file and not (package.compiled or file.link.source) and all(t.platform == "any" for t in file.tags):
            return []
        if file:
            self._observer.step(f"Reading the binaries of {candidate}")
            if faults := self._from_its_first_bytes(candidate, reqs):
                return faults
            contents = self._fitting.of_wheel(self._wheels.local(file))
        elif dist and (package.known or name in self._named):
            contents = self._fitting.of_installed(dist)
        else:
            return []
        if package.is_extension(candidate.version) and dist and not package.compiled_among(dist.files):
            return [Finding(Cause.OPS_MISSING, f"The installed {candidate} holds no compiled ops.", name)]
        if not self._fitting.is_extension(name, contents):
            return []
        self.require_torch_to_fit()
        self.binaries[candidate] = self._fitting.describe(name, contents)
        label = f"the installed {candidate}" if dist else str(candidate)
        return self._fitting.judge(name, candidate.version, label, contents, reqs, dist.code_root if dist else None)

    def _from_its_first_bytes(self, candidate: Candidate, reqs: list[Requirement]) -> list[Finding]:
        """Look for symbols that torch lacks at the start of each library, so that such a wheel is never downloaded."""
        torch = self._fitting.target.torch
        if not (candidate.file and torch and torch.folder) or self._fitting.target.platform != "linux":
            return []

        def heads(wheel: zipfile.ZipFile) -> Contents | None:
            paths = list(filter(is_library, wheel.namelist()))
            return heads_of_wheel(wheel, paths) if len(paths) <= _MOST_HEADS else None

        # Libraries of its other dependencies could define what is missing, and these are not here yet.
        telling = self._catalog.package(candidate.name).compiled or all(
            r.name in self._fitting.target.packages for r in reqs
        )
        if not (telling and (contents := self._wheels.read_by_range(candidate.file, heads, _WORTH_A_LOOK))):
            return []
        found = errors(self._fitting.judge(candidate.name, candidate.version, str(candidate), contents, reqs))
        return [f for f in found if f.cause in _SHOWN_BY_SYMBOLS and f.cause not in self._ignored]
