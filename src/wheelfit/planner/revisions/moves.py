"""Saying which packages the retries have moved: from where, to where, and which error that cured."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from packaging.version import Version

from wheelfit.check.verdict import Clue
from wheelfit.findings import Cause, Finding, warning
from wheelfit.planner.problem import versions_after
from wheelfit.planner.revisions.holds import Hold, Moment, Tried
from wheelfit.resolve.plan import Action, Plan, Step
from wheelfit.text import listed
from wheelfit.util.dates import last_day


@dataclass(frozen=True)
class _Move:
    step: Step
    first: Version
    """The version that failed."""
    hold: Hold

    @property
    def direction(self) -> str:
        return "held back" if self.step.candidate.version < self.first else "moved forward"

    @property
    def moment(self) -> Moment | None:
        """The date that it went back to."""
        if isinstance(self.hold.at, Moment) and self.step.candidate.version < self.first:
            return self.hold.at
        return None

    def explained(self) -> Step:
        reason = f"{self.direction} from {self.first}"
        if self.moment:
            reason += f", as of {last_day(self.moment.date)}"
        because = f"with {self.step.name} {self.first}, {_failure(self.hold.clue)}"
        return replace(self.step, reason=reason, moved_because=" ".join(because.split()))


def with_moves_explained(plan: Plan, holds: Sequence[Hold], tried: Sequence[Tried]) -> Plan:
    """Return a plan with a reason and a warning for each package that has another version than when it first failed."""
    earlier = [(versions_after(each.plan), each.holds) for each in tried]
    groups: dict[tuple[Hold, str], list[_Move]] = {}
    steps = []
    for step in plan.steps:
        past = [(versions[step.name], in_force) for versions, in_force in earlier if step.name in versions]
        if past and past[0][0] != step.candidate.version and step.action is not Action.REMOVE:
            move = _Move(step, past[0][0], _responsible_for(step, holds, past))
            groups.setdefault((move.hold, move.direction), []).append(move)
            step = move.explained()
        steps.append(step)
    return replace(plan, steps=tuple(steps), findings=(*map(_warning, groups.values()), *plan.findings))


def _responsible_for(step: Step, holds: Sequence[Hold], past: Sequence[tuple[Version, Sequence[Hold]]]) -> Hold:
    """Return the latest hold that names a package, or else the one with which it came to its version."""
    if naming := [hold for hold in holds if step.name in hold.packages]:
        return naming[-1]
    for version, in_force in past:
        if version == step.candidate.version and in_force and in_force[-1] in holds:
            return in_force[-1]
    return holds[-1]


def _warning(moves: Sequence[_Move]) -> Finding:
    hold = moves[0].hold
    what = listed(f"{move.step.candidate} in place of {move.first}" for move in moves)
    if moment := moves[0].moment:
        what += f", {moment}"
    message = f"{moves[0].direction.capitalize()}: {what}. Without that, {_failure(hold.clue)}"
    return warning(Cause.PYTHON_DEPENDENCY, message, moves[0].step.name, _how_to_keep(moves))


def _failure(clue: Clue) -> str:
    if clue.miss:
        whose = clue.package if clue.source else "the repository's own code"
        return f"{whose} failed: {clue.miss}."
    return f"{clue.side_step or clue.package} failed: {clue.evidence}"


def _how_to_keep(moves: Sequence[_Move]) -> str | None:
    """Return how to have the first choice after all, if a package has moved for one of its own side modules."""
    clue = moves[0].hold.clue
    for move in moves:
        if clue.side_step and move.step.name == clue.package:
            pin = f"{clue.package}=={move.first}"
            return f"If you do not need that import, ask for {pin} --ignore python-dependency"
    return None
