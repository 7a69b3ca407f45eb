"""Which package is to blame for a failed step, and what might cure it."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import replace
from functools import cached_property

from wheelfit.catalog.requirements import TORCH
from wheelfit.check.installation import TargetInstallation
from wheelfit.check.verdict import Clue
from wheelfit.findings import Cause, Fix
from wheelfit.fit.gpu import NEWER_DRIVER
from wheelfit.inside.judge import Judgement
from wheelfit.inside.waivers import wants_a_display

_LIBRARY_PATH = re.compile(r"(?<![^\s:'\"])[^\s:'\"]+\.(?:so|pyd)\b")


class Blame:
    def __init__(self, judgement: Judgement, installation: TargetInstallation, proved: Collection[str]) -> None:
        """``proved`` are the packages that the proof is about."""
        self._package = judgement.step.package
        self._outcome = judgement.outcome
        self._is_waived = judgement.waiver is not None
        self._side_step = judgement.label if judgement.step.is_side_step else None
        self._installation = installation
        self.cause = Cause(judgement.cause)
        self.evidence = installation.shortened(judgement.evidence)
        files = [*_LIBRARY_PATH.findall(judgement.evidence), *reversed(judgement.outcome.files)]
        self._involved = [name for name in installation.owners_of_files(files) if name != TORCH]
        self.innermost = next(iter(self._involved), self._package)
        """The package in whose code it failed."""
        self.culprit = self.innermost if self.innermost in proved else self._package

    @cached_property
    def clue(self) -> Clue:
        """What the planner needs to try other versions of plain packages."""
        outcome = self._outcome
        named = self._installation.owner_of_module(outcome.module) if outcome.module else None
        first = "numpy" if self.cause is Cause.NUMPY_ABI else named
        clue = Clue(self._package, self.evidence, self._suspects(first), side_step=self._side_step)
        importer = self._installation.target.packages.get(self.innermost)
        if outcome.missing and importer and not named:
            absent = outcome.missing if importer.name == self._package and "." not in outcome.missing else None
            return replace(clue, missing=self._installation.requirement_for(outcome.missing, importer), absent=absent)
        in_torch = first == TORCH or self._installation.owners_of_files(outcome.files[-1:]) == [TORCH]
        own_fault = in_torch or outcome.deliberate or first == self._package
        return replace(clue, own_fault=own_fault, wants_other_torch=in_torch)

    def _suspects(self, first: str | None) -> tuple[str, ...]:
        names = dict.fromkeys([first, *self._involved, self._package])
        return tuple(name for name in names if name and name != TORCH)

    def fix(self) -> Fix | str:
        if self.cause is Cause.SYSTEM_LIB:
            return self._system_library_fix()
        if self.cause is Cause.DRIVER_TOO_OLD:
            return NEWER_DRIVER
        if self._needs_another_torch():
            return Fix.run("check", "--fix", "--change-torch")
        missing = self._outcome.missing
        if missing and not self.clue.missing and not self._installation.owner_of_module(missing):
            return f"Add the package that provides the module {missing}; wheelfit does not guess its name."
        if self._is_waived:  # only an error is repaired
            return Fix.run("check", self._package, "--fix", "--require-gpu", text="If you need it on the GPU, run")
        return Fix.run("check", self._package, "--fix")

    def _system_library_fix(self) -> str:
        if wants_a_display(self._outcome):
            return "Install the system's libgl1 and libglib2.0-0, or swap OpenCV for opencv-python-headless."
        return "Install that library, or a newer one, with the system's package manager."

    def _needs_another_torch(self) -> bool:
        if self.cause is Cause.CPU_TORCH:
            return True
        return self.culprit == TORCH and self.cause not in (Cause.NUMPY_ABI, Cause.PYTHON_DEPENDENCY)
