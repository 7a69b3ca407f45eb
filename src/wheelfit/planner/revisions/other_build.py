"""After a failed proof: rule out the candidate that is to blame."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from wheelfit.findings import errors
from wheelfit.planner.revisions.base import History, Reviser, Revision
from wheelfit.resolve.plan import Plan
from wheelfit.text import listed


class OtherBuild(Reviser):
    """Rules out an extension whose own binary has failed."""

    limit = 2

    def after_failed_proof(self, history: History, plan: Plan) -> Iterator[Revision]:
        return _without(history.last.verdict.blamed, history, plan)


class OtherRelease(Reviser):
    """Rules out a release which has said itself that it does not work with this torch."""

    limit = 2

    def after_failed_proof(self, history: History, plan: Plan) -> Iterator[Revision]:
        if history.clues and history.clues[0].switched_off:
            yield from _without(history.clues[0].suspects[:1], history, plan)


def _without(names: Sequence[str], history: History, plan: Plan) -> Iterator[Revision]:
    blamed = [step.candidate for step in plan.steps if step.name in names]
    if not blamed:
        return
    faults = errors(history.last.verdict.findings)
    rejected = list(history.problem.rejected)
    for candidate in blamed:
        own = [fault for fault in faults if fault.package == candidate.name]
        rejected.append((plan.target.torch, candidate, own or faults))
    revised = replace(history.problem, rejected=tuple(rejected))
    yield Revision(revised, f"{listed(blamed)} failed the check; looking for another build")
