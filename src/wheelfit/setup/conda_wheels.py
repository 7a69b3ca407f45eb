"""The small wheels through which an environment uses conda-forge's packages. They are installed as any others are.

One holds a launcher for each program, the headers, a stub for each Python module, and a hook that finds the libraries.
"""

from __future__ import annotations

import hashlib
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from wheelfit.build.editable import WheelFile, write_wheel
from wheelfit.request.lines import names
from wheelfit.setup.conda_solution import CondaSolution, is_pythons
from wheelfit.target import conda_prefix
from wheelfit.target.conda import CondaRecord
from wheelfit.target.model import Environment
from wheelfit.util.owned import Owned

_IN_SITE = re.compile(r"(lib/python[\w.]+/site-packages)/([^/]+)(/.*)?")
_WHEEL = "Wheel-Version: 1.0\nGenerator: wheelfit\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
_STUB = '''\
"""Imports conda-forge's package of this name in its own place."""


def _load():
    import importlib.machinery
    import importlib.util
    import sys

    spec = importlib.machinery.PathFinder.find_spec(__name__, [{site!a}])
    if spec is None:
        raise ImportError(__name__ + " is gone from " + {site!a} + ". Run wheelfit setup again.")
    module = sys.modules[__name__] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)


_load()
'''


def project_name(record: CondaRecord) -> str:
    """Return the name under which pip lists a package. A Python package's is in its own metadata, once that is here."""
    if not is_pythons(record):
        return canonicalize_name(f"conda-forge-{record.name}")
    for found in filter(None, map(_IN_SITE.fullmatch, record.files)):
        if found[2].endswith((".dist-info", ".egg-info")):
            return canonicalize_name(found[2].rpartition(".")[0].partition("-")[0])
    name = canonicalize_name(record.name)
    return str(names()["renamed"].get(name, name))


def version_of(record: CondaRecord) -> Version:
    try:
        return Version(record.version)
    except InvalidVersion:
        digits = re.match(r"\d+(\.\d+)*", record.version)
        return Version(digits[0] if digits else "0")


@dataclass(frozen=True)
class CondaWheels:
    solution: CondaSolution
    environment: Environment | None
    scratch: Path

    def wheel(self, record: CondaRecord) -> Path:
        """Return a package's wheel. Until the solution is installed, it holds only metadata, which does for a plan."""
        stem = f"{project_name(record).replace('-', '_')}-{version_of(record)}"
        filename = f"{stem}-py3-none-any.whl"
        if not record.files and not self.solution.is_installed:
            return self._write(self.scratch / filename, stem, record, {})
        files = [file for file in self.solution.files_of(record.name) if self._can_be_added(file, record)]
        key = hashlib.sha256("\n".join(sorted(files)).encode()).hexdigest()[:12]
        path = self.solution.prefix / conda_prefix.OWN / key / filename
        if not path.exists():
            members = dict(self._members(record, files, stem))
            made = self._write(self.scratch / filename, stem, record, members)
            Owned(folders=[path.parent]).write(path, made.read_bytes())
        return path

    def _can_be_added(self, file: str, record: CondaRecord) -> bool:
        """Return whether a file has a place in the environment that no other package has taken."""
        if not (self.solution.prefix / file).is_file():
            return False
        if file.startswith("lib/") or self.environment is None:
            return True
        there = self.environment.scheme["data"] / file
        ours = self.environment.packages.get(project_name(record))
        return not there.exists() or bool(ours and f"{self._way_out}/{file}" in ours.record)

    @property
    def _way_out(self) -> str:
        """The path from site-packages to the environment's top, as RECORD spells it."""
        assert self.environment
        depth = len(self.environment.site.parts) - len(self.environment.scheme["data"].parts)
        return "/".join([".."] * depth)

    def _members(self, record: CondaRecord, files: list[str], stem: str) -> Iterator[tuple[str, WheelFile]]:
        prefix = self.solution.prefix
        for file in files:
            folder, _, name = file.partition("/")
            if folder == "include":
                yield f"{stem}.data/data/{file}", WheelFile((prefix / file).read_bytes())
            elif folder == "bin" and "/" not in name:
                launcher = f'#!/bin/sh\nexec {shlex.quote(str(prefix / file))} "$@"\n'
                yield f"{stem}.data/scripts/{name}", WheelFile(launcher.encode(), is_executable=True)
        for module, site in _modules_of(record).items():
            yield f"{module}.py", WheelFile(_STUB.format(site=str(prefix / site)).encode())
        if any(re.search(r"\.so(\.|$)", file) for file in (*files, *record.files)):
            name = conda_prefix.PATH_FILE.format(record.name)
            yield name, WheelFile(conda_prefix.path_file(prefix).encode())

    def _write(self, path: Path, stem: str, record: CondaRecord, members: dict[str, WheelFile]) -> Path:
        metadata = f"Metadata-Version: 2.1\nName: {project_name(record)}\nVersion: {version_of(record)}\n"
        metadata += f"Summary: conda-forge's {record.spec}\n"
        members[f"{stem}.dist-info/METADATA"] = WheelFile(metadata.encode())
        members[f"{stem}.dist-info/WHEEL"] = WheelFile(_WHEEL.encode())
        return write_wheel(path, f"{stem}.dist-info", members)


def _modules_of(record: CondaRecord) -> dict[str, str]:
    """Return a package's top-level modules, each with the site-packages that it lies in."""
    modules = {}
    for found in filter(None, map(_IN_SITE.fullmatch, record.files)):
        site, top, below = found.groups()
        module = top if below else top.partition(".")[0]
        if found[0].endswith((".py", ".so")) and module.isidentifier():
            modules[module] = site
    return modules
