"""Resolving against a lived-in environment: move as little as possible, and break nothing that works."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from packaging.utils import canonicalize_name

from wheelfit.catalog.requirements import (
    TORCH,
    Origin,
    Requirement,
    installed_requirements,
    installed_versions,
    is_met,
    parse_declared,
)
from wheelfit.findings import Cause, Finding, WheelfitError, error_finding, errors, note, warning
from wheelfit.fit.variants import presumed_stand_in
from wheelfit.index.files import DistFile
from wheelfit.network.links import SourceKind
from wheelfit.resolve.candidates import Candidate, Candidates, TorchWanted
from wheelfit.resolve.failures import explain_dead_end
from wheelfit.resolve.one_variant import OneVariant
from wheelfit.resolve.plan import Action, Failure, Plan, Step
from wheelfit.resolve.preferences import Prefer
from wheelfit.resolve.provider import DeadEnd, Limits, Provider, Solution
from wheelfit.resolve.variants import Variants
from wheelfit.target.installed import Distribution
from wheelfit.text import listed
from wheelfit.util.dates import last_day

_SLIDE = 12  # how many releases a new dependency may go back to spare an installed package
_TRIAL_ROUNDS = 2000


@dataclass(frozen=True)
class _Breakage:
    """A requirement of a package outside the resolution that the solution leaves unmet."""

    owner: str
    req: Requirement
    new: bool
    """False if it was unmet before, too."""


def resolve(reqs: Sequence[Requirement], constraints: Sequence[Requirement], candidates: Candidates) -> Plan | Failure:
    """Resolve requirements for the torch of ``candidates``."""
    try:
        return _Resolution(reqs, constraints, candidates).plan()
    except DeadEnd as dead_end:
        return Failure(tuple(explain_dead_end(dead_end, candidates)), tuple(dead_end.requirements))
    except TorchWanted as wanted:
        return torch_wanted(wanted)


def torch_wanted(wanted: TorchWanted) -> Failure:
    finding = Finding(Cause.NO_PREBUILT_WHEEL, f"{wanted.name} cannot be chosen without a torch.", wanted.name)
    return Failure((finding,), wants_torch=True)


class _Resolution:
    def __init__(
        self, roots: Sequence[Requirement], constraints: Sequence[Requirement], candidates: Candidates
    ) -> None:
        self._roots = list(roots)
        self._constraints = list(constraints)
        self._candidates = candidates
        self._catalog = candidates.catalog
        self._target = candidates.target
        self._policy = candidates.policy
        self._variants = Variants(candidates)
        self._one_variant = OneVariant(candidates, self._variants)

    def plan(self) -> Plan | Failure:
        solution = self._least_change([])
        # Packages outside the resolution are not moved. Where it would break them, their requirements join it.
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
        if errors(findings):
            return Failure(tuple(errors(findings)))
        return Plan(self._target, self._policy, tuple(self._steps(solution)), (*findings, *self._remarks(solution)))

    def _try(self, guards: list[Requirement]) -> Solution | None:
        try:
            return self._least_change(guards)
        except DeadEnd:
            return None

    def _solve(self, limits: Limits, kept: Sequence[Requirement] = ()) -> Solution:
        return Provider(self._candidates, self._variants, limits).solve([*self._variants.roots(self._roots), *kept])

    def _least_change(self, guards: list[Requirement]) -> Solution:
        """Resolve, and then look for older dependencies that push fewer installed packages aside."""
        kept = [
            req for req in map(self._variants.redirect, guards) if self._one_variant.is_an_installed_rival(req.name)
        ]
        solution = self._one_variant.settled(lambda: self._solve(self._limits(guards), kept))
        limits = self._limits(guards)
        staying = {name: c for name, c in solution.chosen.items() if not c.file and self._is_settled(name)}
        for dist in self._one_variant.displaced(solution):
            is_extension = self._catalog.package(dist.name).is_extension(dist.version)
            if self._policy.upgrade or not (is_extension and self._one_variant.is_an_installed_rival(dist.name)):
                continue
            try:  # a variant with ops is worth an older release of what is new: mmdet 2 beside mmcv-full
                variant = Requirement(dist.name, origin=Origin.ENVIRONMENT, by="the environment")
                solution = self._solve(replace(limits, held=staying, rounds=_TRIAL_ROUNDS), [*kept, variant])
                kept.append(variant)
            except DeadEnd:
                continue
        held = {name: chosen for name, chosen in solution.chosen.items() if self._is_settled(name)}
        for name in self._replaced(solution):
            present = self._candidates.present(name)
            if (
                present
                and name not in (*self._policy.named, *self._policy.rebuilt, TORCH)
                and not self._policy.preferences.has(Prefer.HELD_BACK, name)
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

    def _limits(self, guards: list[Requirement]) -> Limits:
        return Limits((*self._constraints, *self._one_variant.reinstalls, *map(self._variants.redirect, guards)))

    def _is_settled(self, name: str) -> bool:
        """Tell whether a package must not go back to spare a plain one: it is named, or in the catalog."""
        is_held_back = self._policy.preferences.has(Prefer.HELD_BACK, name)
        return name in self._policy.named or is_held_back or self._catalog.package(name).known

    def _replaced(self, solution: Solution) -> list[str]:
        return [name for name, chosen in solution.chosen.items() if chosen.file and name in self._target.packages]

    def _orphans(self, solution: Solution) -> list[Distribution]:
        """List NVIDIA's packages that only the old torch used. They are gigabytes, and share folders with the new."""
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
        gone = {dist.name for dist in (*self._one_variant.displaced(solution), *self._orphans(solution))}
        moved = {name: chosen.version for name, chosen in solution.chosen.items() if chosen.file}
        after = {name: version for name, version in {**before, **moved}.items() if name not in gone}
        touched = {*moved, *gone}
        catalog = self._variants.catalog
        touched |= {member for name in touched for member in catalog.variants_of(name)}
        if not touched:
            return
        for dist in self._target.packages.values():
            resolved = dist.name in solution.chosen and not self._policy.no_deps
            if resolved or dist.name in gone or dist.name in moved:
                continue
            for req in self._policy.in_force(installed_requirements(dist, self._catalog, self._target)):
                if req.name not in after:
                    req = replace(req, name=presumed_stand_in(req.name, self._target))
                if req.name in touched and not is_met(req, after, catalog):
                    new = is_met(req, before, catalog)
                    # An installed mmdet is waiting for the mmcv that it asserts. Other broken packages are left alone.
                    if new or req.is_undeclared:
                        yield _Breakage(dist.name, replace(req, by=f"{req.by} (installed)"), new)

    def _breakage_finding(self, breakage: _Breakage, solution: Solution) -> Finding:
        req = breakage.req
        chosen = solution.chosen.get(req.name)
        outcome = f"brings {chosen}" if chosen else "removes it" if breakage.new else "brings another variant"
        wanted = listed(other.sentence() for other in solution.requirements.get(req.name, ()) if other.specifier)
        message = f"{req.sentence()}, but this install {outcome}{f', because {wanted}' if wanted else ''}."
        if not breakage.new:
            return warning(req.cause, message, breakage.owner)
        if Cause.CONFLICT in self._policy.ignored:
            return warning(Cause.CONFLICT, message, breakage.owner)
        fix = f"Name {breakage.owner} too, so that it can move; or go on regardless with --ignore conflict."
        return error_finding(Cause.CONFLICT, message, breakage.owner, fix)

    def _steps(self, solution: Solution) -> Iterator[Step]:
        order = [root.name for root in self._roots]
        versions = installed_versions(self._target) | {name: c.version for name, c in solution.chosen.items()}
        for name in sorted(
            solution.chosen, key=lambda name: (order.index(name) if name in order else len(order), name)
        ):
            chosen, old = solution.chosen[name], self._target.packages.get(name)
            action = Action.KEEP if chosen.file is None else Action.REPLACE if old else Action.INSTALL
            reqs = solution.requirements[name]
            reason, source = self._reason(chosen, reqs), chosen.file and chosen.file.link.source
            reason += f"; built by {source.title}" if source and source.kind is SourceKind.COMMUNITY else ""
            patches = tuple(p for p in self._candidates.patches_for(chosen) if chosen.file and p.is_needed(versions))
            others = self._variants.stood_in_for(name, solution.requirements)
            reason += f"; stands in for {listed(others)}" if others else ""
            yield Step(chosen, action, reason, old if chosen.file else None, tuple(reqs), patches, others)
        for dist, winner in self._one_variant.displaced(solution).items():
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
        if chosen == self._candidates.new_torch and self._target.torch:
            why = self._requested(reqs) if TORCH in self._policy.named else "the newest that suits the rest"
            return f"{self._target.torch.backend}; {why}"
        if chosen.name in self._policy.rebuilt and chosen.file:
            return "for the new torch"
        present = self._candidates.present(chosen.name) if chosen.file else None
        if present and (faults := [f for f in self._candidates.verdicts.get(present, ()) if f.is_error]):
            if faults[0].cause is Cause.CONFLICT:
                return "it has lost files to another package"
            return f"the installed build fails: {faults[0].cause.value}"
        unmet = [req for req in reqs if present and not self._candidates.meets(present, req)]
        if chosen.name in self._policy.named and not unmet:
            rebuilt = present and present.version.public == chosen.version.public and not self._policy.reinstall
            return self._requested(reqs) + ("; another build was installed" if rebuilt else "")
        telling = unmet or [req for req in reqs if req.is_undeclared and (req.specifier or len(reqs) == 1)]
        if telling:
            return "requested" if telling[0].origin is Origin.COMMAND_LINE else telling[0].sentence()
        return f"for {listed(dict.fromkeys(filter(None, (req.parent or req.by for req in reqs))), 3)}"

    @staticmethod
    def _requested(reqs: list[Requirement]) -> str:
        """Name the file and line that ask for a package: one that gives a version, if there is any."""
        in_files = sorted((req for req in reqs if req.origin is Origin.FILE), key=lambda req: not req.specifier)
        return f"requested in {in_files[0].by}" if in_files else "requested"

    def _dates(self, files: Sequence[DistFile]) -> Iterator[Finding]:
        """Name the files that are, or may be, newer than the date that was asked for."""
        finder, limit = self._candidates.finder, self._candidates.finder.settings.as_of
        if not (limit or finder.settings.exclude_newer):
            return
        if undated := listed(f"{file.name} {file.version}" for file in files if not finder.uploaded(file)):
            yield warning(Cause.NOT_CHECKED, f"No index gives a date for {undated}, so it may be newer than you asked.")
        if limit and (later := [file for file in files if (when := finder.uploaded(file)) and when >= limit]):
            names = listed(f"{file.name} {file.version}" for file in later)
            message = f"Nothing from before {last_day(limit)} would do in place of {names}."
            yield note(Cause.PYTHON_DEPENDENCY, message, later[0].name)

    def _remarks(self, solution: Solution) -> Iterator[Finding]:
        yield from self._candidates.remarks
        for candidate, findings in self._candidates.verdicts.items():
            if candidate.name in solution.chosen and (fault := next(iter(errors(findings)), None)):
                newer = not candidate.file or candidate.version >= solution.chosen[candidate.name].version
                # An index with no Requires-Python on its pages makes this routine.
                if newer and (fault.cause is not Cause.NO_PREBUILT_WHEEL or self._is_settled(candidate.name)):
                    yield warning(fault.cause, f"Not taken: {fault.message}", fault.package)
        yield from self._dates([c.file for c in solution.chosen.values() if c.file and not c.file.direct])
        yield from self._variants.notes(solution.chosen, solution.requirements)
        for chosen in solution.chosen.values():
            yield from self._candidates.verdicts.get(chosen, ())
            package = self._catalog.package(chosen.name)
            if chosen.file and package.namesake and package.is_namesakes(chosen.version):
                yield warning(
                    Cause.OTHER_OWNER, f"{chosen} is {package.namesake.what}, and no torch extension.", chosen.name
                )
            if chosen.file and (reason := chosen.file.link.yanked) is not None:
                message = f"{chosen} was yanked by its publisher{f': {reason}' if reason else ''}."
                yield warning(Cause.PYTHON_DEPENDENCY, message, chosen.name)
