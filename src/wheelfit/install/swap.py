"""From staged wheels and outgoing distributions to a journal."""

from __future__ import annotations

import csv
import hashlib
import io
import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from wheelfit.findings import Cause, Finding, Fix, WheelfitError, downgraded, errors, note, warning
from wheelfit.install.bytecode import stage_bytecode
from wheelfit.install.clashes import NOBODY, Clashes
from wheelfit.install.journal import Journal
from wheelfit.install.links import without_following_links
from wheelfit.install.owners import EASY_INSTALL, Owner, Owners, is_condas, without_path_entries
from wheelfit.install.paths import is_file, is_one_file
from wheelfit.install.stage import Staged, digest_of
from wheelfit.install.store import Store
from wheelfit.target.installed import Distribution
from wheelfit.target.model import Environment
from wheelfit.target.overlap import is_code
from wheelfit.text import listed, plural
from wheelfit.util.files import path_from, record_digest


@dataclass(frozen=True)
class Swap:
    """What a plan changes, once its wheels are staged."""

    incoming: Mapping[str, Sequence[Staged]]
    """By package, in the plan's order. Of two equal claims to a file, the earlier holds."""
    outgoing: Sequence[str]
    planned: Collection[str]
    """The packages that the plan installs or keeps."""
    forced: bool
    """Whether conflicts are to be ignored."""
    summary: list[dict[str, Any]]
    compile_bytecode: bool = False


def foreign_owners(environment: Environment, outgoing: Sequence[Distribution]) -> Iterator[Finding]:
    """Yield findings for the outgoing packages of conda, a parent environment or another folder on the path."""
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


def write_journal(environment: Environment, store: Store, swap: Swap) -> tuple[Journal, list[Finding]]:
    """Write the journal of a swap. Raises WheelfitError if two packages cannot both have the files that they need."""
    changes = _FileChanges(environment, swap)
    ignored = [Cause.CONFLICT] if swap.forced else []
    findings = downgraded(changes.decide(), ignored)
    if errors(findings):
        raise WheelfitError(*errors(findings))
    changes.drop_lost_files_from_records()
    changes.drop_path_entries(store.pending)
    if swap.compile_bytecode:
        changes.add_bytecode(store.pending)
    add = list(changes.add.values())
    roots = environment.scheme.values()
    return Journal.write(environment.site, store.pending, changes.remove, add, roots, swap.summary), findings


