"""pixi's tables, in a ``pixi.toml`` or under ``[tool.pixi]``."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from wheelfit.catalog.table import Table
from wheelfit.findings import Cause, bad_input, warning
from wheelfit.network.index_rules import IndexLocation
from wheelfit.network.pip_config import PipSettings
from wheelfit.network.urls import as_url
from wheelfit.request.conda import SYSTEMS, add_spec, warn_of_channel
from wheelfit.request.lines import Line, Lines, index_url
from wheelfit.request.source_urls import git_url, subdirectory_fragment
from wheelfit.request.toml_places import TomlPlaces
from wheelfit.request.uv_config import UvConfig
from wheelfit.request.uv_files import UvFile
from wheelfit.text import did_you_mean, listed

_CONDA_TABLES = ("build-dependencies", "host-dependencies", "dependencies")
_OF_A_TARGET = (*_CONDA_TABLES, "constraints", "pypi-dependencies", "dev", "activation", "tasks")
_OF_A_SOLVE = ("platforms", "channels", "channel-priority", "solve-strategy", "system-requirements")
_OF_A_FEATURE = (*_OF_A_TARGET, *_OF_A_SOLVE, "target", "pypi-options")
_OF_A_FILE = ("build-number", "file-name", "subdir", "license", "md5", "sha256")
_SELECTOR = re.compile(r"unix|linux|osx|win|(linux|osx|win|emscripten|wasi|zos|freebsd)-[\w.-]+|.*\*.*")
_UV_KEYS = {"index-url": "index-url", "index-strategy": "index-strategy", "prerelease-mode": "prerelease"}
_MACHINES = {"x86_64": "64", "amd64": "64"}


@dataclass(frozen=True)
class _Part:
    """A feature or one of its targets, with its dotted name."""

    table: Table
    path: str

    def inner(self, *keys: str) -> _Part:
        table = self.table
        for key in keys:
            table = table.table(key)
        return _Part(table, ".".join(filter(None, [self.path, *keys])))


def _last_entries(parts: Iterable[_Part]) -> list[tuple[str, _Part]]:
    """Return each package of some tables, with the last table that names it."""
    by_name: dict[str, tuple[str, _Part]] = {}
    for part in parts:
        for name in part.table.values:
            by_name[canonicalize_name(name)] = name, part
    return list(by_name.values())


@dataclass(frozen=True)
class PixiEnvironment:
    """The features of one environment, as far as they apply to a target."""

    root: _Part
    places: TomlPlaces
    markers: Mapping[str, str]
    features: Sequence[str]
    has_default: bool = True

    @classmethod
    def of(
        cls, values: dict[str, Any], places: TomlPlaces, markers: Mapping[str, str], asked: Sequence[str] = ()
    ) -> PixiEnvironment:
        """Return the default environment, or the one that ``asked`` names. Each other name there adds a feature."""
        root = _Part(Table(values, str(places.file)), "")
        if places.file.name != "pixi.toml":
            root = root.inner("tool", "pixi")
        environments = root.table.table("environments")
        chosen = [name for name in asked if name in environments.values]
        features = [name for name in asked if name not in chosen]
        has_default = False
        for name in chosen or ["default"]:
            own_features, includes_default = _features_of(environments, name)
            features += own_features
            has_default |= includes_default
        return cls(root, places, markers, list(dict.fromkeys(features)), has_default)

    def require_features(self, also: Sequence[str]) -> None:
        """Refuse a feature that neither pixi's tables have, nor the project's extras and groups in ``also``."""
        known = [*self.root.table.table("feature").values, *self.root.table.table("environments").values, "default"]
        for name in self.features:
            if name not in known and canonicalize_name(name) not in also:
                hint = did_you_mean(name, [*known, *also])
                raise bad_input(f"{self.places.file} has no environment, feature, extra or group {name}.{hint}")

    def requirements(self) -> Lines:
        found = Lines()
        for name, part in self._entries(*_CONDA_TABLES):
            self._add_conda(found, name, part)
        for name, part in self._entries("pypi-dependencies"):
            self._add_pypi(found, name, part)
        for name, part in self._entries("dev"):
            found.leave_out(name, self.places.of(name, part.path), "what only pixi can build")
        self._warn_of_what_is_not_read(found)
        return found

    def _warn_of_what_is_not_read(self, found: Lines) -> None:
        for part in (self._workspace, *self._features()):
            self._warn_of_channels(found, part)
            self._warn_of_platforms(found, part)
        lock = self.places.file.with_name("pixi.lock")
        if lock.is_file():
            message = f"{lock} is not read: its files are conda's. The versions may differ from those in it."
            found.findings.append(warning(Cause.NOT_CHECKED, message))

    def constraints(self) -> Lines:
        found = Lines()
        for name, part in self._entries("constraints"):
            self._add_conda(found, name, part)
        return found

    def overrides(self) -> Lines:
        found = Lines()
        for name, part in _last_entries(options.inner("dependency-overrides") for options in self._options()):
            self._add_pypi(found, name, part)
        return found

    def laid_over(self, settings: PipSettings) -> PipSettings:
        """Return the settings with ``pypi-options`` applied. pixi hands those to uv, so they have uv's meaning."""
        uv: dict[str, Any] = {"extra-index-url": [], "find-links": [], "no-build-package": []}
        for options in self._options():
            _add_options(uv, options.table)
        if date := self._workspace.table.values.get("exclude-newer"):
            uv["exclude-newer"] = date
        file = self.places.file
        stated = UvConfig((UvFile(Table(uv, str(file), "pypi-options."), file, is_projects=True),))
        stated.refuse_unsupported()
        return stated.laid_over(settings)

    @property
    def _workspace(self) -> _Part:
        if "workspace" in self.root.table.values:
            return self.root.inner("workspace")
        return self.root.inner("project")

    def _features(self) -> list[_Part]:
        known = self.root.table.table("feature").values
        features = [self.root.inner("feature", name) for name in self.features if name in known]
        for feature in features:
            feature.table.finish(also=_OF_A_FEATURE)
        if self.has_default or "default" in self.features:
            return [self.root, *features]
        return features

    def _options(self) -> list[_Part]:
        return [part.inner("pypi-options") for part in (self._workspace, *self._features())]

    def _entries(self, *keys: str) -> Iterator[tuple[str, _Part]]:
        """Yield each package with its table. Within one feature, a later table's entry replaces an earlier one."""
        for feature in self._features():
            tables = product(keys, self._targets(feature))
            yield from _last_entries(target.inner(key) for key, target in tables)

    @cached_property
    def _platforms(self) -> dict[str, str]:
        """By name, conda's platform for each entry of ``platforms``, in the order in which pixi prefers them."""
        found = {}
        for entry in self._workspace.table.get("platforms", list, []):
            values = entry if isinstance(entry, dict) else {"platform": entry}
            row = Table(values, str(self.places.file), "platforms.")
            found[row.get("name", str, row.get("platform", str))] = row.get("platform", str)
        return found

    @cached_property
    def _own_names(self) -> list[str]:
        """The names under which the workspace knows the target's platform."""
        machine = self.markers["platform_machine"].lower()
        system = SYSTEMS.get(self.markers["sys_platform"], ("",))[0]
        subdir = f"{system}-{_MACHINES.get(machine, machine)}"
        return [name for name, platform in self._platforms.items() if platform == subdir] or [subdir]

    def _selects(self, selector: str, name: str) -> bool:
        general = (*SYSTEMS.get(self.markers["sys_platform"], ()), self._platforms.get(name))
        return selector in general or fnmatchcase(name, selector)

    def _targets(self, feature: _Part) -> list[_Part]:
        """Return a feature, and then its ``target`` tables that apply to this platform."""
        targets = feature.table.table("target")
        parts = [feature]
        for name in targets.values:
            if not (_SELECTOR.fullmatch(name) or name in self._platforms):
                raise targets.error(name, "expected a platform such as linux-64, or linux, osx, unix or win.")
            targets.table(name).finish(also=_OF_A_TARGET)
            if self._selects(name, self._own_names[0]):
                parts.append(feature.inner("target", name))
        return parts

    def _warn_of_platforms(self, found: Lines, feature: _Part) -> None:
        """Warn where pixi would choose by the machine's hardware between platforms whose dependencies differ."""
        for name, target in feature.table.named("target"):
            differs = len({self._selects(name, own) for own in self._own_names}) > 1
            if differs and any(key.endswith("dependencies") for key in target.values):
                message = f"{self.places.file}: of the platforms {listed(self._own_names)}, the first is taken."
                found.findings.append(warning(Cause.NOT_CHECKED, message))

    def _add_conda(self, found: Lines, name: str, part: _Part) -> None:
        place = self.places.of(name, part.path)
        row = _row(part.table, name)
        if row.values.keys() & {"path", "git", "url"}:
            found.leave_out(name, place, "what only pixi can build")
        elif "when" in row.values:
            found.leave_out(name, place, "what has a condition that only pixi can judge")
        else:
            spec = _match_spec(name, row)
            row.finish(also=_OF_A_FILE)
            add_spec(found, spec, place, self.markers["sys_platform"])

    def _add_pypi(self, found: Lines, name: str, part: _Part) -> None:
        place = self.places.of(name, part.path)
        row = _row(part.table, name)
        text = _pypi_requirement(name, row, place, self.places.file.parent)
        if index := row.parsed("index", index_url, ""):
            found.indexes[canonicalize_name(name)] = IndexLocation(index)
        found.lines.append(Line(text, place, editable=row.get("editable", bool, False)))
        row.finish(also=("subdirectory",))

    def _warn_of_channels(self, found: Lines, part: _Part) -> None:
        for channel in part.table.get("channels", list, []):
            name = channel.get("channel", "") if isinstance(channel, dict) else channel
            warn_of_channel(found, str(name), self.places.of("channels", part.path), "each conda package")


