"""The outcome of a resolution: what will change, and why."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum

from wheelfit.catalog.patches import Patch
from wheelfit.catalog.requirements import TORCH, Requirement
from wheelfit.findings import Cause, Finding, note
from wheelfit.index.files import DistFile, SourceTree
from wheelfit.report import Binary
from wheelfit.resolve.model import Candidate
from wheelfit.resolve.policy import Policy
from wheelfit.target.installed import Distribution
from wheelfit.target.miss import Miss
from wheelfit.target.model import Target, Torch

Doubts = Callable[[Sequence[Miss]], bool]


def no_doubts(misses: Sequence[Miss]) -> bool:
    return False


class Action(str, Enum):
    INSTALL = "install"
    REPLACE = "replace"
    REMOVE = "remove"
    KEEP = "keep"


@dataclass(frozen=True)
class Step:
    candidate: Candidate
    action: Action
    reason: str
    old: Distribution | None = None
    """What is replaced or removed."""
    required: tuple[Requirement, ...] = ()
    """The requirements on the package."""
    patches: tuple[Patch, ...] = ()
    """The patches that it has once the step is done."""
    stands_in_for: tuple[str, ...] = ()
    """The other variants of it that were asked for."""
    moved_because: str | None = None
    """In one line, why a retry has moved it to this version. None for a package that no retry has moved."""

    @property
    def name(self) -> str:
        return self.candidate.name


@dataclass(frozen=True)
class Plan:
    target: Target
    """With the torch that the plan is for."""
    policy: Policy
    steps: tuple[Step, ...]
    """One for every package that the request requires or displaces; those that were named come first."""
    findings: tuple[Finding, ...] = ()
    binaries: tuple[Binary, ...] = ()
    not_judged: tuple[Finding, ...] = ()
    """What the binaries could not be checked against."""
    builds: tuple[SourceTree, ...] = ()
    """The extensions to compile first. Their wheels are judged like any other, so the plan is then made again."""
    torch_files: tuple[DistFile, ...] = ()
    """The torch to compile against and its dependencies, if that is not the installed one."""
    is_trial: bool = False
    """Whether to reverse it even if it passes. A command that cannot do that keeps it, and the search ends there."""
    doubts: Doubts = no_doubts
    """Tells whether the names that its proof found missing make it a trial after all."""

    def is_only_tried(self, misses: Sequence[Miss]) -> bool:
        """Return whether it is to be reversed although it has passed its proof, with these misses."""
        return self.is_trial or self.doubts(misses)

    @property
    def changes(self) -> list[Step]:
        return [step for step in self.steps if step.action is not Action.KEEP]

    @property
    def files(self) -> list[DistFile]:
        return [step.candidate.file for step in self.steps if step.candidate.file]

    @property
    def patch_notes(self) -> list[Finding]:
        notes = []
        for step in self.steps:
            if step.candidate.file:
                notes += [note(Cause.PATCHED, f"{p.file} is patched: {p.why}.", step.name) for p in step.patches]
        return notes

    @property
    def new_torch(self) -> DistFile | None:
        return next((file for file in self.files if file.name == TORCH), None)


@dataclass(frozen=True)
class Failure:
    """Why there is no plan."""

    findings: tuple[Finding, ...]
    unmet: tuple[Requirement, ...] = ()
    """The requirements on the package that no candidate met."""
    involved: tuple[Requirement, ...] = ()
    """Every requirement that has a part in the proof that there is no plan."""
    rejected: frozenset[str] = frozenset()
    """The URLs of the files that were tried and did not fit."""
    wants_torch: bool = False
    """Whether it stopped, with no torch, at a package that cannot be chosen without one."""
    is_too_deep: bool = False
    """Whether the resolver ran out of steps."""
    torches_that_may_help: tuple[Requirement, ...] | None = None
    """If set, a torch that meets none of these requirements would fail in the same way."""
    unmet_with_a_torch: tuple[Requirement, ...] = ()
    """Where several torches were tried, the ``unmet`` of the one that got furthest."""

    def would_recur_with(self, torch: Torch) -> bool:
        reqs = self.torches_that_may_help
        return reqs is not None and not any(req.allows(torch.version, by_release=True) for req in reqs)

    @property
    def cause(self) -> Cause:
        return self.findings[0].cause
