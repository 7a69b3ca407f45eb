"""``poetry.lock``: the version, source and files of each package."""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from poetry.core.constraints.version import Version, parse_marker_version_constraint
from poetry.core.packages.dependency import Dependency
from poetry.core.packages.package import Package
from poetry.core.version.markers import parse_marker

from wheelfit.catalog.any_of import any_of
from wheelfit.catalog.table import Table
from wheelfit.network.index_rules import IndexLocation
from wheelfit.request.lines import Line, Lines, index_url
from wheelfit.request.poetry import direct_reference, reading, with_keys
from wheelfit.request.poetry_sources import source_index
from wheelfit.util.files import parse_user_toml, read_user_file


@dataclass(frozen=True)
class _Locked:
    package: Package
    place: str
    index: IndexLocation | None
    hashes: tuple[str, ...]


@dataclass(frozen=True)
class PoetryLock:
    file: Path
    table: Table
    text: str

    @classmethod
    def read(cls, file: Path) -> PoetryLock:
        text = read_user_file(file)
        table = Table(parse_user_toml(text, file), str(file))
        metadata = table.table("metadata")
        version = metadata.get("lock-version", str, "1.0")
        if not re.match(r"[12]\.", version):
            raise metadata.error("lock-version", f"wheelfit reads versions 1 and 2, and this is {version}.")
        return cls(file, table, text)

    def is_fresh(self, pyproject: dict[str, Any]) -> bool:
        """Return whether it was made from these tables. Before 2.3, Poetry did not hash the dependency groups."""
        writer = re.match(r"#.* Poetry (\d+)\.(\d+)", self.text)
        hashes = [_content_hash(pyproject)]
        if not writer or (int(writer[1]), int(writer[2])) < (2, 3):
            hashes.append(_content_hash({**pyproject, "dependency-groups": {}}))
        return self.table.table("metadata").get("content-hash", str, "") in hashes

    @property
    def uses_pypi(self) -> bool:
        return any("source" not in row.values for row in self.table.rows("package"))

    def pins(self, direct: Sequence[Dependency], groups: set[str], environment: Mapping[str, Any]) -> Lines:
        """Return a pin for each package that a target may need. ``direct`` are the project's own dependencies."""
        by_name: dict[str, list[_Locked]] = {}
        for locked in self._packages(groups, environment):
            by_name.setdefault(locked.package.name, []).append(locked)
        found = Lines()
        for name, entries in by_name.items():
            entries = _narrowed(entries, direct)
            found.lines.append(_line(entries))
            if index := entries[-1].index:
                found.indexes[name] = index
        return found

    def _packages(self, groups: set[str], environment: Mapping[str, Any]) -> Iterator[_Locked]:
        line_numbers = (n for n, line in enumerate(self.text.split("\n"), 1) if line.strip() == "[[package]]")
        for row in self.table.rows("package"):
            place = f"{self.file}:{next(line_numbers, 1)}"
            with reading(place, row.get("name", str)):
                if not _applies(row, groups, environment):
                    continue
                locked = self._locked(row, place)
            if not _is_gone(locked.package):
                yield locked

    def _locked(self, row: Table, place: str) -> _Locked:
        source = row.table("source")
        kind = source.values.get("type")
        url = source.values.get("url")
        if kind in ("directory", "file"):
            url = (self.file.parent / source.get("url", str)).resolve().as_posix()
        package = Package(
            row.get("name", str),
            row.get("version", str),
            source_type=kind,
            source_url=url,
            source_reference=source.values.get("reference"),
            source_resolved_reference=source.values.get("resolved_reference"),
            source_subdirectory=source.values.get("subdirectory"),
            develop=row.get("develop", bool, False),
        )
        index = None
        if url and not package.is_direct_origin():
            index = source_index(source.get("reference", str, ""), source.parsed("url", index_url))
        return _Locked(package, place, index, self._hashes(row))

    def _hashes(self, row: Table) -> tuple[str, ...]:
        """Return the sha256 of each of a package's files; or none, if any file lacks one."""
        digests = [file.get("hash", str, "") for file in self._files(row)]
        if not all(digest.startswith("sha256:") for digest in digests):
            return ()
        return tuple(digest.removeprefix("sha256:") for digest in digests)

    def _files(self, row: Table) -> list[Table]:
        """Return a package's files. Older locks list them apart, under ``[metadata.files]``."""
        by_name = self.table.table("metadata").table("files")
        if "files" in row.values:
            return list(row.rows("files"))
        name = row.get("name", str)
        if name not in by_name.values:
            name = canonicalize_name(name)
        return list(by_name.rows(name))


