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
from wheelfit.lock.exports import comments
from wheelfit.lock.model import Kind, Lock, Locked
from wheelfit.lock.write import platform_marker, relative_path
from wheelfit.network.urls import host, index_key, is_url, local_path
from wheelfit.network.variables import used_in
from wheelfit.request.uv import LEFT_OUT_BY_EXPORT
from wheelfit.util.files import parse_user_toml, read_user_file

GROUP = "wheelfit"
_OUR_ENVIRONMENT = re.compile(r"sys_platform == '\w+' and platform_machine == '\w+' and python_version == '[\d.]+'")


def uv_tables(lock: Lock, catalog: Catalog, write: bool) -> str:
    """Give the tables to merge into the project beside the lock, and merge them if told to ``write``.

    With no project there, they make a project of their own.
    """
    file = lock.path.with_name("pyproject.toml")
    root = Table(parse_user_toml(read_user_file(file), file) if file.is_file() else {}, str(file))
    notes = ["Keep them with: uv sync --inexact"] if lock.requires else []
    if "project" in root.values:
        tables = _for_a_project(lock, catalog, root)
        notes.append("Merge these tables into pyproject.toml, as wheelfit export uv --write does.")
        if write:
            _refuse_to_replace_the_users(root)
            _merge(tables, file)
    elif write:
        raise bad_input(f"--write needs a {file} with a [project] table.")
    else:
        tables = _as_a_project(lock, catalog, root)
    return "\n".join([*comments(lock, *notes), tomli_w.dumps(tables)])


def _as_a_project(lock: Lock, catalog: Catalog, root: Table) -> dict[str, Any]:
    needs, sources = [], {}
    for package in lock.packages:
        if used_in([package.url]):  # uv fills variables into a requirement, but not into a source
            needs.append(f"{package.name} @ {package.pip_url}")
        else:
            is_by_version = package.kind in (Kind.WHEEL, Kind.SDIST)
            needs.append(f"{package.name}=={package.version}" if is_by_version else package.name)
            sources[package.name] = _source(package, lock)
    project = {"requires-python": f"=={lock.target.python_minor}.*", "dependencies": needs}
    return {"project": project, "tool": {"uv": _settings(lock, catalog, root.table("none"), sources)}}


def _refuse_to_replace_the_users(root: Table) -> None:
    """Refuse a project that has its own value for a key that the export replaces. An export leaves all three keys."""
    uv, groups = root.table("tool").table("uv"), root.table("dependency-groups")
    environments, defaults = uv.values.get("environments", []), uv.values.get("default-groups", [])
    is_ours = isinstance(environments, list) and bool(_OUR_ENVIRONMENT.fullmatch(", ".join(map(str, environments))))
    if environments and not is_ours:
        raise uv.error("environments", "--write would replace it. Remove it, or merge the tables by hand.")
    was_exported = is_ours and (defaults == "all" or (isinstance(defaults, list) and GROUP in defaults))
    if groups.values.get(GROUP) and not was_exported:
        raise groups.error(GROUP, "--write would replace it, and did not write it. Rename it.")


def _for_a_project(lock: Lock, catalog: Catalog, root: Table) -> dict[str, Any]:
    """Put the packages into a dependency group that uv installs by default. The project's own sources stay."""
    uv, entries, sources = root.table("tool").table("uv"), [], {}
    stated = set(map(canonicalize_name, uv.table("sources").values))
    for package in lock.packages:
        path = local_path(package.url)
        if path and path.resolve() == lock.path.resolve().parent:
            continue
        if package.name in stated:
            entries.append(f"{package.name}=={package.version}" if package.is_file else package.name)
        elif path:
            entries.append(package.name)
            sources[package.name] = _source(package, lock)
        else:
            entries.append(f"{package.name} @ {package.pip_url}")
    groups = uv.values.get("default-groups", ["dev"] if _has_dev_group(root) else [])
    defaults = groups if groups == "all" else list(dict.fromkeys([*uv.each("default-groups", str, groups), GROUP]))
    settings = {"default-groups": defaults, **_settings(lock, catalog, uv, sources)}
    return {"dependency-groups": {GROUP: entries}, "tool": {"uv": settings}}


def _has_dev_group(root: Table) -> bool:
    return (
        "dev" in root.table("dependency-groups").values or "dev-dependencies" in root.table("tool").table("uv").values
    )


def _settings(lock: Lock, catalog: Catalog, uv: Table, sources: dict[str, Any]) -> dict[str, Any]:
    variants = {name for package in lock.packages for name in catalog.variants_of(package.name)}
    variants |= {name for package in lock.packages for name in package.stands_in_for}
    left_out = sorted({*lock.requires, *(name for name in variants if not lock.get(name))})
    overrides = [text for text in uv.each("override-dependencies", str, []) if LEFT_OUT_BY_EXPORT not in text]
    known = {index_key(url) for row in uv.rows("index") if is_url(url := row.get("url", str))}
    places = {p.place.key: p.place for p in lock.packages if p.place and host(p.place.key)}
    indexes = [
        {"name": re.sub(r"\W+", "-", url.partition("://")[2]), "url": url} | ({"format": "flat"} if place.flat else {})
        for url, place in places.items()
        if url not in known and not used_in([url])  # uv fills no variable into an index's URL
    ]
    settings = {
        "environments": [f"{platform_marker(lock.target)} and python_version == '{lock.target.python_minor}'"],
        "override-dependencies": [*overrides, *(f"{name}; {LEFT_OUT_BY_EXPORT}" for name in left_out)],
        "sources": sources,
        "index": indexes,
    }
    return {key: value for key, value in settings.items() if value or (key in uv.values and "override" in key)}


def _source(package: Locked, lock: Lock) -> dict[str, Any]:
    inner = {"subdirectory": package.subdirectory} if package.subdirectory else {}
    if package.kind is Kind.VCS:
        return {"git": package.url, "rev": package.commit, **inner}
    if path := local_path(package.url):
        place = relative_path(package.url, lock.path.absolute().parent) or path.as_posix()
        return {"path": place, **({"editable": True} if package.editable else {})}
    return {"url": replace(package, subdirectory=None, sha256=None).pip_url, **inner}


def _set(table: Any, key: str, value: Any) -> None:
    """Set a key. A list is edited in place, so that the comments on the items that stay are kept."""
    items = table.get(key)
    if not (isinstance(items, list) and isinstance(value, list)):
        table[key] = items if items == value else value
        return
    for item in [item for item in items if item not in value]:
        items.remove(item)
    items.extend([item for item in value if item not in items])


def _merge(tables: dict[str, Any], file: Path) -> None:
    document, settings = pyproject.load(file), dict(tables["tool"]["uv"])
    entries = tomlkit.array().multiline(True)
    entries.extend(tables["dependency-groups"][GROUP])
    pyproject.table_at(document, ["dependency-groups"], file)[GROUP] = entries
    sources, indexes = settings.pop("sources", {}), settings.pop("index", [])
    uv = pyproject.table_at(document, ["tool", "uv"], file)
    for key, value in settings.items():
        _set(uv, key, value)
    for name, source in sources.items():
        pyproject.table_at(document, ["tool", "uv", "sources"], file)[name] = source
    for index in indexes:
        uv.setdefault("index", tomlkit.aot()).append(index)
    pyproject.store(file, tomlkit.dumps(document))
