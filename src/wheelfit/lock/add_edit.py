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
_POETRY_KEYS = {"dependencies": "dependencies", "optional-dependencies": "extras"}


def with_requirements(file: Path, texts: Sequence[str], extra: str | None, group: str | None) -> str:
    """Return the file's text with these requirements. Each is merged into the one for that package and marker."""
    document = load(file)
    root = Table(document.unwrap(), str(file))
    if not group:
        _require_own_list(root, extra)
    for text in map(str.strip, texts):
        new = _parse(text)
        keys = _keys_for(root, new, extra, group)
        items = _list_at(document, keys, file)
        matches = [number for number, item in enumerate(items) if _has_same_name_and_marker(item, new)]
        if len(matches) > 1:
            raise bad_input(f"{file}: {'.'.join(keys)} has {new.name} more than once.", "Join those entries first.")
        if matches:
            _merge_into(items, matches[0], text)
        else:
            items.append(text)
    return tomlkit.dumps(document)


def _merge_into(items: list[Any], number: int, text: str) -> None:
    merged = _merged(str(items[number]), text)
    if merged != items[number]:  # an unchanged entry keeps its quotes
        items[number] = merged


def _require_own_list(root: Table, extra: str | None) -> None:
    """Refuse to start a list in ``[project]`` that would hide the one that Poetry or the build backend has."""
    key = "optional-dependencies" if extra else "dependencies"
    project = root.table("project")
    if _is_kept_by_poetry(root, key):
        message = f"{root.file} keeps its {_POETRY_KEYS[key]} in [tool.poetry], which wheelfit does not edit."
        raise bad_input(message, "Add it with poetry add, and then run wheelfit lock.")
    if "project" not in root.values:
        raise bad_input(f"{root.file} has no [project] table.", "Add one, with a name, a version and all dependencies.")
    if key in project.get("dynamic", list, []):
        message = f"{root.file}: project.dynamic leaves {key} to the build backend, so they cannot be listed there."
        raise bad_input(message, "Add it to the file that the backend reads, and then run wheelfit lock.")


def _is_kept_by_poetry(root: Table, key: str) -> bool:
    """Return whether ``[tool.poetry]`` takes the place of a key of ``[project]``, or of that whole table."""
    poetry = root.table("tool").table("poetry").values
    if "project" not in root.values:
        return bool(poetry)
    if key in root.table("project").values:
        return False
    return any(name != "python" for name in poetry.get(_POETRY_KEYS[key], ()))


def _keys_for(root: Table, new: Requirement, extra: str | None, group: str | None) -> list[str]:
    """Return the keys that lead to the list in which a requirement belongs."""
    if group:
        if canonicalize_name(group) == "dev" and _is_only_in_legacy_dev_list(root, new):
            return ["tool", "uv", "dev-dependencies"]
        return ["dependency-groups", group]
    if extra:
        return ["project", "optional-dependencies", extra]
    return ["project", "dependencies"]


def _is_only_in_legacy_dev_list(root: Table, new: Requirement) -> bool:
    """Return whether a package is in uv's older ``dev-dependencies`` and not in the group ``dev``. It stays there."""
    legacy = root.table("tool").table("uv").get("dev-dependencies", list, [])
    group = root.table("dependency-groups").get("dev", list, [])
    in_legacy = any(_on_same_package(item, new) for item in legacy)
    return in_legacy and not any(_on_same_package(item, new) for item in group)


def _list_at(document: tomlkit.TOMLDocument, keys: Sequence[str], file: Path) -> list[Any]:
    """Return a list, and make it if it is not there. Its name may be spelled in another way."""
    table = table_at(document, keys[:-1], file)
    key = next((key for key in table if canonicalize_name(key) == canonicalize_name(keys[-1])), keys[-1])
    if key not in table:
        table[key] = tomlkit.array().multiline(True)
    items = table[key]
    if not isinstance(items, list):
        raise bad_input(f"{file}: {'.'.join(keys[:-1])}.{key}: expected a list.")
    return items


def _parse(text: str) -> Requirement:
    """Return a requirement that may go into the file. Raise an error if it is invalid or holds credentials."""
    try:
        requirement = Requirement(text)
    except InvalidRequirement:
        raise bad_input(f"{text!r} is not a requirement.", "Write it as NAME, NAME>=VERSION or 'NAME @ URL'.") from None
    if without_secrets(text) != text:
        raise bad_input(f"{text} holds credentials, which must not go into pyproject.toml.", "Put them in ~/.netrc.")
    return requirement


def _on_same_package(item: object, new: Requirement) -> Requirement | None:
    """Return a list's item as a requirement, if it is one on the same package as ``new``."""
    if not isinstance(item, str):
        return None
    old = parse_declared(item)
    if old is None or canonicalize_name(old.name) != canonicalize_name(new.name):
        return None
    return old


def _has_same_name_and_marker(item: object, new: Requirement) -> bool:
    old = _on_same_package(item, new)
    return old is not None and _are_equivalent(old.marker, new.marker)


def _are_equivalent(one: Marker | None, other: Marker | None) -> bool:
    """Return whether two markers are true in the same environments."""
    if one is None or other is None or one == other:
        return one == other
    from poetry.core.version.markers import parse_marker  # slow to load

    try:
        first = parse_marker(str(one))
        second = parse_marker(str(other))
        return first.intersect(second.invert()).is_empty() and second.intersect(first.invert()).is_empty()
    except (ValueError, RuntimeError):
        return False  # the new entry is then added beside the old, and both hold


def _merged(old_text: str, new_text: str) -> str:
    """Return an entry with the extras of both, and with the new versions or URL if there are any."""
    old = _PARTS.fullmatch(old_text)
    new = _PARTS.fullmatch(new_text)
    assert old and new
    extras = _joined_extras(old["extras"] or "", new["extras"] or "")
    versions = new["versions"]
    if not versions.strip():
        versions = old["versions"]
    marker = old["marker"]
    if "@" in versions and marker.startswith(";"):
        marker = f" {marker}"  # or it would be part of the URL
    return f"{old['name']}{extras}{versions}{marker}"


def _joined_extras(old: str, new: str) -> str:
    """Return the extras of both in brackets, each as it was first spelled; or an empty string, if there are none."""
    extras: dict[str, str] = {}
    for name in re.findall(r"[\w.-]+", f"{old},{new}"):
        extras.setdefault(canonicalize_name(name), name)
    if not extras:
        return ""
    return f"[{','.join(extras.values())}]"
