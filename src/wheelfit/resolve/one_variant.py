"""Bringing a solution to one variant of each package, with all of its own files."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from itertools import chain

from wheelfit.catalog.model import Family
from wheelfit.catalog.requirements import Requirement, sentences
from wheelfit.findings import Cause, Finding, Fix, WheelfitError, failure
from wheelfit.fit.variants import has_lost_its_code, overwritten_files
from wheelfit.resolve.candidates import Candidates
from wheelfit.resolve.changes import Destination
from wheelfit.resolve.rivals import pin_to_build
from wheelfit.resolve.solver import DeadEnd, Solution
from wheelfit.resolve.variants import Variants
from wheelfit.target.installed import Distribution
from wheelfit.text import listed


class OneVariant:
    """Resolves again until a solution has one variant of each package, and no named package has lost files."""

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

    def solved(self, solve: Callable[[], Solution]) -> Solution:
        """Call ``solve``; and again for each family that needs a choice, and each package that needs a repair."""
        solution = solve()
        for family in self._catalog.families:
            if not family.exclusive:
                solution = self._with_one_variant(family, solution, solve)
        while discovered := self._next_family(solution):
            solution = self._with_one_variant(discovered, solution, solve)
        for name in sorted(self._policy.named & solution.chosen.keys()):
            solution = self._with_its_own_files(name, solution, solve)
        return solution

    def _next_family(self, solution: Solution) -> Family | None:
        families = self._variants.discover(solution.chosen)
        return next((family for family in families if family not in self._left_mixed), None)

    def _with_one_variant(self, family: Family, solution: Solution, solve: Callable[[], Solution]) -> Solution:
        members = [name for name in family.members if name in solution.chosen]
        for name in self._variants.options(family, solution.chosen, solution.requirements):
            self._variants.take(family, name)
            if members == [name]:
                return solution
            with suppress(DeadEnd):
                return solve()
        self._keep_as_chosen(family, members, solution)
        return solution

    def _keep_as_chosen(self, family: Family, members: list[str], solution: Solution) -> None:
        """Keep the ``members`` that a solution has, since no better variant will do. Several are a conflict."""
        if len(members) == 1:
            self._variants.take(family, members[0])
        elif members and Cause.CONFLICT in self._policy.ignored:
            self._variants.take(family, None)
            self._left_mixed.append(family)
        elif members:
            raise _no_stand_in(members, solution)

    def _with_its_own_files(self, name: str, solution: Solution, solve: Callable[[], Solution]) -> Solution:
        """Install the very same build of a named package again, if it has lost its files."""
        candidate = solution.chosen[name]
        dist = candidate.installed
        if candidate.file or dist is None or not self._needs_repair(dist):
            return solution
        message = f"The installed {dist} has lost files to another package."
        pin = pin_to_build(dist, self._candidates)
        if pin is None:
            text = "Name its own index with --index-url; or, to take whatever has that name here"
            fix = Fix.run("install", f"{name}=={dist.version}", "--force-reinstall", text=text)
            raise failure(Cause.CONFLICT, f"{message} No index here has a wheel with its files.", name, fix)
        self._candidates.verdicts.reject(candidate, [Finding(Cause.CONFLICT, message, name)])
        self.reinstalls.append(pin)
        return solve()

    def _needs_repair(self, dist: Distribution) -> bool:
        environment = self._target.environment
        if environment is None or not environment.owns(dist) or self._candidates.is_fixed(dist.name):
            return False
        return bool(overwritten_files(dist, self.destination.installed_variants(dist.name))) or has_lost_its_code(dist)


def _no_stand_in(members: list[str], solution: Solution) -> WheelfitError:
    reqs = chain.from_iterable(solution.requirements[name] for name in members)
    wanted = sentences(req for req in reqs if req.specifier)
    message = f"{listed(members)} install the same files, and none of them can stand in for the rest: {wanted}."
    text = "To install them over each other, as pip would, add --ignore conflict"
    return failure(Cause.CONFLICT, message, members[0], Fix(text, again=("--ignore", "conflict")))
