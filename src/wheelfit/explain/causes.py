"""Turn the rules that match a log into findings."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from wheelfit.catalog.model import Catalog
from wheelfit.explain.culprit import Culprits
from wheelfit.explain.fixes import HasFailed, choose_fix, failed_in
from wheelfit.explain.log import Log
from wheelfit.explain.rules import Hit, cause_fix, wording
from wheelfit.findings import Cause, Finding, Fix, error_finding, warning
from wheelfit.text import without_home


def findings_of(found: Sequence[Hit], log: Log, facts: Mapping[str, str], catalog: Catalog) -> Iterator[Finding]:
    """Yield an error for the first hit, and a warning for each other cause that the log cannot rule out."""
    culprits = Culprits(log, catalog)
    has_failed = failed_in(log)
    for rank, (cause, hit) in enumerate(_first_of_each_cause(found).items()):
        fields = {**facts, **culprits.fields(hit)}
        fix = choose_fix(hit.rule.fix, fields, has_failed)
        finding = error_finding(cause, _message(hit), fields.get("package"), fix)
        if rank == 0:
            yield finding
            yield from _less_likely(hit, fix, found, fields, has_failed)
        else:
            yield finding.softened()


def _first_of_each_cause(found: Sequence[Hit]) -> dict[Cause, Hit]:
    """Return the first hit of each cause. A weak rule's match counts only if no other hit comes before it."""
    chosen: dict[Cause, Hit] = {}
    for hit in found:
        is_weak_match = hit.rule.weak and hit.match
        if hit.rule.cause and not (chosen and is_weak_match):
            chosen.setdefault(hit.rule.cause, hit)
    return chosen


def _message(hit: Hit) -> str:
    sentences = [hit.rule.says, *hit.reasons]
    if hit.evidence:
        sentences.append(f"The log says: {hit.evidence}")
    return without_home(" ".join(sentences))


def _less_likely(
    hit: Hit, first: Fix, found: Sequence[Hit], fields: dict[str, str], has_failed: HasFailed
) -> Iterator[Finding]:
    """Yield a warning for each other cause that gives the same error, unless it has a hit of its own."""
    with_a_hit = {other.rule.cause for other in found}
    for cause in hit.rule.others:
        if cause not in with_a_hit:
            fix = choose_fix(cause_fix(cause), fields, has_failed)
            if fix == first or (fix.command and fix.command == first.command):
                fix = Fix("The same fix applies.")
            message = f"Less likely, but the log cannot rule it out. {wording(cause)[0]}"
            yield warning(cause, message, fields.get("package"), fix)
