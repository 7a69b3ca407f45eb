"""Keeping one variant of each package in a sync. Another tool's lock, or an old one, may hold several."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from wheelfit.catalog.model import Family
from wheelfit.findings import Cause, Finding, warning
from wheelfit.fit.variants import best_first
from wheelfit.resolve.candidates import Candidate
from wheelfit.resolve.plan import Action, Step
from wheelfit.resolve.rivals import Rivals
from wheelfit.target.model import LiveTarget
from wheelfit.text import listed


def with_one_variant_each(
    steps: Sequence[Step], target: LiveTarget, rivals: Rivals, named: Collection[str]
) -> tuple[list[Step], list[Finding]]:
    """Return the steps without the locked variants that give way, and with the removal of installed ones."""
    planned = {step.name: step for step in steps}
    removals = _possible_removals(target)
    unlocked = [name for name in removals if name not in planned]
    candidates = [*(step.candidate for step in steps), *(removals[name].candidate for name in unlocked)]
    families = [family for family in rivals.catalog.families if not family.exclusive]
    findings = []
    for family in (*families, *rivals.families(candidates, planned)):
        locked = [planned[name] for name in family.members if name in planned]
        if not locked:
            continue
        winner = _best(family, locked, target, rivals, named)
        losers = [step.name for step in locked if step is not winner]
        if losers:
            message = f"The lock holds {listed([winner.name, *losers])}, which install the same files."
            findings.append(warning(Cause.CONFLICT, f"{message} {winner.name} stands in for the rest.", winner.name))
        if winner.action is not Action.KEEP:
            losers += sorted(set(family.members).intersection(unlocked))
        planned = {name: step for name, step in planned.items() if name not in losers}
        for name in sorted(removals.keys() & losers):
            planned[name] = replace(removals[name], reason=f"{winner.name} installs the same files")
    return list(planned.values()), findings


def _possible_removals(target: LiveTarget) -> dict[str, Step]:
    """Return the step that would remove each of the environment's own packages."""
    own = (dist for dist in target.packages.values() if target.environment.owns(dist))
    return {d.name: Step(Candidate(d.name, d.version, installed=d), Action.REMOVE, "", d) for d in own}


def _best(family: Family, locked: list[Step], target: LiveTarget, rivals: Rivals, named: Collection[str]) -> Step:
    wanted = {step.name: step for step in [step for step in locked if step.name in named] or locked}
    is_known = family in rivals.catalog.families
    files = {name: {} if is_known else rivals.files(step.candidate) for name, step in wanted.items()}
    return wanted[best_first(files, target, rivals.catalog)[0]]
