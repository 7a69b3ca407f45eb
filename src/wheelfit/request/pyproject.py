"""The requirements that a ``pyproject.toml`` states."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from packaging.dependency_groups import resolve_dependency_groups
from packaging.errors import ExceptionGroup
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from wheelfit.catalog.any_of import choices_of
from wheelfit.catalog.requirements import applies, parse_declared
from wheelfit.catalog.sections import Section
from wheelfit.catalog.table import Table
from wheelfit.catalog.versions import supports_python
from wheelfit.findings import Cause, Fix, bad_input, failure
from wheelfit.text import did_you_mean, listed


@dataclass(frozen=True)
class Sections:
    """The extras and dependency groups that are read beside the project's own dependencies."""

    extras: Sequence[str] = ()
    groups: Sequence[str] = ()

    def among(self, names: Iterable[str]) -> Sections:
        """Return the extras and groups that have one of these names, in the order of the names."""
        wanted = list(map(canonicalize_name, names))
        extras = [name for name in wanted if name in self.extras]
        groups = [name for name in wanted if name in self.groups]
        return Sections(extras, groups)

    def only(self, section: Section) -> Sections:
        """Return one of these, spelled as it is here."""
        if section.kind == "extra":
            return Sections(extras=[name for name in self.extras if canonicalize_name(name) == section.name])
        return Sections(groups=[name for name in self.groups if canonicalize_name(name) == section.name])


def project_requirements(
    values: dict[str, Any], file: Path, sections: Sections, markers: Mapping[str, str]
) -> Iterator[tuple[str, Section]]:
    """Yield each requirement in the ``values`` of ``file``, with its section."""
    project = _static_project(values, file, sections)
    require_python(parse_pythons(project.get("requires-python", ""), file), file, markers)
    name = canonicalize_name(str(project.get("name", "")))
    reader = _SectionReader(file, name, _table(project.get("optional-dependencies")), _groups(values, file), markers)
    yield from reader.read(project.get("dependencies", []), Section())
    yield from reader.read_extras(sections.extras)
    for group in sections.groups:
        yield from reader.read_group(group)


def _static_project(values: dict[str, Any], file: Path, sections: Sections) -> dict[str, Any]:
    """Return the ``[project]`` table, which must list its dependencies. Groups can be read without one."""
    if "lock-version" in values:
        raise bad_input(f"{file} is a lock file.", Fix.run("sync", file, text="Install it with"))
    if sections.groups and "project" not in values:
        return {}
    project = values.get("project")
    if not isinstance(project, dict) or "dependencies" in _list(project.get("dynamic", []), f"{file}: project.dynamic"):
        message = f"{file} does not list its dependencies under [project]."
        raise bad_input(message, "Name its requirements file with -r.")
    return project


def _groups(values: dict[str, Any], file: Path) -> dict[str, Any]:
    """Return the dependency groups. uv's older ``dev-dependencies`` are part of the group ``dev``."""
    groups = _table(values.get("dependency-groups"))
    if old_style := Table(values, str(file)).table("tool").table("uv").get("dev-dependencies", list, []):
        groups["dev"] = [*_list(groups.get("dev", []), f"{file} (group dev)"), *old_style]
    return groups


@dataclass
class _SectionReader:
    """Reads a project's sections. A requirement on the project itself stands for the extras that it names."""

    file: Path
    project_name: str
    extras: dict[str, Any]
    groups: dict[str, Any]
    markers: Mapping[str, str]
    _seen_extras: set[str] = field(default_factory=set)

    def read(self, items: object, section: Section) -> Iterator[tuple[str, Section]]:
        place = f"{self.file}{section.suffix}"
        for item in _list(items, place):
            if not isinstance(item, str):
                raise bad_input(f"{place}: {item!r} is not a requirement.")
            requirement = parse_declared(item)
            if requirement is None or canonicalize_name(requirement.name) != self.project_name:
                yield item, section
            elif applies(requirement, self.markers):
                yield from self.read_extras(sorted(requirement.extras))

    def read_extras(self, names: Iterable[str]) -> Iterator[tuple[str, Section]]:
        for name in map(canonicalize_name, names):
            self._require("extra", name, self.extras)
            if name not in self._seen_extras:
                self._seen_extras.add(name)
                yield from self.read(self.extras[name], Section("extra", name))

    def read_group(self, name: str) -> Iterator[tuple[str, Section]]:
        section = Section("group", canonicalize_name(name))
        self._require("group", section.name, self.groups)
        try:
            items = resolve_dependency_groups(self.groups, section.name)
        except ExceptionGroup as error:
            reason = str(error.exceptions[0]).splitlines()[0].rstrip(".")
            raise bad_input(f"{self.file}{section.suffix}: {reason}.") from None
        yield from self.read(list(items), section)

    def _require(self, kind: str, name: str, known: dict[str, Any]) -> None:
        if name not in known:
            others = f" It has {listed(known, len(known))}." if known else ""
            raise bad_input(f"{self.file} has no {kind} {name}.{others}{did_you_mean(name, known)}")


def project_of_metadata(metadata: str, markers: Mapping[str, str]) -> dict[str, Any]:
    """Return a backend's core metadata as a ``[project]`` table, with its markers evaluated."""
    from packaging.metadata import parse_email

    fields = parse_email(metadata)[0]
    extras: dict[str, list[str]] = {extra: [] for extra in fields.get("provides_extra", [])}
    dependencies = []
    for text in fields.get("requires_dist", []):
        requirement = parse_declared(text)
        if requirement is None or requirement.marker is None:
            dependencies.append(text)
            continue
        before_marker = r"\s;" if requirement.url else ";"
        plain = re.split(before_marker, text)[0]
        if applies(requirement, markers):
            dependencies.append(plain)
            continue
        for extra, texts in extras.items():
            if applies(requirement, markers, extra):
                texts.append(plain)
    return {
        "name": fields.get("name", ""),
        "requires-python": fields.get("requires_python", ""),
        "dependencies": dependencies,
        "optional-dependencies": extras,
    }


def parse_pythons(stated: object, file: Path) -> SpecifierSet:
    """Parse ``requires-python``, in which old projects write ``>=3.6.*``."""
    try:
        return SpecifierSet(re.sub(r"([<>]=? ?[\d.]*\d)\.\*", r"\1", str(stated)))
    except InvalidSpecifier:
        raise bad_input(f"{file}: requires-python: {stated!r} is not a range of Python versions.") from None


def allows_python(versions: SpecifierSet, python: str) -> bool:
    return any(supports_python(str(choice), python) for choice in choices_of(versions))


def require_python(versions: SpecifierSet, file: Path, markers: Mapping[str, str]) -> None:
    python = markers["python_full_version"]
    if not allows_python(versions, python):
        message = f"{file} requires Python {versions}, and the target has {python.removesuffix('.99')}."
        raise failure(Cause.CONFLICT, message, fix="Name another with --python or --python-version.")


def _table(value: object) -> dict[str, Any]:
    """Return a table with its keys normalised. Any other value counts as empty."""
    if not isinstance(value, dict):
        return {}
    return {canonicalize_name(key): items for key, items in value.items()}


def _list(value: object, place: str) -> list[Any]:
    if not isinstance(value, list):
        raise bad_input(f"{place}: expected a list, found {value!r}.")
    return value
