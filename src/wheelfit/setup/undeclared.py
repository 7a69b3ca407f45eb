"""Adding to a repository's plan the packages that its entry points import, and that nothing brings."""

from __future__ import annotations

import zipfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from packaging.utils import canonicalize_name

from wheelfit.catalog.requirements import Requirement
from wheelfit.check.modules import owner_of
from wheelfit.findings import WheelfitError
from wheelfit.index.files import DistFile
from wheelfit.index.wheels import Wheels
from wheelfit.network.urls import repository_name
from wheelfit.planner.problem import Problem, versions_in
from wheelfit.planner.revisions.base import Attempt, History, Reviser, Revision
from wheelfit.resolve.plan import Action, Plan
from wheelfit.setup.holders import Holders
from wheelfit.survey.source import Import
from wheelfit.survey.survey import Survey
from wheelfit.target.model import Target


@dataclass(frozen=True)
class _Addition:
    module: str
    requirement: Requirement
    is_main: bool
    """Whether a main entry point imports it."""


def with_imported_extensions(problem: Problem, survey: Survey) -> Problem:
    """Add the catalog's extensions that the main entry points import, as they bear on the choice of Python and torch.

    One that has variants waits for the plan, in which another package may have chosen among them.
    """
    catalog = problem.catalog
    named = {req.name or canonicalize_name(repository_name(req.url or "")) for req in problem.requirements}
    added = []
    for addition in _additions(Holders(survey, problem.target)):
        name = addition.requirement.name
        is_open = name not in named and not catalog.family(name) and not owner_of(addition.module, problem.target)
        if addition.is_main and is_open and catalog.package(name).compiled:
            added.append(addition.requirement)
    return replace(problem, requirements=(*problem.requirements, *added))


def imports_known_packages(survey: Survey, target: Target) -> bool:
    return bool(_additions(Holders(survey, target)))


class AddImported(Reviser):
    """Adds each package whose wheel holds the module. One for a side entry point may change nothing else."""

    limit = 4

    def __init__(self, survey: Survey) -> None:
        self._survey = survey

    def completed(self, history: History, plan: Plan) -> Attempt | None:
        if history.revisions_by(self) or any(attempt.report for attempt in history.attempts):
            return None
        if plan.builds and not plan.steps:  # it is known only after those
            return None
        wheels = history.planner.sources.wheels
        holders = Holders(self._survey, plan.target, self._own_requirements(plan, wheels))
        lacking = [each for each in _additions(holders) if _is_lacking(each, history.problem, plan, wheels)]
        start = attempt = Attempt(Revision(history.problem), plan, self)
        for is_main in (True, False):
            attempt = _with_most_of([each for each in lacking if each.is_main is is_main], attempt, history)
        required = [each.requirement for each in lacking if _must_be_built(each, attempt.revision.problem)]
        if required:  # there is no plan, and the loop says why
            problem = _with(attempt.revision.problem, required)
            return Attempt(Revision(problem), history.planner.plan(problem), self)
        return None if attempt is start else attempt

    def after_failed_proof(self, history: History, plan: Plan) -> Iterator[Revision]:
        """Go without a package that has failed, if only a side entry point wanted it."""
        problem = history.problem
        failed = {fault.package for fault in history.last.faults}
        additions = _additions(Holders(self._survey, plan.target))
        spared = failed.intersection(each.requirement.name for each in additions if not each.is_main)
        kept = tuple(req for req in problem.requirements if not (req.is_imported and req.name in spared))
        if kept != problem.requirements:
            yield Revision(replace(problem, requirements=kept), "Trying again without what only a side script imports")

    def _own_requirements(self, plan: Plan, wheels: Wheels) -> Sequence[str]:
        root = self._survey.root.resolve()
        for step in plan.steps:
            file, dist = step.candidate.file, step.candidate.installed
            if file and file.tree and file.tree.wheel and file.tree.folder.resolve() == root:
                return wheels.metadata(file).requires
            if dist and dist.checkout and dist.checkout.resolve() == root:
                return dist.requires
        return ()


