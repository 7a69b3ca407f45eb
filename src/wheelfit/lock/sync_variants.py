"""Choosing one variant of each package in a sync. Another tool's lock, or an old one, may hold several."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from wheelfit.catalog.model import Family
from wheelfit.findings import Cause, Finding, warning
from wheelfit.fit.variants import best_first
from wheelfit.index.wheels import Wheels
from wheelfit.resolve.changes import Choice, Destination
from wheelfit.resolve.model import Candidate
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
    unlocked = (dist for name, dist in destination.target.packages.items() if name not in chosen)
    candidates = [*(choice.candidate for choice in choices), *map(Candidate.of_installed, unlocked)]
    discovered = rivals.families(candidates, chosen)
    families = (*catalog.families, *discovered)

    findings = []
    winners = set()
    for family in families:
        if ranked := _contenders(family, chosen, destination, rivals):
            winner, *losers = ranked
            winners.add(winner)
            findings.append(_several_variants(winner, losers))
            for loser in losers:
                del chosen[loser]

    # Like a named variant, a winner displaces the others even where it is installed already.
    policy = replace(destination.policy, named=destination.policy.named | winners)
    destination = replace(destination, catalog=replace(catalog, families=families), policy=policy)
    return list(chosen.values()), destination, findings


def _contenders(family: Family, chosen: Mapping[str, Choice], destination: Destination, rivals: Rivals) -> list[str]:
    """Return a family's locked members, the best one first. Empty unless one is to stand in for others."""
    locked = [name for name in family.members if name in chosen]
    if family.exclusive or len(locked) < 2:
        return []
    best = _best(family, [chosen[name].candidate for name in locked], destination, rivals)
    return sorted(locked, key=lambda name: name != best)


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
