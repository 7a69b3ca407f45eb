"""A lock as the text of a PEP 751 file. The same lock gives the same bytes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import tomli_w
from packaging.pylock import is_valid_pylock_path

from wheelfit.catalog.sections import names_of
from wheelfit.findings import Cause, note, warning
from wheelfit.lock.model import HeldSections, Lock, Locked, LockedKind, input_key
from wheelfit.network import variables
from wheelfit.network.index_rules import IndexLocation
from wheelfit.network.urls import local_path
from wheelfit.report import Report
from wheelfit.target.model import Target
from wheelfit.text import listed
from wheelfit.util.files import path_from, write_whole

FORMATS = (1, 2, 3)
"""A lock is in format 2 if a reader of format 1 would misread it: by sending the variables in its URLs as they are, or
by overlooking its extras and groups. It is in format 3 if both would misread its target."""
_MACHINE_SPECIFIC_KEYS = ("markers", "executable", "kind")


def save(lock: Lock) -> Report:
    """Write the lock's file, unless it holds these bytes already."""
    path = lock.path
    data = dumps(lock).encode()
    written = not path.exists() or path.read_bytes() != data
    if written:
        write_whole(path.resolve(), data, durable=True)
    report = Report(extra={"lock": {"path": str(path), "written": written, "requires": lock.prerequisites}})
    if not is_valid_pylock_path(path):
        message = f"pip and uv take only pylock.toml or pylock.NAME.toml, not {path.name}."
        report.findings.append(warning(Cause.BAD_INPUT, message))
    if names := lock.variables:
        message = f"{path} holds {listed(map(variables.describe, names))} by name, so sync needs that set too."
        fix = "pip and uv cannot read such a lock. For them, run wheelfit export requirements."
        report.findings.append(note(Cause.NOT_CHECKED, message, fix=fix))
    return report


def dumps(lock: Lock) -> str:
    """Return the text of the lock's file."""
    folder = lock.path.absolute().parent
    held = lock.inputs.held
    in_order = sorted(lock.packages, key=lambda package: package.name)
    packages = [_package(package, folder, _marker(package, held)) for package in in_order]
    document = {
        "lock-version": "1.0",
        "created-by": "wheelfit",
        "requires-python": f"=={lock.target.python_minor}.*",
        "environments": [platform_marker(lock.target)],
        **_section_keys(held),
        "packages": packages,
        "tool": {"wheelfit": _lock_tool_table(lock, packages)},
    }
    return tomli_w.dumps(document)


def _section_keys(held: HeldSections) -> dict[str, list[str]]:
    """Return the keys that list a lock's extras and groups. A lock that has none has no such key."""
    if not held.all:
        return {}
    return {
        "extras": names_of("extra", held.all),
        "dependency-groups": names_of("group", held.all),
        "default-groups": [_default_group(held)] if held.defaults else [],
    }


def _default_group(held: HeldSections) -> str:
    """Return the name of the synthetic group that stands for all default sections.

    PEP 751 has no default extras, and wants no default group among those that the user sees.
    """
    name = "default"
    while name in names_of("group", held.all):
        name = f"wheelfit-{name}"
    return name


def _marker(package: Locked, held: HeldSections) -> str | None:
    """Return the marker of a package that only extras and groups need, or None."""
    clauses = [f"'{name}' in extras" for name in names_of("extra", package.sections)]
    clauses += [f"'{name}' in dependency_groups" for name in names_of("group", package.sections)]
    if package.sections & held.defaults:
        clauses.append(f"'{_default_group(held)}' in dependency_groups")
    return " or ".join(clauses) or None


def _lock_tool_table(lock: Lock, packages: list[dict[str, Any]]) -> dict[str, Any]:
    """Return the lock's ``tool.wheelfit`` table."""
    inputs = {input_key(key): list(values) for key, values in asdict(lock.inputs).items()}
    table: dict[str, Any] = {"format": 2 if lock.inputs.held.all else 1}
    if used := variables.used_in([tomli_w.dumps({"packages": packages, "inputs": inputs})]):
        table = {"format": 2, "variables": used}
    if lock.target.needs_new_format:
        table["format"] = 3
    table["requires"] = [f"{name}=={version}" for name, version in sorted(lock.requires.items())]
    if lock.needs is not None:
        table["requires-need"] = list(lock.needs)
    if lock.undeclared:
        table["undeclared"] = {name: list(texts) for name, texts in lock.undeclared.items()}
    table["target"] = _target_table(lock)
    table["inputs"] = _without_empty(inputs)
    return table


