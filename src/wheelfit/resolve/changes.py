"""Turning chosen candidates into changes to an environment. A resolution and a lock both come through here."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, filterfalse

from packaging.utils import canonicalize_name
from packaging.version import Version

from wheelfit.catalog.model import Catalog
from wheelfit.catalog.patches import Patch
from wheelfit.catalog.requirements import (
    TORCH,
    Requirement,
    installed_requirements,
    installed_versions,
    is_met,
    parse_declared,
    required_by,
)
from wheelfit.findings import Cause, Finding, Fix, WheelfitError, error_finding, warning
from wheelfit.fit.variants import presumed_stand_in
from wheelfit.install.owners import is_condas
from wheelfit.resolve.model import Candidate
from wheelfit.resolve.plan import Action, Step
from wheelfit.resolve.policy import Policy
from wheelfit.target.installed import Distribution
from wheelfit.target.model import Target
from wheelfit.target.overlap import differing_code
from wheelfit.text import listed

_INSTALLERS = ("pip", "setuptools", "wheel", "uv", "wheelfit")


@dataclass(frozen=True)
class Choice:
    """The candidate that a resolution or a lock has for one package. The other fields go into its ``Step``."""

    candidate: Candidate
    reason: str
    required: tuple[Requirement, ...] = ()
    patches: tuple[Patch, ...] = ()
    stands_in_for: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return self.candidate.name


@dataclass(frozen=True)
class Breakage:
    """A requirement of an installed package that the changes leave unmet."""

    dependent: str
    req: Requirement
    is_new: bool
    """False if it was unmet before, too."""
    choice: Choice | None
    """What is chosen for the required package. None if that is removed, or if another variant of it is chosen."""

    def finding(self, remedy: str, ignored: Collection[Cause]) -> Finding:
        """Return a conflict, with the command's own ``remedy``; or a warning if the dependent was broken already."""
        message = f"{self.req.sentence()}, but {self._outcome()}."
        if not self.is_new:
            return warning(self.req.cause, message, self.dependent)
        if Cause.CONFLICT in ignored:
            return warning(Cause.CONFLICT, message, self.dependent)
        fix = Fix(f"{remedy}. To go on regardless, add --ignore conflict", again=("--ignore", "conflict"))
        return error_finding(Cause.CONFLICT, message, self.dependent, fix)

    def _outcome(self) -> str:
        if self.choice is None:
            if self.is_new:
                return f"{self.req.name} would be removed"
            return "another variant would be installed"
        outcome = f"{self.choice.candidate} would be installed"
        if reasons := listed(req.sentence() for req in self.choice.required if req.specifier):
            return f"{outcome}, because {reasons}"
        return outcome


@dataclass(frozen=True)
class Changes:
    steps: tuple[Step, ...]
    """One for each choice, in their order; and then the removals."""
    breakages: tuple[Breakage, ...]
    displaced_editables: Mapping[Distribution, str]
    """The editable installs that would be removed, each with the variant that takes its place."""

    @property
    def removed(self) -> list[Distribution]:
        return [step.old for step in self.steps if step.action is Action.REMOVE and step.old]

    def refuse_displaced_editables(self) -> None:
        for dist, winner in self.displaced_editables.items():
            message = f"{winner} would take the place of {dist}, which is an editable install."
            raise WheelfitError(Finding(Cause.CONFLICT, message, dist.name, f"Uninstall {dist.name} first."))


@dataclass(frozen=True)
class Destination:
    """The environment that the changes are for, and what is known about the packages in it."""

    target: Target
    """With the torch that it will have."""
    catalog: Catalog
    """With every family of variants that has been found among the packages."""
    policy: Policy
    changes_torch: bool = False
    prerequisites: Collection[str] = ()
    """The packages that an exact plan keeps, with all that they require."""
    exempt: Collection[str] = ()
    """The packages that an exact plan keeps, and whose installed metadata is not held against the changes."""

    def versions(self) -> dict[str, Version]:
        """Return the version of each installed package, before any change."""
        if self.changes_torch:
            return installed_versions(replace(self.target, torch=None))
        return installed_versions(self.target)

    def installed_variants(self, name: str) -> list[Distribution]:
        """Return the other variants of a package that are installed."""
        others = (other for other in self.catalog.variants_of(name) if other != name)
        return [self.target.packages[other] for other in others if other in self.target.packages]

    def is_exclusive(self, name: str) -> bool:
        """Return whether a package is installed, and of a family in which no other member can stand in for it."""
        family = self.catalog.family(name)
        return family is not None and family.exclusive and name in self.target.packages


