"""Putting into words why no candidate meets a set of requirements."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from wheelfit.catalog.requirements import TORCH, Requirement, sentences
from wheelfit.findings import Cause, Finding
from wheelfit.index.missing import not_for_this_system, nothing_published
from wheelfit.resolve.candidates import Candidates
from wheelfit.resolve.chain import Chain, what_to_loosen
from wheelfit.resolve.model import Candidate
from wheelfit.resolve.plan import Failure
from wheelfit.resolve.solver import DeadEnd
from wheelfit.resolve.verdicts import NOT_TRIED
from wheelfit.text import listed

_MOST_VERSIONS = 12


def failure_of(dead_end: DeadEnd, candidates: Candidates) -> Failure:
    """Return the errors, the best candidate's first. Failed builds lead, as they are why the resolver backtracked."""
    findings = dict.fromkeys([*_failed_builds(candidates), *explain_conflict(dead_end, candidates)])
    return Failure(tuple(findings), tuple(dead_end.requirements), involved=dead_end.involved)


def _failed_builds(candidates: Candidates) -> list[Finding]:
    """Return the first failed build of each package that has no usable candidate."""
    usable = {
        candidate.name for candidate in candidates.verdicts.found if not candidates.verdicts.is_rejected(candidate)
    }
    failed = {}
    for candidate, faults in reversed(candidates.verdicts.found.items()):
        has_failed = faults and faults[0].cause is Cause.BUILD_FAILED and faults[0].problem != NOT_TRIED
        if has_failed and candidate.name not in usable:
            failed[candidate.name] = faults[0]
    return list(failed.values())


def explain_conflict(dead_end: DeadEnd, candidates: Candidates) -> list[Finding]:
    """Return why no candidate meets the requirements of one dead end."""
    reqs = dead_end.requirements
    name = reqs[0].name
    if dead_end.family:
        return [_several_variants(reqs)]
    if rejected := _rejected(name, reqs, candidates):
        reasons = _every_reason(rejected, candidates)
        if _needs_compiling(reasons) and (elsewhere := not_for_this_system(name, reqs, candidates.finder)):
            return [elsewhere]  # what its makers build for other systems only is unlikely to compile on this one
        return [*reasons, *_conflicts_of_the_others(dead_end, candidates)]
    if present := candidates.fixed(name):
        return [_cannot_change(present, _narrowing(reqs), candidates)]
    if unpublished := _first_unpublished(name, reqs, candidates):
        return nothing_published(name, [unpublished], candidates.finder)
    if dead_end.proof and not candidates.policy.follows_all:  # the search for alternatives shows no messages
        return [Chain(dead_end.proof, dead_end.asked, candidates).finding(name)]
    message = f"No version of {name} meets all of these: {sentences(_narrowing(reqs))}."
    return [Finding(Cause.CONFLICT, message, name, what_to_loosen(reqs, name))]


def _conflicts_of_the_others(dead_end: DeadEnd, candidates: Candidates) -> list[Finding]:
    """Return the chain of requirements, if a package whose best release has a fault has others that conflict."""
    proof = dead_end.proof
    rejections = proof.first_cause().rejections if proof else ()
    cause = next(filter(None, (rejection.cause for rejection in rejections)), None)
    if not (proof and cause):
        return []
    name = cause.first_cause().edges[0].req.name
    return [] if name == TORCH else [Chain(proof, dead_end.asked, candidates).finding(name)]


def _needs_compiling(reasons: Sequence[Finding]) -> bool:
    """Return whether the best candidate is the source of a torch extension."""
    return any(first.advice and first.advice.again == ("--build",) for first in reasons[:1])


def _narrowing(reqs: Sequence[Requirement]) -> Sequence[Requirement]:
    """Return the requirements that give a version or a URL; or all of them, if none does."""
    return [req for req in reqs if req.specifier or req.url] or reqs


def _several_variants(reqs: Sequence[Requirement]) -> Finding:
    names = listed(dict.fromkeys(req.name for req in reqs))
    message = f"{names} install the same files, so only one can be installed: {sentences(reqs)}."
    return Finding(Cause.CONFLICT, message, reqs[0].name, "Ask for one of them.")


def _rejected(name: str, reqs: Sequence[Requirement], candidates: Candidates) -> list[Candidate]:
    rejected = filter(candidates.verdicts.is_rejected, candidates.ordered(name, reqs))
    return [candidate for candidate in rejected if candidate in candidates.verdicts.found]


def _cannot_change(present: Candidate, reqs: Sequence[Requirement], candidates: Candidates) -> Finding:
    """Return the conflict with the torch of this resolution, or with an editable install."""
    name = present.name
    unmet = sentences([req for req in reqs if not candidates.meets(present, req)] or reqs)
    if name != TORCH:
        message = f"{unmet}, but {present} is an editable install."
        return Finding(Cause.CONFLICT, message, name, f"To have it replaced, add {name} to the command.")
    message = f"{unmet}, but this is {candidates.target.torch}.{_faults_of_other_releases(reqs, candidates)}"
    if candidates.policy.chooses_torch:
        return Finding(Cause.CONFLICT, message, name)
    return Finding(Cause.CONFLICT, message, name, "Let torch move with --change-torch, or ask for another version.")


def _faults_of_other_releases(reqs: Sequence[Requirement], candidates: Candidates) -> str:
    """Return why the package that wants another torch could not go back to a release for this one, if that is known."""
    parent = next((req.parent for req in candidates.on_another_torch(reqs) if req.parent), None)
    faults = candidates.verdicts.faulty(parent).values() if parent else ()
    telling = [fault for fault in faults if fault.cause not in (Cause.NO_PREBUILT_WHEEL, Cause.BUILD_FAILED)]
    return f" Of its other releases, {telling[-1].message}" if telling else ""


def _first_unpublished(name: str, reqs: Sequence[Requirement], candidates: Candidates) -> Requirement | None:
    """Return a requirement that, even on its own, neither a published file nor the installed package meets."""
    if any(req.url for req in reqs):
        return None
    present = candidates.present(name)
    for req in _narrowing(reqs):
        if not candidates.finder.matching(name, [req]) and not (present and candidates.meets(present, req)):
            return req
    return None


def _every_reason(rejected: Sequence[Candidate], candidates: Candidates) -> list[Finding]:
    """Return why the candidates were rejected. Forty releases that lack one arch are one finding."""
    alike: dict[tuple[Cause, str], tuple[Finding, list[Candidate]]] = {}
    for candidate in rejected:
        for finding in candidates.verdicts.faults(candidate):
            key = (finding.cause, finding.problem or finding.message)
            _, affected = alike.setdefault(key, (finding, []))
            affected.append(candidate)
    return [_also_for(finding, affected[1:]) for finding, affected in alike.values()]


def _also_for(finding: Finding, others: Sequence[Candidate]) -> Finding:
    if not others:
        return finding
    versions = listed(dict.fromkeys(candidate.version for candidate in others), _MOST_VERSIONS)
    return replace(finding, message=f"{finding.message} The same holds for {versions}.")