def has_pixi(file: Path, values: dict[str, Any]) -> bool:
    return file.name == "pixi.toml" or "pixi" in Table(values, str(file)).table("tool").values


def _features_of(environments: Table, name: str) -> tuple[Sequence[str], bool]:
    """Return an environment's features, and whether it has the default feature too."""
    if isinstance(environments.values.get(name, []), list):
        return environments.each(name, str, []), True
    environment = environments.table(name)
    return environment.each("features", str, []), not environment.get("no-default-feature", bool, False)


def _row(table: Table, name: str) -> Table:
    """Return a dependency's table. A string is its version."""
    value = table.values[name]
    if isinstance(value, str):
        return Table({"version": value}, table.file)
    return table.table(name)


def _match_spec(name: str, row: Table) -> str:
    """Return a conda dependency as a match spec."""
    if row.values.keys() == {"version"}:  # it may end in a build string
        return f"{name} {row.get('version', str)}"
    keys = (f"{key}='{row.get(key, str)}'" for key in ("version", "build", "channel") if key in row.values)
    return f"{name}[{','.join(keys)}]"


def _pypi_requirement(name: str, row: Table, place: str, folder: Path) -> str:
    """Return a PyPI dependency as pip writes it."""
    text = name
    if extras := ",".join(row.each("extras", str, [])):
        text += f"[{extras}]"
    version = row.get("version", str, "*").strip()
    if not re.match(r"[<>=!~]|\*$", version):
        raise bad_input(f"{place}: {name}: {version!r} needs an operator, such as ==.")
    if url := _url(row, folder):
        text += f" @ {url}"
    else:
        text += version.removeprefix("*")
    if marker := row.get("env-markers", str, ""):
        text += f" ; {marker}"
    return text