class _FileChanges:
    """The files that a swap removes and adds."""

    def __init__(self, environment: Environment, swap: Swap) -> None:
        self._environment = environment
        self._incoming = swap.incoming
        self._owners = Owners(environment, swap.outgoing)
        self._clashes = Clashes(environment.site, swap.incoming, environment.packages, swap.planned, swap.forced)
        self._roots = tuple(os.path.join(root, "") for root in environment.scheme.values())
        self._writers: dict[str, str] = {}
        self._lost: dict[str, set[str]] = defaultdict(set)
        """By incoming package, the paths that will hold another's contents."""
        self.add: dict[str, Staged] = {}
        self.remove: list[str] = []

    def decide(self) -> list[Finding]:
        """Fill ``add`` and ``remove``, and return the findings about files that have several owners."""
        for name, files in self._incoming.items():
            for file in files:
                self._claim(name, file)
        leaving = self._owners.to_remove()
        leaving, findings = without_following_links(self._environment, self._owners, leaving, self.add)
        in_the_way = _files_among(self.add, links=filter(os.path.islink, leaving))
        others = self._owners.staying([*leaving, *in_the_way])
        self.remove = _one_spelling_of_each(path for path in leaving if path not in others)
        for path in _not_among(in_the_way, self.remove):
            self._replace_or_keep(path, others.get(path))
        return [*findings, *self._clashes.findings(), *self._left_behind(leaving, others)]

    def drop_lost_files_from_records(self) -> None:
        """Keep each RECORD true, so that uninstalling a package does not take a file that another has won."""
        for name, lost in self._lost.items():
            record = self._record_of(name)
            root = Path(record.destination).parents[1]
            lines = Path(record.source).read_bytes().decode().splitlines(keepends=True)
            rows = zip(lines, csv.reader(lines), strict=True)
            text = "".join(line for line, row in rows if os.path.normpath(root / row[0]) not in lost)
            self.add[record.destination] = _stage(Path(record.source), record.destination, text.encode())

    def drop_path_entries(self, stage: Path) -> None:
        """Take the leaving eggs and old editable installs out of ``easy-install.pth``."""
        site = self._environment.site
        entries = without_path_entries(site, self._owners.leaving)
        if entries is not None:
            path = str(site / EASY_INSTALL)
            stage.mkdir(exist_ok=True)
            self.add[path] = _stage(stage / EASY_INSTALL, path, entries)
            self.remove.append(path)

    def add_bytecode(self, stage: Path) -> None:
        """Add the bytecode of each module that the swap writes, unless a file that stays is in its place."""
        bytecode = stage_bytecode(self._environment, self.add.values(), stage)
        files = {file.destination: file for file in bytecode.values()}
        in_the_way = _files_among(files, links=filter(os.path.islink, self.remove))
        for path in _not_among(in_the_way, self.remove):
            del files[path]
        by_package: dict[str, list[str]] = defaultdict(list)
        for module, file in bytecode.items():
            if file.destination in files:
                by_package[self._writers[module]].append(file.destination)
        for name, paths in by_package.items():
            self._add_to_record(name, paths)
        self.add = files | self.add  # first, or reversing a module would delete its bytecode and not move it back

    def _add_to_record(self, name: str, paths: Iterable[str]) -> None:
        """List files in an incoming package's RECORD without a hash, as pip lists bytecode."""
        record = self._record_of(name)
        root = Path(record.destination).parents[1]
        names = sorted(path_from(root, path).replace(os.sep, "/") for path in paths)
        rows = io.StringIO()
        csv.writer(rows, lineterminator="\n").writerows((name, "", "") for name in names)
        source = Path(record.source)
        self.add[record.destination] = _stage(
            source, record.destination, source.read_bytes() + rows.getvalue().encode()
        )

    def _record_of(self, name: str) -> Staged:
        return next(file for file in self._incoming[name] if _is_in_dist_info(file, self._environment, "RECORD"))

    def _claim(self, name: str, file: Staged) -> None:
        """Add an incoming file, unless an earlier package of the plan has a better claim to its path."""
        path = file.destination
        earlier = self.add.get(path)
        if earlier and earlier.digest == file.digest:
            return
        if earlier:
            rival = self._writers[path]
            if not self._clashes.newcomer_wins(name, file, rival, earlier.source):
                self._lost[name].add(path)
                return
            self._lost[rival].add(path)
        self.add[path] = file
        self._writers[path] = name

    def _replace_or_keep(self, path: str, owner: Owner | None) -> None:
        """Replace or keep a file that lies where a new one goes, and that is not the leaving packages' alone."""
        name = self._writers[path]
        file = self.add[path]
        digest = digest_of(path)
        holder = owner.name if owner else NOBODY
        if not path.startswith(self._roots):  # a build's output in a checkout; its stage has made sure of that place
            self.remove.append(path)
        elif digest == file.digest:
            del self.add[path]
        elif self._may_replace(file, digest, owner) or self._clashes.newcomer_wins(name, file, holder, path):
            self.remove.append(path)
        else:
            del self.add[path]
            self._lost[name].add(path)

    def _may_replace(self, file: Staged, digest: str | None, owner: Owner | None) -> bool:
        """Return whether the file in the way is a planned package's, although it is not being removed with that."""
        path = file.destination
        if owner is None:
            return _is_in_dist_info(file, self._environment) or self._owners.is_in_a_leaving_conda_package(path)
        if not self._owners.is_leaving_with(path, digest):
            return False
        if owner.dist:
            self._clashes.record(self._writers[path], owner.name, path)
        return True

    def _left_behind(self, leaving: list[str], others: Mapping[str, Owner]) -> Iterator[Finding]:
        """Yield warnings about code that stays because another package lists it, but is the leaving one's version."""
        paths: dict[Distribution, list[str]] = defaultdict(list)
        for path in dict.fromkeys(leaving):
            dist = others[path].dist if path in others else None
            if dist and path not in self.add and self._was_overwritten(path, dist):
                paths[dist].append(path)
        for dist, found in paths.items():
            message = f"{dist} keeps {plural(len(found), 'file')} that another package overwrote, such as {found[0]}."
            fix = Fix.run("install", f"{dist.name}=={dist.version}", "--force-reinstall", "--no-deps")
            yield warning(Cause.OTHER_OWNER, message, dist.name, fix)

    def _was_overwritten(self, path: str, dist: Distribution) -> bool:
        """Return whether a module or library of ``dist`` holds a leaving package's contents in place of its own."""
        if not is_code(path):
            return False
        digest = digest_of(path)
        if not self._owners.is_leaving_with(path, digest):
            return False
        recorded = dist.record.get(Path(path_from(dist.root, path)).as_posix())
        return bool(recorded) and recorded != f"sha256={digest}"


def _one_spelling_of_each(paths: Iterable[str]) -> list[str]:
    """Return the paths, without those that name an earlier one's file on a file system that ignores case."""
    kept = []
    by_any_case: dict[str, str] = {}
    for path in paths:
        if not is_one_file(path, by_any_case.get(path.casefold())):
            kept.append(path)
            by_any_case[path.casefold()] = path
    return kept


def _not_among(paths: Iterable[str], others: list[str]) -> list[str]:
    """Return the paths that name none of the ``others``' files, in any spelling."""
    exact = set(others)
    by_any_case = {path.casefold(): path for path in others}
    return [path for path in paths if path not in exact and not is_one_file(path, by_any_case.get(path.casefold()))]


def _is_in_dist_info(file: Staged, environment: Environment, name: str = "") -> bool:
    """Return whether a file lies in its wheel's own ``.dist-info``, and has ``name`` if that is given."""
    path = Path(file.destination)
    info = path.parent
    if not name:
        info = next((parent for parent in path.parents if parent.suffix == ".dist-info"), path)
    is_own = info.suffix == ".dist-info" and info.parent in environment.scheme.values()
    return is_own and name in ("", path.name)


def _stage(source: Path, destination: str, data: bytes) -> Staged:
    source.write_bytes(data)
    return Staged(str(source), destination, record_digest(hashlib.sha256(data).digest()))


def _files_among(paths: Iterable[str], links: Iterable[str]) -> list[str]:
    """Return those that exist as files or links. Nothing is looked for behind ``links``, which are to be removed."""
    behind = tuple(os.path.join(link, "") for link in links)

    @cache
    def is_folder(folder: str) -> bool:
        return os.path.isdir(folder) and not folder.startswith(behind)

    return [path for path in paths if is_folder(path[: path.rfind(os.sep) + 1]) and is_file(path)]
