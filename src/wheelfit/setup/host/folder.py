"""A copy of a host on this machine: where it is, its environment, and its plug-ins."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

from packaging.utils import canonicalize_name

from wheelfit.catalog.hosts import Host
from wheelfit.findings import WheelfitError
from wheelfit.options import PathLike
from wheelfit.survey.metadata import stated_project
from wheelfit.target.locate import python_in
from wheelfit.util.files import read_user_file

_DEEPEST_PLUGIN = 2  # a disabled one may lie in a folder of those


@dataclass(frozen=True)
class Plugin:
    path: Path
    """Its folder, or its only file."""
    entry: Path
    startup: Path | None = None
    requirements: Path | None = None

    @property
    def name(self) -> str:
        return self.path.name

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class HostFolder:
    host: Host
    root: Path

    @classmethod
    def around(cls, folder: Path, hosts: Sequence[Host]) -> HostFolder | None:
        """Return the host whose folder this is; or else the one whose portable folder or plug-in it is."""
        for host in hosts:
            for root in _possible_roots(folder, host):
                if all(os.path.exists(root / mark) for mark in host.marks):
                    return cls(host, root)
        return None

    @cached_property
    def environments(self) -> list[Path]:
        """Those that it has, the one that it most likely runs in first."""
        beside = [_above(self.root, 1) / name for name in self.host.portable]
        within = [self.root / name for name in self.host.environments]
        return [folder for folder in (*beside, *within) if python_in(folder)]

    @cached_property
    def plugins(self) -> list[Plugin]:
        """Those that the host would import."""
        paths = _entries(self.root / self.host.plugins.folder)
        enabled = [path for path in paths if not self._is_disabled(path)]
        return [plugin for plugin in map(self._plugin, enabled) if plugin]

    def plugin_named(self, name: PathLike) -> Plugin | None:
        """Return the plug-in that has this name, or this path from here or from the host's folder."""
        paths = {os.path.abspath(folder / name) for folder in (Path(), self.root, self.root / self.host.plugins.folder)}
        return next((plugin for plugin in self.plugins if os.path.abspath(plugin.path) in paths), None)

    def mentions(self, package: str) -> bool:
        """Return whether a requirements file of the host's or of a plug-in's has this name among its words."""
        files = [self.root / self.host.requirements, *(plugin.requirements for plugin in self.plugins)]
        text = "\n".join(read_user_file(file) for file in files if file and file.is_file())
        return canonicalize_name(package) in map(canonicalize_name, re.findall(r"[A-Za-z][\w.-]*", text))

    def is_disabled_plugin(self, folder: Path) -> bool:
        path = Path(os.path.abspath(folder))
        plugins = Path(os.path.abspath(self.root / self.host.plugins.folder))
        within = [each for each in (path, *path.parents) if plugins in each.parents]
        return any(map(self._is_disabled, within))

    def _is_disabled(self, path: Path) -> bool:
        return any(fnmatchcase(path.name, pattern) for pattern in self.host.plugins.disabled)

    def _plugin(self, path: Path) -> Plugin | None:
        rules = self.host.plugins
        if os.path.isfile(path):
            return Plugin(path, path) if rules.single_files and path.suffix == ".py" else None
        if not os.path.isfile(path / rules.entry):
            return None
        startup = path / rules.startup if rules.startup and os.path.isfile(path / rules.startup) else None
        files = (path / name for name in rules.requirements)
        return Plugin(path, path / rules.entry, startup, next(filter(_states_requirements, files), None))


def _states_requirements(file: Path) -> bool:
    """Return whether a file is there, is not empty, and can be read without running a build backend."""
    if not os.path.isfile(file):
        return False
    try:
        if file.suffix == ".toml":
            return bool(stated_project(file).get("dependencies"))
        return bool(read_user_file(file).strip())
    except WheelfitError:  # it is met again when the file is read, and then put down to its plug-in
        return True


def _possible_roots(folder: Path, host: Host) -> Iterator[Path]:
    yield folder
    if any(python_in(folder / name) for name in host.portable):
        yield from _entries(folder)
    plugins = Path(host.plugins.folder).parts
    parts = Path(os.path.abspath(folder)).parts
    for depth in range(_DEEPEST_PLUGIN + 1):
        if parts[: len(parts) - depth][-len(plugins) :] == plugins:
            yield _above(folder, depth + len(plugins))


def _above(folder: Path, levels: int) -> Path:
    """Return a folder's ancestor without following links, as a plug-in's folder is often one."""
    return Path(os.path.normpath(folder.joinpath(*[os.pardir] * levels)))


def _entries(folder: Path) -> list[Path]:
    return sorted(folder.iterdir()) if os.path.isdir(folder) else []
