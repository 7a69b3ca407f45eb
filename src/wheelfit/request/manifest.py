"""What a project's file asks for: ``pyproject.toml``, ``pixi.toml``, ``setup.py`` or ``setup.cfg``."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from wheelfit.catalog.table import Table
from wheelfit.findings import Cause, Finding, bad_input, note, warning
from wheelfit.network.index_rules import IndexLocation
from wheelfit.network.pip_config import PipSettings
from wheelfit.request.lines import Line, Lines
from wheelfit.request.pixi import PixiEnvironment, has_pixi
from wheelfit.request.pyproject import Sections, project_of_metadata, project_requirements, require_python
from wheelfit.request.toml_places import TomlPlaces
from wheelfit.util.files import parse_user_toml, read_user_file

if TYPE_CHECKING:
    from wheelfit.request.poetry_lock import PoetryLock

SETUP_FILES = ("setup.cfg", "setup.py")
FOLLOWED_LOCK = "poetry.lock"
"""The subject of the note which says that a lock is followed."""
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
    """Whether a stale ``poetry.lock`` is an error. Otherwise it is ignored, with a warning."""
    reads_lock: bool = True

    @property
    def _file(self) -> Path:
        return self.places.file

    @property
    def _root(self) -> Table:
        return Table(self.values, str(self._file))

    def read(self, settings: PipSettings) -> Manifest:
        if has_pixi(self._file, self.values):
            return self._with_pixi(settings)
        return self._project(self.sections, settings)

    def lines_with(self, sections: Sections, settings: PipSettings) -> list[Line]:
        """Return the requirements that the file has with other sections than the reader's."""
        if self._has_only_groups() and not sections.groups:
            return []
        return replace(self, sections=sections, reads_lock=False).read(settings).requirements.lines

    def _has_only_groups(self) -> bool:
        """Return whether groups are read from a file that has no project, so that nothing else of it counts."""
        is_another_tools = has_pixi(self._file, self.values) or is_poetrys(self._file, self.values)
        return bool(self.sections.groups) and "project" not in self.values and not is_another_tools

    def _project(self, sections: Sections, settings: PipSettings) -> Manifest:
        values = self.values
        if is_poetrys(self._file, values):
            return self._poetry(sections, settings)
        if _needs_backend(self._file, values, sections):
            metadata = self.backend(self._file.parent, settings)
            values = values | {"project": project_of_metadata(metadata, self.markers)}
        manifest = Manifest(settings)
        manifest.requirements.findings += self._unread_sources()
        for text, section in project_requirements(values, self._file, sections, self.markers):
            place = self.places.of(text, section.table) + section.suffix
            manifest.requirements.lines.append(Line(text, place, is_optional=bool(section.kind)))
        return manifest

    def _unread_sources(self) -> Iterator[Finding]:
        """Warn of other tools' indexes, since a public package may have the name of a private one there."""
        tools = self._root.table("tool")
        for tool, key in ("pdm", "source"), ("rye", "sources"):
            if key in tools.table(tool).values:
                message = f"tool.{tool}.{key} in {self.places.file} is not followed."
                yield warning(Cause.LEFT_OUT, message, fix="If it names a private index, pass that with --index-url.")

    def _with_pixi(self, settings: PipSettings) -> Manifest:
        """Read the features of a pixi environment. In a pyproject.toml, each extra and group is a feature too."""
        asked = [*self.sections.groups, *self.sections.extras]
        pixi = PixiEnvironment.of(self.values, self.places, self.markers, asked)
        known = self._known_sections()
        pixi.require_features([*known.extras, *known.groups])
        manifest = Manifest(pixi.laid_over(settings))
        if self._has_project():
            manifest = self._project(known.among(pixi.features), manifest.settings)
        requirements = _with_projects_lines(pixi, manifest.requirements)
        return replace(manifest, requirements=requirements, constraints=pixi.constraints(), overrides=pixi.overrides())

    def _known_sections(self) -> Sections:
        """Return the project's extras and groups. Where the extras are dynamic, any that is asked for counts."""
        project = self._root.table("project")
        extras = list(map(canonicalize_name, project.table("optional-dependencies").values))
        groups = list(map(canonicalize_name, self._root.table("dependency-groups").values))
        if "optional-dependencies" in project.get("dynamic", list, []):
            extras += map(canonicalize_name, self.sections.extras)
        return Sections(extras, groups)

    def _has_project(self) -> bool:
        """Return whether the file describes a Python project beside pixi's tables."""
        return self._file.name != "pixi.toml" and ("project" in self.values or is_poetrys(self._file, self.values))

    def _poetry(self, sections: Sections, settings: PipSettings) -> Manifest:
        from wheelfit.request.poetry import PoetryProject, marker_environment  # poetry-core is slow to load

        project = PoetryProject(self.values, self.places)
        require_python(project.python, self._file, self.markers)
        dependencies = project.dependencies(sections, self.markers)
        sources = project.sources
        manifest = Manifest(settings, project.lines(dependencies, settings))
        if lock := self._fresh_lock(manifest):
            groups = {"main", *map(canonicalize_name, sections.groups)}
            environment = marker_environment(self.markers, project.extras(sections.extras, self.markers))
            manifest.locked = lock.pins([dependency for dependency, _ in dependencies], groups, environment)
            followed = note(Cause.NOT_CHECKED, f"The versions are those of {lock.file}.")
            manifest.locked.findings.append(replace(followed, subject=FOLLOWED_LOCK))
            if lock.uses_pypi:
                sources = sources.with_pypi()
        return replace(manifest, settings=sources.laid_over(settings))

    def _fresh_lock(self, manifest: Manifest) -> PoetryLock | None:
        """Return the project's ``poetry.lock``, if it has one. Refuse a stale one, as ``poetry install`` does."""
        from wheelfit.request.poetry_lock import PoetryLock

        file = self._file.with_name("poetry.lock")
        if not (self.reads_lock and file.is_file()):
            return None
        lock = PoetryLock.read(file)
        if lock.is_fresh(self.values):
            return lock
        message = f"{self._file} has changed since {file} was made"
        fix = "Run poetry lock. If the project no longer uses Poetry, delete that file."
        if self.needs_fresh_lock:
            raise bad_input(f"{message}.", fix)
        manifest.locked.findings.append(warning(Cause.LOCK_STALE, f"{message}, so its versions are not used.", fix=fix))
        return None


