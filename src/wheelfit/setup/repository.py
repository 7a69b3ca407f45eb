"""From a repository to the problem of setting it up."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from pathlib import Path

from wheelfit.build.git import last_commit
from wheelfit.build.metadata import folder_metadata
from wheelfit.catalog.requirements import TORCH, Requirement
from wheelfit.findings import Cause, Finding, warning
from wheelfit.planner.problem import Problem
from wheelfit.planner.revisions.relax_pins import unpinned
from wheelfit.request.read import Request
from wheelfit.session.requests import request_for
from wheelfit.session.settings import Settings
from wheelfit.session.targets import any_target
from wheelfit.setup.environment import new_target
from wheelfit.setup.newer_torch import NewerTorch
from wheelfit.setup.undeclared import with_imported_extensions
from wheelfit.survey.extras import Hardware
from wheelfit.survey.survey import Survey
from wheelfit.target.model import Target
from wheelfit.text import listed
from wheelfit.util.dates import last_day

_STALE = timedelta(days=180)


@dataclass(frozen=True)
class RepositorySetup:
    survey: Survey
    settings: Settings
    is_dated_by_commit: bool = False
    """Whether the ``as_of`` of the settings is wheelfit's choice, and not the user's."""
    newer_torch: NewerTorch | None = None
    """The torch that takes the place of the authors' own."""

    @classmethod
    def of(cls, root: Path, settings: Settings) -> RepositorySetup:
        """Read a repository. If it has long been left alone, prefer the versions of the day of its last commit."""
        options = settings.options
        here = any_target(replace(options, python=sys.executable), settings.catalog)[0]
        hardware = Hardware(here, settings.catalog.torches, settings.torch_backend)
        given = [*map(Path, settings.command.requirement_files)]
        survey = Survey(root, settings.catalog, options, given, hardware.kind)
        date = last_commit(root)
        if date is None or options.as_of or options.exclude_newer or datetime.now(date.tzinfo) - date <= _STALE:
            return cls(survey, settings)
        return cls(survey, settings.with_options(as_of=f"{date.astimezone():%Y-%m-%d}"), is_dated_by_commit=True)

    def with_torch(self, torch: NewerTorch) -> RepositorySetup:
        """Return this with another torch, and with that torch's day unless the user has named one."""
        settings = self.settings
        if torch.as_of and self.is_dated_by_commit:
            settings = settings.with_options(as_of=last_day(torch.as_of))
        return replace(self, settings=settings, newer_torch=torch)

    def target(self, environment: Path | None, minor: str) -> Target:
        """Return the target of an environment's Python, or else that of a new environment on this machine."""
        options = self.settings.options
        if environment:
            return any_target(replace(options, python=environment), self.settings.catalog)[0]
        return new_target(minor, self.settings)

    def problem(self, target: Target) -> tuple[Problem, Request]:
        command = self.settings.command
        inputs = replace(command, arguments=(), requirement_files=[self.survey.root, *command.requirement_files])
        request, hints = request_for(
            self.settings, target, inputs, metadata=folder_metadata, relaxes=True, survey=self.survey
        )
        if self.settings.torch_backend not in (None, "auto"):  # the user's build, in place of the authors'
            hints = replace(hints, backend=None)
        problem = with_imported_extensions(Problem.of(self.settings, target, request, hints), self.survey)
        problem = replace(problem, policy=replace(problem.policy, is_for_a_repository=True))
        if target.torch and not command.change_torch:
            hinted = [req for req in request.requirements if self._is_a_hint_on_torch(req)]
            request.remarks += _left_out(hinted, target)
            reqs = [unpinned(req) if req in hinted else req for req in problem.requirements]
            problem = replace(problem, requirements=tuple(reqs))
        if problem.backend != "cpu" and any(project.has_kernels for project in self.survey.projects):
            problem = replace(problem, needs_nvcc=True)
        if self.newer_torch:
            problem = self.newer_torch.revised(problem)
        return problem, request

    def _is_a_hint_on_torch(self, req: Requirement) -> bool:
        """Return whether only a README asks for these versions of torch, or of a package that goes with torch.

        That is not enough to replace an installed torch.
        """
        is_bound = req.name == TORCH or bool(self.settings.catalog.package(req.name).torch_for.rows)
        return is_bound and req.is_hint and bool(req.specifier)


def _left_out(hinted: Sequence[Requirement], target: Target) -> list[Finding]:
    unmet = []
    for req in hinted:
        dist = target.packages.get(req.name)
        if not (dist and req.allows(dist.version, by_release=True)):
            unmet.append(f"{req} ({req.by})")
    if not unmet:
        return []
    message = f"Left out the versions that would replace the installed torch: {listed(unmet, len(unmet))}."
    return [warning(Cause.LEFT_OUT, message)]
