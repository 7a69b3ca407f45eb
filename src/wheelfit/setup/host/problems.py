"""From a host and some of its plug-ins to the problem of installing what they all require."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.utils import canonicalize_name

from wheelfit.build.sources import Sources
from wheelfit.catalog.requirements import TORCH
from wheelfit.findings import WheelfitError
from wheelfit.network.pip_config import PipSettings
from wheelfit.operation.loop import Operation
from wheelfit.operation.workspace import Workspace
from wheelfit.planner.planner import Planner
from wheelfit.planner.problem import Problem
from wheelfit.request.hints import BuildHints, backend_for
from wheelfit.request.lines import Lines, Repository
from wheelfit.request.read import Request
from wheelfit.resolve.plan import Failure, Plan
from wheelfit.session.requests import request_for
from wheelfit.setup.host.folder import HostFolder, Plugin
from wheelfit.util.files import read_user_file

_URL = re.compile(r"^[^#\n]*://", re.MULTILINE)


@dataclass
class HostProblems:
    folder: HostFolder
    here: Workspace
    skipped_packages: Sequence[str]
    _planners: list[tuple[tuple[PipSettings, bool], Planner]] = field(default_factory=list)
    _plans: dict[frozenset[Plugin], Plan | Failure] = field(default_factory=dict)

    def of(self, plugins: Sequence[Plugin]) -> tuple[Problem, Request]:
        """Return the problem of the host with these plug-ins. No file wins over another, and torch stays."""
        settings = self.here.settings
        given = settings.command.requirement_files
        own = [file for file in (*map(Path, given), self.folder.root / self.folder.host.requirements) if file.is_file()]
        parts = {self.folder.root: self._part(own)}
        parts.update((plugin.path, self._part([plugin.requirements])) for plugin in plugins if plugin.requirements)
        inputs = replace(settings.command, arguments=(), requirement_files=[*parts, *given])
        request, hints = request_for(settings, self.here.target, inputs, relaxes=True, repositories=parts)
        problem = Problem.of(settings, self.here.target, request, hints)
        if problem.target.torch and not problem.change_torch:
            problem = _keeping_torch(problem, backend_for(settings.torch_backend, BuildHints()))
        return problem, request

    def planner_for(self, problem: Problem, request: Request) -> Planner:
        """Return one planner for all the problems that are alike, so that nothing is read or built twice."""
        key = (request.settings, problem.torch_stays)
        for earlier, planner in self._planners:
            if earlier == key:
                return planner
        here = self.here
        session = here.open_session(request.settings)
        build = here.settings.build
        sources = Sources(here.target, session, here.clones, may_compile=build, keeps_torch=problem.torch_stays)
        self._planners.append((key, Planner(sources)))
        return self._planners[-1][1]

    def plan(self, plugins: Sequence[Plugin]) -> Plan | Failure:
        """Return the plan for the host with these plug-ins. A file that cannot be read is a failure too."""
        key = frozenset(plugin for plugin in plugins if plugin.requirements)
        if key not in self._plans:
            try:
                problem, request = self.of(plugins)
                self._plans[key] = self._planned(problem, self.planner_for(problem, request))
            except WheelfitError as error:
                self._plans[key] = Failure(error.findings)
        return self._plans[key]

    def names_a_server(self, plugin: Plugin) -> bool:
        return plugin.requirements is not None and _URL.search(read_user_file(plugin.requirements)) is not None

    def _planned(self, problem: Problem, planner: Planner) -> Plan | Failure:
        settings = self.here.settings
        planning = replace(settings, command=replace(settings.command, dry_run=True))  # so nothing is compiled
        return Operation(planning, planner).attempt(problem).last.result

    def _part(self, files: list[Path]) -> Repository:
        """Return the files of one folder. The folder itself is not installed, and neither is a namesake of the host."""
        own = frozenset(map(canonicalize_name, self.folder.host.modules))
        skipped = self.skipped_packages
        return Repository([], files, Lines(), own, [], lambda _: False, lambda _: None, skipped_names=skipped)


def _keeping_torch(problem: Problem, backend: str | None) -> Problem:
    """Turn what the files ask of torch into limits that the installed one must meet."""
    others = tuple(req for req in problem.requirements if req.name != TORCH)
    return replace(problem, requirements=others, constraints=(*problem.constraints, *problem.on_torch), backend=backend)
