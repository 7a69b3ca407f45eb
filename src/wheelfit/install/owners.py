"""Which files belong to an installed distribution, whoever installed it."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from wheelfit.findings import Cause, failure
from wheelfit.install.journal import Bytecode, is_file
from wheelfit.target.installed import Distribution
from wheelfit.target.model import Environment

EASY_INSTALL = "easy-install.pth"


def files_of(dist: Distribution, environment: Environment) -> list[str]:
    """List all that uninstalling it removes. The source folder of an editable install is never among them."""
    if dist.link:
        return [str(dist.link)]
    if dist.info.name == "EGG-INFO":
        return list(_walk(dist.root))
    listed = [os.path.normpath(dist.root / path) for path in dist.record]
    if not listed or dist.installer == "conda":
        listed += conda_files(dist, environment)
    if not listed:
        message = f"{dist} was installed without a list of its files, so it cannot be replaced safely."
        fix = "Remove it with the tool that installed it, or use a new environment (--venv DIR)."
        raise failure(Cause.ENVIRONMENT_UNWRITABLE, message, dist.name, fix)
    roots = tuple(os.path.join(root, "") for root in environment.scheme.values())
    bytecode = Bytecode()
    paths = [*listed, *_walk(dist.info), *(compiled for path in listed for compiled in bytecode.of(path))]
    return [p for p in dict.fromkeys(paths) if p.startswith(roots) and is_file(p)]


def conda_files(dist: Distribution, environment: Environment) -> list[str]:
    """Return the Python files and scripts of the conda package that brought ``dist``; empty if conda did not."""
    marker = f"/{dist.info.name}".encode()
    roots = tuple(os.path.join(environment.scheme[name], "") for name in ("purelib", "platlib", "scripts"))
    for record in sorted((environment.prefix / "conda-meta").glob("*.json")):
        with suppress(OSError, KeyError, TypeError, ValueError):
            if marker in (data := record.read_bytes()):
                paths = [os.path.normpath(environment.prefix / path) for path in json.loads(data)["files"]]
                return [path for path in paths if path.startswith(roots)]
    return []


def is_condas(dist: Distribution, environment: Environment) -> bool:
    return dist.installer == "conda" or (not dist.installer and bool(conda_files(dist, environment)))


def owners_of(paths: Iterable[str], dists: Iterable[Distribution]) -> dict[str, Distribution]:
    """List those of the paths that one of the distributions lists."""
    wanted = set(paths)
    names = {os.path.basename(path) for path in wanted}
    return {
        path: dist
        for dist in (dists if wanted else ())
        for name in dist.record
        if name.rpartition("/")[2] in names and (path := os.path.normpath(dist.root / name)) in wanted
    }


def without_path_entries(site: Path, dists: Sequence[Distribution]) -> bytes | None:
    """Return ``easy-install.pth`` without the lines of these eggs and old editables; None if it has none of them."""
    gone = {dist.root for dist in dists if dist.link or dist.info.name == "EGG-INFO"}
    if not gone or not (site / EASY_INSTALL).is_file():
        return None
    lines = (site / EASY_INSTALL).read_bytes().splitlines(keepends=True)
    return b"".join(line for line in lines if (site / os.fsdecode(line.strip())).resolve() not in gone)


def _walk(path: Path) -> Iterator[str]:
    if path.is_file():
        yield str(path)
    for folder, _, names in os.walk(path):
        yield from (os.path.join(folder, name) for name in names)
