"""Adding requirements to a ``pyproject.toml``, as ``uv add`` does."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tomlkit
from packaging.markers import Marker
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from wheelfit.catalog.requirements import parse_declared
from wheelfit.catalog.table import Table
from wheelfit.findings import bad_input
from wheelfit.lock.pyproject import load, table_at
from wheelfit.network.urls import without_secrets

_PARTS = re.compile(
    r"\s*(?P<name>[\w.-]+)(?:\s*\[(?P<extras>[^\]]*)\])?(?P<versions>\s*@\s*\S+|[^;]*?)(?P<marker>\s*(?:;.*)?)",
    re.DOTALL,
)


def with_requirements(file: Path, texts: Sequence[str], extra: str | None, group: str | None) -> str:
    """Return the file's text with these requirements. Each is merged into the one for that package and marker."""
    document = load(file)
    root = Table(document.unwrap(), str(file))
    if not group:
        _require_own_list(root, extra)
    for text in map(str.strip, texts):
        new = _checked(text)
        keys = _keys_for(root, new, extra, group)
        items = _list_at(document, keys, file)
        same = [number for number, item in enumerate(items) if _is_same_row(item, new)]
        if len(same) > 1:
            raise bad_input(f"{file}: {'.'.join(keys)} has {new.name} more than once.", "Join those entries first.")
        if not same:
            items.append(text)
        elif (merged := _merged(str(items[same[0]]), text)) != items[same[0]]:
            items[same[0]] = merged
    return tomlkit.dumps(document)


def _require_own_list(root: Table, extra: str | None) -> None:
    """Refuse to start a list in ``[project]`` that would hide the one that Poetry or the build backend has."""
    project, poetry = root.table("project"), root.table("tool").table("poetry").values
    key, poetrys = ("optional-dependencies", "extras") if extra else ("dependencies", "dependencies")
    is_poetrys = key not in project.values and any(name != "python" for name in poetry.get(poetrys, ()))
    if is_poetrys or (poetry and "project" not in root.values):
        message = f"{root.file} keeps its {poetrys} in [tool.poetry], which wheelfit does not edit."
        raise bad_input(message, "Add it with poetry add, and then run wheelfit lock.")
    if "project" not in root.values:
        raise bad_input(f"{root.file} has no [project] table.", "Add one, with a name, a version and all dependencies.")
    if key in project.get("dynamic", list, []):
        message = f"{root.file}: project.dynamic leaves {key} to the build backend, so they cannot be listed there."
        raise bad_input(message, "Add it to the file that the backend reads, and then run wheelfit lock.")


def _keys_for(root: Table, new: Requirement, extra: str | None, group: str | None) -> list[str]:
    """Return the keys of the list for a requirement. A package of uv's older list for ``dev`` stays there."""
    if not group:
        return ["project", "optional-dependencies", extra] if extra else ["project", "dependencies"]
    if canonicalize_name(group) == "dev":
        older = root.table("tool").table("uv").get("dev-dependencies", list, [])
        newer = root.table("dependency-groups").get("dev", list, [])
        if any(_is_for(item, new) for item in older) and not any(_is_for(item, new) for item in newer):
            return ["tool", "uv", "dev-dependencies"]
    return ["dependency-groups", group]


def _list_at(document: tomlkit.TOMLDocument, keys: Sequence[str], file: Path) -> list[Any]:
    """Return a list, and make it if it is not there. Its name may be spelled in another way."""
    table = table_at(document, keys[:-1], file)
    key = next((key for key in table if canonicalize_name(key) == canonicalize_name(keys[-1])), keys[-1])
    if key not in table:
        table[key] = tomlkit.array().multiline(True)
    if not isinstance(items := table[key], list):
        raise bad_input(f"{file}: {'.'.join(keys[:-1])}.{key}: expected a list.")
    return items


def _checked(text: str) -> Requirement:
    try:
        requirement = Requirement(text)
    except InvalidRequirement:
        raise bad_input(f"{text!r} is not a requirement.", "Write it as NAME, NAME>=VERSION or 'NAME @ URL'.") from None
    if without_secrets(text) != text:
        raise bad_input(f"{text} holds credentials, which must not go into pyproject.toml.", "Put them in ~/.netrc.")
    return requirement


def _is_for(item: object, new: Requirement) -> bool:
    old = parse_declared(item) if isinstance(item, str) else None
    return old is not None and canonicalize_name(old.name) == canonicalize_name(new.name)


def _is_same_row(item: object, new: Requirement) -> bool:
    old = parse_declared(str(item)) if _is_for(item, new) else None
    return old is not None and _mean_the_same(old.marker, new.marker)


def _mean_the_same(one: Marker | None, other: Marker | None) -> bool:
    if one is None or other is None or one == other:
        return one == other
    from poetry.core.version.markers import parse_marker  # slow to load

    try:
        first, second = parse_marker(str(one)), parse_marker(str(other))
        return first.intersect(second.invert()).is_empty() and second.intersect(first.invert()).is_empty()
    except (ValueError, RuntimeError):
        return False  # the new entry is then added beside the old, and both hold


def _merged(old_text: str, new_text: str) -> str:
    """Return an entry with the extras of both, and with the new versions or URL if there are any."""
    old, new = _PARTS.fullmatch(old_text), _PARTS.fullmatch(new_text)
    assert old and new
    extras: dict[str, str] = {}
    for name in re.findall(r"[\w.-]+", f"{old['extras'] or ''},{new['extras'] or ''}"):
        extras.setdefault(canonicalize_name(name), name)
    brackets = f"[{','.join(extras.values())}]" if extras else ""
    versions, marker = new["versions"] if new["versions"].strip() else old["versions"], old["marker"]
    if "@" in versions and marker.startswith(";"):
        marker = f" {marker}"  # or it would be part of the URL
    return f"{old['name']}{brackets}{versions}{marker}"
