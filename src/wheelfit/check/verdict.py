"""What a check came to."""

from __future__ import annotations

from dataclasses import dataclass

from wheelfit.findings import Finding
from wheelfit.report import CheckResult


@dataclass(frozen=True)
class Verdict:
    results: tuple[CheckResult, ...] = ()
    findings: tuple[Finding, ...] = ()
    blamed: tuple[str, ...] = ()
    """The packages whose own build is at fault, so that another build might pass."""
