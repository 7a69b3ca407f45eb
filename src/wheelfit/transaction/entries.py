"""A plan's steps as the entries of a report."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from wheelfit.index.wheels import Wheels
from wheelfit.network.urls import without_secrets
from wheelfit.report import PackageEntry
from wheelfit.resolve.plan import Action, Step
from wheelfit.text import redact


def entries(steps: Sequence[Step], wheels: Wheels) -> list[PackageEntry]:
    return [_entry(step, wheels) for step in steps]


def _entry(step: Step, wheels: Wheels) -> PackageEntry:
    patches = tuple(patch.name for patch in step.patches)
    version = str(step.candidate.version)
    entry = PackageEntry(step.name, version, step.action.value, reason=redact(step.reason), patches=patches)
    if step.old and step.action is Action.REPLACE:
        entry = replace(entry, previous=str(step.old.version))
    if file := step.candidate.file:
        sha256 = wheels.downloads.known_hash(file.link)
        from_source = bool(file.tree) or not file.is_wheel
        return replace(entry, url=without_secrets(file.link.url), sha256=sha256, from_source=from_source)
    if dist := step.candidate.installed:
        return replace(entry, url=without_secrets(dist.url) if dist.url else None, sha256=dist.sha256)
    return entry
