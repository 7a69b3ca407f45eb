"""Going on without a part of a repository that is in the way, and that it may well do without."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from wheelfit.catalog.requirements import TORCH
from wheelfit.findings import Cause, Finding, Fix, WheelfitError, errors, note, warning
from wheelfit.planner.problem import Problem
from wheelfit.planner.revisions.base import History, Reviser, Revision
from wheelfit.resolve.plan import Failure, Plan
from wheelfit.survey.survey import Survey
from wheelfit.text import listed

_CANNOT_BE_HAD = (Cause.NO_PREBUILT_WHEEL, Cause.NOT_FOUND, Cause.BUILD_FAILED)


class WithoutOwnProject(Reviser):
    """Leaves out the repository's own project if it does not build, and its instructions never install it."""

    def __init__(self, survey: Survey) -> None:
        self._survey = survey
        self._url = survey.root.resolve().as_uri()

    def after_no_plan(self, history: History, failure: Failure) -> Iterator[Revision]:
        problem = history.problem
        others = tuple(req for req in problem.requirements if req.url != self._url)
        is_possible = others != problem.requirements and self._survey.runs_uninstalled
        if failure.cause is Cause.BUILD_FAILED and is_possible and self._fault(history):
            yield Revision(replace(problem, requirements=others))

    def explained(self, history: History, plan: Plan) -> Plan:
        fault = self._fault(history) if history.revisions_by(self) else None
        if fault is None:
            return plan
        message = f"The project itself is not installed, so run its code from {self._survey.root}. {fault.message}"
        return replace(plan, findings=(warning(Cause.LEFT_OUT, message, fix=fault.fix), *plan.findings))

    def _fault(self, history: History) -> Finding | None:
        """Return why the project does not build. The planner has tried that, and remembers."""
        try:
            history.planner.sources.tree(self._url, editable=True)
        except WheelfitError as error:
            return error.findings[0]
        return None


def advice_to_skip(findings: Sequence[Finding], problem: Problem, survey: Survey) -> list[Finding]:
    """Return a note on the required packages that cannot be had, and that no main entry point is seen to need."""
    required = {req.name for req in problem.requirements} - {TORCH}
    at_fault = (fault.package or "" for fault in errors(findings) if fault.cause in _CANNOT_BE_HAD)
    names = [name for name in dict.fromkeys(at_fault) if name in required and survey.may_do_without(name)]
    if not names:
        return []
    options = tuple(word for name in names for word in ("--skip", name))
    message = f"The main entry points do not import {listed(names)} at their start."
    return [note(Cause.LEFT_OUT, message, fix=Fix("To go on without", again=options))]
