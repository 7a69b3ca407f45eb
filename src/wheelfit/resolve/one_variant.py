"""Bringing a solution to one variant of each package, with all of its own files."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress

from wheelfit.catalog.model import Family
from wheelfit.catalog.requirements import Requirement, sentences
from wheelfit.findings import Cause, Finding, Fix, failure
from wheelfit.fit.variants import has_lost_its_code, overwritten_files
from wheelfit.resolve.candidates import Candidates
from wheelfit.resolve.changes import Destination
from wheelfit.resolve.provider import DeadEnd, Solution
from wheelfit.resolve.rivals import same_build
from wheelfit.resolve.variants import Variants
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

    @property
    def destination(self) -> Destination:
        """The environment, with the families of variants that have been found so far."""
        changes_torch = self._candidates.new_torch is not None
        return Destination(self._target, self._variants.catalog, self._policy, changes_torch)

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
        if not (overwritten_files(dist, self.destination.installed_variants(name)) or has_lost_its_code(dist)):
            return solution
        message = f"The installed {dist} has lost files to another package."
        if (same := same_build(dist, self._candidates)) is None:
            text = "Name its own index with --index-url; or, to take whatever has that name here"
            fix = Fix.run("install", f"{name}=={dist.version}", "--force-reinstall", text=text)
            raise failure(Cause.CONFLICT, f"{message} No index here has a wheel with its files.", name, fix)
        self._candidates.reject(candidate, [Finding(Cause.CONFLICT, message, name)])
        self.reinstalls.append(same)
        return solve()
