"""After a failed proof: add the package that holds a module which was not found."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from wheelfit.catalog.requirements import sentences
from wheelfit.planner.revisions.base import History, Reviser, Revision
from wheelfit.resolve.plan import Plan


class AddMissing(Reviser):
    limit = 6

    def after_failed_proof(self, history: History, plan: Plan) -> Iterator[Revision]:
        problem = history.problem
        found = [clue.missing for clue in history.clues if clue.missing]
        missing = {req.name: req for req in found if req not in problem.requirements}.values()
        if missing:
            revised = replace(problem, requirements=(*problem.requirements, *missing))
            yield Revision(revised, f"{sentences(missing)}; trying again with that")