def plan_changes(choices: Sequence[Choice], destination: Destination, exact: bool = False) -> Changes:
    """Return the steps that put ``choices`` in place, and the installed packages that those would break.

    Variants that a choice displaces are removed, and so are the NVIDIA libraries of a torch that is replaced.
    ``exact`` also removes the packages that were not chosen.
    """
    chosen = {choice.name: choice.candidate for choice in choices}
    displaced = displaced_variants(chosen, destination)
    unwanted = extraneous(chosen, destination) if exact else []
    removals = _removals(displaced, _torch_orphans(chosen, destination), unwanted)

    steps = [_step(choice, destination.target) for choice in choices]
    steps += [Step(Candidate.of_installed(dist), Action.REMOVE, reason, dist) for dist, reason in removals.items()]
    breakages = _breakages(choices, removals, displaced, destination)
    editables = {dist: displaced[dist] for dist in displaced if _is_protected(dist, unwanted, destination.policy)}
    return Changes(tuple(steps), tuple(breakages), editables)


def _removals(
    displaced: Mapping[Distribution, str], orphans: Iterable[Distribution], unwanted: Iterable[Distribution]
) -> dict[Distribution, str]:
    """Return the packages to remove, each with the most telling reason."""
    removals = {dist: f"{winner} installs the same files" for dist, winner in displaced.items()}
    for dist in orphans:
        removals.setdefault(dist, "it came with the old torch")
    for dist in unwanted:
        removals.setdefault(dist, "not in the lock")
    return removals


def _is_protected(dist: Distribution, unwanted: Collection[Distribution], policy: Policy) -> bool:
    """Return whether a package is an editable install that the user has neither named nor asked to have removed."""
    return dist.checkout is not None and dist.name not in policy.named and dist not in unwanted


def _step(choice: Choice, target: Target) -> Step:
    step = Step(
        choice.candidate, Action.KEEP, choice.reason, None, choice.required, choice.patches, choice.stands_in_for
    )
    if choice.candidate.file is None:
        return step
    if old := target.packages.get(choice.name):
        return replace(step, action=Action.REPLACE, old=old)
    return replace(step, action=Action.INSTALL)


def displaced_variants(chosen: Mapping[str, Candidate], destination: Destination) -> dict[Distribution, str]:
    """Return the installed variants that have to go, each with the name of the one that takes its place."""
    displaced = {}
    for name, candidate in chosen.items():
        for variant in destination.installed_variants(name):
            if variant.name not in chosen and _displaces(candidate, variant, destination):
                displaced[variant] = name
    return displaced


def _displaces(candidate: Candidate, variant: Distribution, destination: Destination) -> bool:
    if candidate.file or destination.is_exclusive(variant.name):
        return True
    # Two variants that are installed already stay so, unless the named one may have lost files to the other.
    kept = candidate.installed
    if kept is None or candidate.name not in destination.policy.named:
        return False
    if _is_out_of_the_way(variant, kept, destination.target):
        return False
    return bool(differing_code(kept.record, variant.record))


def _is_out_of_the_way(variant: Distribution, kept: Distribution, target: Target) -> bool:
    """Return whether a variant is another environment's, and does not come before ``kept`` on the import path."""
    environment = target.environment
    if environment is None or environment.owns(variant):
        return False
    first = next((site for site in environment.sys_path if site in (kept.site, variant.site)), None)
    return first == kept.site


def _torch_orphans(chosen: Collection[str], destination: Destination) -> list[Distribution]:
    """Return NVIDIA's packages that only the old torch used. They are gigabytes, and share folders with the new."""
    packages = destination.target.packages
    environment = destination.target.environment
    if environment is None or not destination.changes_torch or TORCH not in packages or destination.policy.no_deps:
        return []
    return [packages[name] for name in _unused_libraries(chosen, destination) if environment.owns(packages[name])]


