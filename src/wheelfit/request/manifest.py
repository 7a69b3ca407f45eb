"""What a project's file asks for: ``pyproject.toml``, ``pixi.toml``, ``setup.py`` or ``setup.cfg``."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from wheelfit.catalog.table import Table
from wheelfit.findings import Cause, Finding, bad_input, note, warning
from wheelfit.network.index_rules import Place
from wheelfit.network.pip_config import PipSettings
from wheelfit.request.lines import Line, Lines
from wheelfit.request.pixi import PixiEnvironment, has_pixi
from wheelfit.request.pyproject import Sections, project_of_metadata, project_requirements, require_python
from wheelfit.request.toml_places import TomlPlaces
from wheelfit.util.files import parse_user_toml, read_user_file

SETUP_FILES = ("setup.cfg", "setup.py")
Backend = Callable[[Path, PipSettings], str]
"""Returns a folder's core metadata, from its build backend."""


@dataclass
class Manifest:
    settings: PipSettings
    requirements: Lines = field(default_factory=Lines)
    constraints: Lines = field(default_factory=Lines)
    overrides: Lines = field(default_factory=Lines)
    locked: Lines = field(default_factory=Lines)
    """The pins of another tool's lock file."""


@dataclass(frozen=True)
class ManifestReader:
    places: TomlPlaces
    values: dict[str, Any]
    """The file's tables. For a setup.py or setup.cfg: none, or a ``[project]`` that is certain."""
    sections: Sections
    markers: Mapping[str, str]
    backend: Backend
    needs_fresh_lock: bool = True
    """False where a stale ``poetry.lock`` is passed over with a warning."""

    def read(self, settings: PipSettings) -> Manifest:
        file = self.places.file
        if has_pixi(file, self.values):
            return self._with_pixi(settings)
        return self._project(self.sections, settings)

    def _project(self, sections: Sections, settings: PipSettings) -> Manifest:
        file, values = self.places.file, self.values
        if is_poetrys(file, values):
            return self._poetry(sections, settings)
        if _needs_backend(file, values, sections):
            metadata = self.backend(file.parent, settings)
            values = values | {"project": project_of_metadata(metadata, self.markers)}
        manifest = Manifest(settings)
        manifest.requirements.findings += self._unread_sources()
        for text, where in project_requirements(values, file, sections, self.markers):
            section = where.removeprefix(str(file))
            tables = "dependency-groups" if "group" in section else "project.optional-dependencies"
            place = self.places.of(text, tables if section else "project")
            manifest.requirements.lines.append(Line(text, place + section))
        return manifest

    def _unread_sources(self) -> Iterator[Finding]:
        """Warn of other tools' indexes, since a public package may have the name of a private one there."""
        tools = Table(self.values, str(self.places.file)).table("tool")
        for tool, key in ("pdm", "source"), ("rye", "sources"):
            if key in tools.table(tool).values:
                message = f"tool.{tool}.{key} in {self.places.file} is not followed."
                yield warning(Cause.LEFT_OUT, message, fix="If it names a private index, pass that with --index-url.")

    def _with_pixi(self, settings: PipSettings) -> Manifest:
        """Read the environment's features. In a pyproject.toml, each extra and group is a feature too."""
        root, is_own_file = Table(self.values, str(self.places.file)), self.places.file.name == "pixi.toml"
        pixi = PixiEnvironment.of(
            self.values, self.places, self.markers, [*self.sections.groups, *self.sections.extras]
        )
        extras = list(map(canonicalize_name, root.table("project").table("optional-dependencies").values))
        groups = list(map(canonicalize_name, root.table("dependency-groups").values))
        features = list(map(canonicalize_name, pixi.features))
        if "optional-dependencies" in root.table("project").get("dynamic", list, []):
            extras += map(canonicalize_name, self.sections.extras)
        pixi.require_features([*extras, *groups])
        manifest = Manifest(pixi.laid_over(settings))
        if not is_own_file and ("project" in self.values or is_poetrys(self.places.file, self.values)):
            sections = Sections([f for f in features if f in extras], [f for f in features if f in groups])
            manifest = self._project(sections, manifest.settings)
        own, manifest.requirements = manifest.requirements, pixi.requirements()
        manifest.requirements.lines[:0] = [
            line
            for line in own.lines
            if pixi.has_default or line.place.endswith(")")  # of an extra or group
        ]
        manifest.requirements.indexes |= own.indexes
        manifest.requirements.findings += own.findings
        return replace(manifest, constraints=pixi.constraints(), overrides=pixi.overrides())

    def _poetry(self, sections: Sections, settings: PipSettings) -> Manifest:
        from wheelfit.request.poetry import PoetryProject, marker_environment  # poetry-core is slow to load
        from wheelfit.request.poetry_lock import PoetryLock

        project, file = PoetryProject(self.values, self.places), self.places.file.with_name("poetry.lock")
        require_python(project.python, self.places.file, self.markers)
        dependencies, sources = project.dependencies(sections, self.markers), project.sources
        manifest = Manifest(settings, project.lines(dependencies, settings))
        lock = PoetryLock.read(file) if file.is_file() else None
        if lock and lock.is_fresh(self.values):
            groups = {"main", *map(canonicalize_name, sections.groups)}
            environment = marker_environment(self.markers, project.extras(sections.extras, self.markers))
            manifest.locked = lock.pins([dependency for dependency, _ in dependencies], groups, environment)
            manifest.locked.findings.append(note(Cause.NOT_CHECKED, f"The versions are those of {file}."))
            sources = sources.with_pypi() if lock.uses_pypi else sources
        elif lock:
            self._stale(file, manifest)
        return replace(manifest, settings=sources.laid_over(settings))

    def _stale(self, lock: Path, manifest: Manifest) -> None:
        """Refuse a stale lock, as ``poetry install`` does."""
        message = f"{self.places.file} has changed since {lock} was made"
        fix = "Run poetry lock. If the project no longer uses Poetry, delete that file."
        if self.needs_fresh_lock:
            raise bad_input(f"{message}.", fix)
        manifest.locked.findings.append(warning(Cause.LOCK_STALE, f"{message}, so its versions are not used.", fix=fix))


