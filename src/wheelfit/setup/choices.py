"""Choosing, before any environment is made, the Python and the torch that a repository gets."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.specifiers import SpecifierSet

from wheelfit.build.sources import Sources
from wheelfit.catalog.any_of import choices_of
from wheelfit.findings import WheelfitError
from wheelfit.operation.loop import Operation
from wheelfit.planner.planner import Planner
from wheelfit.planner.problem import Problem, keeps_torch, versions_in
from wheelfit.report import Alternative, Report
from wheelfit.request.read import Request
from wheelfit.resolve.plan import Plan
from wheelfit.setup import python
from wheelfit.setup.newer_torch import NewerTorch, UsableTorches
from wheelfit.setup.repository import RepositorySetup
from wheelfit.text import command, listed, redact


@dataclass(frozen=True)
class SetupChoice:
    setup: RepositorySetup
    python: str
    """The minor release."""
    reasons: list[str]
    """Each choice in words, with the place that led to it."""


def choose(setup: RepositorySetup, environment: Path | None, named_python: str | None) -> SetupChoice | Report:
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
    torches = list(usable.in_place_of(problem.on_torch))
    if not torches:
        return choice
    if environment or named_python:
        torches = [torch for torch in torches if torch.python_near(choice.python) == choice.python]
    return _with_newer_torch(choice, problem, torches, usable, environment)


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
    choice: SetupChoice,
    problem: Problem,
    torches: Sequence[NewerTorch],
    usable: UsableTorches,
    environment: Path | None,
) -> SetupChoice | Report:
    """Take the first torch that has a plan; or offer it, without ``--change-torch``.

    With ``--build`` too, the nearest one is taken although none has a plan.
    """
    refusal = usable.refusal(problem.on_torch)
    for torch in torches:
        setup = choice.setup.with_torch(torch)
        minor = torch.python_near(choice.python)
        plan = _plan_from_indexes(setup, environment, minor)
        if plan and plan.target.torch and usable.can_compile_for(plan.target.torch.cuda):
            offer = _offer(choice, problem, torch, plan)
            if not problem.change_torch:
                return Report(findings=[refusal], alternatives=[offer])
            return SetupChoice(setup, minor, [f"{offer.summary}, for this machine", *_dates(setup)])
    if torches and problem.change_torch and choice.setup.settings.build:
        minor = torches[0].python_near(choice.python)
        reason = f"torch {torches[0].version} and Python {minor}, for this machine"
        return SetupChoice(choice.setup.with_torch(torches[0]), minor, [reason])
    fix = "No newer torch has all that it needs as wheels. Try again with --change-torch, --community and --build."
    return Report(findings=[refusal.with_fix(fix)])


def _dates(setup: RepositorySetup) -> list[str]:
    as_of = setup.settings.options.as_of
    return [f"Versions as of {as_of}"] if as_of else []


def _plan_from_indexes(setup: RepositorySetup, environment: Path | None, minor: str) -> Plan | None:
    """Plan what comes from indexes. The repository's own folders have no say in the torch."""
    problem, request = setup.problem(setup.target(environment, minor))
    problem = replace(problem, requirements=tuple(req for req in problem.requirements if not req.url))
    with setup.settings.open_session(request.settings) as session:
        result = Operation(setup.settings, Planner(Sources(problem.target, session))).attempt(problem).last.result
    if isinstance(result, Plan):
        return result
    if result.cause.is_environmental:
        raise WheelfitError(*result.findings)
    return None


def _offer(choice: SetupChoice, problem: Problem, torch: NewerTorch, plan: Plan) -> Alternative:
    chosen = versions_in(plan)
    planned = [req for req in problem.requirements if req.name in chosen]
    changes = [f"{req} becomes {chosen[req.name].public}" for req in planned if not req.allows(chosen[req.name], True)]
    minor = plan.target.python_minor
    if minor != choice.python:
        changes.append(f"Python {choice.python} becomes {minor}")
    argv = replace(choice.setup.settings.command, change_torch=True).argv()
    return Alternative(
        kind="torch",
        summary=f"{plan.target.torch}: {listed(changes, 12)}",
        command=redact(command("wheelfit", *argv)),
        torch=str(torch.version),
        cuda=plan.target.torch.cuda if plan.target.torch else None,
        python=minor,
        packages={req.name: chosen[req.name].public for req in planned},
    )
