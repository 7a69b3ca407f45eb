"""Carrying out a plan: download, stage, swap, and then keep or reverse."""

from __future__ import annotations

import os
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import IO

from wheelfit.findings import Finding
from wheelfit.index.wheels import Wheels
from wheelfit.install.journal import Journal
from wheelfit.install.stage import Layout, Staged, provenance
from wheelfit.install.store import Store
from wheelfit.install.swap import write_journal
from wheelfit.report import PackageEntry
from wheelfit.resolve.plan import Action, Plan, Step
from wheelfit.target.model import Environment, Target
from wheelfit.util.tasks import in_parallel


def entries(plan: Plan, wheels: Wheels) -> list[PackageEntry]:
    found = []
    for step in plan.steps:
        file, dist = step.candidate.file, step.candidate.installed
        found.append(
            PackageEntry(
                name=step.name,
                version=str(step.candidate.version),
                action=step.action.value,
                url=file.link.url if file else dist.url if dist else None,
                sha256=wheels.downloads.known_hash(file.link) if file else dist.sha256 if dist else None,
                previous=str(step.old.version) if step.old and step.action is Action.REPLACE else None,
                reason=step.reason,
                from_source=bool(file and (file.tree or not file.is_wheel)),
            )
        )
    return found


@contextmanager
def applied(
    plan: Plan, target: Target, environment: Environment, store: Store, wheels: Wheels, named: Collection[str]
) -> Iterator[tuple[Journal, list[Finding]]]:
    """The plan is in place inside the block. It is reversed on the way out, unless the block has committed it."""
    from wheelfit.install.unpack import stage_wheel  # a dry run does not pay for loading it

    layout = Layout.of(environment.scheme, environment.python, target.platform, target.machine)

    def stage(step: Step) -> list[Staged]:
        file = step.candidate.file
        assert file
        link, folder = file.link, store.pending / "new" / step.name

        def unpack(download: Path | IO[bytes], filename: str, sha256: str | None) -> list[Staged]:
            origin = {"url": link.url, "archive_info": {"hashes": {"sha256": sha256}}}
            direct = link.vendor is not None or file.direct
            extra = provenance(file.tree.origin if file.tree else origin, direct, step.name in named)
            with writing[step]:
                return stage_wheel(download, filename, layout, folder, extra, stopped.is_set)

        for files in (
            wheels.read_while_downloading(file, lambda download: unpack(download, link.filename, link.sha256))
            if link.sha256
            else ()
        ):
            return files
        wheel = wheels.local(file)
        return unpack(wheel.path, wheel.filename, wheel.sha256)

    # Flavours of OpenCV share files. Writing them in their old order leaves the same one on top.
    incoming = sorted((step for step in plan.changes if step.candidate.file), key=_installed_at)
    writing, stopped = {step: threading.Lock() for step in incoming}, threading.Event()
    try:
        largest_first = sorted(incoming, key=_size, reverse=True)
        staged = dict(zip(largest_first, in_parallel(stage, largest_first), strict=True))
        summary = [asdict(entry) for entry in entries(Plan(tuple(plan.changes)), wheels)]
        outgoing = [step.name for step in plan.changes]
        files = {step.name: staged[step] for step in incoming}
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


def _size(step: Step) -> float:
    file = step.candidate.file
    return (file and file.link.size) or float("inf")