def is_poetrys(file: Path, values: dict[str, Any]) -> bool:
    """Return whether Poetry has a say in the file's dependencies."""
    root = Table(values, str(file))
    poetry = root.table("tool").table("poetry").values
    if "dependencies" in poetry:
        return True
    if poetry and "project" not in values and not any(file.with_name(name).is_file() for name in SETUP_FILES):
        return True
    if file.name != "pyproject.toml" or "dependencies" in root.table("project").get("dynamic", list, []):
        return False
    has_lock = "project" in values and file.with_name("poetry.lock").is_file()
    return has_lock or not poetry.keys().isdisjoint(("dev-dependencies", "group", "source"))


def _needs_backend(file: Path, values: dict[str, Any], sections: Sections) -> bool:
    """Return whether only the build backend can tell what is asked for."""
    project = values.get("project")
    if file.name in SETUP_FILES:
        return project is None or bool(sections.extras)
    if file.name != "pyproject.toml":
        return False
    if not isinstance(project, dict):
        is_built = "build-system" in values or any(file.with_name(name).is_file() for name in SETUP_FILES)
        return project is None and is_built and not sections.groups
    dynamic = Table(project, str(file), "project.").get("dynamic", list, [])
    return "dependencies" in dynamic or bool(sections.extras and "optional-dependencies" in dynamic)


def poetry_indexes(file: Path, markers: Mapping[str, str], settings: PipSettings) -> dict[str, Place]:
    """Return the indexes to which a folder's ``pyproject.toml`` ties its dependencies. Metadata has none."""
    text = read_user_file(file)
    if "poetry.source" not in text:
        return {}
    from wheelfit.request.poetry import PoetryProject

    project = PoetryProject(parse_user_toml(text, file), TomlPlaces(file, text))
    return project.lines(project.dependencies(Sections(), markers), settings).indexes


def python_of(
    places: TomlPlaces, values: dict[str, Any], markers: Mapping[str, str]
) -> tuple[SpecifierSet, str] | None:
    """Return the Pythons that pixi's or Poetry's tables ask for, and where."""
    if has_pixi(places.file, values) and (python := PixiEnvironment.of(values, places, markers).requirements().python):
        return python
    if is_poetrys(places.file, values):
        from wheelfit.request.poetry import PoetryProject

        if versions := PoetryProject(values, places).python:
            return versions, str(places.file)
    return None
