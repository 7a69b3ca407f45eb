"""Finding uv's configuration: its variables, and the files that it would read."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

from wheelfit.catalog.table import Table
from wheelfit.findings import WheelfitError, bad_input
from wheelfit.network import variables
from wheelfit.request.uv import UvProject, mentions_uv, nearest_project_folder
from wheelfit.util.files import parse_user_toml, read_user_file

_TEXTS = ("index-strategy", "exclude-newer", "prerelease", "resolution", "keyring-provider", "torch-backend")
_FLAGS = ("no-build", "no-binary", "no-build-isolation", "require-hashes", "no-sources", "compile-bytecode")
_LISTS = (
    *("no-build-package", "no-binary-package", "no-sources-package"),
    *("constraint", "override", "exclude", "build-constraint"),
)


@dataclass(frozen=True)
class UvFile:
    """A ``uv.toml``, a ``[tool.uv]`` table, or one variable."""

    table: Table
    path: Path | None = None
    """None for a variable."""
    is_projects: bool = False
    """Whether all who work on the project have it. Otherwise it is this machine's."""
    prefix: str = ""
    """What stands before its keys in that file."""

    @property
    def folder(self) -> Path:
        return self.path.parent if self.path else Path()

    @property
    def pip(self) -> UvFile:
        return replace(self, table=self.table.table("pip"))

    def only(self, keys: Iterable[str]) -> UvFile:
        """Return the file with just these settings, at its top and in its ``pip`` table."""
        wanted = set(keys)
        values = {key: value for key, value in self.table.values.items() if key in wanted}
        values["pip"] = {key: value for key, value in self.pip.table.values.items() if key in wanted}
        return replace(self, table=Table(values, self.table.file, self.prefix))

    def place_of(self, key: str) -> str:
        """Return where a setting is, for a message."""
        if self.path:
            return f"{key} in {self.table.file}"
        return self.table.file

    @property
    def names(self) -> list[str]:
        """The names of its settings."""
        return [key for key in (*self.table.values, *self.pip.table.values) if key != "pip"]


def from_variables() -> list[UvFile]:
    """Return each of uv's variables that is set, as the setting that it stands for."""
    found: dict[str, dict[str, Any]] = {
        "UV_DEFAULT_INDEX": {"index": [_index(entry) | {"default": True} for entry in _urls("UV_DEFAULT_INDEX")]},
        "UV_INDEX": {"index": [_index(entry) for entry in _urls("UV_INDEX")]},
        "UV_EXTRA_INDEX_URL": {"extra-index-url": _urls("UV_EXTRA_INDEX_URL")},
        "UV_INDEX_URL": {"index-url": next(iter(_urls("UV_INDEX_URL")), "")},
        "UV_FIND_LINKS": {"find-links": _urls("UV_FIND_LINKS", r"[^\s,]+")},
        "UV_INSECURE_HOST": {"allow-insecure-host": os.environ.get("UV_INSECURE_HOST", "").split()},
    }
    for key in (*_TEXTS, *_FLAGS, *_LISTS):
        name = f"UV_{key.upper().replace('-', '_')}"
        found[name] = {key: _value_of(name, key)}
    return [UvFile(Table(values, name)) for name, values in found.items() if any(values.values())]


def _value_of(variable: str, key: str) -> bool | list[str] | str:
    """Return a variable's value, with the type of the setting that it stands for."""
    if key in _FLAGS:
        return is_set(variable)
    text = os.environ.get(variable, "").strip()
    return text.split() if key in _LISTS else text


def is_set(name: str) -> bool:
    """Return the value of one of uv's variables that are true or false."""
    value = os.environ.get(name, "").lower()
    if value not in ("", "0", "n", "no", "f", "false", "off", "1", "y", "yes", "t", "true", "on"):
        raise bad_input(f"{name} is {value!r}, which is neither true nor false.")
    return value in ("1", "y", "yes", "t", "true", "on")


def _urls(name: str, pattern: str = r"\S+") -> list[str]:
    return re.findall(pattern, variables.hide_secrets(name, os.environ.get(name, "")))


