"""Deciding what to compile."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from wheelfit.build.environment import install_into
from wheelfit.build.extension import Compiler
from wheelfit.build.sources import wheels_for
from wheelfit.catalog.requirements import TORCH, Requirement
from wheelfit.findings import Cause, WheelfitError, bad_input, errors
from wheelfit.index.files import DistFile
from wheelfit.planner.planner import Planned, Planner, TorchPolicy
from wheelfit.report import Report
from wheelfit.request.hints import BuildHints
from wheelfit.request.read import Request
from wheelfit.resolve.candidates import Policy
from wheelfit.session.open import Session
from wheelfit.target.detect import read_torch
from wheelfit.target.model import Target
from wheelfit.util.archives import LocalWheel

_A_BUILD_CURES = (
    *(Cause.NO_PREBUILT_WHEEL, Cause.TORCH_ABI_MISMATCH, Cause.CXX11_ABI_MISMATCH, Cause.CUDA_RUNTIME_MISMATCH),
    *(Cause.BUILT_WITHOUT_CUDA, Cause.ARCH_NOT_BUILT, Cause.OPS_MISSING, Cause.SYSTEM_LIB, Cause.CPU_TORCH),
)


@dataclass
class Fallback:
    """Compiles what no wheel serves, against the torch that the environment will have."""

    target: Target
    request: Request
    hints: BuildHints
    torch: TorchPolicy
    session: Session
    report: Report
    ignored: frozenset[Cause]
    jobs: int | None
    dry_run: bool

    def __post_init__(self) -> None:
        self._built: set[str] = set()

    def tree(self, folder: Path, label: str) -> LocalWheel:
        return self._compiler.compile(folder, label)

    def mend(self, planner: Planner, error: WheelfitError) -> bool:
        """Whether a wheel was made that is worth another resolution."""
        if error.cause.exit_code != 1:
            return False
        new = self._new_torch
        file = next(s.candidate.file for s in new.plan.steps if s.name == TORCH) if new else None
        reqs, findings = planner.unmet_on((new or self).target.torch, file)
        curable = any(f.cause in _A_BUILD_CURES and f.package != TORCH for f in errors(findings))
        if not (reqs and curable) or reqs[0].name in (*self._built, TORCH) or any(req.url for req in reqs):
            return False
        self._built.add(reqs[0].name)
        self._compiler.compile(*self._compiler.source_of(reqs))
        return True

    @cached_property
    def _new_torch(self) -> Planned | None:
        """The plan for torch alone, if the installed one will not stay."""
        old, asked = self.target.torch, [req for req in self.request.requirements if req.name == TORCH]
        backend = self.torch.backend or self.hints.backend
        if old and all(req.allows(old.version, True) for req in asked) and backend in (None, old.device):
            return None
        empty, alone = (
            replace(self.target, torch=None, counted=frozenset()),
            replace(self.request, requirements=asked or [Requirement(TORCH)]),
        )
        wheels = wheels_for(empty, self.session)
        return Planner(empty, alone, self.hints, Policy(ignored=self.ignored), self.torch, self.session, wheels).plan()

    @cached_property
    def _compiler(self) -> Compiler:
        """A torch that is still to come is unpacked aside, so that the environment changes once or not at all."""
        target, here = self.target, self.target.environment
        if here is None:
            raise bad_input("--build compiles against an environment that is here, not one that is described.")
        if self._new_torch and self.dry_run:
            target = self._new_torch.target
        elif self._new_torch:
            folder = self.session.scratch()
            files: list[DistFile] = [s.candidate.file for s in self._new_torch.plan.steps if s.candidate.file]
            self.session.observer.step(f"Unpacking {self._new_torch.target.torch} to compile against")
            install_into(folder, files, target, self.session)
            aside = replace(here, sys_path=(folder, *here.sys_path))
            target = replace(target, torch=read_torch(folder / TORCH), environment=aside)
        return Compiler(target, self.session, self.report, self.ignored, self.jobs, self.dry_run)