def _url(row: Table, folder: Path) -> str | None:
    fragment = subdirectory_fragment(row)
    if row.get("git", str, ""):
        return git_url(row) + fragment
    if url := row.get("url", str, ""):
        return url + fragment
    if "path" in row.values:
        return as_url(row.get("path", str), folder) + fragment
    return None


def _add_options(uv: dict[str, Any], options: Table) -> None:
    """Add one feature's ``pypi-options``, under uv's names."""
    for key, uv_key in _UV_KEYS.items():
        if value := options.get(key, str, ""):
            uv[uv_key] = value
    uv["extra-index-url"] += options.each("extra-index-urls", index_url, [])
    for row in options.rows("find-links"):
        uv["find-links"].append(row.get("url", str, "") or row.get("path", str))
    _add_build_options(uv, options)
    options.finish(also=("no-build-isolation", "no-binary", "dependency-overrides", "skip-wheel-filename-check"))


def _add_build_options(uv: dict[str, Any], options: Table) -> None:
    if isinstance(options.values.get("no-build"), list):
        uv["no-build-package"] += options.each("no-build", str)
    elif options.get("no-build", bool, False):
        uv["no-build"] = True
    for key in ("no-build-isolation", "no-binary"):
        if options.values.get(key):
            uv[key] = True
