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
from wheelfit.request.uv import LEFT_OUT_BY_EXPORT
from wheelfit.util.files import parse_user_toml, read_user_file

GROUP = "wheelfit"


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
            _merge(tables, file)
    elif write:
        raise bad_input(f"--write needs a {file} with a [project] table.")
    else:
        sources = {package.name: _source(package, lock) for package in lock.packages}
        needs = [f"{p.name}=={p.version}" if p.kind in (Kind.WHEEL, Kind.SDIST) else p.name for p in lock.packages]
        project = {"requires-python": f"=={lock.target.python_minor}.*", "dependencies": needs}
        tables = {"project": project, "tool": {"uv": _settings(lock, catalog, root.table("none"), sources)}}
    return "\n".join([*comments(lock, *notes), tomli_w.dumps(tables)])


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
    left_out = sorted({*lock.requires, *(name for name in variants if not lock.get(name))})
    overrides = [text for text in uv.each("override-dependencies", str, []) if LEFT_OUT_BY_EXPORT not in text]
    known = {index_key(url) for row in uv.rows("index") if is_url(url := row.get("url", str))}
    places = {p.place.key: p.place for p in lock.packages if p.place and host(p.place.key)}
    indexes = [
        {"name": re.sub(r"\W+", "-", url.partition("://")[2]), "url": url} | ({"format": "flat"} if place.flat else {})
        for url, place in places.items()
        if url not in known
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


def _merge(tables: dict[str, Any], file: Path) -> None:
    document, settings = pyproject.load(file), dict(tables["tool"]["uv"])
    entries = tomlkit.array().multiline(True)
    entries.extend(tables["dependency-groups"][GROUP])
    pyproject.table_at(document, ["dependency-groups"], file)[GROUP] = entries
    sources, indexes = settings.pop("sources", {}), settings.pop("index", [])
    uv = pyproject.table_at(document, ["tool", "uv"], file)
    uv.update({key: value for key, value in settings.items() if uv.get(key) != value})
    for name, source in sources.items():
        pyproject.table_at(document, ["tool", "uv", "sources"], file)[name] = source
    for index in indexes:
        uv.setdefault("index", tomlkit.aot()).append(index)
    pyproject.store(file, tomlkit.dumps(document))
