"""The libraries of one distribution, from a wheel or from where it is installed."""

from __future__ import annotations

import shutil
import tempfile
import zipfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Any

from wheelfit.binary.kpack import with_packed_code
from wheelfit.binary.model import Code, Library
from wheelfit.binary.opened import opened_libraries
from wheelfit.binary.read import read_library
from wheelfit.binary.source import Malformed
from wheelfit.binary.torch_symbols import is_torch_symbol

_IN_MEMORY = 16 << 20


@dataclass
class Contents:
    """The libraries by their paths. Of their ELF symbols, only those in torch's namespaces are kept."""

    libraries: dict[str, Library] = field(default_factory=dict)
    malformed: dict[str, str] = field(default_factory=dict)
    unread: dict[str, str] = field(default_factory=dict)
    """Files that are named like libraries but are none, each with what it is."""

    @property
    def has_gpu_code(self) -> bool:
        return any(library.containers or library.has_hip_code for library in self.libraries.values())

    def add(self, path: str, file: IO[bytes]) -> None:
        try:
            library = read_library(file)
        except Malformed as error:
            self.malformed[path] = str(error)
            return
        if library is None:
            self.unread[path] = "not ELF, PE or Mach-O"
        else:
            undefined = frozenset(filter(is_torch_symbol, library.undefined))
            exports = frozenset(filter(is_torch_symbol, library.exports))
            opened = opened_libraries(file, library)
            self.libraries[path] = replace(library, undefined=undefined, exports=exports, opened=opened)

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "libraries": {path: _to_json(library) for path, library in self.libraries.items()}}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Contents:
        libraries = {path: _from_json(fields) for path, fields in data["libraries"].items()}
        return cls(libraries, data["malformed"], data["unread"])


def _to_json(library: Library) -> dict[str, Any]:
    sets = {key: sorted(getattr(library, key)) for key in ("undefined", "exports", "defined_versions")}
    imports = {dll: sorted(names) for dll, names in library.imports.items()}
    containers = [[list(container), count] for container, count in library.containers.items()]
    bundles = [[sorted(bundle), count] for bundle, count in library.bundles.items()]
    return {**vars(library), **sets, "imports": imports, "containers": containers, "bundles": bundles}


def _from_json(fields: dict[str, Any]) -> Library:
    fields |= {key: frozenset(fields[key]) for key in ("undefined", "exports", "defined_versions")}
    fields |= {
        key: tuple(fields[key]) for key in ("needed", "rpath", "runpath", "fatbin", "opened", "hip_fatbin", "packs")
    }
    fields["needed_versions"] = {name: tuple(wanted) for name, wanted in fields["needed_versions"].items()}
    fields["imports"] = {dll: frozenset(names) for dll, names in fields["imports"].items()}
    fields["containers"] = {frozenset(map(_code_from_json, codes)): count for codes, count in fields["containers"]}
    fields["bundles"] = {frozenset(targets): count for targets, count in fields["bundles"]}
    return Library(**fields)


def _code_from_json(fields: list[Any]) -> Code:
    arch, suffix, ptx = fields
    if not ptx:
        return Code(arch, suffix)
    return Code(arch, suffix, (ptx[0], ptx[1]))


def of_wheel(wheel: zipfile.ZipFile, paths: Iterable[str], scratch: Path) -> Contents:
    """Read libraries from a wheel. Reading needs to seek, so each is first unpacked to memory or to ``scratch``."""
    contents = Contents()
    for path in paths:
        with wheel.open(path) as member, tempfile.SpooledTemporaryFile(_IN_MEMORY, dir=str(scratch)) as copy:
            shutil.copyfileobj(member, copy, 1 << 20)
            contents.add(path, copy)
    return contents


def of_folder(root: Path, paths: Iterable[str]) -> Contents:
    return of_files({path: root / path for path in paths})


def of_files(locations: Mapping[str, Path]) -> Contents:
    contents = Contents()
    for path, location in locations.items():
        try:
            with location.open("rb") as file:
                contents.add(path, file)
        except OSError as error:
            contents.malformed[path] = f"it cannot be read ({error.strerror})"
        if path in contents.libraries:
            contents.libraries[path] = with_packed_code(contents.libraries[path], location)
    return contents
