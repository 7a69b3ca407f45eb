"""Bringing a solution to one variant of each package, with all of its own files."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress

from wheelfit.catalog.model import Family
from wheelfit.catalog.requirements import Requirement, sentences
from wheelfit.findings import Cause, Finding, Fix, failure
from wheelfit.fit.variants import has_lost_its_code, overwritten_files
from wheelfit.resolve.candidates import Candidates
from wheelfit.resolve.provider import DeadEnd, Solution
from wheelfit.resolve.rivals import same_build
from wheelfit.resolve.variants import Variants
from wheelfit.target.installed import Distribution
from wheelfit.target.overlap import differing_code
from wheelfit.text import listed


class OneVariant:
    def __init__(self, candidates: Candidates, variants: Variants) -> None:
        self._candidates = candidates
        self._variants = variants
        self._catalog = candidates.catalog
        self._target = candidates.target
        self._policy = candidates.policy
        self._left_mixed: list[Family] = []
        self.reinstalls: list[Requirement] = []
        """Constraints for every later resolution: the builds that restore a package's lost files."""

    def settled(self, solve: Callable[[], Solution]) -> Solution:
        """Resolve, and again for each family whose one variant is still to be chosen or to be mended."""
        solution = solve()
        for family in self._catalog.families:
            if not family.exclusive:
                solution = self._with_one_variant(family, solution, solve)
        while families := [f for f in self._variants.discover(solution.chosen) if f not in self._left_mixed]:
            solution = self._with_one_variant(families[0], solution, solve)
        for name in sorted(self._policy.named & solution.chosen.keys()):
            solution = self._with_its_own_files(name, solution, solve)
        return solution

    def _with_one_variant(self, family: Family, solution: Solution, solve: Callable[[], Solution]) -> Solution:
        options = self._variants.options(family, solution.chosen, solution.requirements)
        members = [name for name in family.members if name in solution.chosen]
        for name in options:
            self._variants.take(family, name)
            with suppress(DeadEnd):
                return solution if members == [name] else solve()
        if len(members) == 1:  # no release of a better one will do
            self._variants.take(family, members[0])
        if len(members) <= 1:
            return solution
        if Cause.CONFLICT in self._policy.ignored:
            self._variants.take(family, None)
            self._left_mixed.append(family)
            return solution
        wanted = sentences(req for name in members for req in solution.requirements[name] if req.specifier)
        message = f"{listed(members)} install the same files, and none of them can stand in for the rest: {wanted}."
        text = "To install them over each other, as pip would, add --ignore conflict"
        raise failure(Cause.CONFLICT, message, members[0], Fix(text, again=("--ignore", "conflict")))

    def _with_its_own_files(self, name: str, solution: Solution, solve: Callable[[], Solution]) -> Solution:
        """Install the very same build of a named package again, if it has lost its files."""
        candidate = solution.chosen[name]
        dist, here = candidate.installed, self._target.environment
        if candidate.file or dist is None or here is None or not here.owns(dist) or self._candidates.is_fixed(name):
            return solution
        if not (overwritten_files(dist, self._installed_variants(name)) or has_lost_its_code(dist)):
            return solution
        message = f"The installed {dist} has lost files to another package."
        if (same := same_build(dist, self._candidates)) is None:
            text = "Name its own index with --index-url; or, to take whatever has that name here"
            fix = Fix.run("install", f"{name}=={dist.version}", "--force-reinstall", text=text)
            raise failure(Cause.CONFLICT, f"{message} No index here has a wheel with its files.", name, fix)
        self._candidates.reject(candidate, [Finding(Cause.CONFLICT, message, name)])
        self.reinstalls.append(same)
        return solve()

    def is_an_installed_rival(self, name: str) -> bool:
        """Return whether a package is installed, and of a family in which no other member can stand in for it."""
        family = self._catalog.family(name)
        return family is not None and family.exclusive and name in self._target.packages

    def _installed_variants(self, name: str) -> list[Distribution]:
        others = (other for other in self._variants.catalog.variants_of(name) if other != name)
        return [self._target.packages[other] for other in others if other in self._target.packages]

    def displaced(self, solution: Solution) -> dict[Distribution, str]:
        """Return the installed variants that have to go, each with the one that takes its place."""
        displaced = {}
        for name, chosen in solution.chosen.items():
            for dist in self._installed_variants(name):
                clashes = chosen.installed and differing_code(chosen.installed.record, dist.record)
                must_go = (
                    chosen.file or self.is_an_installed_rival(dist.name) or (clashes and name in self._policy.named)
                )
                if must_go and dist.name not in solution.chosen:
                    displaced[dist] = name
        return displaced
