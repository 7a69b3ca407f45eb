"""conda's records of the files that it has put into an environment."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from wheelfit.findings import Cause, failure
from wheelfit.target.installed import Distribution
from wheelfit.target.model import Environment


@dataclass(frozen=True)
class CondaPackage:
    name: str
    files: frozenset[str]
    """Absolute paths."""
    infos: frozenset[Path]
    """Its ``.dist-info`` and ``.egg-info`` directly in site-packages. A vendored one is not among them."""


def conda_packages(environment: Environment, mentioning: str = "") -> Iterator[CondaPackage]:
    """Yield conda's packages. Only records that contain the text ``mentioning`` are parsed."""
    for path in sorted((environment.prefix / "conda-meta").glob("*.json")):
        data = path.read_bytes()
        if mentioning.encode() in data:
            yield _parse(path, data, environment)


def conda_package_of(dist: Distribution, environment: Environment) -> CondaPackage | None:
    """Return the conda package that brought this very distribution, if conda did."""
    if dist.installer not in ("conda", "") and dist.record:
        return None  # another tool has since installed the same version
    packages = conda_packages(environment, dist.info.name)
    return next((package for package in packages if dist.info in package.infos), None)


def _parse(path: Path, data: bytes, environment: Environment) -> CondaPackage:
    try:
        files = frozenset(os.path.normpath(f"{environment.prefix}{os.sep}{name}") for name in json.loads(data)["files"])
    except (KeyError, TypeError, ValueError):
        message = f"{path} is damaged, so the owners of this environment's files cannot be told."
        raise failure(Cause.ENVIRONMENT_UNWRITABLE, message, fix="Reinstall that package with conda.") from None
    return CondaPackage(path.stem, files, _infos_among(files, environment))


def _infos_among(files: frozenset[str], environment: Environment) -> frozenset[Path]:
    infos = set()
    for site in {environment.scheme["purelib"], environment.scheme["platlib"]}:
        prefix = os.path.join(site, "")
        tops = {file.removeprefix(prefix).partition(os.sep)[0] for file in files if file.startswith(prefix)}
        infos |= {site / top for top in tops if top.endswith((".dist-info", ".egg-info"))}
    return frozenset(infos)
