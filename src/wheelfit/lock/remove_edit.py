"""Removing requirements from a ``pyproject.toml``, as ``uv remove`` does."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import tomlkit
from packaging.utils import canonicalize_name

from wheelfit.catalog.requirements import parse_declared
from wheelfit.catalog.sections import Section
from wheelfit.catalog.table import Table
from wheelfit.command import written
from wheelfit.findings import Fix, WheelfitError, bad_input
from wheelfit.lock.pyproject import load
from wheelfit.text import did_you_mean, listed


class _RequirementList(NamedTuple):
    section: Section
    items: list[Any]

    @property
    def names(self) -> list[str | None]:
        """The package of each item. None for an item that is no requirement, such as an included group."""
        return [_name_in(item) for item in self.items]


def package_names(texts: Sequence[str]) -> list[str]:
    """Return the packages that the user means. As in uv, a requirement stands for its package."""
    names = []
    for text in texts:
        name = _name_in(text.strip())
        if name is None:
            raise bad_input(f"{text!r} is not the name of a package.")
        names.append(name)
    return list(dict.fromkeys(names))


def without_requirements(file: Path, names: Sequence[str], section: Section) -> str:
    """Return the file's text without a section's entries for these packages, whatever their markers.

    A package's entry in ``tool.uv.sources`` goes with the last requirement on it.
    """
    document = load(file)
    root = Table(document.unwrap(), str(file))
    lists = list(_lists_in(document, root))
    for name in names:
        holders = [each for each in lists if each.section == section and name in each.names]
        if not holders:
            raise _not_listed(name, section, lists, root)
        for holder in holders:
            _delete(name, holder)
        if not any(name in each.names for each in lists):
            _delete_source(name, document)
    return tomlkit.dumps(document)


def _lists_in(document: tomlkit.TOMLDocument, root: Table) -> Iterator[_RequirementList]:
    """Yield each list of requirements. ``root`` has the same content, and names a value of the wrong type."""
    project = root.table("project")
    if project.get("dependencies", list, []):
        yield _RequirementList(Section(), _at(document, "project", "dependencies"))
    extras = project.table("optional-dependencies")
    for name in extras.values:
        extras.get(name, list)
        items = _at(document, "project", "optional-dependencies", name)
        yield _RequirementList(Section("extra", canonicalize_name(name)), items)
    groups = root.table("dependency-groups")
    for name in groups.values:
        groups.get(name, list)
        yield _RequirementList(Section("group", canonicalize_name(name)), _at(document, "dependency-groups", name))
    if root.table("tool").table("uv").get("dev-dependencies", list, []):
        yield _RequirementList(Section("group", "dev"), _at(document, "tool", "uv", "dev-dependencies"))


def _at(table: Any, *keys: str) -> Any:
    for key in keys:
        table = table.get(key, {})
    return table


def _name_in(item: object) -> str | None:
    req = parse_declared(str(item)) if isinstance(item, str) else None
    return canonicalize_name(req.name) if req else None


def _delete(name: str, holder: _RequirementList) -> None:
    positions = [position for position, other in enumerate(holder.names) if other == name]
    for position in reversed(positions):
        del holder.items[position]


def _delete_source(name: str, document: tomlkit.TOMLDocument) -> None:
    sources = _at(document, "tool", "uv", "sources")
    keys = [key for key in sources if canonicalize_name(key) == name] if isinstance(sources, dict) else []
    for key in keys:
        del sources[key]
    if keys and not sources:
        del _at(document, "tool", "uv")["sources"]


def _not_listed(name: str, section: Section, lists: Sequence[_RequirementList], root: Table) -> WheelfitError:
    """Return the error for a package that a section lacks. It says where the package is, if it is elsewhere."""
    known = sorted({each.section.name for each in lists if each.section.kind == section.kind})
    if section.kind and section.name not in known:
        others = f" It has {listed(known, len(known))}." if known else ""
        return bad_input(f"{root.file} has no {section}.{others}")
    message = f"{root.file} does not list {name} in {_in_words(section)}."
    if elsewhere := next((each.section for each in lists if name in each.names), None):
        option = written({f"--{elsewhere.kind}": elsewhere.name or None})
        return bad_input(message, Fix.run("remove", name, *option, text=f"It is in {_in_words(elsewhere)}"))
    if _has_lists_elsewhere(root):
        return bad_input(message, "If Poetry's table or the backend's file lists it, remove it there, and then lock.")
    names = {other for each in lists for other in each.names if other}
    return bad_input(f"{message}{did_you_mean(name, names)}")


def _in_words(section: Section) -> str:
    return f"the {section}" if section.kind else "project.dependencies"


def _has_lists_elsewhere(root: Table) -> bool:
    is_dynamic = any("dependencies" in key for key in root.table("project").each("dynamic", str, []))
    return is_dynamic or "poetry" in root.table("tool").values
