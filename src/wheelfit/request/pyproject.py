"""The requirements that a ``pyproject.toml`` states."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from wheelfit.catalog.requirements import parse_declared
from wheelfit.catalog.versions import supports_python
from wheelfit.findings import Cause, bad_input, failure
from wheelfit.text import command, did_you_mean
from wheelfit.util.files import parse_user_toml


@dataclass(frozen=True)
class Sections:
    """What is read beside the project's own dependencies."""

    extras: Sequence[str] = ()
    groups: Sequence[str] = ()


def project_requirements(text: str, file: Path, sections: Sections, python: str) -> Iterator[tuple[str, str]]:
    """Each requirement, and its place."""
    values = parse_user_toml(text, file)
    if "lock-version" in values:
        raise bad_input(f"{file} is a lock file.", f"Install it with: {command('wheelfit', 'sync', file)}")
    project = values.get("project", {} if sections.groups else None)
    if not isinstance(project, dict) or "dependencies" in _list(project.get("dynamic", []), f"{file}: project.dynamic"):
        raise bad_input(
            f"{file} does not list its dependencies under [project].", "Name its requirements file with -r."
        )
    if not supports_python(wanted := str(project.get("requires-python", "")), python):
        message = f"{file} needs Python {wanted}, and the target has {python.removesuffix('.99')}."
        raise failure(Cause.CONFLICT, message, fix="Name another with --python or --python-version.")
    own, seen = canonicalize_name(str(project.get("name", ""))), set[tuple[str, str]]()
    tables = {"extra": project.get("optional-dependencies", {}), "group": values.get("dependency-groups", {})}

    def section(kind: str, name: str) -> Iterator[tuple[str, str]]:
        table = {canonicalize_name(k): v for k, v in tables[kind].items()} if isinstance(tables[kind], dict) else {}
        if (name := canonicalize_name(name)) not in table:
            raise bad_input(f"{file} has no {kind} {name}.{did_you_mean(name, list(table))}")
        if (kind, name) not in seen:
            seen.add((kind, name))
            yield from entries(table[name], f"{file} ({kind} {name})")

    def entries(items: object, place: str) -> Iterator[tuple[str, str]]:
        for item in _list(items, place):
            if isinstance(item, dict) and "include-group" in item:
                yield from section("group", str(item["include-group"]))
            elif not isinstance(item, str):
                raise bad_input(f"{place}: {item!r} is not a requirement.")
            elif (requirement := parse_declared(item)) and canonicalize_name(requirement.name) == own:
                for extra in sorted(requirement.extras):
                    yield from section("extra", extra)
            else:
                yield item, place

    yield from entries(project.get("dependencies", []), str(file))
    for kind, names in ("extra", sections.extras), ("group", sections.groups):
        for name in names:
            yield from section(kind, name)


def _list(value: object, place: str) -> list[Any]:
    if not isinstance(value, list):
        raise bad_input(f"{place}: expected a list, found {value!r}.")
    return value