def _target_table(lock: Lock) -> dict[str, Any]:
    portable = {key: value for key, value in lock.target.to_json().items() if key not in _MACHINE_SPECIFIC_KEYS}
    return {**_without_empty(portable), "described": lock.described, "chose_torch": lock.chose_torch}


def platform_marker(target: Target) -> str:
    """Return an environment marker that is true on the target's platform and machine."""
    return " and ".join(f"{key} == '{target.markers[key]}'" for key in ("sys_platform", "platform_machine"))


def relative_path(url: str, folder: Path) -> str | None:
    """Return the path of what lies in the lock's own folder, and so moves with it. Otherwise return None."""
    path = local_path(url)
    if path and path.is_relative_to(folder):
        return path.relative_to(folder).as_posix()
    return None


def written_index(place: IndexLocation, folder: Path) -> str:
    """Return an index as a lock writes it: with no credentials, or if it is local, as a path from the lock's folder."""
    if path := local_path(place.key):
        return Path(path_from(folder, path)).as_posix()
    return place.key


def _package(package: Locked, folder: Path, marker: str | None = None) -> dict[str, Any]:
    """Return one table of the ``packages`` array."""
    table: dict[str, Any] = {"name": package.name}
    if package.is_file:  # a tree's version may change
        table["version"] = str(package.version)
    if marker:
        table["marker"] = marker
    if package.place and _is_standard_index(package.place):
        table["index"] = package.place.key
    if package.dependencies:
        table["dependencies"] = [{"name": name} for name in package.dependencies]
    source = _source_table(package, folder)
    table[package.kind.value] = [source] if package.kind is LockedKind.WHEEL else source
    if own := _package_tool_table(package, folder):
        table["tool"] = {"wheelfit": own}
    return table


def _is_standard_index(index: IndexLocation) -> bool:
    """Return whether PEP 751's ``index`` key can hold it. A find-links page or a folder goes in ``tool.wheelfit``."""
    return not index.flat and index.key.startswith("http")


def _source_table(package: Locked, folder: Path) -> dict[str, Any]:
    """Return the table that says where the package's file or tree is."""
    path = _written_path(package.url, folder)
    table: dict[str, Any]
    if package.kind is LockedKind.DIRECTORY:
        table = {"path": path, "editable": package.editable}
    elif package.kind is LockedKind.VCS:
        table = {"type": "git", "url": package.url, "commit-id": package.commit}
    else:
        table = {"path": path} if path else {"url": package.url}
        table["size"] = package.size
        if package.sha256:
            table["hashes"] = {"sha256": package.sha256}
    table["subdirectory"] = package.subdirectory
    return _without_empty(table)


def _written_path(url: str, folder: Path) -> str | None:
    """Return the path to write for a local URL, since uv takes no file:// address. Return None for any other URL."""
    path = local_path(url)
    if path is None:
        return None
    return relative_path(url, folder) or path.as_posix()


def _package_tool_table(package: Locked, folder: Path) -> dict[str, Any]:
    """Return a package's ``tool.wheelfit`` table, which holds what PEP 751 has no key for."""
    table: dict[str, Any] = {
        "vendor": package.vendor,
        "community": package.community or None,
        "page": package.page,
        "patches": list(package.patches),
        **_nonstandard_index(package.place, folder),
        "stands-in-for": sorted(package.stands_in_for),
        "built-from": package.built_from,
        "held-back": package.held_back,
    }
    if package.kind is LockedKind.VCS and package.editable:
        table["editable"] = True
    table["binaries"] = [_without_empty(binary) for binary in package.binaries]
    table["build-tools"] = [_package(tool, folder) for tool in package.build_files]
    if package.fallback:
        table["stand-in"] = _package(package.fallback, folder)
    table = _without_empty(table)
    if package.requires_dist is not None:  # an empty list says something too
        table["requires-dist"] = list(package.requires_dist)
    return table


def _nonstandard_index(index: IndexLocation | None, folder: Path) -> dict[str, str]:
    """Return the key and value that record a find-links page or a local index. Empty for any other."""
    if index is None or _is_standard_index(index):
        return {}
    key = "find-links" if index.flat else "index"
    return {key: written_index(index, folder)}


def _without_empty(table: Mapping[str, Any]) -> dict[str, Any]:
    """Return a table without the keys whose value is None or an empty list."""
    return {key: value for key, value in table.items() if value not in (None, [])}
