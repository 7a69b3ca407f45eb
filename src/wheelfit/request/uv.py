"""The settings for uv that only a ``pyproject.toml`` can hold: its workspace, and the sources of its packages."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from wheelfit.catalog.requirements import applies, parse_declared
from wheelfit.catalog.table import Table
from wheelfit.network.index_rules import IndexLocation
from wheelfit.network.urls import as_url
from wheelfit.request.project import may_mention
from wheelfit.request.pyproject import Sections
from wheelfit.request.source_urls import git_url, subdirectory_fragment
from wheelfit.text import did_you_mean
from wheelfit.util.files import parse_user_toml, read_user_file

LEFT_OUT_BY_EXPORT = "sys_platform == 'left out by wheelfit'"


@dataclass(frozen=True)
class UvSource:
    """One entry of ``[tool.uv.sources]``."""

    name: str
    origin: IndexLocation | str
    """An index, or a URL."""
    editable: bool
    file: Path


@dataclass(frozen=True)
class UvProject:
    document: Table
    file: Path

    @classmethod
    def of(cls, file: Path, values: dict[str, Any]) -> UvProject:
        return cls(Table(values, str(file)), file)

    @classmethod
    def at(cls, folder: Path) -> UvProject | None:
        file = folder / "pyproject.toml"
        if not os.path.isfile(file):
            return None
        return cls.of(file, parse_user_toml(read_user_file(file), file))

    @classmethod
    def with_settings_at(cls, folder: Path) -> UvProject | None:
        """Return a folder's project, if its file mentions uv. No other file is parsed."""
        return cls.at(folder) if mentions_uv(folder) else None

    @property
    def folder(self) -> Path:
        return self.file.parent

    @cached_property
    def table(self) -> Table:
        return self.document.table("tool").table("uv")

    @property
    def has_table(self) -> bool:
        return "uv" in self.document.table("tool").values

    @property
    def is_managed(self) -> bool:
        """Whether uv takes it for a project."""
        is_project = "project" in self.document.values or "workspace" in self.table.values
        return is_project and self.table.get("managed", bool, True)

    @cached_property
    def members(self) -> list[Path]:
        """The folders of the workspace of which this is the root."""
        members = [self.folder.resolve(), *sorted(self._matching("members") - self._matching("exclude"))]
        return [folder for folder in members if os.path.isfile(folder / "pyproject.toml")]

    def _matching(self, key: str) -> set[Path]:
        """Return the folders that the workspace's ``members`` or ``exclude`` match."""
        folders: set[Path] = set()
        for pattern in map(os.path.normpath, self.table.table("workspace").each(key, str, [])):
            if pattern != "." and not os.path.isabs(pattern):
                folders.update(path.resolve() for path in self.folder.glob(pattern))
        return folders

    @cached_property
    def root(self) -> UvProject:
        """The root of its workspace, which is the next project above it; or itself, if it is in none."""
        here = self.folder.resolve()
        above = nearest_project_folder(here.parents)
        if "workspace" in self.table.values or above is None:
            return self
        root = UvProject.with_settings_at(above)
        if root and here in root.members:
            return root
        return self

    def sources(
        self, sections: Sections, markers: Mapping[str, str], indexes: Mapping[str, IndexLocation]
    ) -> Iterator[UvSource]:
        """Yield, for each package, the first of its sources that applies. ``indexes`` are those that one may name."""
        sources = self.table.table("sources")
        for name, value in sources.values.items():
            rows = sources.rows(name) if isinstance(value, list) else [sources.table(name)]
            for row in rows:
                if _source_applies(row, sections, markers):
                    origin = self._origin(name, row, indexes)
                    editable = row.get("editable", bool, "workspace" in row.values)
                    yield UvSource(canonicalize_name(name), origin, editable, self.file)
                    break

    def _origin(self, name: str, row: Table, indexes: Mapping[str, IndexLocation]) -> IndexLocation | str:
        fragment = subdirectory_fragment(row)
        if row.get("index", str, ""):
            return _named_index(row, indexes)
        if _is_plain_git(row):
            return git_url(row) + fragment
        if "url" in row.values:
            return row.get("url", str) + fragment
        if _is_local_package(row):
            return as_url(row.get("path", str), self.folder)
        if row.values.get("workspace") is True:
            return self._member(name, row).as_uri()
        raise self.table.error(f"sources.{name}", "wheelfit does not support this kind of source.")

    def _member(self, name: str, row: Table) -> Path:
        """Return the folder of the workspace's member that has this name."""
        for folder in self.root.members:
            if _project_name(folder / "pyproject.toml") == canonicalize_name(name):
                return folder
        raise row.error("workspace", f"no member is named {name}.")


def mentions_uv(folder: Path) -> bool:
    """Return whether a folder has settings for uv, without parsing a file that may be none of our business."""
    return may_mention(folder / "pyproject.toml", rb"tool\W{1,80}uv\b")


def nearest_project_folder(folders: Iterable[Path]) -> Path | None:
    """Return the first of these folders that has a ``pyproject.toml``."""
    return next((folder for folder in folders if os.path.isfile(folder / "pyproject.toml")), None)


def _source_applies(row: Table, sections: Sections, markers: Mapping[str, str]) -> bool:
    """Return whether a source's ``extra``, ``group`` and ``marker`` all hold."""
    text = f"any; {row.get('marker', str)}" if "marker" in row.values else "any"
    marker = parse_declared(text)
    if marker is None:
        raise row.error("marker", "it is not a valid marker.")
    if not (_is_asked_for(row, "extra", sections.extras) and _is_asked_for(row, "group", sections.groups)):
        return False
    return any(applies(marker, markers, extra) for extra in ("", *sections.extras))


def _is_asked_for(row: Table, key: str, asked: Iterable[str]) -> bool:
    """Return whether a source is limited to no extra or group, or to one that is asked for."""
    return key not in row.values or canonicalize_name(row.get(key, str)) in map(canonicalize_name, asked)


def _named_index(row: Table, indexes: Mapping[str, IndexLocation]) -> IndexLocation:
    name = row.get("index", str)
    if name not in indexes:
        raise row.error("index", f"there is no index {name}.{did_you_mean(name, indexes)}")
    return indexes[name]


def _is_plain_git(row: Table) -> bool:
    return "git" in row.values and not (row.values.get("lfs") or "path" in row.values)


def _is_local_package(row: Table) -> bool:
    return "path" in row.values and "git" not in row.values and row.get("package", bool, True)


def _project_name(file: Path) -> str:
    document = Table(parse_user_toml(read_user_file(file), file), str(file))
    return canonicalize_name(document.table("project").get("name", str, ""))
