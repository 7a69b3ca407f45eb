"""``poetry.lock``: the version, source and files of each package."""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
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
from wheelfit.network.index_rules import Place
from wheelfit.request.lines import Line, Lines, index_url
from wheelfit.request.poetry import direct_reference, reading
from wheelfit.request.poetry_sources import place_of
from wheelfit.util.files import parse_user_toml, read_user_file


@dataclass(frozen=True)
class _Locked:
    package: Package
    place: str
    index: Place | None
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
        version = table.table("metadata").get("lock-version", str, "1.0")
        if not re.match(r"[12]\.", version):
            raise table.table("metadata").error(
                "lock-version", f"wheelfit reads versions 1 and 2, and this is {version}."
            )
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
        for dependency in direct:  # before format 2.1, only these tell the entries of one package apart
            entries = by_name.get(dependency.name, [])
            by_name[dependency.name] = [entry for entry in entries if _meets(entry.package, dependency)] or entries
        found = Lines()
        for name, entries in by_name.items():
            if entries:
                found.lines.append(_line(entries))
                if index := entries[-1].index:
                    found.indexes[name] = index
        return found

    def _packages(self, groups: set[str], environment: Mapping[str, Any]) -> Iterator[_Locked]:
        numbers = (n for n, line in enumerate(self.text.split("\n"), 1) if line.strip() == "[[package]]")
        for row in self.table.rows("package"):
            place = f"{self.file}:{next(numbers, 1)}"
            with reading(place, row.get("name", str)):
                locked = self._locked(row, place) if _applies(row, groups, environment) else None
            if locked and not _is_gone(locked.package):
                yield locked

    def _locked(self, row: Table, place: str) -> _Locked:
        source, name = row.table("source"), row.get("name", str)
        kind, url = source.values.get("type"), source.values.get("url")
        if kind in ("directory", "file"):
            url = (self.file.parent / source.get("url", str)).resolve().as_posix()
        package = Package(
            name,
            row.get("version", str),
            source_type=kind,
            source_url=url,
            source_reference=source.values.get("reference"),
            source_resolved_reference=source.values.get("resolved_reference"),
            source_subdirectory=source.values.get("subdirectory"),
            develop=row.get("develop", bool, False),
        )
        is_an_index = url and not package.is_direct_origin()
        index = place_of(source.get("reference", str, ""), source.parsed("url", index_url)) if is_an_index else None
        return _Locked(package, place, index, self._hashes(row))

    def _hashes(self, row: Table) -> tuple[str, ...]:
        """Return its files' digests."""
        older, name = self.table.table("metadata").table("files"), row.get("name", str)
        key = name if name in older.values else canonicalize_name(name)
        files = list(row.rows("files") if "files" in row.values else older.rows(key))
        digests = [file.get("hash", str, "") for file in files]
        if not all(digest.startswith("sha256:") for digest in digests):
            return ()
        return tuple(digest.removeprefix("sha256:") for digest in digests)


def _applies(row: Table, groups: set[str], environment: Mapping[str, Any]) -> bool:
    python = Version.parse(environment["python_full_version"])
    if "groups" not in row.values:
        return parse_marker_version_constraint(row.get("python-versions", str, "") or "*").allows(python)
    markers = row.values.get("markers", "*")
    return any(
        parse_marker(markers if isinstance(markers, str) else markers.get(group, "*")).validate(environment)
        for group in row.each("groups", str)
        if canonicalize_name(group) in groups
    )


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
    hashes = [digest for entry in entries for digest in entry.hashes] if all(entry.hashes for entry in entries) else []
    return Line(last.package.name, last.place, versions=versions, hashes=tuple(hashes))


def _content_hash(pyproject: dict[str, Any]) -> str:
    """Return the hash that Poetry keeps of the tables that decide a lock. poetry-core does not have this part."""
    project, poetry = pyproject.get("project", {}), pyproject.get("tool", {}).get("poetry", {})
    standard = {
        "project": {
            k: project[k] for k in ("requires-python", "dependencies", "optional-dependencies") if k in project
        },
        "dependency-groups": pyproject.get("dependency-groups"),
    }
    content = {key: value for key, value in standard.items() if value}
    oldest = ("dependencies", "source", "extras", "dev-dependencies")
    own = {key: poetry[key] for key in (*oldest, "group") if key in poetry}
    content = {**content, "tool": {"poetry": own}} if content else dict.fromkeys(oldest) | own
    return hashlib.sha256(json.dumps(content, sort_keys=True, default=str).encode()).hexdigest()