def _applies(row: Table, groups: set[str], environment: Mapping[str, Any]) -> bool:
    python = Version.parse(environment["python_full_version"])
    if "groups" not in row.values:
        return parse_marker_version_constraint(row.get("python-versions", str, "") or "*").allows(python)
    wanted = [group for group in row.each("groups", str) if canonicalize_name(group) in groups]
    return any(parse_marker(_marker_in(row, group)).validate(environment) for group in wanted)


def _marker_in(row: Table, group: str) -> str:
    """Return a package's marker, of which it may have one for each group."""
    markers = row.values.get("markers", "*")
    marker: str = markers if isinstance(markers, str) else markers.get(group, "*")
    return marker


def _narrowed(entries: list[_Locked], direct: Sequence[Dependency]) -> list[_Locked]:
    """Return the entries of one package that meet the project's own dependencies on it, if any do.

    Before format 2.1, only those dependencies tell the entries apart.
    """
    for dependency in direct:
        if dependency.name == entries[0].package.name:
            entries = [entry for entry in entries if _meets(entry.package, dependency)] or entries
    return entries


def _is_gone(package: Package) -> bool:
    """Return whether its path is missing. That is an error only if something requires the package."""
    return package.source_type in ("directory", "file") and not os.path.exists(package.source_url or "")


def _meets(package: Package, dependency: Dependency) -> bool:
    if dependency.is_direct_origin():
        return package.is_same_source_as(dependency)
    source = (package.source_reference or "pypi").lower()
    is_there = not dependency.source_name or dependency.source_name.lower() == source
    return is_there and not package.is_direct_origin() and dependency.constraint.allows(package.version)


def _line(entries: Sequence[_Locked]) -> Line:
    """Return the pin of one package. Where an old lock has several versions of it, each is allowed."""
    last = entries[-1]
    with reading(last.place, last.package.name):
        if last.package.is_direct_origin():
            text = direct_reference(last.package.to_dependency())
            return Line(text, last.place, editable=last.package.develop, hashes=last.hashes)
        versions = any_of(SpecifierSet(f"=={entry.package.version}") for entry in entries)
    return Line(last.package.name, last.place, versions=versions, hashes=_all_hashes(entries))


def _all_hashes(entries: Sequence[_Locked]) -> tuple[str, ...]:
    """Return the hashes of all the entries; or none, if any entry has none."""
    hashes = [entry.hashes for entry in entries]
    if not all(hashes):
        return ()
    return tuple(chain.from_iterable(hashes))


def _content_hash(pyproject: dict[str, Any]) -> str:
    """Return the hash that Poetry keeps of the tables that decide a lock. poetry-core does not have this part."""
    content: dict[str, Any] = {}
    standard_keys = ("requires-python", "dependencies", "optional-dependencies")
    if project := with_keys(pyproject.get("project", {}), standard_keys):
        content["project"] = project
    if groups := pyproject.get("dependency-groups"):
        content["dependency-groups"] = groups
    oldest_keys = ("dependencies", "source", "extras", "dev-dependencies")
    poetry = with_keys(pyproject.get("tool", {}).get("poetry", {}), (*oldest_keys, "group"))
    if content:
        content["tool"] = {"poetry": poetry}
    else:
        content = dict.fromkeys(oldest_keys) | poetry
    return hashlib.sha256(json.dumps(content, sort_keys=True, default=str).encode()).hexdigest()
