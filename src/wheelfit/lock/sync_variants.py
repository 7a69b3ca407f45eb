"""Choosing one variant of each package in a sync. Another tool's lock, or an old one, may hold several."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from wheelfit.catalog.model import Family
from wheelfit.findings import Cause, Finding, warning
from wheelfit.fit.variants import best_first
from wheelfit.index.wheels import Wheels
from wheelfit.resolve.candidates import Candidate
from wheelfit.resolve.changes import Choice, Destination
from wheelfit.resolve.rivals import Rivals
from wheelfit.target.overlap import Files
from wheelfit.text import listed


def with_one_variant_each(
    choices: Sequence[Choice], destination: Destination, wheels: Wheels
) -> tuple[list[Choice], Destination, list[Finding]]:
    """Drop all but the best of each package's locked variants, with a warning.

    The destination that is returned knows the families that the locked and the installed files reveal.
    """
    catalog = destination.catalog
    rivals = Rivals(wheels, catalog)
    chosen = {choice.name: choice for choice in choices}
    unlocked = [
        Candidate.of_installed(dist) for dist in destination.target.packages.values() if dist.name not in chosen
    ]
    discovered = rivals.families([*(choice.candidate for choice in choices), *unlocked], chosen)
    families = (*catalog.families, *discovered)

    winners = set()
    findings = []
    for family in families:
        locked = [name for name in family.members if name in chosen]
        if family.exclusive or len(locked) < 2:
            continue
        winner = _best(family, [chosen[name].candidate for name in locked], destination, rivals)
        winners.add(winner)
        locked.remove(winner)
        for loser in locked:
            del chosen[loser]
        findings.append(_several_variants(winner, locked))

    # Like a named variant, a winner displaces the others even where it is installed already.
    policy = replace(destination.policy, named=destination.policy.named | winners)
    destination = replace(destination, catalog=replace(catalog, families=families), policy=policy)
    return list(chosen.values()), destination, findings


def _best(family: Family, locked: Sequence[Candidate], destination: Destination, rivals: Rivals) -> str:
    named = [candidate for candidate in locked if candidate.name in destination.policy.named]
    if family in rivals.catalog.families:  # the catalog ranks these, and no file need be read
        files: dict[str, Files] = {candidate.name: {} for candidate in named or locked}
    else:
        files = {candidate.name: rivals.files(candidate) for candidate in named or locked}
    return best_first(files, destination.target, rivals.catalog)[0]


def _several_variants(winner: str, losers: Collection[str]) -> Finding:
    message = f"The lock holds {listed([winner, *losers])}, which install the same files."
    return warning(Cause.CONFLICT, f"{message} {winner} stands in for the rest.", winner)
