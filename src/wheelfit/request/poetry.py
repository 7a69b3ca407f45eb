"""A Poetry project's dependencies. poetry-core decides what its tables mean."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from poetry.core.constraints.version import Version
from poetry.core.factory import Factory
from poetry.core.packages.dependency import Dependency
from poetry.core.packages.path_dependency import PathDependency
from poetry.core.packages.project_package import ProjectPackage
from poetry.core.pyproject.toml import PyProjectTOML

from wheelfit.catalog.any_of import any_of, choices_of
from wheelfit.catalog.table import Table
from wheelfit.findings import WheelfitError, bad_input
from wheelfit.network.pip_config import PipSettings
from wheelfit.request.lines import Line, Lines
from wheelfit.request.poetry_sources import PoetrySources
from wheelfit.request.poetry_versions import pythons, specifier_of, with_stars
from wheelfit.request.pyproject import Sections
from wheelfit.request.toml_places import TomlPlaces
from wheelfit.text import did_you_mean

logging.getLogger("poetry").addHandler(logging.NullHandler())  # or it prints a missing path, which is an error here

_OF_PROJECT = ("dependencies", "optional-dependencies", "dynamic")
_OF_POETRY = ("dependencies", "dev-dependencies", "group", "extras")


@dataclass(frozen=True)
class PoetryProject:
    values: dict[str, Any]
    places: TomlPlaces

    @cached_property
    def _root(self) -> Table:
        return Table(self.values, str(self.places.file))

    @cached_property
    def _poetry(self) -> Table:
        return self._root.table("tool").table("poetry")

    @cached_property
    def name(self) -> str:
        return canonicalize_name(self._root.table("project").get("name", str, self._poetry.get("name", str, "")))

    @cached_property
    def sources(self) -> PoetrySources:
        return PoetrySources.of(self._poetry)

    @cached_property
    def python(self) -> SpecifierSet:
        """The Python versions that the project supports."""
        versions = SpecifierSet()
        for table, key in (
            (self._root.table("project"), "requires-python"),
            (self._poetry.table("dependencies"), "python"),
        ):
            with reading(self.places.of(key), key):
                versions &= pythons(table.get(key, str, "*"))
        return versions

    def dependencies(self, sections: Sections, markers: Mapping[str, str]) -> list[tuple[Dependency, str]]:
        """Return the dependencies that apply to a target, each with its group."""
        extras = self.extras(sections.extras, markers)
        found = []
        for group in dict.fromkeys(["main", *map(canonicalize_name, sections.groups)]):
            for dependency in self._group(group):
                with reading(self._place(dependency, group), dependency.name):
                    if dependency.name != self.name and _applies(dependency, extras, markers):
                        found.append((dependency, group))
        return found

    def extras(self, asked: Sequence[str], markers: Mapping[str, str]) -> set[str]:
        """Return the extras that are asked for, with those that these include by naming the project itself."""
        known = self._package.extras
        found = list(map(canonicalize_name, asked))
        for name in found:
            if name not in known:
                raise bad_input(f"{self.places.file} has no extra {name}.{did_you_mean(name, known)}")
            for dependency in known[name]:
                if dependency.name == self.name and _applies(dependency, {name}, markers):
                    found += sorted(dependency.extras.difference(found))
        return set(found)

    def lines(self, dependencies: Sequence[tuple[Dependency, str]], settings: PipSettings) -> Lines:
        """Return what ``dependencies()`` gave as requirements, with the indexes to which they are pinned."""
        found = Lines()
        for dependency, group in dependencies:
            place = self._place(dependency, group)
            with reading(place, dependency.name):
                found.lines.append(replace(_line(dependency, place), is_optional=group != "main"))
                if index := self.sources.index_named(dependency.source_name, settings):
                    found.indexes.setdefault(dependency.name, index)
            found.device = found.device or _device(dependency)
        return found

    def _group(self, name: str) -> list[Dependency]:
        if self._package.has_dependency_group(name):
            with reading(str(self.places.file), f"group {name}"):
                return self._package.dependency_group(name).dependencies_for_locking
        if name != "main":
            known = self._package.dependency_group_names(include_optional=True)
            raise bad_input(f"{self.places.file} has no group {name}.{did_you_mean(name, known)}")
        return []

    def _place(self, dependency: Dependency, group: str) -> str:
        if group == "main":
            tables = "project", "project.optional-dependencies", "tool.poetry.dependencies"
            return self.places.of(dependency.name, *tables)
        tables = "dependency-groups", f"tool.poetry.group.{group}.dependencies", "tool.poetry.dev-dependencies"
        return f"{self.places.of(dependency.name, *tables)} (group {group})"

    @cached_property
    def _package(self) -> ProjectPackage:
        """The project with only its dependencies. A fault elsewhere, such as a missing licence, is for the build."""
        project = with_keys(self._root.table("project").values, _OF_PROJECT)
        data = {
            "project": {"name": "any", **project},
            "dependency-groups": self.values.get("dependency-groups", {}),
            "tool": {"poetry": {"package-mode": False, **self._checked_tables()}},
        }
        package = ProjectPackage("any", "0")
        with reading(str(self.places.file), "Poetry's tables"):
            if errors := Factory.validate(data)["errors"]:
                raise ValueError(errors[0])
            Factory.configure_package(package, _Tables(self.places.file, data), self.places.file.absolute().parent)
        return package

    def _checked_tables(self) -> dict[str, Any]:
        """Return a copy of Poetry's dependency tables. Each entry is tried alone, so that an error names its line."""
        poetry = deepcopy(with_keys(self._poetry.values, _OF_POETRY))
        for path, table in _dependency_tables(Table(poetry, str(self.places.file), "tool.poetry.")):
            table.pop("python", None)
            for name in table:
                with reading(self.places.of(name, path), name):
                    table[name] = self._checked(name, table[name])
        return poetry

    def _checked(self, name: str, value: object) -> object:
        """Return one entry in the form that poetry-core takes today. Raise an error if it refuses the entry."""
        if isinstance(value, list):
            return [self._checked(name, row) for row in value]
        if isinstance(value, str):
            value = _modern_constraint(value)
        elif isinstance(value, dict):
            value = _checked_table(name, value)
        else:
            raise ValueError(f"expected a string or a table, found {value!r}")
        Factory.create_dependency(name, value, root_dir=self.places.file.absolute().parent)
        return value


