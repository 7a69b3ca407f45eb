"""Settling, before any environment is made, the Python, the date and the torch that a repository gets."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from pathlib import Path

from packaging.specifiers import SpecifierSet

from wheelfit.build.git import last_commit
from wheelfit.build.metadata import folder_metadata
from wheelfit.build.sources import Sources
from wheelfit.catalog.any_of import choices_of
from wheelfit.catalog.requirements import TORCH, Requirement
from wheelfit.findings import WheelfitError
from wheelfit.observer import Observer
from wheelfit.options import Options, PathLike
from wheelfit.planner.invocation import Invocation
from wheelfit.planner.planner import Planner
from wheelfit.planner.problem import Problem, keeps_torch
from wheelfit.report import Alternative, Report
from wheelfit.request.hints import backend_for
from wheelfit.request.lines import Lines
from wheelfit.request.read import Request
from wheelfit.resolve.plan import Plan
from wheelfit.resolve.policy import Policy
from wheelfit.session.open import open_session, request_for
from wheelfit.session.targets import any_target
from wheelfit.setup import python
from wheelfit.setup.newer_torch import Move, Usable
from wheelfit.survey.survey import Survey
from wheelfit.target.model import Target
from wheelfit.text import command, listed, redact
from wheelfit.util.dates import last_day

_STALE = timedelta(days=180)


@dataclass
class Settling:
    survey: Survey
    options: Options
    invocation: Invocation
    policy: Policy
    backend: str | None
    change_torch: bool
    observer: Observer
    move: Move | None = None
    choices: list[str] = field(default_factory=list)
    """Each choice in words, with the place that led to it."""

    _dated_by_commit: bool = False

    def __post_init__(self) -> None:
        date, is_given = last_commit(self.survey.root), self.options.as_of or self.options.exclude_newer
        if date and not is_given and datetime.now(date.tzinfo) - date > _STALE:
            self._dated_by_commit = True
            self.options = replace(self.options, as_of=f"{date.astimezone():%Y-%m-%d}")
            self.choices.append(f"Versions as of {self.options.as_of}, the day of the last commit")

    def problem(self, target: Target) -> tuple[Problem, Request]:
        survey, files = self.survey, self.invocation.files
        inputs: Sequence[PathLike] = [survey.root, *files]
        request, hints = request_for(
            target,
            self.options,
            survey.catalog,
            (),
            inputs,
            self.invocation.constraints,
            metadata=folder_metadata,
            relaxes=True,
        )
        reqs, spared = [self._sparing_torch(req, target) for req in request.requirements], Lines()
        for old, new in zip(request.requirements, reqs, strict=True):
            dist = target.packages.get(old.name)
            if old != new and not (dist and old.allows(dist.version, by_release=True)):
                spared.leave_out(str(old), old.by, "the versions that would replace the installed torch")
        request.remarks += spared.remarks()
        policy = replace(self.policy, overrides=request.overrides)
        problem = Problem(target, survey.catalog, tuple(reqs), tuple(request.constraints), policy, hints)
        backend = backend_for(self.backend, hints)
        needs_nvcc = backend != "cpu" and any(project.has_kernels for project in survey.projects)
        problem = replace(problem, change_torch=self.change_torch, backend=backend, needs_nvcc=needs_nvcc)
        return self.move.applied(problem) if self.move else problem, request

    def _sparing_torch(self, req: Requirement, target: Target) -> Requirement:
        """Keep an installed torch, unless a file or ``--change-torch`` asks for another. A README cannot."""
        is_bound = req.name == TORCH or bool(self.survey.catalog.package(req.name).torch_for.rows)
        is_a_hint = req.by in (line.place for line in self.survey.commands.wanted.lines)
        spared = target.torch and is_bound and is_a_hint and not self.change_torch
        return replace(req, specifier=SpecifierSet()) if spared else req

    def python_and_torch(self, environment: Path | None, base: str | None) -> tuple[str, Report]:
        """Choose the Python, unless an ``environment`` or a ``base`` decides. Refuse a torch that cannot run."""
        own = "{}.{}".format(*sys.version_info)
        versions, place = self.survey.python or (SpecifierSet(), "")
        allowed = [base] if base else _minors(versions, own) or [own]
        target = self._target(environment, allowed[0])
        problem, request = self.problem(target)
        minor, reason = target.python_minor, f"which {place} allows" if place and not base else None
        if not environment:
            with open_session(self.options, request.settings, problem.catalog, self.observer) as session:
                minor, pin = python.best_for(problem.requirements, allowed, session.finder(target))
            reason = f"for {pin} in {pin.by}" if pin else reason
        usable = Usable(target, problem.catalog.torches, problem.needs_nvcc)
        stays = keeps_torch(target.torch, problem.requirements) and not self.change_torch
        if not stays and (moves := list(usable.moves(problem.on_torch))):
            if environment or base:
                moves = [move for move in moves if python.nearest(move.pythons, minor)[0] == minor]
            return self._with_another_torch(problem, moves, usable, minor, environment)
        self.choices += [f"Python {minor}, {reason}"] if reason and not environment else []
        return minor, Report()

    def _with_another_torch(
        self, problem: Problem, moves: Sequence[Move], usable: Usable, minor: str, environment: Path | None
    ) -> tuple[str, Report]:
        """Take the first move that has a plan, or offer it. With ``--build``, one that has none is taken too."""
        refusal = usable.refusal(problem.on_torch)
        for move in moves:
            new = self._make(move, minor)
            plan = self._rehearsed(self._target(environment, new))
            if plan and plan.target.torch and usable.can_compile_for(plan.target.torch.cuda):
                offer = self._offer(problem, plan, minor)
                if not self.change_torch:
                    return minor, Report(findings=[refusal], alternatives=[offer])
                self.choices = [f"{offer.summary}, for this machine"]
                self.choices += [f"Versions as of {self.options.as_of}"] if self.options.as_of else []
                return new, Report()
        if moves and self.change_torch and "--build" in self.invocation.flags:
            new = self._make(moves[0], minor)
            self.choices = [f"torch {moves[0].version} and Python {new}, for this machine"]
            return new, Report()
        fix = "No newer torch has all that it needs as wheels. Try again with --change-torch, --community and --build."
        return minor, Report(findings=[refusal.with_fix(fix)])

    def _make(self, move: Move, minor: str) -> str:
        """Move to another torch, and to its day unless the user has named one. Return the Python for it."""
        self.move = move
        if move.as_of and self._dated_by_commit:
            self.options = replace(self.options, as_of=last_day(move.as_of))
        return python.nearest(move.pythons, minor)[0]

    def _offer(self, problem: Problem, plan: Plan, minor: str) -> Alternative:
        assert self.move
        chosen = {step.name: step.candidate.version for step in plan.steps}
        torch, new = plan.target.torch, plan.target.python_minor
        planned = [req for req in problem.requirements if req.name in chosen]
        changes = [f"{r} becomes {chosen[r.name].public}" for r in planned if not r.allows(chosen[r.name], True)]
        changes += [f"Python {minor} becomes {new}"] if new != minor else []
        line = redact(command("wheelfit", *self.invocation.again("--change-torch")))
        versions = {req.name: chosen[req.name].public for req in planned}
        summary = f"{torch}: {listed(changes, 12)}"
        return Alternative("torch", summary, line, str(self.move.version), torch.cuda if torch else None, new, versions)

    def _rehearsed(self, target: Target) -> Plan | None:
        """Plan what comes from indexes. The tree's own folders have no say in the torch."""
        problem, request = self.problem(target)
        problem = replace(problem, requirements=tuple(req for req in problem.requirements if not req.url))
        with open_session(self.options, request.settings, problem.catalog, self.observer) as session:
            plan = Planner(problem, Sources(target, session), self.invocation).plan()
        if not isinstance(plan, Plan) and plan.cause.is_environmental:
            raise WheelfitError(*plan.findings)
        return plan if isinstance(plan, Plan) else None

    def _target(self, environment: Path | None, minor: str) -> Target:
        if environment:
            return any_target(replace(self.options, python=environment), self.survey.catalog)[0]
        return described(self.options, minor, self.survey)


def _minors(versions: SpecifierSet, own: str) -> list[str]:
    """Return the minor releases of Python that a range or a union allows, nearest to ``own`` first."""
    allowed = {minor for choice in choices_of(versions) for minor in python.nearest(choice, own)}
    return [minor for minor in python.nearest(SpecifierSet(), own) if minor in allowed]


def described(options: Options, minor: str, survey: Survey) -> Target:
    """Describe a new environment on this machine."""
    target = any_target(replace(options, python=sys.executable, python_version=minor), survey.catalog)[0]
    return replace(target.described(), torch=None)
