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
_OF_THIS_MACHINE = ("mirror", "trusted-host", "build", *_PATHS)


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
        shared, targets = _options(table), {}
        for name, row in table.named("targets"):
            if not re.fullmatch(r"[\w-]+", name, re.ASCII):
                raise table.error(
                    f"targets.{name}", "a target's name goes into a file's, so it takes letters, digits, - and _."
                )
            own = _options(row) | {
                key: row.get(key, str) for key in _OF_A_TARGET if key in row.values or key == "python-version"
            }
            own |= {"gpu": _strings(row, "gpu")} | (
                {"cxx11-abi": row.get("cxx11-abi", bool)} if "cxx11-abi" in row.values else {}
            )
            row.finish(also=_OF_A_TARGET)
            merged = {k: (*shared.get(k, ()), *v) if isinstance(v, tuple) else v for k, v in own.items()}
            targets[name] = cls(folder, shared | merged, target=name)
        table.finish()
        return cls(folder, shared, targets)

    @property
    def build(self) -> bool:
        return bool(self.values.get("build"))

    @property
    def backend(self) -> str | None:
        return self.values.get("torch-backend")

    def lock_path(self, target: str) -> Path:
        return self.folder / f"pylock.{target}.toml"

    def options(self, given: Options, locking: bool = False) -> Options:
        """Lay a command's options over these. Extras, groups, overrides and targets count only when ``locking``."""
        known = _FLAGS | _TEXTS | _LISTS
        known |= _OF_LOCKS | _OF_A_TARGET | {"gpu": "gpus", "cxx11-abi": "cxx11_abi"} if locking else {}
        changes: dict[str, Any] = {}
        for key in known.keys() & self.values.keys():
            value, own = self.values[key], getattr(given, known[key])
            if isinstance(value, tuple):
                changes[known[key]] = tuple(dict.fromkeys([*own, *(self._located(key, item) for item in value)]))
            elif not (own or (key == "mirror" and os.environ.get("WHEELFIT_MIRROR"))):
                changes[known[key]] = self._located(key, value)
        return replace(given, **changes)

    def stated(self) -> list[str]:
        """List what it states that decides a lock's content, apart from the indexes."""
        items = ((k, item) for k, v in self.values.items() for item in (v if isinstance(v, tuple) else [v]))
        return [without_secrets(f"{key}={item}") for key, item in items if key not in _OF_THIS_MACHINE]

    def _located(self, key: str, value: Any) -> Any:
        return str(self.folder / os.path.expanduser(value)) if key in _PATHS and not is_url(value) else value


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
    values |= {key: table.get(key, str, "") for key in (*_TEXTS, "torch-backend")}
    values |= {key: _strings(table, key) for key in (*_LISTS, *_OF_LOCKS)}
    return {key: value for key, value in values.items() if key in table.values}


def _strings(table: Table, key: str) -> tuple[str, ...]:
    return (table.get(key, str),) if isinstance(table.values.get(key), str) else table.each(key, str, [])