class _Tables(PyProjectTOML):
    """A pyproject.toml that has been read already."""

    def __init__(self, path: Path, values: dict[str, Any]) -> None:
        super().__init__(path)
        self._values = values

    @property
    def data(self) -> dict[str, Any]:
        return self._values


@contextmanager
def reading(place: str, what: str) -> Iterator[None]:
    """Turn what poetry-core raises for bad input, which has no common base, into an error that names the place."""
    try:
        yield
    except WheelfitError:
        raise
    except Exception as error:
        reason = str(error).partition("\n")[0].rstrip(".") or "it cannot be read"
        if not reason.endswith("?"):
            reason += "."
        raise bad_input(f"{place}: {what}: {reason}") from None


def with_keys(table: dict[str, Any], keys: Sequence[str]) -> dict[str, Any]:
    """Return the part of a table that has these keys."""
    return {key: table[key] for key in keys if key in table}


def _modern_constraint(text: str) -> str:
    return with_stars(text) or "*"  # an empty one allows any version, as in Poetry 1


def _checked_table(name: str, table: dict[str, Any]) -> dict[str, Any]:
    table = table | {key: _modern_constraint(table[key]) for key in ("version", "python") if key in table}
    if Factory.validate({"tool": {"poetry": {"package-mode": False, "dependencies": {name: table}}}})["errors"]:
        raise ValueError(f"Poetry takes no dependency with these keys and values: {', '.join(table)}")
    return table


def _dependency_tables(poetry: Table) -> Iterator[tuple[str, dict[str, Any]]]:
    for key in ("dependencies", "dev-dependencies"):
        yield f"tool.poetry.{key}", poetry.table(key).values
    for name, group in poetry.named("group"):
        yield f"tool.poetry.group.{name}.dependencies", group.table("dependencies").values


def _applies(dependency: Dependency, extras: set[str], markers: Mapping[str, str]) -> bool:
    is_by_marker = dependency.marker.without_extras() != dependency.marker
    if dependency.is_optional() and not is_by_marker and extras.isdisjoint(dependency.in_extras):
        return False
    return dependency.marker.validate(marker_environment(markers, extras))


def marker_environment(markers: Mapping[str, str], extras: set[str]) -> dict[str, Any]:
    """Return the environment for poetry-core's markers. It needs a kernel version even if the target's is not known."""
    python = markers["python_full_version"].rstrip("+")
    return {
        **markers,
        "python_full_version": python,
        "platform_release": markers["platform_release"] or "0",
        "extra": extras,
    }


def _line(dependency: Dependency, place: str) -> Line:
    if dependency.is_direct_origin():
        editable = bool(getattr(dependency, "develop", False))
        return Line(direct_reference(dependency), place, editable=editable)
    versions = specifier_of(dependency.constraint)
    if dependency.allows_prereleases():
        versions &= ">=0.dev0"  # to pip, a bound that is a pre-release allows them all
    else:  # to Poetry it does not
        versions = any_of(SpecifierSet(choice, prereleases=False) for choice in choices_of(versions))
    return Line(dependency.complete_pretty_name, place, versions=versions)


def direct_reference(dependency: Dependency) -> str:
    """Return a git, URL or path dependency as ``name @ URL``."""
    if isinstance(dependency, PathDependency):
        inner = f"#subdirectory={dependency.source_subdirectory}" if dependency.source_subdirectory else ""
        return f"{dependency.complete_pretty_name} @ {dependency.full_path.as_uri()}{inner}"
    return dependency.base_pep_508_name_resolved


def _device(dependency: Dependency) -> str | None:
    """Return the build that the label in a range on torch hints at, as in ``^2.0.1+cu118``."""
    if dependency.name != "torch" or isinstance(dependency.constraint, Version):
        return None
    label = re.search(r">=?[\w.]+\+(cpu|xpu|cu\d+|rocm[\d.]+)", str(dependency.constraint))
    return label[1] if label else None
