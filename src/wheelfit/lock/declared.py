"""What the ``pyproject.toml`` that a lock is made from declares: its extras and groups, and whether it is a package."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name

from wheelfit.catalog.sections import Section, sections_named
from wheelfit.catalog.table import Table
from wheelfit.lock.model import Lock
from wheelfit.options import PathLike
from wheelfit.request.manifest import is_poetrys
from wheelfit.request.pixi import has_pixi
from wheelfit.util.files import parse_user_toml, read_user_file

EXPORTED_GROUP = "wheelfit"
"""The group that ``export uv`` writes. It repeats a lock, and is no input of one."""


@dataclass(frozen=True)
class DeclaredProject:
    file: Path
    root: Table

    @classmethod
    def among(cls, files: Iterable[PathLike], edited: Mapping[Path, str] | None = None) -> DeclaredProject | None:
        """Return the project of some input files. None unless exactly one of them is a ``pyproject.toml``."""
        found = [Path(file) for file in files if Path(file).name == "pyproject.toml" and os.path.isfile(file)]
        if len(found) != 1:
            return None
        file = found[0]
        texts = {path.resolve(): text for path, text in (edited or {}).items()}
        text = texts.get(file.resolve()) or read_user_file(file)
        return cls(file, Table(parse_user_toml(text, file), str(file)))

    @classmethod
    def of(cls, lock: Lock) -> DeclaredProject | None:
        """Return the project that a lock was made from, if that is still there."""
        return cls.among(lock.path.parent / name for name in lock.inputs.files)

    @property
    def folder(self) -> Path:
        return self.file.absolute().parent.resolve()

    @property
    def name(self) -> str:
        """Its package's name. Empty if only the build backend knows it."""
        name = self.root.table("project").get("name", str, "") or self._tool("poetry").get("name", str, "")
        return canonicalize_name(name)

    @property
    def is_package(self) -> bool:
        """Whether it is meant to be installed. As in uv, that is so if it has a build system and does not object."""
        has_a_build_system = "build-system" in self.root.values
        wanted = self._tool("uv").get("package", bool, has_a_build_system)
        return wanted and self._tool("poetry").get("package-mode", bool, True)

    @property
    def sections(self) -> frozenset[Section]:
        """The extras and groups in the standard tables, and uv's older list for ``dev``."""
        groups = list(self.root.table("dependency-groups").values)
        if self._tool("uv").values.get("dev-dependencies"):
            groups.append("dev")
        return sections_named(self.root.table("project").table("optional-dependencies").values, groups)

    @property
    def lockable_unasked(self) -> frozenset[Section]:
        """The sections that a lock may hold although nobody named them: those that only add packages."""
        values = self.root.values
        if "project" not in values or has_pixi(self.file, values) or is_poetrys(self.file, values):
            return frozenset()
        exclusive = set(self._exclusive_sections())
        valid = frozenset(section for section in self.sections if section.has_a_valid_name)
        return valid - exclusive - {Section("group", EXPORTED_GROUP)}

    @property
    def default_groups(self) -> frozenset[Section]:
        """The groups that ``uv sync`` would install."""
        uv = self._tool("uv")
        if uv.values.get("default-groups") == "all":
            return frozenset(section for section in self.sections if section.kind == "group")
        return sections_named(groups=uv.each("default-groups", str, ["dev"]))

    def _exclusive_sections(self) -> Iterator[Section]:
        """Yield the sections that uv is told conflict with others, or that have a source of their own."""
        uv = self._tool("uv")
        for rows in (*uv.get("conflicts", list, []), *uv.table("sources").values.values()):
            for row in rows if isinstance(rows, list) else [rows]:
                if isinstance(row, dict):
                    table = Table(row, self.root.file, "tool.uv.")
                    yield from sections_named([table.get("extra", str, "")], [table.get("group", str, "")])

    def _tool(self, name: str) -> Table:
        return self.root.table("tool").table(name)
