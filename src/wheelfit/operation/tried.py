"""The note that lists what the retries have tried, when none of them passed."""

from __future__ import annotations

from packaging.version import Version

from wheelfit.findings import Finding, note
from wheelfit.planner.revisions.base import History
from wheelfit.resolve.plan import Plan
from wheelfit.text import listed

_MOST_NAMES = 4


def what_was_tried(history: History) -> list[Finding]:
    """Return one note with the versions of every retry that failed. It is empty if there was none."""
    failed = [attempt for attempt in history.attempts if attempt.faults and isinstance(attempt.result, Plan)]
    versions = history.failed_versions
    alone: dict[str, list[Version]] = {}
    together = []
    for attempt, tried in zip(failed[1:], versions[1:], strict=True):
        changed = dict(attempt.revision.probes or _changes(versions[0], tried))
        if len(changed) == 1:
            name, version = changed.popitem()
            alone.setdefault(name, []).append(version)
        elif changed:
            together.append(listed((f"{name} {version}" for name, version in changed.items()), _MOST_NAMES))
    parts = [f"{name} {', '.join(map(str, sorted(set(each), reverse=True)))}" for name, each in alone.items()]
    parts += dict.fromkeys(together)
    if not parts:
        return []
    return [note(failed[0].faults[0].cause, f"These were tried too, and failed: {'; '.join(parts)}.")]


def _changes(first: dict[str, Version], later: dict[str, Version]) -> dict[str, Version]:
    return {name: version for name, version in later.items() if first.get(name) != version}
