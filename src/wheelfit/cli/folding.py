"""Folding warnings and notes that say the same of several files or packages into one."""

from __future__ import annotations

import re
from collections.abc import Hashable, Sequence
from dataclasses import replace

from wheelfit.findings import Finding
from wheelfit.text import listed

_FEW = 2


def folded(findings: Sequence[Finding]) -> list[Finding]:
    """Return the findings with the first of each larger group of like ones standing for them all."""
    groups: dict[Hashable, list[Finding]] = {}
    for position, finding in enumerate(findings):
        groups.setdefault(position if finding.is_error else _shape(finding), []).append(finding)
    shown = []
    for group in groups.values():
        shown += group if len(group) <= _FEW else [_as_one(group)]
    return shown


def _shape(finding: Finding) -> Hashable:
    """Return what like findings share: all but their package, and the versions, paths and modules that they name."""
    message = finding.message.replace(finding.package or "\0", "0")
    words = ["*" if re.search(r"[\d/\\]|^'\w+'|\.so\b|\.dll\b", word) else word for word in message.split()]
    return finding.severity, finding.cause, finding.fix, re.sub(r"\*( (and )?\*)+", "*", " ".join(words))


def _as_one(group: Sequence[Finding]) -> Finding:
    first, *others = group
    packages = dict.fromkeys(other.package for other in others if other.package not in (None, first.package))
    whose = f", for {listed(packages)}" if packages else ""
    return replace(first, message=f"{first.message} There are {len(others)} more like it{whose}; -v lists them.")
