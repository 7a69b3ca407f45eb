"""Carrying out a plan: download, stage, swap, and then keep or reverse."""

from __future__ import annotations

import math
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import IO

from wheelfit.findings import Finding
from wheelfit.index.files import DistFile
from wheelfit.index.wheels import Wheels
from wheelfit.install.journal import Journal
from wheelfit.install.stage import Layout, Staged, provenance
from wheelfit.install.store import Store
from wheelfit.install.swap import write_journal
from wheelfit.network.urls import without_secrets
from wheelfit.report import PackageEntry
from wheelfit.resolve.plan import Action, Plan, Step
from wheelfit.target.installed import archive_origin
from wheelfit.target.model import LiveTarget
from wheelfit.util.tasks import in_parallel


def entries(steps: Sequence[Step], wheels: Wheels) -> list[PackageEntry]:
    found = []
    for step in steps:
        file, dist = step.candidate.file, step.candidate.installed
        found.append(
            PackageEntry(
                name=step.name,
                version=str(step.candidate.version),
                action=step.action.value,
                url=without_secrets(url) if (url := file.link.url if file else dist and dist.url) else None,
                sha256=wheels.downloads.known_hash(file.link) if file else dist.sha256 if dist else None,
                previous=str(step.old.version) if step.old and step.action is Action.REPLACE else None,
                reason=step.reason,
                from_source=bool(file and (file.tree or not file.is_wheel)),
                patches=tuple(patch.name for patch in step.patches),
            )
        )
    return found


@contextmanager
def applied(plan: Plan, target: LiveTarget, store: Store, wheels: Wheels) -> Iterator[tuple[Journal, list[Finding]]]:
    """Put a plan in place for the block. It is reversed on the way out, unless the block has committed it."""
    from wheelfit.install.unpack import stage_wheel  # a dry run does not pay for loading it

    environment = target.environment
    layout = Layout.of(environment.scheme, environment.python, target.platform, target.machine)

    def stage(file: DistFile) -> list[Staged]:
        link, folder = file.link, store.pending / "new" / file.name
        tree = file.tree.folder if file.tree and file.tree.editable else None
        patches = next(step.patches for step in plan.changes if step.candidate.file == file)

        def unpack(download: Path | IO[bytes], filename: str, sha256: str | None) -> list[Staged]:
            origin = file.tree.origin if file.tree else archive_origin(without_secrets(link.url), sha256)
            extra = provenance(origin, link.source is not None or file.direct, file.name in plan.policy.named)
            with writing[file]:
                return stage_wheel(
                    download, filename, replace(layout, tree=tree), folder, extra, stopped.is_set, patches
                )

        if link.sha256 and (
            files := wheels.read_while_downloading(file, lambda part: unpack(part, link.filename, link.sha256))
        ):
            return files
        wheel = wheels.local(file)
        return unpack(wheel.path, wheel.filename, wheel.sha256)

    # Variants of OpenCV share files. Writing them in their old order leaves the same one on top.
    incoming = [step.candidate.file for step in sorted(plan.changes, key=_installed_at) if step.candidate.file]
    writing, stopped = {file: threading.Lock() for file in incoming}, threading.Event()
    try:
        largest_first = sorted(incoming, key=lambda file: file.link.size or math.inf, reverse=True)
        staged = dict(zip(largest_first, in_parallel(stage, largest_first), strict=True))
        summary = [asdict(entry) for entry in entries(plan.changes, wheels)]
        outgoing = [step.name for step in plan.changes]
        files = {file.name: staged[file] for file in incoming}
        journal, findings = write_journal(environment, store, files, outgoing, summary)
        journal.apply()
        yield journal, findings
    finally:
        stopped.set()
        wheels.downloads.release_readers()
        for lock in writing.values():
            with lock:  # no thread may write into the stage once it is cleared
                pass
        store.abandon()


def _installed_at(step: Step) -> float:
    return os.stat(step.old.info).st_mtime if step.old else 0
