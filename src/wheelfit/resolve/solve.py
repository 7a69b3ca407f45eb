"""Resolving against a lived-in environment: move as little as possible, and break nothing that works."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from packaging.utils import canonicalize_name

from wheelfit.catalog.requirements import (
    TORCH,
    Requirement,
    installed_requirements,
    installed_versions,
    is_met,
    parse_declared,
)
from wheelfit.findings import Cause, Finding, WheelfitError, errors, warning
from wheelfit.resolve.candidates import Candidate, Candidates
from wheelfit.resolve.failures import explain
from wheelfit.resolve.plan import Action, Plan, Step
from wheelfit.resolve.provider import DeadEnd, Limits, Provider, Solution
from wheelfit.resolve.variants import Variants
from wheelfit.target.installed import Distribution
from wheelfit.text import command, listed
from wheelfit.util.tasks import Tasks

_SLIDE = 12  # how many releases a new dependency may go back to spare an installed package
_TRIAL_ROUNDS = 2000


@dataclass(frozen=True)
class _Breakage:
    """A need of a package outside the resolution that the solution leaves unmet."""

    owner: str
    req: Requirement
    new: bool
    """False if it was unmet before, too."""


def resolve(
    reqs: Sequence[Requirement], constraints: Sequence[Requirement], candidates: Candidates, tasks: Tasks
) -> Plan:
    return _Resolution(reqs, constraints, candidates, tasks).plan()


class _Resolution:
    def __init__(
        self, roots: Sequence[Requirement], constraints: Sequence[Requirement], candidates: Candidates, tasks: Tasks
    ) -> None:
        self._roots = list(roots)
        self._constraints = list(constraints)
        self._candidates = candidates
        self._catalog = candidates.catalog
        self._target = candidates.target
        self._policy = candidates.policy
        self._variants = Variants(candidates)
        self._tasks = tasks

    def plan(self) -> Plan:
        try:
            solution = self._least_change([])
        except DeadEnd as dead_end:
            self._candidates.unmet = list(dead_end.requirements)
            raise WheelfitError(*explain(dead_end, self._candidates)) from None
        # Packages outside the resolution are not moved. Where it would break them, their needs join it.
        guards: list[Requirement] = []
        while broken := [b for b in self._breakages(solution) if b.req not in guards]:
            for attempt in (broken, [breakage for breakage in broken if breakage.new]):
                if attempt and (guarded := self._try([*guards, *(breakage.req for breakage in attempt)])):
                    solution = guarded
                    guards += [breakage.req for breakage in attempt]
                    break
            else:
                break
        findings = [self._breakage_finding(breakage, solution) for breakage in self._breakages(solution)]
        if refusals := [finding for finding in findings if finding.is_error]:
            raise WheelfitError(*refusals)
        return Plan(tuple(self._steps(solution)), (*findings, *self._remarks(solution)))

    def _try(self, guards: list[Requirement]) -> Solution | None:
        try:
            return self._least_change(guards)
        except DeadEnd:
            return None

    def _solve(self, limits: Limits, kept: Sequence[Requirement] = ()) -> Solution:
        return Provider(self._candidates, self._variants, self._tasks, limits).solve([*self._roots, *kept])

    def _least_change(self, guards: list[Requirement]) -> Solution:
        """The resolver lets the newest dependency push an installed package aside. Look for one that need not."""
        aimed = [req for guard in guards for req in self._variants.redirect(guard)]
        limits = Limits((*self._constraints, *aimed))
        kept = [req for req in aimed if self._rivals(req.name) and req.name in self._target.packages]
        solution = self._solve(limits, kept)
        staying = {name: c for name, c in solution.chosen.items() if not c.file and self._is_settled(name)}
        for dist in [] if self._policy.upgrade else self._displaced(solution):
            if not self._catalog.package(dist.name).is_extension(dist.version):
                continue
            try:  # a flavour with ops is worth an older release of what is new: mmdet 2 beside mmcv-full
                trial_limits = replace(limits, held=staying, rounds=_TRIAL_ROUNDS)
                solution = self._solve(trial_limits, [*kept, Requirement(dist.name, by="the environment")])
                kept.append(Requirement(dist.name, by="the environment"))
            except DeadEnd:
                continue
        held = {name: chosen for name, chosen in solution.chosen.items() if self._is_settled(name)}
        for name in self._replaced(solution):
            present = self._candidates.present(name)
            if (
                present
                and name not in (*self._policy.named, *self._policy.rebuilt, TORCH)
                and name in self._replaced(solution)
            ):
                try:
                    trial = {**held, name: present}
                    spared = self._solve(replace(limits, held=trial, depth=_SLIDE, rounds=_TRIAL_ROUNDS), kept)
                except DeadEnd:
                    continue
                if len(self._replaced(spared)) < len(self._replaced(solution)):
                    solution, held = spared, trial
        return solution

    def _is_settled(self, name: str) -> bool:
        """What the user named, and the extensions, do not go back to spare a plain package."""
        return name in self._policy.named or self._catalog.package(name).known

    def _replaced(self, solution: Solution) -> list[str]:
        return [name for name, chosen in solution.chosen.items() if chosen.file and name in self._target.packages]

    def _rivals(self, name: str) -> list[str]:
        family = self._catalog.family(name)
        return [member for member in family.members if member != name] if family and family.exclusive else []

    def _displaced(self, solution: Solution) -> list[Distribution]:
        packages = self._target.packages
        return [packages[rival] for name in solution.chosen for rival in self._rivals(name) if rival in packages]

    def _orphans(self, solution: Solution) -> list[Distribution]:
        """NVIDIA's packages that only the outgoing torch needed. They are gigabytes, and share folders with the new."""
        packages = self._target.packages
        if not (self._candidates.new_torch and TORCH in packages) or self._policy.no_deps:
            return []

        def reached(start: Iterable[str]) -> set[str]:
            found = list(start)
            for name in found:
                named = (canonicalize_name(r.name) for r in map(parse_declared, packages[name].requires) if r)
                found += [
                    n for n in named if n in packages and n not in found and self._catalog.torches.is_companion(n)
                ]
            return set(found)

        loose = reached([TORCH]) - set(solution.chosen)
        in_use = reached(name for name in packages if name not in loose and name not in solution.chosen)
        here = self._target.environment
        return [packages[name] for name in sorted(loose - in_use) if here and here.owns(packages[name])]

    def _breakages(self, solution: Solution) -> Iterator[_Breakage]:
        before = installed_versions(replace(self._target, torch=None) if self._candidates.new_torch else self._target)
        gone = {dist.name for dist in (*self._displaced(solution), *self._orphans(solution))}
        moved = {name: chosen.version for name, chosen in solution.chosen.items() if chosen.file}
        after = {name: version for name, version in {**before, **moved}.items() if name not in gone}
        touched = {*moved, *gone}
        touched |= {member for name in touched if (f := self._catalog.family(name)) for member in f.members}
        for dist in self._target.packages.values() if touched else ():
            resolved = dist.name in solution.chosen and not self._policy.no_deps
            if resolved or dist.name in gone or dist.name in moved:
                continue
            for req in installed_requirements(dist, self._catalog, self._target):
                if req.name in touched and not is_met(req, after, self._catalog):
                    new = is_met(req, before, self._catalog)
                    # An installed mmdet is waiting for the mmcv of its window. Other broken packages are left be.
                    if new or req.why:
                        yield _Breakage(dist.name, replace(req, by=f"the installed {req.by}"), new)

    def _breakage_finding(self, breakage: _Breakage, solution: Solution) -> Finding:
        req = breakage.req
        chosen = solution.chosen.get(req.name)
        outcome = f"brings {chosen}" if chosen else "removes it" if breakage.new else "brings another flavour"
        wanted = listed(other.sentence() for other in solution.requirements.get(req.name, ()) if other.specifier)
        message = f"T{req.sentence()[1:]}, but this install {outcome}{f', because {wanted}' if wanted else ''}."
        if not breakage.new:
            return warning(req.cause, message, breakage.owner)
        if Cause.CONFLICT in self._policy.ignored:
            return warning(Cause.CONFLICT, message, breakage.owner)
        together = command(
            "wheelfit",
            "install",
            *(word for root in self._roots if root.name in self._policy.named for word in root.argv()),
            breakage.owner,
        )
        fix = f"Let {breakage.owner} move too ({together}), or go on regardless with --ignore conflict."
        return Finding(Cause.CONFLICT, message, breakage.owner, fix)

    def _steps(self, solution: Solution) -> Iterator[Step]:
        order = [root.name for root in self._roots]
        for name in sorted(
            solution.chosen, key=lambda name: (order.index(name) if name in order else len(order), name)
        ):
            chosen, old = solution.chosen[name], self._target.packages.get(name)
            action = Action.KEEP if chosen.file is None else Action.REPLACE if old else Action.INSTALL
            yield Step(chosen, action, self._reason(chosen, solution.requirements[name]), old if chosen.file else None)
        for dist in self._displaced(solution):
            winner = next(name for name in self._rivals(dist.name) if name in solution.chosen)
            if self._candidates.is_fixed(dist.name):
                message = f"{winner} would take the place of {dist}, which is an editable install."
                raise WheelfitError(Finding(Cause.CONFLICT, message, dist.name, f"Uninstall {dist.name} first."))
            candidate = Candidate(dist.name, dist.version, installed=dist)
            yield Step(candidate, Action.REMOVE, f"{winner} installs the same files", dist)
        for dist in self._orphans(solution):
            yield Step(
                Candidate(dist.name, dist.version, installed=dist), Action.REMOVE, "it came with the old torch", dist
            )

    def _reason(self, chosen: Candidate, reqs: list[Requirement]) -> str:
        if chosen == self._candidates.new_torch:
            build = str(self._target.torch).rpartition(" (")[2].rstrip(")")
            return f"{build}; {'requested' if TORCH in self._policy.named else 'the newest that suits the rest'}"
        if chosen.name in self._policy.rebuilt and chosen.file:
            return "for the new torch"
        present = self._candidates.present(chosen.name) if chosen.file else None
        if present and (faults := [f for f in self._candidates.verdicts.get(present, ()) if f.is_error]):
            return f"the installed build fails: {faults[0].cause.value}"
        unmet = [req for req in reqs if present and not self._candidates.meets(present, req)]
        if chosen.name in self._policy.named and not unmet:
            rebuilt = present and present.version.public == chosen.version.public and not self._policy.reinstall
            return "requested; another build was installed" if rebuilt else "requested"
        telling = unmet or [req for req in reqs if req.why and (req.specifier or len(reqs) == 1)]
        if telling:
            return telling[0].sentence() if telling[0].by else "requested"
        return f"for {listed(dict.fromkeys(req.by.split()[0] for req in reqs if req.by), 3)}"

    def _remarks(self, solution: Solution) -> Iterator[Finding]:
        yield from self._candidates.remarks
        for candidate, findings in self._candidates.verdicts.items():
            for fault in errors(findings)[:1] if candidate.name in solution.chosen else ():
                newer = not candidate.file or candidate.version >= solution.chosen[candidate.name].version
                # An index with no Requires-Python on its pages makes this routine.
                if newer and (fault.cause is not Cause.NO_PREBUILT_WHEEL or self._is_settled(candidate.name)):
                    yield warning(fault.cause, f"Passed over: {fault.message}", fault.package)
        for chosen in solution.chosen.values():
            yield from self._candidates.verdicts.get(chosen, ())
            if chosen.file and not self._policy.no_deps:
                yield from self._variants.notes(self._candidates.requirements_of(chosen), solution.chosen)
            if chosen.file and (reason := chosen.file.link.yanked) is not None:
                message = f"{chosen} was yanked by its publisher{f': {reason}' if reason else ''}."
                yield warning(Cause.PYTHON_DEPENDENCY, message, chosen.name)
