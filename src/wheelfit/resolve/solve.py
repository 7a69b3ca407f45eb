"""Resolving against an environment that is in use: change as little as possible, and break nothing that works."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from wheelfit.catalog.requirements import TORCH, Origin, Requirement, for_platform
from wheelfit.findings import Cause, Finding, errors
from wheelfit.resolve.candidates import Candidates, TorchWanted
from wheelfit.resolve.changes import Breakage, Changes, displaced_variants, plan_changes
from wheelfit.resolve.failures import failure_of
from wheelfit.resolve.follow_torch import Followers
from wheelfit.resolve.model import Candidate
from wheelfit.resolve.one_variant import OneVariant
from wheelfit.resolve.passed_over import PassedOver
from wheelfit.resolve.plan import Failure, Plan
from wheelfit.resolve.preferences import Prefer
from wheelfit.resolve.provider import Limits
from wheelfit.resolve.reasons import choices_of, remarks_on
from wheelfit.resolve.solver import DeadEnd, Solution, Solver, TooDeep
from wheelfit.resolve.variants import Variants
from wheelfit.target.model import Torch

_MAX_OLDER_RELEASES = 12  # how far a new dependency may go back so that an installed package can stay
_TRIAL_ROUNDS = 2000


def resolve(
    reqs: Sequence[Requirement],
    constraints: Sequence[Requirement],
    candidates: Candidates,
    failed_torches: Mapping[Torch, Finding] | None = None,
) -> Plan | Failure:
    """Resolve requirements for the torch of ``candidates``. ``failed_torches`` says why others gave no plan."""
    try:
        return _Resolution(reqs, constraints, candidates).plan(failed_torches or {})
    except DeadEnd as dead_end:
        return failure_of(dead_end, candidates)
    except TooDeep as error:
        return Failure(error.findings, is_too_deep=True)
    except TorchWanted as wanted:
        return torch_wanted(wanted)


def torch_wanted(wanted: TorchWanted) -> Failure:
    finding = Finding(Cause.NO_PREBUILT_WHEEL, f"{wanted.name} cannot be chosen without a torch.", wanted.name)
    return Failure((finding,), wants_torch=True)


class _Resolution:
    def __init__(
        self, roots: Sequence[Requirement], constraints: Sequence[Requirement], candidates: Candidates
    ) -> None:
        self._followers = Followers(candidates)
        self._roots = [*roots, *self._followers.moving_with_torch()]
        self._constraints = [for_platform(req, candidates.target, candidates.catalog) for req in constraints]
        self._candidates = candidates
        self._target = candidates.target
        self._policy = candidates.policy
        self._variants = Variants(candidates)
        self._one_variant = OneVariant(candidates, self._variants)

    def plan(self, failed_torches: Mapping[Torch, Finding]) -> Plan | Failure:
        solution, changes, torchs_limits = self._following_torch()
        findings = [
            breakage.finding(f"Name {breakage.dependent} too, so that it can be upgraded", self._policy.ignored)
            for breakage in changes.breakages
        ]
        if errors(findings):
            return Failure(tuple(errors(findings)))
        changes.refuse_displaced_editables()
        asked = [*self._roots, *self._constraints]
        findings += PassedOver(solution, asked, self._candidates, failed_torches).findings()
        findings += remarks_on(solution, self._candidates, self._variants)
        findings += self._followers.warnings(torchs_limits, solution.chosen)
        return Plan(self._target, self._policy, changes.steps, tuple(findings))

    def _following_torch(self) -> tuple[Solution, Changes, list[Requirement]]:
        """Resolve with the Triton that goes with the torch, unless no plan has that. Return its limits too."""
        free = None
        limits = self._followers.limits(req.name for req in self._roots)
        if not limits:
            free = self._protecting_dependents()
            limits = self._followers.unmet(free[0].chosen)
            if not limits:
                return *free, limits
        own = self._constraints
        self._constraints = [*own, *limits]
        with suppress(DeadEnd):
            return *self._protecting_dependents(), limits
        self._constraints = own
        return *(free or self._protecting_dependents()), limits

    def _protecting_dependents(self) -> tuple[Solution, Changes]:
        """Resolve; and again, with the requirements of the installed packages that would break as constraints.

        Those packages are outside the resolution, and are never changed themselves.
        """
        guards: list[Requirement] = []
        solution = self._least_change(guards)
        changes = self._changes(solution)
        while broken := [breakage for breakage in changes.breakages if breakage.req not in guards]:
            guarded = self._guarded(guards, broken)
            if guarded is None:
                return solution, self._changes(solution)  # the attempts may have found more variants
            solution, guards = guarded
            changes = self._changes(solution)
        return solution, changes

    def _guarded(self, guards: list[Requirement], broken: list[Breakage]) -> tuple[Solution, list[Requirement]] | None:
        """Return a solution that mends all breakages, or else the new ones, and the constraints that it took."""
        every = [breakage.req for breakage in broken]
        new = [breakage.req for breakage in broken if breakage.is_new]
        for more in filter(None, [every, new]):
            with suppress(DeadEnd):
                return self._least_change([*guards, *more]), [*guards, *more]
        return None

    def _changes(self, solution: Solution) -> Changes:
        choices = choices_of(solution, self._roots, self._candidates, self._variants)
        return plan_changes(choices, self._one_variant.destination)

    def _solve(self, limits: Limits, kept: Sequence[Requirement]) -> Solution:
        roots = [*self._variants.roots(self._roots), *kept]
        return Solver(roots, self._candidates, self._variants, limits).solve()

    def _limits(self, guards: list[Requirement]) -> Limits:
        return Limits((*self._constraints, *self._one_variant.reinstalls, *map(self._variants.redirect, guards)))

    def _least_change(self, guards: list[Requirement]) -> Solution:
        """Resolve, and then look for older dependencies that leave more of the installed packages as they are."""
        destination = self._one_variant.destination
        kept = [req for req in map(self._variants.redirect, guards) if destination.is_exclusive(req.name)]
        solution = self._one_variant.solved(lambda: self._solve(self._limits(guards), kept))
        limits = replace(self._limits(guards), rounds=_TRIAL_ROUNDS)
        if not self._policy.upgrade:
            solution, kept = self._keeping_extensions(solution, limits, kept)
        return self._keeping_versions(solution, limits, kept)

    def _keeping_extensions(
        self, solution: Solution, limits: Limits, kept: list[Requirement]
    ) -> tuple[Solution, list[Requirement]]:
        """Try to keep each displaced variant that has compiled ops. Return the solution, and ``kept`` with those.

        Such a variant is worth an older release of what is new, as in mmdet 2 beside mmcv-full.
        """
        destination = self._one_variant.destination
        staying = {name: chosen for name, chosen in self._essential(solution).items() if not chosen.file}
        for dist in displaced_variants(solution.chosen, destination):
            is_extension = destination.catalog.package(dist.name).is_extension(dist.version)
            if is_extension and destination.is_exclusive(dist.name):
                with_it = [*kept, Requirement(dist.name, origin=Origin.ENVIRONMENT, by="the environment")]
                with suppress(DeadEnd):
                    solution = self._solve(replace(limits, held=staying), with_it)
                    kept = with_it
        return solution, kept

    def _keeping_versions(self, solution: Solution, limits: Limits, kept: list[Requirement]) -> Solution:
        """Try to keep each installed package that is replaced, by taking older releases of plain dependencies."""
        held = self._essential(solution)
        for name in self._replaced(solution):
            present = self._candidates.present(name)
            if present is None or self._is_meant_to_change(name) or name not in self._replaced(solution):
                continue
            trial = {**held, name: present}
            try:
                other = self._solve(replace(limits, held=trial, depth=_MAX_OLDER_RELEASES), kept)
            except DeadEnd:
                continue
            if len(self._replaced(other)) < len(self._replaced(solution)):
                solution = other
                held = trial
        return solution

    def _is_meant_to_change(self, name: str) -> bool:
        policy = self._policy
        return name in (*policy.named, *policy.rebuilt, TORCH) or policy.preferences.has(Prefer.HELD_BACK, name)

    def _essential(self, solution: Solution) -> dict[str, Candidate]:
        return {name: chosen for name, chosen in solution.chosen.items() if self._candidates.is_essential(name)}

    def _replaced(self, solution: Solution) -> list[str]:
        return [name for name, chosen in solution.chosen.items() if chosen.file and name in self._target.packages]
