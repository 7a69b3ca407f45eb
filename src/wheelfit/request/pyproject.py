"""The requirements that a ``pyproject.toml`` states."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.dependency_groups import resolve_dependency_groups
from packaging.errors import ExceptionGroup
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from wheelfit.catalog.any_of import choices_of
from wheelfit.catalog.requirements import applies, parse_declared
from wheelfit.catalog.table import Table
from wheelfit.catalog.versions import supports_python
from wheelfit.findings import Cause, Fix, bad_input, failure
from wheelfit.text import did_you_mean


@dataclass(frozen=True)
class Sections:
    """What is read beside the project's own dependencies."""

    extras: Sequence[str] = ()
    groups: Sequence[str] = ()


def project_requirements(
    values: dict[str, Any], file: Path, sections: Sections, markers: Mapping[str, str]
) -> Iterator[tuple[str, str]]:
    """Yield each requirement in the ``values`` of ``file``, with its place."""
    if "lock-version" in values:
        raise bad_input(f"{file} is a lock file.", Fix.run("sync", file, text="Install it with"))
    project = values.get("project", {} if sections.groups else None)
    if not isinstance(project, dict) or "dependencies" in _list(project.get("dynamic", []), f"{file}: project.dynamic"):
        message = f"{file} does not list its dependencies under [project]."
        raise bad_input(message, "Name its requirements file with -r.")
    require_python(parse_pythons(project.get("requires-python", ""), file), file, markers)
    own, seen = canonicalize_name(str(project.get("name", ""))), set[str]()
    extras, groups = _table(project.get("optional-dependencies")), _table(values.get("dependency-groups"))

    if old_style := Table(values, str(file)).table("tool").table("uv").get("dev-dependencies", list, []):
        groups["dev"] = [*_list(groups.get("dev", []), f"{file} (group dev)"), *old_style]

    def require(kind: str, name: str, table: dict[str, Any]) -> str:
        if (name := canonicalize_name(name)) not in table:
            raise bad_input(f"{file} has no {kind} {name}.{did_you_mean(name, table)}")
        return name

    def of_extras(names: Iterable[str]) -> Iterator[tuple[str, str]]:
        for name in (require("extra", name, extras) for name in names):
            if name not in seen:
                seen.add(name)
                yield from entries(extras[name], f"{file} (extra {name})")

    def entries(items: object, place: str) -> Iterator[tuple[str, str]]:
        for item in _list(items, place):
            if not isinstance(item, str):
                raise bad_input(f"{place}: {item!r} is not a requirement.")
            if (requirement := parse_declared(item)) and canonicalize_name(requirement.name) == own:
                yield from of_extras(sorted(requirement.extras) if applies(requirement, markers) else ())
            else:
                yield item, place

    yield from entries(project.get("dependencies", []), str(file))
    yield from of_extras(sections.extras)
    for name in (require("group", name, groups) for name in sections.groups):
        place = f"{file} (group {name})"
        try:
            items = resolve_dependency_groups(groups, name)
        except ExceptionGroup as error:
            raise bad_input(f"{place}: {str(error.exceptions[0]).splitlines()[0].rstrip('.')}.") from None
        yield from entries(list(items), place)


def project_of_metadata(metadata: str, markers: Mapping[str, str]) -> dict[str, Any]:
    """Return a backend's core metadata as a ``[project]`` table, with its markers judged."""
    from packaging.metadata import parse_email

    fields = parse_email(metadata)[0]
    extras: dict[str, list[str]] = {extra: [] for extra in fields.get("provides_extra", [])}
    dependencies = []
    for text in fields.get("requires_dist", []):
        requirement = parse_declared(text)
        if requirement is None or requirement.marker is None:
            dependencies.append(text)
            continue
        plain = re.split(r"\s;" if requirement.url else ";", text)[0]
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
    if not allows_python(versions, python := markers["python_full_version"]):
        message = f"{file} requires Python {versions}, and the target has {python.removesuffix('.99')}."
        raise failure(Cause.CONFLICT, message, fix="Name another with --python or --python-version.")


def _table(value: object) -> dict[str, Any]:
    return {canonicalize_name(key): items for key, items in value.items()} if isinstance(value, dict) else {}


def _list(value: object, place: str) -> list[Any]:
    if not isinstance(value, list):
        raise bad_input(f"{place}: expected a list, found {value!r}.")
    return value
