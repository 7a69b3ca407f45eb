"""After a failed check: which packages to take as they were at an earlier date."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from packaging.version import Version

from wheelfit.build.git import last_commit
from wheelfit.check.verdict import Clue
from wheelfit.findings import Cause, warning
from wheelfit.index.finder import Finder
from wheelfit.network.urls import local_path
from wheelfit.resolve.candidates import Candidate
from wheelfit.resolve.plan import Plan
from wheelfit.resolve.policy import Policy
from wheelfit.resolve.preferences import Prefer, Preference
from wheelfit.text import listed
from wheelfit.util.dates import last_day

MAX_NARROW = 4
MAX_WIDE = 2


@dataclass(frozen=True)
class Hold:
    packages: tuple[str, ...]
    date: datetime
    occasion: str
    """What that date is, for messages."""
    clue: Clue
    wide: bool = False
    """Whether every new neighbour goes back too."""


def holds_for(clue: Clue, plan: Plan, finder: Finder, tried: Sequence[Hold]) -> Iterator[Hold]:
    """Yield what is worth trying, least change first: one suspect at a time, all neighbours, the package itself."""
    chosen = {step.name: step.candidate for step in plan.steps}
    suspects = [name for name in clue.suspects if name in chosen and not finder.catalog.package(name).compiled]
    neighbours = tuple(name for name in suspects if name != clue.package)
    own = _own_dates(chosen[clue.package], finder) if clue.package in chosen else []
    of_torch = _torch_dates(finder)
    earlier = [when for when in of_torch if not own or when[0] < own[-1][0]]

    itself = [Hold((clue.package,), *when, clue) for when in earlier]
    has_moved = any(hold.packages == (clue.package,) for hold in tried)
    if own and not (clue.wants_other_torch or has_moved):  # one bad release is common, two in a row are not
        itself.insert(0, Hold((clue.package,), own[-1][0] - timedelta(days=2), "before this release", clue))
    itself = itself if clue.package in suspects else []
    # A neighbour that does not support this torch is unlikely to have done so after the torch's time.
    dates = [when for when in own if not (clue.wants_other_torch and of_torch and when > of_torch[0])]
    narrow = [Hold((name,), *when, clue) for name in neighbours[:2] for when in dates]
    narrow += [Hold((name,), *when, clue) for name in neighbours[:1] for when in earlier]
    wide_dates = [*own[-1:], *earlier[-1:]] if neighbours or not clue.switched_off else []
    wide = [Hold(neighbours, *when, clue, wide=True) for when in wide_dates]

    order = [*itself, *wide] if clue.own_fault and not neighbours else [*narrow, *wide[:1], *itself, *wide[1:]]
    left = {False: MAX_NARROW - sum(not h.wide for h in tried), True: MAX_WIDE - sum(h.wide for h in tried)}
    done = {(hold.packages, hold.date, hold.wide) for hold in tried}
    yield from (
        hold
        for hold in dict.fromkeys(order)
        if left[hold.wide] > 0 and (hold.packages, hold.date, hold.wide) not in done
    )


def with_holds(policy: Policy, holds: Sequence[Hold]) -> Policy:
    dates = [Preference(Prefer.HELD_BACK, name, date=hold.date) for hold in holds for name in hold.packages]
    dates += [Preference(Prefer.AS_OF, None, date=hold.date) for hold in holds if hold.wide]
    return replace(policy, preferences=policy.preferences.without(Prefer.HELD_BACK, Prefer.AS_OF).with_first(dates))


def explained(plan: Plan, holds: Sequence[Hold], newest: Mapping[str, Version]) -> Plan:
    """Say in a plan which packages are older than in the first one, ``newest``, and why."""
    steps, findings, older = list(plan.steps), [], dict[Hold, list[Candidate]]()
    for number, step in enumerate(steps):
        if step.candidate.version < newest.get(step.name, step.candidate.version):
            hold = max(reversed(holds), key=lambda hold: (step.name in hold.packages, hold.wide))
            older.setdefault(hold, []).append(step.candidate)
            steps[number] = replace(step, reason=f"held back from {newest[step.name]}, as of {last_day(hold.date)}")
    for hold, candidates in older.items():
        what = f"Held back {listed(candidates)}, as of {last_day(hold.date)} ({hold.occasion})."
        findings.append(
            warning(
                Cause.PYTHON_DEPENDENCY,
                f"{what} Without that, {hold.clue.package} failed: {hold.clue.evidence}",
                candidates[0].name,
            )
        )
    return replace(plan, steps=tuple(steps), findings=(*findings, *plan.findings))


def _own_dates(candidate: Candidate, finder: Finder) -> list[tuple[datetime, str]]:
    """List the dates at which a package worked, latest first: its release, or the months of its last commit."""
    file, dist = candidate.file, candidate.installed
    folder = file.tree.folder if file and file.tree else local_path(dist.source) if dist and dist.source else None
    if folder and (commit := last_commit(folder)):
        occasion = f"the last commit of {candidate.name}"
        return [(commit + timedelta(days=92), f"three months after {occasion}"), (commit, occasion)]
    released = finder.released(candidate.name, candidate.version)
    return [(released + timedelta(days=1), f"the release of {candidate}")] if released else []


def _torch_dates(finder: Finder) -> list[tuple[datetime, str]]:
    """List the dates at which packages supported the torch, latest first. Most do for a year."""
    torch = finder.target.torch
    if not (torch and (span := finder.catalog.torches.time_of(torch))):
        return []
    series = "torch {}.{}".format(*torch.minor)
    dates = [
        (span[0] + timedelta(days=365), f"a year after {series}"),
        (span[1], f"the time of {series}"),
        (span[0] + timedelta(days=35), f"the first weeks of {series}"),
    ]
    return sorted(dates, reverse=True)