def _additions(holders: Holders) -> list[_Addition]:
    """Return a package for each module that is known to have one. What is declared as optional stays so, if it can."""
    found: dict[str, _Addition] = {}
    for statement, is_main in sorted(_imports(holders.survey), key=lambda pair: not pair[1]):
        holder = holders.of(statement.top)
        if holder is None or holder.requirement.name in found:
            continue
        requirement = holders.requirement_for(statement)
        if requirement and (is_main or not holder.option):
            found[requirement.name] = _Addition(statement.top, requirement, is_main)
    return list(found.values())


def _imports(survey: Survey) -> Iterator[tuple[Import, bool]]:
    """Yield the line that imports each foreign module, and whether a main entry point cannot do without it."""
    for entry in (entry for entry in survey.entry_points if not entry.is_aside):
        for statement in entry.needs.modules.values():
            yield statement, entry.is_main
        of_parts = [entry.closure_of([part]).modules for part in entry.parts if entry.is_main]
        times = Counter(module for modules in of_parts for module in modules)
        for modules in of_parts:
            yield from ((statement, times[name] * 2 > len(of_parts)) for name, statement in modules.items())


def _is_lacking(addition: _Addition, problem: Problem, plan: Plan, wheels: Wheels) -> bool:
    """Return whether the plan does not provide for a module. What an earlier run has added is asked for again."""
    name = addition.requirement.name
    variants = problem.catalog.variants_of(name)
    planned = {step.name for step in plan.steps if step.action is not Action.REMOVE}
    if not planned.union(req.name for req in problem.requirements).isdisjoint(variants):
        return False
    if owner := owner_of(addition.module, plan.target):
        return owner.name == name
    words = (canonicalize_name(addition.module), max(name.split("-"), key=len))
    forks = (file for file in plan.files if file.direct or any(word in file.name for word in words))
    return not any(_holds(file, addition.module, wheels) for file in forks if not file.to_compile)


def _must_be_built(addition: _Addition, problem: Problem) -> bool:
    """Return whether a main entry point needs one of the catalog's extensions that could not simply be added."""
    package = problem.catalog.package(addition.requirement.name)
    is_an_extension = bool(package.compiled or package.repository)
    return addition.is_main and is_an_extension and addition.requirement not in problem.requirements


def _with_most_of(additions: Sequence[_Addition], attempt: Attempt, history: History) -> Attempt:
    """Return the attempt with these additions; or, if they do not all fit, with those that do."""
    if not additions:
        return attempt
    before = attempt.result
    assert isinstance(before, Plan)
    problem = _with(attempt.revision.problem, [each.requirement for each in additions])
    with suppress(WheelfitError):
        plan = history.planner.plan(problem)
        if isinstance(plan, Plan) and all(_fits(each, before, plan, history) for each in additions):
            return Attempt(Revision(problem), plan, attempt.reviser)
    if len(additions) == 1:
        return attempt
    half = len(additions) // 2
    return _with_most_of(additions[half:], _with_most_of(additions[:half], attempt, history), history)


def _fits(addition: _Addition, before: Plan, after: Plan, history: History) -> bool:
    if not addition.is_main:
        changes_others = not versions_in(before).items() <= versions_in(after).items()
        if changes_others or len(after.builds) > len(before.builds):
            return False
    variants = history.problem.catalog.variants_of(addition.requirement.name)
    files = (file for file in after.files if file.name in variants and not file.to_compile)
    return all(_holds(file, addition.module, history.planner.sources.wheels) for file in files)


def _with(problem: Problem, requirements: Sequence[Requirement]) -> Problem:
    return replace(problem, requirements=(*problem.requirements, *requirements))


def _holds(file: DistFile, module: str, wheels: Wheels) -> bool:
    def has_it(wheel: zipfile.ZipFile) -> bool:
        tops = (path.rpartition("lib/")[2] if ".data/" in path else path for path in wheel.namelist())
        names = {path.partition("/")[0].partition(".")[0].lstrip("_") for path in tops}
        return module in names or f"{module}_hack" in names  # the latter is how setuptools holds distutils

    if file.tree and file.tree.wheel is None:
        return False
    return wheels.peek(file, has_it)
