"""``[tool.wheelfit]``: the options that a project's team would repeat, and the targets that it locks for."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from wheelfit.catalog.table import Table
from wheelfit.network.urls import is_url, without_secrets
from wheelfit.options import Options
from wheelfit.util.dates import cutoff, in_utc
from wheelfit.util.files import parse_user_toml, read_user_file

# Each key is the option of that name. They are grouped by their type, and map to the fields of ``Options``.
_FLAGS = {key: key.replace("-", "_") for key in ("pre", "community", "patch", "no-index", "no-build-isolation")}
_TEXTS = {key: key.replace("-", "_") for key in ("index-url", "mirror", "exclude-newer", "as-of")}
_LISTS = {"extra-index-url": "extra_index_urls", "find-links": "find_links", "trusted-host": "trusted_hosts"}
_LISTS |= {"only-binary": "only_binary", "indexes": "indexes", "allow-source": "allow_sources"}
_OF_LOCKS = {"extra": "extras", "group": "groups", "override": "overrides"}
_OF_A_TARGET = {
    key: key.replace("-", "_") for key in ("python-version", "platform", "glibc", "torch", "cuda", "driver")
}
_PATHS = ("index-url", "extra-index-url", "find-links", "mirror", "indexes")
_OF_THIS_MACHINE = ("mirror", "trusted-host", "build", "test", *_PATHS)


@dataclass(frozen=True)
class Project:
    """What the table states, or one target's table laid over it. With no table, it is empty."""

    folder: Path = Path()
    values: Mapping[str, Any] = field(default_factory=dict)
    targets: Mapping[str, Project] = field(default_factory=dict)
    target: str | None = None
    """The name of the target that it stands for."""

    @classmethod
    def at(cls, folder: Path = Path()) -> Project:
        """Read the table of the ``pyproject.toml`` in a folder. A file that does not mention wheelfit is not parsed."""
        file = folder / "pyproject.toml"
        if not may_mention(file, rb"wheelfit"):
            return cls(folder)
        root = Table(parse_user_toml(read_user_file(file), file), str(file))
        return cls._read(root.table("tool").table("wheelfit"), folder)

    @classmethod
    def _read(cls, table: Table, folder: Path) -> Project:
        shared = _options(table)
        targets = {}
        for name, row in table.named("targets"):
            if not re.fullmatch(r"[\w-]+", name, re.ASCII):
                problem = "a target's name goes into a file's, so it takes letters, digits, - and _."
                raise table.error(f"targets.{name}", problem)
            targets[name] = cls(folder, _laid_over(shared, _target_options(row)), target=name)
        table.finish()
        return cls(folder, shared, targets)

    def in_folder(self, folder: Path) -> Project:
        """Return the project of a folder. That is this one, and is not read again, if it is the same folder."""
        if folder.resolve() == self.folder.resolve():
            return self
        return Project.at(folder)

    @property
    def build(self) -> bool:
        return bool(self.values.get("build"))

    @property
    def backend(self) -> str | None:
        return self.values.get("torch-backend")

    def lock_path(self, target: str) -> Path:
        return self.folder / f"pylock.{target}.toml"

    @property
    def locks(self) -> dict[Path, Project]:
        """Each target's lock file, with that target's table."""
        return {self.lock_path(name): target for name, target in self.targets.items()}

    def for_lock(self, path: Path) -> Project:
        """Return the table of the target whose lock is at ``path``, or else the project's own."""
        for other, target in self.locks.items():
            if other.resolve() == path.resolve():
                return target
        return self

    def options(self, given: Options, locking: bool = False) -> Options:
        """Lay a command's options over these. Extras, groups, overrides and targets count only when ``locking``."""
        known = _FLAGS | _TEXTS | _LISTS
        if locking:
            known |= _OF_LOCKS | _OF_A_TARGET | {"gpu": "gpus", "cxx11-abi": "cxx11_abi"}
        changes: dict[str, Any] = {}
        for key in known.keys() & self.values.keys():
            value = self.values[key]
            own = getattr(given, known[key])
            if isinstance(value, tuple):
                changes[known[key]] = tuple(dict.fromkeys([*own, *(self._located(key, item) for item in value)]))
            elif not (own or (key == "mirror" and os.environ.get("WHEELFIT_MIRROR"))):
                changes[known[key]] = self._located(key, value)
        return replace(given, **changes)

    def stated(self) -> list[str]:
        """Return what it states that decides a lock's content, apart from the indexes, each as ``KEY=VALUE``."""
        stated = []
        for key, value in self.values.items():
            if key not in _OF_THIS_MACHINE:
                items = value if isinstance(value, tuple) else [value]
                stated += [without_secrets(f"{key}={item}") for item in items]
        return stated

    def _located(self, key: str, value: Any) -> Any:
        if key in _PATHS and not is_url(value):
            return str(self.folder / os.path.expanduser(value))
        return value


def may_mention(file: Path, pattern: bytes) -> bool:
    """Return whether a file has to be parsed for something. One that cannot be read has to, so that it is reported."""
    if not os.path.isfile(file):
        return False
    try:
        data = file.read_bytes()
    except OSError:
        return True
    return re.search(pattern, data.replace(b"\0", b"")) is not None  # UTF-16 has NULs


def _options(table: Table) -> dict[str, Any]:
    for key in {"exclude-newer", "as-of"} & table.values.keys():  # TOML has dates of its own
        table.values[key] = in_utc(table.values[key])
        cutoff(table.values[key], f"{table.file}: {key}")
    values: dict[str, Any] = {key: table.get(key, bool, False) for key in (*_FLAGS, "build")}
    values |= {key: table.get(key, str, "") for key in (*_TEXTS, "torch-backend", "test")}
    values |= {key: _strings(table, key) for key in (*_LISTS, *_OF_LOCKS)}
    return {key: value for key, value in values.items() if key in table.values}


def _target_options(row: Table) -> dict[str, Any]:
    values = _options(row)
    for key in _OF_A_TARGET:
        if key in row.values or key == "python-version":
            values[key] = row.get(key, str)
    values["gpu"] = _strings(row, "gpu")
    if "cxx11-abi" in row.values:
        values["cxx11-abi"] = row.get("cxx11-abi", bool)
    row.finish(also=_OF_A_TARGET)
    return values


def _laid_over(shared: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    """Return a target's values over the project's. Lists are joined."""
    merged = {**shared, **own}
    for key, value in own.items():
        if isinstance(value, tuple):
            merged[key] = (*shared.get(key, ()), *value)
    return merged


def _strings(table: Table, key: str) -> tuple[str, ...]:
    """Return a key's list of strings, which may be written as a single one."""
    if isinstance(table.values.get(key), str):
        return (table.get(key, str),)
    return table.each(key, str, [])
