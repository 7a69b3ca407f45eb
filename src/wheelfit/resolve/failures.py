"""Putting into words why no candidate meets a set of requirements."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from wheelfit.catalog.requirements import TORCH, sentences
from wheelfit.findings import Cause, Finding, errors
from wheelfit.index.missing import nothing_published
from wheelfit.resolve.candidates import Candidate, Candidates
from wheelfit.resolve.provider import DeadEnd
from wheelfit.text import listed


def explain_dead_end(dead_end: DeadEnd, candidates: Candidates) -> list[Finding]:
    """List the errors, the best candidate's first. A package that would not build is what sent the resolver back."""
    sound = {candidate.name for candidate in candidates.verdicts if not candidates.is_rejected(candidate)}
    unbuilt = {
        candidate.name: faults[0]
        for candidate, faults in reversed(candidates.verdicts.items())
        if candidate.name not in sound and faults and faults[0].cause is Cause.BUILD_FAILED
    }
    return list(dict.fromkeys([*unbuilt.values(), *_explain(dead_end, candidates)]))


def _explain(dead_end: DeadEnd, candidates: Candidates) -> list[Finding]:
    reqs, name = dead_end.requirements, dead_end.requirements[0].name
    if dead_end.family:
        names = listed(dict.fromkeys(req.name for req in reqs))
        message = f"{names} install the same files, so only one can be there: {sentences(reqs)}."
        return [Finding(Cause.CONFLICT, message, name, "Ask for one of them.")]
    rejected = [c for c in candidates.ordered(name, reqs) if candidates.is_rejected(c) and c in candidates.verdicts]
    if rejected:
        return _every_reason(rejected, candidates)
    narrowing = [req for req in reqs if req.specifier or req.url] or reqs
    if present := candidates.fixed(name):
        unmet = [req for req in narrowing if not candidates.meets(present, req)] or narrowing
        if name == TORCH:
            message = f"{sentences(unmet)}, but this is {candidates.target.torch}."
            fix = (
                None
                if candidates.policy.chooses_torch
                else "Let torch move with --change-torch, or ask for another version."
            )
            return [Finding(Cause.CONFLICT, message, name, fix)]
        message = f"{sentences(unmet)}, but {present} is an editable install."
        return [Finding(Cause.CONFLICT, message, name, f"To have it replaced, add {name} to the command.")]
    if not any(req.url for req in reqs):
        for req in narrowing:
            present = candidates.present(name)
            if not candidates.finder.matching(name, [req]) and not (present and candidates.meets(present, req)):
                return nothing_published(name, [req], candidates.finder)
    message = f"No {name} meets all of these: {sentences(narrowing)}."
    return [Finding(Cause.CONFLICT, message, name, "Loosen or drop one of these requirements.")]


def _every_reason(rejected: Sequence[Candidate], candidates: Candidates) -> list[Finding]:
    """List why the candidates were rejected. Forty releases that lack one arch are one finding."""
    alike: dict[tuple[Cause, str], tuple[Finding, list[Candidate]]] = {}
    for candidate in rejected:
        for finding in errors(candidates.verdicts[candidate]):
            key = finding.cause, finding.problem or finding.message
            alike.setdefault(key, (finding, []))[1].append(candidate)
    return [
        replace(finding, message=f"{finding.message} The same holds for {listed((c.version for c in more), 99)}.")
        if more
        else finding
        for finding, (_, *more) in alike.values()
    ]