def _with_projects_lines(pixi: PixiEnvironment, project: Lines) -> Lines:
    """Return pixi's requirements after the project's. Its plain dependencies belong to pixi's default feature."""
    found = pixi.requirements()
    found.lines[:0] = [line for line in project.lines if pixi.has_default or line.is_optional]
    found.indexes |= project.indexes
    found.findings += project.findings
    return found


def is_poetrys(file: Path, values: dict[str, Any]) -> bool:
    """Return whether a file's dependencies are to be read as Poetry reads them."""
    root = Table(values, str(file))
    poetry = root.table("tool").table("poetry").values
    if "dependencies" in poetry:
        return True
    if poetry and "project" not in values and not _has_setup_file(file):
        return True
    if file.name != "pyproject.toml" or "dependencies" in root.table("project").get("dynamic", list, []):
        return False
    has_lock = "project" in values and file.with_name("poetry.lock").is_file()
    return has_lock or not poetry.keys().isdisjoint(("dev-dependencies", "group", "source"))


def is_metadata(file: Path) -> bool:
    """Return whether a file is a project's own, so that installing the project asks for the same again."""
    return file.name.endswith("pyproject.toml") or file.name in SETUP_FILES


def _has_setup_file(pyproject: Path) -> bool:
    return any(pyproject.with_name(name).is_file() for name in SETUP_FILES)


def _needs_backend(file: Path, values: dict[str, Any], sections: Sections) -> bool:
    """Return whether only the build backend knows the requirements that are asked for."""
    project = values.get("project")
    if file.name in SETUP_FILES:
        return project is None or bool(sections.extras)
    if file.name != "pyproject.toml":
        return False
    if project is None:
        return ("build-system" in values or _has_setup_file(file)) and not sections.groups
    return isinstance(project, dict) and _is_dynamic(Table(project, str(file), "project."), sections)


def _is_dynamic(project: Table, sections: Sections) -> bool:
    dynamic = project.get("dynamic", list, [])
    return "dependencies" in dynamic or bool(sections.extras and "optional-dependencies" in dynamic)


def poetry_indexes(file: Path, markers: Mapping[str, str], settings: PipSettings) -> dict[str, IndexLocation]:
    """Return the indexes to which a ``pyproject.toml`` pins its dependencies. Core metadata cannot say that."""
    text = read_user_file(file)
    if "poetry.source" not in text:
        return {}
    from wheelfit.request.poetry import PoetryProject

    project = PoetryProject(parse_user_toml(text, file), TomlPlaces(file, text))
    return project.lines(project.dependencies(Sections(), markers), settings).indexes


def python_of(
    places: TomlPlaces, values: dict[str, Any], markers: Mapping[str, str]
) -> tuple[SpecifierSet, str] | None:
    """Return the Python versions that pixi's or Poetry's tables ask for, and where they do."""
    if has_pixi(places.file, values):
        python = PixiEnvironment.of(values, places, markers).requirements().python
        if python:
            return python
    if is_poetrys(places.file, values):
        from wheelfit.request.poetry import PoetryProject

        if versions := PoetryProject(values, places).python:
            return versions, str(places.file)
    return None
