"""Carrying out a plan: download, stage, swap, and then keep or reverse."""

from __future__ import annotations

import math
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import IO

from wheelfit.catalog.requirements import TORCH
from wheelfit.findings import Cause, Finding
from wheelfit.index.files import DistFile
from wheelfit.index.wheels import Wheels
from wheelfit.install.journal import Journal
from wheelfit.install.stage import Layout, Staged, provenance
from wheelfit.install.store import Store
from wheelfit.install.swap import Swap, write_journal
from wheelfit.install.unpacked import Unpacked
from wheelfit.network.urls import local_path, without_secrets
from wheelfit.report import PackageEntry
from wheelfit.resolve.plan import Action, Plan, Step
from wheelfit.target.installed import archive_origin
from wheelfit.target.model import LiveTarget
from wheelfit.text import redact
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
                reason=redact(step.reason),
                from_source=bool(file and (file.tree or not file.is_wheel)),
                patches=tuple(patch.name for patch in step.patches),
            )
        )
    return found


@contextmanager
def applied(
    plan: Plan, target: LiveTarget, store: Store, wheels: Wheels, link_mode: str
) -> Iterator[tuple[Journal, list[Finding]]]:
    """Put a plan in place for the block. It is reversed on the way out, unless the block has committed it."""
    from wheelfit.install.unpack import keep_unpacked, stage_unpacked, stage_wheel  # a dry run does not pay for these

    environment, downloads = target.environment, wheels.downloads
    layout = Layout.of(environment.scheme, environment.python, target.platform, target.machine)
    patches_of = {step.candidate.file: step.patches for step in plan.changes}

    def stage(file: DistFile) -> list[Staged]:
        link, folder, patches = file.link, store.pending / "new" / file.name, patches_of[file]
        own = replace(layout, tree=file.tree.folder) if file.tree and file.tree.editable else layout

        def extra(sha256: str | None) -> dict[str, bytes]:
            origin = file.tree.origin if file.tree else archive_origin(without_secrets(link.url), sha256)
            return provenance(origin, link.source is not None or file.direct, file.name in plan.policy.named)

        def unpack(download: Path | IO[bytes], filename: str, sha256: str | None) -> list[Staged]:
            with writing[file]:
                return stage_wheel(download, filename, own, folder, extra(sha256), stopped.is_set, patches)

        kept = None
        if file.is_wheel and not (file.tree or patches):
            is_remote = link.sha256 and not local_path(downloads.real_url(link))
            sha256 = link.sha256 if link.sha256 and is_remote else wheels.local(file).sha256
            kept = Unpacked(downloads.cache.unpacked(sha256), link_mode)
            with writing[file]:
                if files := stage_unpacked(kept, link.filename, own, folder, extra(sha256), stopped.is_set):
                    return files
        arriving = partial(unpack, filename=link.filename, sha256=link.sha256)
        files = wheels.read_while_downloading(file, arriving) if link.sha256 else None
        wheel = wheels.local(file)
        files = files or unpack(wheel.path, wheel.filename, wheel.sha256)
        if kept:
            with writing[file]:
                keep_unpacked(kept, wheel, files)
        return files

    incoming = plan.files
    writing, stopped = {file: threading.Lock() for file in incoming}, threading.Event()
    try:
        largest_first = sorted(incoming, key=_likely_size, reverse=True)
        # Small wheels wait for the network. torch's are bound by the CPU, where more threads only fight for the GIL.
        threads = min(6, (os.cpu_count() or 1) + 1) if any(file.name == TORCH for file in incoming) else 8
        staged = dict(zip(largest_first, in_parallel(stage, largest_first, threads), strict=True))
        summary = [asdict(entry) for entry in entries(plan.changes, wheels)]
        outgoing = [step.name for step in plan.changes]
        files = {file.name: staged[file] for file in incoming}
        planned = {step.name for step in plan.steps if step.action is not Action.REMOVE}
        swap = Swap(files, outgoing, planned, Cause.CONFLICT in plan.policy.ignored, summary)
        journal, findings = write_journal(environment, store, swap)
        journal.apply()
        yield journal, findings
    finally:
        stopped.set()
        wheels.downloads.release_readers()
        for lock in writing.values():
            with lock:  # no thread may write into the stage once it is cleared
                pass
        store.abandon()


def _likely_size(file: DistFile) -> tuple[bool, float]:
    """Rank a wheel by the work of unpacking it. torch takes longest, and its own index gives no sizes."""
    return file.name == TORCH, file.link.size or math.inf
