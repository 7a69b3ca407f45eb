"""A lock as the text of a PEP 751 file. The same lock gives the same bytes."""

from __future__ import annotations

import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

import tomli_w
from packaging.pylock import is_valid_pylock_path

from wheelfit.findings import Cause, note, warning
from wheelfit.lock.model import Kind, Lock, Locked, input_key
from wheelfit.network import variables
from wheelfit.network.index_rules import Place
from wheelfit.network.urls import local_path
from wheelfit.report import Report
from wheelfit.target.model import Target
from wheelfit.text import listed
from wheelfit.util.files import write_whole

FORMATS = (1, 2)
"""A lock is in format 2 if its URLs hold variables, which a reader of format 1 would send as they are."""
_OF_ONE_MACHINE = ("markers", "executable", "kind")


def save(lock: Lock) -> Report:
    """Write the lock's file, unless it holds these bytes already."""
    path, data = lock.path, dumps(lock).encode()
    if written := not path.exists() or path.read_bytes() != data:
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
    target, folder = lock.target, lock.path.absolute().parent
    inputs = {input_key(key): list(values) for key, values in asdict(lock.inputs).items()}
    packages = [_package(package, folder) for package in sorted(lock.packages, key=lambda package: package.name)]
    used = variables.used_in([tomli_w.dumps({"packages": packages, "inputs": inputs})])
    own = {
        "format": 2 if used else 1,
        **({"variables": used} if used else {}),
        "requires": [f"{name}=={version}" for name, version in sorted(lock.requires.items())],
        **({} if lock.needs is None else {"requires-need": list(lock.needs)}),
        "target": _filled({k: v for k, v in target.to_json().items() if k not in _OF_ONE_MACHINE})
        | {"described": lock.described, "chose_torch": lock.chose_torch},
        "inputs": _filled(inputs),
    }
    head = {
        "lock-version": "1.0",
        "created-by": "wheelfit",
        "requires-python": f"=={target.python_minor}.*",
        "environments": [platform_marker(target)],
    }
    return tomli_w.dumps({**head, "packages": packages, "tool": {"wheelfit": own}})


def platform_marker(target: Target) -> str:
    return " and ".join(f"{key} == '{target.markers[key]}'" for key in ("sys_platform", "platform_machine"))


def relative_path(url: str, folder: Path) -> str | None:
    """Return the path of what lies in the lock's own folder, and so moves with it."""
    path = local_path(url)
    return path.relative_to(folder).as_posix() if path and path.is_relative_to(folder) else None


def spelled_place(place: Place, folder: Path) -> str:
    """Write an index with no credentials, and one on this machine as a path from the lock's folder."""
    return Path(os.path.relpath(path, folder)).as_posix() if (path := local_path(place.key)) else place.key


def _package(package: Locked, folder: Path) -> dict[str, Any]:
    local, hashes = local_path(package.url), package.sha256 and {"sha256": package.sha256}
    path = relative_path(package.url, folder) or (local and local.as_posix())  # uv takes no file:// address
    if package.kind is Kind.DIRECTORY:
        source: dict[str, Any] = {"path": path, "editable": package.editable}
    elif package.kind is Kind.VCS:
        source = {"type": "git", "url": package.url, "commit-id": package.commit}
    else:
        source = {"path": path, "url": None if path else package.url, "size": package.size, "hashes": hashes}
    source = _filled({**source, "subdirectory": package.subdirectory})
    place = package.place
    standard = place and not place.flat and place.key.startswith("http") and place.key
    own = {
        "vendor": package.vendor,
        "community": package.community or None,
        "page": package.page,
        "patches": list(package.patches),
        "find-links" if place and place.flat else "index": None if standard else place and spelled_place(place, folder),
        "stands-in-for": sorted(package.stands_in_for),
        "built-from": package.built_from,
        "editable": (package.kind is Kind.VCS and package.editable) or None,
        "binaries": [_filled(dict(binary)) for binary in package.binaries],
        "build-tools": [_package(tool, folder) for tool in package.build_files],
        "stand-in": package.fallback and _package(package.fallback, folder),
    }
    own = _filled(own)
    if package.requires_dist is not None:  # an empty list says something too
        own["requires-dist"] = list(package.requires_dist)
    return _filled(
        {
            "name": package.name,
            "version": str(package.version) if package.is_file else None,  # a tree's may change
            "index": standard or None,
            "dependencies": [{"name": name} for name in package.dependencies],
            package.kind.value: [source] if package.kind is Kind.WHEEL else source,
            "tool": {"wheelfit": own} if own else None,
        }
    )


def _filled(values: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None and value != []}
