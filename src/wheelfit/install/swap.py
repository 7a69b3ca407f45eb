"""From staged wheels and outgoing distributions to a journal."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any

from wheelfit.findings import Cause, Finding, Fix, failure, note, warning
from wheelfit.install.journal import Journal, is_file
from wheelfit.install.owners import EASY_INSTALL, files_of, is_condas, owners_of, without_path_entries
from wheelfit.install.stage import Staged, digest_of, record_digest
from wheelfit.install.store import Store
from wheelfit.target.installed import Distribution
from wheelfit.target.model import Environment
from wheelfit.text import listed, plural


def foreign_owners(environment: Environment, outgoing: Sequence[Distribution]) -> Iterator[Finding]:
    """Report the outgoing packages that conda, a parent environment or another folder on the path holds."""
    order = {path: number for number, path in enumerate(environment.sys_path)}
    for dist in outgoing:
        if environment.owns(dist):
            continue
        if order.get(dist.site, len(order)) < order.get(environment.site, len(order)):
            message = f"{dist} in {dist.site} comes first on the import path, and would hide its replacement."
            fix = "Uninstall it there, or take that folder off the path (PYTHONNOUSERSITE=1, or PYTHONPATH)."
            yield Finding(Cause.CONFLICT, message, dist.name, fix)
        else:
            message = f"{dist} belongs to {dist.site}; it stays there, hidden from this environment."
            yield note(Cause.OTHER_OWNER, message, dist.name)
    if condas := [dist for dist in outgoing if environment.owns(dist) and is_condas(dist, environment)]:
        message = f"conda installed {listed(condas)}, and `conda list` may go on showing the old version."
        yield note(Cause.OTHER_OWNER, message, condas[0].name)


def write_journal(
    environment: Environment,
    store: Store,
    incoming: Mapping[str, Sequence[Staged]],
    outgoing: Sequence[str],
    packages: list[dict[str, Any]],
) -> tuple[Journal, list[Finding]]:
    """Write the journal that swaps the ``outgoing`` packages for the ``incoming`` files. Of two, the later wins."""
    ours = [dist for dist in environment.distributions if environment.owns(dist)]
    leaving = [dist for dist in ours if dist.name in outgoing]
    staying = [dist for dist in ours if dist.name not in outgoing]
    add = {file.destination: file for files in incoming.values() for file in files}
    remove = {path: None for dist in leaving for path in files_of(dist, environment)}
    if (entries := without_path_entries(environment.site, leaving)) is not None:
        source, destination = store.pending / EASY_INSTALL, str(environment.site / EASY_INSTALL)
        store.pending.mkdir(exist_ok=True)
        source.write_bytes(entries)
        add[destination] = Staged(str(source), destination, record_digest(hashlib.sha256(entries).digest()))
    in_the_way = _files_among(add)
    others = owners_of([*remove, *in_the_way], staying)
    findings = list(_clashes(incoming, others))
    removed, roots = [*(path for path in remove if path not in others), *in_the_way], environment.scheme.values()
    return Journal.write(environment.site, store.pending, removed, list(add.values()), roots, packages), findings


def _files_among(paths: Iterable[str]) -> list[str]:
    """List those that exist as files or links. Nothing is looked for in a folder that does not exist."""
    is_folder = cache(os.path.isdir)
    return [path for path in paths if is_folder(path[: path.rfind(os.sep) + 1]) and is_file(path)]


def _clashes(incoming: Mapping[str, Sequence[Staged]], others: Mapping[str, Distribution]) -> Iterator[Finding]:
    for name, files in incoming.items():
        taken: dict[str, list[str]] = {}
        for file in files:
            path = file.destination
            if path in others and digest_of(path) != file.digest:
                taken.setdefault(others[path].name, []).append(path)
        for owner, paths in taken.items():
            what = f"{plural(len(paths), 'file')} of {owner}, such as {paths[0]}"
            if owner == "torch":
                raise failure(Cause.CONFLICT, f"{name} would overwrite {what}.", name)
            yield warning(
                Cause.OTHER_OWNER, f"{name} overwrote {what}.", name, Fix.run("undo", text="To get them back")
            )