def _index(entry: str) -> dict[str, Any]:
    if named := re.fullmatch(r"([\w.-]+)=(.+)", entry):
        return {"name": named[1], "url": named[2]}
    return {"url": entry}


def searches_for_files() -> bool:
    return not (os.environ.get("UV_CONFIG_FILE") or is_set("UV_NO_CONFIG"))


def of_machine() -> list[UvFile]:
    """Return the file that UV_CONFIG_FILE names; or else the user's and the system's."""
    if named := os.environ.get("UV_CONFIG_FILE"):
        return [_uv_toml(Path(named).absolute(), "UV_CONFIG_FILE")]
    if not searches_for_files():
        return []
    paths = [_user_path()]
    if not is_set("UV_NO_SYSTEM_CONFIG"):
        paths += islice(filter(os.path.isfile, _system_paths()), 1)
    return [_uv_toml(path) for path in paths if os.path.exists(path)]


def _user_path() -> Path:
    home = Path(os.path.expanduser("~"))
    if sys.platform == "win32":
        return Path(os.environ.get("APPDATA") or home / "AppData/Roaming", "uv", "uv.toml")
    folder = Path(os.environ.get("XDG_CONFIG_HOME", ""))
    if not folder.is_absolute():
        folder = home / ".config"
    return folder / "uv" / "uv.toml"


def _system_paths() -> list[Path]:
    if sys.platform == "win32":
        return [Path(f"{os.environ.get('SYSTEMDRIVE', 'C:')}/ProgramData/uv/uv.toml")]
    folders = (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")
    return [Path(folder, "uv", "uv.toml") for folder in (*filter(None, folders), "/etc")]


def of_folder(folder: Path) -> tuple[UvFile | None, list[UvFile]]:
    """Return the file that uv reads for a folder, and those there that it ignores.

    It takes the first from the workspace's root upwards, and in one folder a ``uv.toml`` before ``[tool.uv]``.
    """
    folder = folder.resolve()
    chain = [folder, *folder.parents]
    if not searches_for_files() or not any(map(_has_settings, chain)):
        return None, []
    root = chain.index(_workspace_root(chain))
    ignored: list[UvFile] = []
    for below in chain[:root]:
        ignored += _files_in(below)
    if files := _nearest_files(chain[root:]):
        return files[0], ignored + files[1:]
    return None, ignored


def _has_settings(folder: Path) -> bool:
    return os.path.isfile(folder / "uv.toml") or mentions_uv(folder)


def _nearest_files(chain: list[Path]) -> list[UvFile]:
    """Return the files of the first folder that has any. One above the git checkout is this machine's."""
    checkout = next((folder for folder in chain if os.path.exists(folder / ".git")), chain[0])
    for folder in chain:
        if files := list(_files_in(folder)):
            return [replace(file, is_projects=folder.is_relative_to(checkout)) for file in files]
    return []


def _workspace_root(chain: list[Path]) -> Path:
    """Return the root of the workspace that ``chain[0]`` is in, or else that folder itself."""
    nearest = nearest_project_folder(chain)
    if nearest is None:
        return chain[0]
    try:
        project = UvProject.at(nearest)
    except WheelfitError:
        if mentions_uv(nearest):
            raise
        return chain[0]  # as in uv. The file has no settings that could be lost.
    if project and project.is_managed:
        return project.root.folder
    return chain[0]


def _files_in(folder: Path) -> Iterator[UvFile]:
    if os.path.isfile(folder / "uv.toml"):
        yield replace(_uv_toml(folder / "uv.toml"), is_projects=True)
    project = UvProject.with_settings_at(folder)
    if project and project.has_table:
        yield of_project(project)


def of_project(project: UvProject) -> UvFile:
    return UvFile(project.table, project.folder.resolve() / project.file.name, is_projects=True, prefix="tool.uv.")


def _uv_toml(path: Path, named_at: str = "") -> UvFile:
    return UvFile(Table(parse_user_toml(read_user_file(path, named_at), path), str(path)), path)
