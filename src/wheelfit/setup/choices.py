"""Choosing, before any environment is made, the Python and the torch that a repository gets."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.specifiers import SpecifierSet

from wheelfit.catalog.any_of import choices_of
from wheelfit.command import Command
from wheelfit.operation.alternatives import whose
from wheelfit.planner.problem import Problem, keeps_torch, versions_in
from wheelfit.report import Alternative, Report
from wheelfit.request.read import Request
from wheelfit.setup import python
from wheelfit.setup.newer_torch import UsableTorches
from wheelfit.setup.repository import RepositorySetup
from wheelfit.setup.torch_search import Consent, TorchFound, TorchSearch
from wheelfit.text import command, listed, redact


@dataclass(frozen=True)
class SetupChoice:
    setup: RepositorySetup
    python: str
    """The minor release."""
    reasons: list[str]
    """Each choice in words, with the place that led to it."""
    refusal: Report | None = None
    """Set if these choices are only offered, as they need an option that the user has not given."""
    offered: TorchFound | None = None


def choose(
    setup: RepositorySetup, environment: Path | None, named_python: str | None, must_compile: bool
) -> SetupChoice | Report:
    """Return the choices, or a refusal if the repository's torch cannot run here.

    The Python is that of ``environment`` if there is one, or else ``named_python`` if there is one.
    """
    allowed = [named_python] if named_python else _allowed_pythons(setup)
    problem, request = setup.problem(setup.target(environment, allowed[0]))
    choice = SetupChoice(setup, problem.target.python_minor, [])
    if setup.is_dated_by_commit:
        choice.reasons.append(f"Versions as of {setup.settings.options.as_of}, the day of the last commit")
    if not environment:
        choice = _with_best_python(choice, problem, request, allowed, is_named=bool(named_python))
    if keeps_torch(problem.target.torch, problem.requirements) and not problem.change_torch:
        return choice
    usable = UsableTorches(problem.target, problem.catalog.torches, problem.needs_nvcc)
    uses_torch = problem.on_torch or any(
        problem.catalog.package(req.name).torch_for.rows for req in problem.requirements
    )
    if uses_torch and setup.survey.python and not (environment or named_python):
        usable = replace(usable, python=(choice.python, setup.survey.python[1]))
    torches = list(usable.in_place_of(problem.on_torch))
    if not torches:
        return choice
    search = TorchSearch(setup, torches, usable, environment, choice.python)
    if environment or named_python:
        same_python = [torch for torch in torches if torch.python_near(choice.python) == choice.python]
        if not same_python:
            return _on_another_python(choice, problem, search, must_compile)
        search.torches = same_python
    return _with_newer_torch(choice, problem, search, must_compile)


def _allowed_pythons(setup: RepositorySetup) -> list[str]:
    """Return the minor releases of Python that the repository allows, nearest to wheelfit's own first."""
    versions = setup.survey.python[0] if setup.survey.python else SpecifierSet()
    allowed: set[str] = set()
    for choice in choices_of(versions):
        allowed.update(python.nearest(choice, python.OWN_MINOR))
    ordered = [minor for minor in python.nearest(SpecifierSet(), python.OWN_MINOR) if minor in allowed]
    return ordered or [python.OWN_MINOR]


def _with_best_python(
    choice: SetupChoice, problem: Problem, request: Request, allowed: Sequence[str], is_named: bool
) -> SetupChoice:
    setup = choice.setup
    with setup.settings.open_session(request.settings) as session:
        minor, pin = python.best_for(problem.requirements, allowed, session.finder(problem.target))
    reasons = list(choice.reasons)
    if pin:
        reasons.append(f"Python {minor}, for {pin} in {pin.by}")
    elif setup.survey.python and not is_named:
        reasons.append(f"Python {minor}, which {setup.survey.python[1]} allows")
    return SetupChoice(setup, minor, reasons)


def _with_newer_torch(
    choice: SetupChoice, problem: Problem, search: TorchSearch, must_compile: bool
) -> SetupChoice | Report:
    """Take the nearest torch that has a plan, if the user has allowed all that it takes. Or else offer it."""
    refusal = search.usable.refusal(problem.on_torch)
    found = search.best(must_compile)
    if found is None:
        fix = "No torch that runs here goes with the rest of the repository. With the nearest one:"
        return Report(findings=[refusal.with_fix(fix), *search.obstacles])
    offer = _offer(choice, problem, found, choice.setup.settings.command)
    setup = search.allowing(found.needs).with_torch(found.torch)
    minor = found.plan.target.python_minor
    if problem.change_torch and found.needs == Consent():
        return SetupChoice(setup, minor, [f"{offer.summary}, for this machine", *_dates(setup)])
    reasons = ["This plan is for the command that is offered below", *_dates(setup)]
    return SetupChoice(setup, minor, reasons, Report(findings=[refusal], alternatives=[offer]), found)


def _on_another_python(choice: SetupChoice, problem: Problem, search: TorchSearch, must_compile: bool) -> Report:
    """Offer a new environment, as no torch that runs here has a build for the Python that was given."""
    refusal = search.usable.refusal(problem.on_torch)
    refusal = refusal.with_fix(f"No torch that runs here has a build for Python {choice.python}.")
    found = replace(search, environment=None).best(must_compile)
    if found is None:
        return Report(findings=[refusal])
    given = choice.setup.settings.command.with_options(python=None)
    if search.environment:
        folder = f"{choice.setup.survey.root / '.venv'}{found.plan.target.python_minor}"
        while os.path.lexists(folder):
            folder += "-new"
        given = replace(given, venv=folder)
    return Report(findings=[refusal], alternatives=[_offer(choice, problem, found, given)])


def _dates(setup: RepositorySetup) -> list[str]:
    as_of = setup.settings.options.as_of
    return [f"Versions as of {as_of}"] if as_of else []


def _offer(choice: SetupChoice, problem: Problem, found: TorchFound, given: Command) -> Alternative:
    plan = found.plan
    chosen = versions_in(plan)
    planned = [req for req in problem.requirements if req.name in chosen]
    unmet = {req.name: req for req in planned if not req.allows(chosen[req.name], by_release=True)}
    changes = [f"{req} becomes {chosen[name].public}" for name, req in unmet.items()]
    minor = plan.target.python_minor
    if minor != choice.python:
        changes.append(f"Python {choice.python} becomes {minor}")
    summary = f"{plan.target.torch}: {listed(changes, 12)}"
    if found.needs.skip:
        summary += f"; without {listed(found.needs.skip)}, of which no version goes with it"
    if found.untrusted:
        theirs = [file.name for file in plan.files if file.link.is_community]
        summary += f"; with {listed(theirs)}{whose(found.untrusted)}"
    if found.needs.build:
        summary += f"; {listed(map(os.path.basename, found.to_compile))} would be compiled"
    return Alternative(
        kind="torch",
        summary=summary,
        command=redact(command("wheelfit", *found.needs.added_to(given).argv())),
        torch=str(found.torch.version),
        cuda=plan.target.torch.cuda if plan.target.torch else None,
        python=minor,
        packages={req.name: chosen[req.name].public for req in planned},
    )
