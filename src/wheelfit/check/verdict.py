"""What a check came to."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from wheelfit.catalog.requirements import Requirement
from wheelfit.findings import Finding
from wheelfit.report import CheckResult, EntryVerdict
from wheelfit.target.miss import Miss


@dataclass(frozen=True)
class Clue:
    """A failure that other versions of plain packages might cure."""

    package: str
    """The one that was being checked."""
    evidence: str
    suspects: tuple[str, ...]
    """The packages that may be too new, most likely first."""
    missing: Requirement | None = None
    """What is known to provide the module that was not found."""
    switched_off: bool = False
    """Whether the first suspect said itself that it will not work with this torch."""
    wants_other_torch: bool = False
    """Whether it failed on something that this torch lacks or refuses."""
    own_fault: bool = False
    """Whether the package expects another torch, refuses to run, or lacks one of its own modules."""
    side_step: str | None = None
    """The import that failed, if it is of a side module or a lazy name, which not every user needs."""
    used_with: tuple[str, ...] = ()
    """The package's dependencies that the user's failing code imports too. It may have passed on what they return."""
    absent: str | None = None
    """The top-level module that the package's own code imports, and that no installed package has."""
    in_own_code: bool = False
    """Whether a repository's own line has failed, so that only what that line uses can be to blame."""
    miss: Miss | None = None
    """What that line lacks."""
    source: Path | None = None
    """The folder of the code that failed, where that is no package but a plug-in."""


@dataclass(frozen=True)
class Verdict:
    results: tuple[CheckResult, ...] = ()
    findings: tuple[Finding, ...] = ()
    blamed: tuple[str, ...] = ()
    """The packages whose own build is at fault, so that another build might pass."""
    clues: tuple[Clue, ...] = ()
    only_a_trial: bool = False
    """Whether it passed, and was reversed all the same because the plan asked for that."""
    misses: tuple[Miss, ...] = ()
    incurable: tuple[str, ...] = ()
    """The plug-ins whose failure no other packages can cure."""
    entry_points: tuple[EntryVerdict, ...] = ()
