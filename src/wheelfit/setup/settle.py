"""Settling, before any environment is made, the Python, the date and the torch that a repository gets."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path

from packaging.specifiers import SpecifierSet

from wheelfit.build.git import last_commit
from wheelfit.build.sources import Sources
from wheelfit.catalog.requirements import TORCH, Requirement
from wheelfit.findings import Cause, WheelfitError, error_finding
from wheelfit.observer import Observer
from wheelfit.options import Options, PathLike
from wheelfit.planner.invocation import Invocation
from wheelfit.planner.planner import Planner
from wheelfit.planner.problem import Problem, keeps_torch
from wheelfit.report import Alternative, Report
from wheelfit.request.hints import backend_for
from wheelfit.request.read import Request
from wheelfit.resolve.candidates import Policy
from wheelfit.resolve.plan import Plan
from wheelfit.session.open import open_session, request_for
from wheelfit.session.targets import any_target
from wheelfit.setup import python
from wheelfit.setup.newer_torch import Move, moves
from wheelfit.survey.survey import Survey
from wheelfit.target.model import Target
from wheelfit.text import command, listed, redact
from wheelfit.util.dates import last_day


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

    def __post_init__(self) -> None:
        date = last_commit(self.survey.root)
        if (
            date
            and not (self.options.as_of or self.options.exclude_newer)
            and (datetime.now(date.tzinfo) - date).days > 180
        ):
            self.options = replace(self.options, as_of=f"{date.astimezone():%Y-%m-%d}")
            self.choices.append(f"Versions as of {self.options.as_of}, the day of the last commit")

    def problem(self, target: Target) -> tuple[Problem, Request]:
        survey, files = self.survey, self.invocation.files
        inputs: Sequence[PathLike] = [survey.root, *files]
        request, hints = request_for(target, self.options, survey.catalog, (), inputs, self.invocation.constraints)
        reqs = [self._sparing_torch(req, target) for req in request.requirements]
        policy = replace(self.policy, overrides=request.overrides)
        problem = Problem(target, survey.catalog, tuple(reqs), tuple(request.constraints), policy, hints)
        problem = replace(problem, change_torch=self.change_torch, backend=backend_for(self.backend, hints))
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
        allowed = [base] if base else python.nearest(versions, own) or [own]
        target = self._target(environment, allowed[0])
        problem, request = self.problem(target)
        minor, reason = target.python_minor, f"which {place} allows" if place and not base else None
        if not environment:
            with open_session(self.options, request.settings, problem.catalog, self.observer) as session:
                minor, pin = python.best_for(problem.requirements, allowed, session.finder(target))
            reason = f"for {pin} in {pin.by}" if pin else reason
        offers = list(moves(problem.requirements, target, problem.catalog))
        if offers and not (target.torch and keeps_torch(target.torch, problem.requirements) and not self.change_torch):
            return self._with_another_torch(problem, offers, minor, environment, bool(environment or base))
        self.choices += [f"Python {minor}, {reason}"] if reason and not environment else []
        return minor, Report()

    def _with_another_torch(
        self, problem: Problem, offers: Sequence[Move], minor: str, environment: Path | None, is_fixed: bool
    ) -> tuple[str, Report]:
        pin = max((req for req in problem.on_torch if req.specifier), key=lambda req: "==" in str(req.specifier))
        message = f"{pin.by} asks for {pin}, and no build of that runs on {listed(problem.target.driver.kinds)}."
        refusal, options = error_finding(Cause.TORCH_ARCH_NOT_BUILT, message, TORCH), self.options
        for self.move in offers:
            new = python.nearest(self.move.pythons, minor)[0]
            if is_fixed and new != minor:
                continue
            self.options = (
                replace(options, as_of=last_day(self.move.as_of)) if self.move.as_of and self.choices else options
            )
            if not (plan := self._rehearsed(self._target(environment, new))):
                continue
            chosen = {step.name: step.candidate.version for step in plan.steps}
            unmet = (r for r in problem.requirements if r.name in chosen and not r.allows(chosen[r.name], True))
            changes = [*(f"{req} becomes {chosen[req.name].public}" for req in unmet)]
            changes += [f"Python {minor} becomes {new}"] if new != minor else []
            summary, torch = f"{plan.target.torch}: {listed(changes, 12)}", plan.target.torch
            if self.change_torch:
                self.choices = [
                    f"{summary}, for these GPUs",
                    *([f"Versions as of {self.options.as_of}"] * bool(self.options.as_of)),
                ]
                return new, Report()
            line = redact(command("wheelfit", *self.invocation.again("--change-torch")))
            versions = {req.name: chosen[req.name].public for req in problem.requirements if req.name in chosen}
            offer = Alternative(
                "torch", summary, line, str(self.move.version), torch.cuda if torch else None, new, versions
            )
            return minor, Report(findings=[refusal], alternatives=[offer])
        fix = "No newer torch has all that it needs as wheels. Try again with --change-torch, --community and --build."
        if self.change_torch and "--build" in self.invocation.flags:
            self.move = offers[0]
            return minor if is_fixed else python.nearest(self.move.pythons, minor)[0], Report()
        return minor, Report(findings=[refusal.with_fix(fix)])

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


def described(options: Options, minor: str, survey: Survey) -> Target:
    """Describe a new environment on this machine."""
    target = any_target(replace(options, python=sys.executable, python_version=minor), survey.catalog)[0]
    return replace(target.described(), torch=None)
