"""Turning the rules that match a log into findings."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from wheelfit.catalog.model import Catalog
from wheelfit.explain.log import Log
from wheelfit.explain.rules import Hit, wording
from wheelfit.findings import Cause, Finding, Severity, warning
from wheelfit.text import without_home

_DECIDES = "Where it failed, this tells which: wheelfit check"


def findings_of(found: Sequence[Hit], log: Log, catalog: Catalog) -> Iterator[Finding]:
    said: set[Cause] = set()
    for hit in found:
        rule = hit.rule
        if rule.cause and rule.cause not in said and not (said and rule.weak and hit.match):
            package = _package(hit, log, catalog)
            message = " ".join([rule.says, *hit.reasons, *([f"The log says: {hit.evidence}"] if hit.evidence else [])])
            fix = rule.fix.replace("PACKAGE", package or "PACKAGE")
            yield Finding(rule.cause, without_home(message), package, fix, Severity.WARNING if said else Severity.ERROR)
            others = [] if said else rule.others
            said.add(rule.cause)
            for cause in (cause for cause in others if cause not in (hit.rule.cause for hit in found)):
                yield warning(
                    cause, f"Less likely, but the log cannot rule it out. {wording(cause)[0]}", package, _DECIDES
                )


def _package(hit: Hit, log: Log, catalog: Catalog) -> str | None:
    """The catalog's package that is named nearest above the evidence."""
    if hit.rule.cause in (Cause.CPU_TORCH, Cause.TORCH_ARCH_NOT_BUILT, Cause.DRIVER_TOO_OLD):
        return "torch"
    names = {name.replace("-", "_"): name for name in catalog.packages if name != "torch"}
    modules = {re.split(r"[/.*]", path)[0].lower(): name for name, p in catalog.packages.items() for path in p.compiled}
    known = modules | names
    pattern = re.compile(
        rf"(?<![a-z0-9])({'|'.join(map(re.escape, sorted(filter(None, known), key=len, reverse=True)))})(?![a-z0-9])"
    )
    end = hit.match.last + 1 if hit.match else len(log.lines)
    for line in reversed(log.lines[max(0, end - 12) : end]):
        if named := pattern.findall(line.lower().replace("-", "_")):
            return known[named[-1]]
    return None
