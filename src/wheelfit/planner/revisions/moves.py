"""Saying which packages the retries have moved: from where, to where, and which error that cured."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from packaging.version import Version

from wheelfit.findings import Cause, Finding, warning
from wheelfit.planner.revisions.holds import Hold, Moment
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

    def explained(self) -> Step:
        reason = f"{self.direction} from {self.first}"
        if isinstance(self.hold.at, Moment):
            reason += f", as of {last_day(self.hold.at.date)}"
        clue = self.hold.clue
        because = f"with {self.step.name} {self.first}, {clue.package} failed: {clue.evidence}"
        return replace(self.step, reason=reason, moved_because=" ".join(because.split()))


def with_moves_explained(plan: Plan, holds: Sequence[Hold], failed: Sequence[Mapping[str, Version]]) -> Plan:
    """Return a plan with a reason and a warning for each package that has another version than when it first failed."""
    groups: dict[tuple[Hold, str], list[_Move]] = {}
    steps = []
    for step in plan.steps:
        first = next((versions[step.name] for versions in failed if step.name in versions), None)
        if first and first != step.candidate.version and step.action is not Action.REMOVE:
            move = _Move(step, first, _responsible_for(step.name, holds))
            groups.setdefault((move.hold, move.direction), []).append(move)
            step = move.explained()
        steps.append(step)
    return replace(plan, steps=tuple(steps), findings=(*map(_warning, groups.values()), *plan.findings))


def _responsible_for(name: str, holds: Sequence[Hold]) -> Hold:
    """Return the latest hold that names a package, or else the latest wide one."""
    return max(reversed(holds), key=lambda hold: (name in hold.packages, hold.wide))


def _warning(moves: Sequence[_Move]) -> Finding:
    hold = moves[0].hold
    what = listed(f"{move.step.candidate} in place of {move.first}" for move in moves)
    if hold.is_dated:
        what += f", {hold.at}"
    why = f"Without that, {hold.clue.package} failed: {hold.clue.evidence}"
    return warning(Cause.PYTHON_DEPENDENCY, f"{moves[0].direction.capitalize()}: {what}. {why}", moves[0].step.name)
