"""A lock as tables of a ``pyproject.toml``, with which ``uv sync`` installs the same files.

Every package is named by its URL: uv sees neither the undeclared requirements, nor which build is behind a version.
"""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import tomli_w
import tomlkit
from packaging.utils import canonicalize_name

from wheelfit.catalog.model import Catalog
from wheelfit.catalog.table import Table
from wheelfit.findings import bad_input
from wheelfit.lock import pyproject
from wheelfit.lock.declared import EXPORTED_GROUP as GROUP
from wheelfit.lock.exports import comments
from wheelfit.lock.model import Lock, Locked, LockedKind
from wheelfit.lock.write import platform_marker, relative_path
from wheelfit.network.index_rules import IndexLocation
from wheelfit.network.urls import host, index_key, is_url, local_path
from wheelfit.network.variables import used_in
from wheelfit.request.uv import LEFT_OUT_BY_EXPORT
from wheelfit.util.files import parse_user_toml, read_user_file

_OUR_ENVIRONMENT = re.compile(r"sys_platform == '\w+' and platform_machine == '\w+' and python_version == '[\d.]+'")


def uv_tables(lock: Lock, catalog: Catalog, write: bool) -> str:
    """Return the tables to merge into the project beside the lock. With ``write``, merge them too.

    With no project there, they make a project of their own.
    """
    file = lock.path.with_name("pyproject.toml")
    root = _read_if_present(file)
    notes = []
    if lock.requires:
        notes.append("Keep them with: uv sync --inexact")
    if "project" in root.values:
        tables = _tables_for_project(lock, catalog, root)
        notes.append("Merge these tables into pyproject.toml, as wheelfit export uv --write does.")
        if write:
            _refuse_to_replace_users_values(root)
            _merge(tables, file)
    elif write:
        raise bad_input(f"--write needs a {file} with a [project] table.")
    else:
        tables = _standalone_project(lock, catalog)
    return "\n".join([*comments(lock, *notes), tomli_w.dumps(tables)])


def _read_if_present(file: Path) -> Table:
    if not file.is_file():
        return Table({}, str(file))
    return Table(parse_user_toml(read_user_file(file), file), str(file))


def _standalone_project(lock: Lock, catalog: Catalog) -> dict[str, Any]:
    """Return the tables of a new project that depends on the locked packages."""
    dependencies = []
    sources = {}
    for package in lock.packages:
        if used_in([package.url]):  # uv fills variables into a requirement, but not into a source
            dependencies.append(f"{package.name} @ {package.pip_url}")
            continue
        if package.kind in (LockedKind.WHEEL, LockedKind.SDIST):
            dependencies.append(f"{package.name}=={package.version}")
        else:
            dependencies.append(package.name)
        sources[package.name] = _source(package, lock)
    project = {"requires-python": f"=={lock.target.python_minor}.*", "dependencies": dependencies}
    no_settings = Table({}, "pyproject.toml")
    return {"project": project, "tool": {"uv": _settings(lock, catalog, no_settings, sources)}}


def _tables_for_project(lock: Lock, catalog: Catalog, root: Table) -> dict[str, Any]:
    """Return tables that put the packages into a group that uv installs by default. The project's own sources stay."""
    uv = root.table("tool").table("uv")
    has_own_source = set(map(canonicalize_name, uv.table("sources").values))
    entries = []
    sources = {}
    for package in lock.packages:
        path = local_path(package.url)
        if path and path.resolve() == lock.path.resolve().parent:
            continue  # the project itself
        if package.name in has_own_source:
            entries.append(_by_version(package))
        elif path:
            entries.append(package.name)
            sources[package.name] = _source(package, lock)
        else:
            entries.append(f"{package.name} @ {package.pip_url}")
    settings = {"default-groups": _default_groups(root), **_settings(lock, catalog, uv, sources)}
    return {"dependency-groups": {GROUP: entries}, "tool": {"uv": settings}}


def _by_version(package: Locked) -> str:
    """Return a requirement with no URL. A tree's version may change, so it is not pinned."""
    if package.is_file:
        return f"{package.name}=={package.version}"
    return package.name


def _default_groups(root: Table) -> str | list[str]:
    """Return the project's ``default-groups`` with wheelfit's group added. uv's own default is ``dev``."""
    uv = root.table("tool").table("uv")
    has_dev_group = "dev" in root.table("dependency-groups").values or "dev-dependencies" in uv.values
    if uv.values.get("default-groups") == "all":
        return "all"
    implied = ["dev"] if has_dev_group else []
    return list(dict.fromkeys([*uv.each("default-groups", str, implied), GROUP]))


