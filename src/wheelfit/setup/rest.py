"""The plan for the rest of a repository, where a dry run has none for the whole."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

from wheelfit.build.sources import Sources
from wheelfit.catalog.requirements import TORCH, Requirement
from wheelfit.findings import Cause, Finding, errors
from wheelfit.operation.workspace import Workspace
from wheelfit.planner.planner import Planner
from wheelfit.planner.problem import Problem
from wheelfit.planner.revisions.base import Reviser
from wheelfit.planner.revisions.relax_pins import unpinned
from wheelfit.report import Report
from wheelfit.session.open import Session
from wheelfit.survey.projects import FolderProject
from wheelfit.text import listed

_MOST_ROUNDS = 5


@dataclass
class Rest:
    """A problem from which what cannot be planned is taken out, one thing after another."""

    problem: Problem
    revisers: Sequence[Reviser]
    """Those that ``setup`` has beside the usual ones."""
    taken_out: list[str] = field(default_factory=list)
    to_compile: list[str] = field(default_factory=list)
    may_compile: bool = False
    """Whether a package with no fitting wheel is planned from its source code. No compiler is looked for."""

    def add_to(
        self, report: Report, whole: Report, here: Workspace, session: Session, extensions: Sequence[FolderProject]
    ) -> None:
        """Add the plan to a report, with whatever else is in the way. ``whole`` is what came of planning it all."""
        faults = errors(whole.findings)
        if any(fault.cause.is_environmental for fault in faults):
            return
        for project in extensions:
            self._take_out({project.name}, {project.folder.resolve().as_uri()})
            self.taken_out.append(str(project.folder))
            self.to_compile.append(str(project.folder))
        self._take_out_the_faults(faults, may_be_folders=not extensions)
        if faults and not self.taken_out:
            return
        rest = self._plan(here, session)
        if report.ok:  # these may go away once the extensions are compiled
            rest.findings = [fault.softened() for fault in rest.findings if fault.package not in self.to_compile]
        extra = {"not_planned": self.taken_out} if self.taken_out else {}
        if self.to_compile and "would_compile" not in report.extra:
            rest.extra = {**rest.extra, "would_compile": listed(self.to_compile, len(self.to_compile))}
        report.include(replace(rest, extra={**rest.extra, **extra}))

    def leave_out(self, name: str, url: str = "") -> None:
        self._take_out({name}, {url})
        self.taken_out.append(name)

    def _plan(self, here: Workspace, session: Session) -> Report:
        operation = here.operation(Planner(Sources(self.problem.target, session, may_compile=self.may_compile)))
        show = operation.apply
        operation = replace(operation, apply=lambda problem, plan: show(problem, replace(plan, builds=())))
        operation = replace(operation, retries=(*operation.retries, *self.revisers), offers=())
        found = Report()
        for _ in range(_MOST_ROUNDS):
            report = operation.run(self.problem)
            if report.ok:
                found.include(report)
                break
            faults = [fault for fault in errors(report.findings) if fault.package not in self.taken_out]
            found.findings += faults
            if not self._take_out_the_faults(faults):
                break
        return found

    def _take_out_the_faults(self, faults: Sequence[Finding], may_be_folders: bool = True) -> bool:
        """Take out the packages that some errors are about, or else what has a URL. Return whether there was any."""
        names = [fault.package for fault in faults if fault.package and fault.package not in (TORCH, *self.taken_out)]
        self.to_compile += [str(f.package) for f in faults if f.package in names and self._can_be_compiled(f)]
        urls = []
        if may_be_folders and any(fault.package is None for fault in faults) and not names:
            urls = [req.url for req in self.problem.requirements if req.url and not req.name]
        self._take_out(names, urls)
        self.taken_out += dict.fromkeys([*names, *(url.removeprefix("file://") for url in urls)])
        is_about_torch = any(fault.package == TORCH for fault in faults)
        return bool(names or urls) or (is_about_torch and self._take_any_torch())

    def _take_any_torch(self) -> bool:
        """Drop what is asked of torch's build, or else of its version. Return whether anything was."""
        problem = self.problem
        pins = [req for req in problem.on_torch if req.specifier]
        if problem.backend:
            self.taken_out.append(f"the {problem.backend} build of torch")
            self.problem = replace(problem, backend=None)
        elif pins:
            self.taken_out.append(str(pins[0]))
            reqs = tuple(unpinned(req) if req in pins else req for req in problem.requirements)
            self.problem = replace(problem, requirements=reqs)
        return self.problem is not problem

    def _can_be_compiled(self, fault: Finding) -> bool:
        if fault.cause is not Cause.NO_PREBUILT_WHEEL:
            return False
        advises_it = fault.advice is not None and "--build" in fault.advice.again
        return advises_it or bool(self.problem.catalog.indexes_for(fault.package or ""))

    def _take_out(self, names: Collection[str], urls: Collection[str]) -> None:
        def others(reqs: Sequence[Requirement]) -> tuple[Requirement, ...]:
            return tuple(req for req in reqs if not (req.name and req.name in names) and req.url not in urls)

        problem = self.problem
        overrides = {**problem.policy.overrides, **dict.fromkeys(filter(None, names), ())}
        self.problem = replace(
            problem,
            requirements=others(problem.requirements),
            constraints=others(problem.constraints),
            policy=replace(problem.policy, overrides=overrides),
        )
