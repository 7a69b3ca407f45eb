"""What only a ``pyproject.toml`` can tell uv: its workspace, and the sources of its packages."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from wheelfit.catalog.requirements import applies, parse_declared
from wheelfit.catalog.table import Table
from wheelfit.network.index_rules import Place
from wheelfit.network.urls import as_url
from wheelfit.request.project import may_mention
from wheelfit.request.pyproject import Sections
from wheelfit.text import did_you_mean
from wheelfit.util.files import parse_user_toml, read_user_file

LEFT_OUT_BY_EXPORT = "sys_platform == 'left out by wheelfit'"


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
        return cls.of(file, parse_user_toml(read_user_file(file), file)) if os.path.isfile(file) else None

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
        patterns = [os.path.normpath(text) for text in self.table.table("workspace").each(key, str, [])]
        relative = [pattern for pattern in patterns if pattern != "." and not os.path.isabs(pattern)]
        return {path.resolve() for pattern in relative for path in self.folder.glob(pattern)}

    @cached_property
    def root(self) -> UvProject:
        """The root of its workspace, which is the next project above it; or itself, if it is in none."""
        here = self.folder.resolve()
        above = next((folder for folder in here.parents if os.path.isfile(folder / "pyproject.toml")), None)
        if "workspace" in self.table.values or above is None or not mentions_uv(above):
            return self
        root = UvProject.at(above)
        return root if root and here in root.members else self

    def sources(
        self, sections: Sections, markers: Mapping[str, str], indexes: Mapping[str, Place]
    ) -> Iterator[tuple[str, Place | str, bool]]:
        """Yield each package that has a source here: one of the ``indexes`` or its URL, and whether it is editable."""
        sources = self.table.table("sources")
        for name, value in sources.values.items():
            for row in sources.rows(name) if isinstance(value, list) else [sources.table(name)]:
                marker = parse_declared(f"any; {row.get('marker', str)}" if "marker" in row.values else "any")
                if marker is None:
                    raise row.error("marker", "it is not a valid marker.")
                wanted = {"extra": sections.extras, "group": sections.groups}
                chosen = all(
                    canonicalize_name(row.get(k, str)) in map(canonicalize_name, wanted[k])
                    for k in wanted
                    if k in row.values
                )
                if chosen and (applies(marker, markers) or any(applies(marker, markers, e) for e in sections.extras)):
                    yield (
                        canonicalize_name(name),
                        self._source(name, row, indexes),
                        row.get("editable", bool, "workspace" in row.values),
                    )
                    break

    def _source(self, name: str, row: Table, indexes: Mapping[str, Place]) -> Place | str:
        inner = f"#subdirectory={row.get('subdirectory', str)}" if "subdirectory" in row.values else ""
        if wanted := row.get("index", str, ""):
            if wanted not in indexes:
                raise row.error("index", f"there is no index {wanted}.{did_you_mean(wanted, indexes)}")
            return indexes[wanted]
        if "git" in row.values and not (row.values.get("lfs") or "path" in row.values):
            revision = next((f"@{row.get(key, str)}" for key in ("rev", "tag", "branch") if key in row.values), "")
            return f"git+{row.get('git', str).removeprefix('git+')}{revision}{inner}"
        if "url" in row.values:
            return row.get("url", str) + inner
        if "path" in row.values and "git" not in row.values and row.get("package", bool, True):
            return as_url(row.get("path", str), self.folder)
        if row.values.get("workspace") is True:
            for folder in self.root.members:
                if _project_name(folder / "pyproject.toml") == canonicalize_name(name):
                    return folder.as_uri()
            raise row.error("workspace", f"no member is named {name}.")
        raise self.table.error(f"sources.{name}", "wheelfit does not support this kind of source.")


def mentions_uv(folder: Path) -> bool:
    """Return whether a folder has settings for uv, without parsing a file that may be none of our business."""
    return may_mention(folder / "pyproject.toml", rb"tool\W{1,80}uv\b")


def _project_name(file: Path) -> str:
    return canonicalize_name(
        Table(parse_user_toml(read_user_file(file), file), str(file)).table("project").get("name", str, "")
    )