def _unused_libraries(chosen: Collection[str], destination: Destination) -> list[str]:
    """Return the libraries of the installed torch that were not chosen, and that no other package requires."""
    unchosen = _with_torch_libraries([TORCH], destination).difference(chosen)
    others = destination.target.packages.keys() - {*unchosen, *chosen}
    return sorted(unchosen - _with_torch_libraries(others, destination))


def _with_torch_libraries(names: Iterable[str], destination: Destination) -> set[str]:
    """Return installed packages' names, and those of the libraries of torch that they require, directly or not."""
    packages = destination.target.packages
    found = list(names)
    for name in found:
        for declared in filter(None, map(parse_declared, packages[name].requires)):
            required = canonicalize_name(declared.name)
            if required in packages and required not in found and destination.catalog.torches.is_companion(required):
                found.append(required)
    return set(found)


def extraneous(chosen: Collection[str], destination: Destination) -> list[Distribution]:
    """Return what an exact plan removes. Installers, prerequisites, exempt packages and conda's packages stay."""
    target = destination.target
    environment = target.environment
    if environment is None:
        return []
    staying = {*chosen, *destination.exempt}
    staying.update(required_by([*_INSTALLERS, *destination.prerequisites], target, destination.catalog))
    if TORCH in destination.prerequisites:
        staying.update(filter(destination.catalog.torches.is_companion, target.packages))
    unchosen = (dist for dist in target.packages.values() if dist.name not in staying)
    return [dist for dist in unchosen if environment.owns(dist) and not is_condas(dist, environment)]


def _breakages(
    choices: Sequence[Choice],
    removed: Collection[Distribution],
    displaced: Collection[Distribution],
    destination: Destination,
) -> Iterator[Breakage]:
    catalog = destination.catalog
    by_name = {choice.name: choice for choice in choices}
    incoming = {choice.name: choice.candidate.version for choice in choices if choice.candidate.file}
    outgoing = {dist.name for dist in removed}
    if not (incoming or outgoing):
        return
    before = destination.versions()
    after = _versions_without(removed, displaced, destination) | incoming
    # The requirements of a chosen package have been followed, even if it stays as it is; but not with --no-deps.
    followed = incoming if destination.policy.no_deps else by_name
    reqs = _requirements_of_the_rest({*outgoing, *followed, *destination.exempt}, destination)
    for dependent, req in _unmet(reqs, [*incoming, *outgoing], after, destination):
        is_new = is_met(req, before, catalog)
        # An installed mmdet is waiting for the mmcv that it asserts. Other broken packages are left alone.
        if is_new or req.is_undeclared:
            yield Breakage(dependent, replace(req, by=f"{req.by} (installed)"), is_new, by_name.get(req.name))


def _unmet(
    reqs: Iterable[tuple[str, Requirement]],
    changed: Iterable[str],
    versions: Mapping[str, Version],
    destination: Destination,
) -> Iterator[tuple[str, Requirement]]:
    """Yield the requirements on ``changed`` packages, or on their variants, that ``versions`` do not meet."""
    affected = set(chain.from_iterable(map(destination.catalog.variants_of, changed)))
    for dependent, req in reqs:
        if req.name not in versions:
            req = replace(req, name=presumed_stand_in(req.name, destination.target))
        if req.name in affected and not is_met(req, versions, destination.catalog):
            yield dependent, req


def _requirements_of_the_rest(skipped: Collection[str], destination: Destination) -> Iterator[tuple[str, Requirement]]:
    """Yield the name and each requirement of every installed package that is not ``skipped``."""
    for name, dist in destination.target.packages.items():
        if name not in skipped:
            reqs = installed_requirements(dist, destination.catalog, destination.target)
            for req in destination.policy.in_force(reqs):
                yield name, req


def _versions_without(
    removed: Collection[Distribution], displaced: Collection[Distribution], destination: Destination
) -> dict[str, Version]:
    """Return the versions that imports will find once packages are removed."""
    versions = destination.versions()
    for dist in removed:
        versions.pop(dist.name, None)
        # A parent environment's copy comes into view, unless the variant that displaces this one hides it.
        if dist not in displaced and (copy := _parents_copy(dist.name, destination.target)):
            versions[dist.name] = copy.version
    return versions


def _parents_copy(name: str, target: Target) -> Distribution | None:
    environment = target.environment
    if environment is None:
        return None
    copies = (dist for dist in environment.distributions if dist.name == name)
    return next(filterfalse(environment.owns, copies), None)
