"""Turn the rules that match a log into findings."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from wheelfit.catalog.model import Catalog
from wheelfit.explain.culprit import Culprits
from wheelfit.explain.fixes import choose_fix, failed_in
from wheelfit.explain.log import Log
from wheelfit.explain.rules import Hit, cause_fix, wording
from wheelfit.findings import Cause, Finding, error_finding, warning
from wheelfit.text import without_home

# `check` judges what is installed, so it cannot tell the causes of a failed install apart.
_OF_AN_INSTALL = (
    *(Cause.TOOLCHAIN_MISMATCH, Cause.BUILD_FAILED, Cause.NO_PREBUILT_WHEEL),
    *(Cause.INDEX_UNREACHABLE, Cause.NOT_FOUND, Cause.BAD_INPUT),
)


def findings_of(found: Sequence[Hit], log: Log, catalog: Catalog) -> Iterator[Finding]:
    """Make an error of the first hit, and warnings of the causes that the log cannot rule out."""
    culprits, has_failed = Culprits(log, catalog), failed_in(log)
    said: set[Cause] = set()
    for hit in found:
        rule = hit.rule
        if not rule.cause or rule.cause in said or (said and rule.weak and hit.match):
            continue
        fields = culprits.fields(hit)
        package = fields.get("package")
        message = " ".join([rule.says, *hit.reasons, *([f"The log says: {hit.evidence}"] if hit.evidence else [])])
        finding = error_finding(rule.cause, without_home(message), package, choose_fix(rule.fix, fields, has_failed))
        yield finding.softened() if said else finding
        others = [] if said else [cause for cause in rule.others if all(cause is not h.rule.cause for h in found)]
        said.add(rule.cause)
        for cause in others:
            name = cause_fix(cause) if rule.cause in _OF_AN_INSTALL else "undecided"
            message = f"Less likely, but the log cannot rule it out. {wording(cause)[0]}"
            yield warning(cause, message, package, choose_fix(name, fields, has_failed))