def _settings(lock: Lock, catalog: Catalog, uv: Table, sources: dict[str, Any]) -> dict[str, Any]:
    """Return the keys to set in ``tool.uv``. ``uv`` is what the project has there now."""
    environment = f"{platform_marker(lock.target)} and python_version == '{lock.target.python_minor}'"
    settings: dict[str, Any] = {"environments": [environment]}
    overrides = _overrides(lock, catalog, uv)
    if overrides or "override-dependencies" in uv.values:  # an empty list clears those of an earlier export
        settings["override-dependencies"] = overrides
    if sources:
        settings["sources"] = sources
    if indexes := _new_indexes(lock, uv):
        settings["index"] = indexes
    return settings


def _overrides(lock: Lock, catalog: Catalog, uv: Table) -> list[str]:
    """Return the user's overrides, and one that keeps uv from installing each prerequisite and unlocked variant."""
    variants: set[str] = set()
    for package in lock.packages:
        variants.update(catalog.variants_of(package.name), package.stands_in_for)
    left_out = {name for name in variants if not lock.get(name)} | set(lock.requires)
    users = [text for text in uv.each("override-dependencies", str, []) if LEFT_OUT_BY_EXPORT not in text]
    return users + [f"{name}; {LEFT_OUT_BY_EXPORT}" for name in sorted(left_out)]


def _new_indexes(lock: Lock, uv: Table) -> list[dict[str, str]]:
    """Return a ``tool.uv.index`` row for each remote index of the lock that the project does not list yet."""
    listed_urls = [row.get("url", str) for row in uv.rows("index")]
    known = {index_key(url) for url in listed_urls if is_url(url)}
    rows = {}
    for package in lock.packages:
        index = package.place
        if not index or not host(index.key) or index.key in known:
            continue
        if not used_in([index.key]):  # uv fills no variable into an index's URL
            rows[index.key] = _index_row(index)
    return list(rows.values())


def _index_row(index: IndexLocation) -> dict[str, str]:
    row = {"name": re.sub(r"\W+", "-", index.key.partition("://")[2]), "url": index.key}
    if index.flat:
        row["format"] = "flat"
    return row


def _source(package: Locked, lock: Lock) -> dict[str, Any]:
    """Return a package's entry in ``tool.uv.sources``."""
    source: dict[str, Any]
    if package.kind is LockedKind.VCS:
        source = {"git": package.url, "rev": package.commit}
    elif path := local_path(package.url):
        source = {"path": relative_path(package.url, lock.path.absolute().parent) or path.as_posix()}
        if package.editable:
            source["editable"] = True
        return source
    else:
        source = {"url": replace(package, subdirectory=None, sha256=None).pip_url}
    if package.subdirectory:
        source["subdirectory"] = package.subdirectory
    return source


def _refuse_to_replace_users_values(root: Table) -> None:
    """Raise an error if the project has a value of its own for a key that the export replaces.

    An earlier export is known by the three keys that it leaves: ``environments``, ``default-groups`` and the group.
    """
    uv = root.table("tool").table("uv")
    groups = root.table("dependency-groups")
    environments = uv.values.get("environments", [])
    has_our_environment = _is_our_environment(environments)
    if environments and not has_our_environment:
        raise uv.error("environments", "--write would replace it. Remove it, or merge the tables by hand.")
    was_exported = has_our_environment and _includes_our_group(uv.values.get("default-groups"))
    if groups.values.get(GROUP) and not was_exported:
        raise groups.error(GROUP, "--write would replace it, and did not write it. Rename it.")


def _is_our_environment(environments: object) -> bool:
    return isinstance(environments, list) and bool(_OUR_ENVIRONMENT.fullmatch(", ".join(map(str, environments))))


def _includes_our_group(default_groups: object) -> bool:
    if isinstance(default_groups, list):
        return GROUP in default_groups
    return default_groups == "all"


def _merge(tables: dict[str, Any], file: Path) -> None:
    """Write the tables into a ``pyproject.toml``, keeping its comments and layout."""
    document = pyproject.load(file)
    entries = tomlkit.array().multiline(True)
    entries.extend(tables["dependency-groups"][GROUP])
    pyproject.table_at(document, ["dependency-groups"], file)[GROUP] = entries

    settings = dict(tables["tool"]["uv"])
    sources = settings.pop("sources", {})
    indexes = settings.pop("index", [])
    uv = pyproject.table_at(document, ["tool", "uv"], file)
    for key, value in settings.items():
        _set(uv, key, value)
    for name, source in sources.items():
        pyproject.table_at(document, ["tool", "uv", "sources"], file)[name] = source
    for index in indexes:
        uv.setdefault("index", tomlkit.aot()).append(index)
    pyproject.store(file, tomlkit.dumps(document))


def _set(table: Any, key: str, value: Any) -> None:
    """Set a key. A list is edited in place, so that the comments on the items that stay are kept."""
    current = table.get(key)
    if isinstance(current, list) and isinstance(value, list):
        _edit_in_place(current, value)
    elif current != value:
        table[key] = value


def _edit_in_place(items: list[Any], wanted: list[Any]) -> None:
    unwanted = [item for item in items if item not in wanted]
    for item in unwanted:
        items.remove(item)
    items.extend([item for item in wanted if item not in items])
