"""Putting a plan's files in place: download, stage and swap; and reversing that unless it is committed."""

from __future__ import annotations

import math
import os
import threading
from collections.abc import Iterator, Mapping, Sequence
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
from wheelfit.install.swap import Swap, write_journal
from wheelfit.install.unpacked import Unpacked
from wheelfit.network.urls import local_path, without_secrets
from wheelfit.resolve.plan import Action, Plan
from wheelfit.target.installed import archive_origin
from wheelfit.target.model import LiveTarget
from wheelfit.transaction.access import Access
from wheelfit.transaction.entries import entries
from wheelfit.util.tasks import in_parallel


@contextmanager
def applied(
    plan: Plan, access: Access, wheels: Wheels, link_mode: str, compile_bytecode: bool = False
) -> Iterator[tuple[Journal, list[Finding]]]:
    """Put a plan in place for the block. It is reversed on the way out, unless the block has committed it."""
    store = access.required()
    stage = store.pending / "new"
    stager = _Stager(plan, access.target, stage, wheels, link_mode)
    spare = None
    try:
        files = stager.stage_all(access.spares.take(plan, store, stage))
        summary = [asdict(entry) for entry in entries(plan.changes, wheels)]
        outgoing = [step.name for step in plan.changes]
        planned = {step.name for step in plan.steps if step.action is not Action.REMOVE}
        swap = Swap(files, outgoing, planned, Cause.CONFLICT in plan.policy.ignored, summary, compile_bytecode)
        journal, findings = write_journal(access.target.environment, store, swap)
        journal.apply()
        yield journal, findings
        if store.is_pending:  # it was not committed, so another attempt may follow
            access.spares.note(plan, files, journal)
            spare = stage
    finally:
        stager.stop()
        store.abandon(spare)


class _Stager:
    """Unpacks a plan's wheels into a folder beside the environment's files, several at once."""

    def __init__(self, plan: Plan, target: LiveTarget, folder: Path, wheels: Wheels, link_mode: str) -> None:
        environment = target.environment
        self._plan = plan
        self._folder = folder
        self._wheels = wheels
        self._link_mode = link_mode
        self._layout = Layout.of(environment.scheme, environment.python, target.platform, target.machine)
        self._patches = {step.candidate.file: step.patches for step in plan.changes}
        self._writing = {file: threading.Lock() for file in plan.files}
        self._stopped = threading.Event()

    def stage_all(self, ready: Mapping[str, Sequence[Staged]]) -> dict[str, Sequence[Staged]]:
        """Return each package's staged files. Those of the ``ready`` packages are in the folder already."""
        files = self._plan.files
        largest_first = sorted((file for file in files if file.name not in ready), key=_likely_size, reverse=True)
        threads = 8  # small wheels wait for the network
        if self._plan.new_torch:  # its wheels are bound by the CPU, where more threads only fight for the GIL
            threads = min(6, (os.cpu_count() or 1) + 1)
        staged = dict(zip(largest_first, in_parallel(self._stage, largest_first, threads), strict=True))
        return {file.name: ready.get(file.name) or staged[file] for file in files}

    def stop(self) -> None:
        """Return once no thread writes into the folder any more, so that it can be cleared."""
        self._stopped.set()
        self._wheels.downloads.release_readers()
        for lock in self._writing.values():
            with lock:
                pass

    def _stage(self, file: DistFile) -> list[Staged]:
        from wheelfit.install.unpack import keep_unpacked  # a dry run does not pay for this

        cached = self._cached(file)
        if cached and (files := self._from_the_cache(file, *cached)):
            return files
        files = self._while_downloading(file)
        wheel = self._wheels.local(file)
        files = files or self._unpack(file, wheel.path, wheel.filename, wheel.sha256)
        if cached:
            with self._writing[file]:
                self._wheels.downloads.cache.added.append(keep_unpacked(cached[0], wheel, files))
        return files

    def _cached(self, file: DistFile) -> tuple[Unpacked, str] | None:
        """Return the cache's folder for a wheel's unpacked files, and its sha256. None if it is not kept there."""
        if not file.is_wheel or file.tree or self._patches[file]:
            return None
        downloads = self._wheels.downloads
        sha256 = file.link.sha256
        if not sha256 or local_path(downloads.real_url(file.link)):
            sha256 = self._wheels.local(file).sha256
        folder = downloads.cache.unpacked(sha256)
        downloads.cache.mark_used(folder)
        return Unpacked(folder, self._link_mode), sha256

    def _from_the_cache(self, file: DistFile, unpacked: Unpacked, sha256: str) -> list[Staged] | None:
        from wheelfit.install.unpack import stage_unpacked

        folder = self._folder / file.name
        extra = self._provenance(file, sha256)
        with self._writing[file]:
            return stage_unpacked(unpacked, file.link.filename, self._layout, folder, extra, self._stopped.is_set)

    def _while_downloading(self, file: DistFile) -> list[Staged] | None:
        if not file.link.sha256:
            return None
        unpack = partial(self._unpack, file, filename=file.link.filename, sha256=file.link.sha256)
        return self._wheels.read_while_downloading(file, unpack)

    def _unpack(self, file: DistFile, download: Path | IO[bytes], filename: str, sha256: str | None) -> list[Staged]:
        from wheelfit.install.unpack import stage_wheel

        layout = self._layout
        if file.tree and file.tree.editable:
            layout = replace(layout, tree=file.tree.folder)
        folder = self._folder / file.name
        extra = self._provenance(file, sha256)
        with self._writing[file]:
            return stage_wheel(download, filename, layout, folder, extra, self._stopped.is_set, self._patches[file])

    def _provenance(self, file: DistFile, sha256: str | None) -> dict[str, bytes]:
        """Return the files of a ``.dist-info`` that say where a package came from, and who asked for it."""
        origin = file.tree.origin if file.tree else archive_origin(without_secrets(file.link.url), sha256)
        is_direct = file.link.source is not None or file.direct
        return provenance(origin, is_direct, file.name in self._plan.policy.named)


def _likely_size(file: DistFile) -> tuple[bool, float]:
    """Rank a wheel by the work of unpacking it. torch takes longest, and its own index gives no sizes."""
    return file.name == TORCH, file.link.size or math.inf
