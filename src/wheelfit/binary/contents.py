"""The libraries of one distribution, from a wheel or from where it is installed."""

from __future__ import annotations

import shutil
import tempfile
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Any

from wheelfit.binary.head import read_head
from wheelfit.binary.model import Code, Library
from wheelfit.binary.read import read_library
from wheelfit.binary.source import Malformed
from wheelfit.binary.torch_symbols import is_torch_symbol

_IN_MEMORY = 16 << 20
_MOST_OF_A_HEAD = 4 << 20
MACH_O = "Mach-O"
_MACH_O_MAGIC = (b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")


@dataclass
class Contents:
    """By path. Of their ELF symbols, only those in torch's namespaces are kept."""

    libraries: dict[str, Library] = field(default_factory=dict)
    malformed: dict[str, str] = field(default_factory=dict)
    unread: dict[str, str] = field(default_factory=dict)
    """Files that are named like libraries but are not ELF or PE, each with its format: ``MACH_O`` or another."""

    def add(self, path: str, file: IO[bytes]) -> None:
        try:
            library = read_library(file)
        except Malformed as error:
            self.malformed[path] = str(error)
            return
        if library is None:
            file.seek(0)
            self.unread[path] = MACH_O if file.read(4) in _MACH_O_MAGIC else "neither ELF nor PE"
        else:
            undefined, exports = (frozenset(filter(is_torch_symbol, s)) for s in (library.undefined, library.exports))
            self.libraries[path] = replace(library, undefined=undefined, exports=exports)

    def to_json(self) -> dict[str, Any]:
        def plain(library: Library) -> dict[str, Any]:
            sets = {key: sorted(getattr(library, key)) for key in ("undefined", "exports", "defined_versions")}
            imports = {dll: sorted(names) for dll, names in library.imports.items()}
            containers = [[list(container), count] for container, count in library.containers.items()]
            return {**vars(library), **sets, "imports": imports, "containers": containers}

        return {**vars(self), "libraries": {path: plain(library) for path, library in self.libraries.items()}}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Contents:
        def library(fields: dict[str, Any]) -> Library:
            fields |= {key: frozenset(fields[key]) for key in ("undefined", "exports", "defined_versions")}
            fields |= {key: tuple(fields[key]) for key in ("needed", "rpath", "runpath", "fatbin")}
            fields["needed_versions"] = {name: tuple(wanted) for name, wanted in fields["needed_versions"].items()}
            fields["imports"] = {dll: frozenset(names) for dll, names in fields["imports"].items()}
            fields["containers"] = {
                frozenset(Code(arch, suffix, ptx and (ptx[0], ptx[1])) for arch, suffix, ptx in codes): count
                for codes, count in fields["containers"]
            }
            return Library(**fields)

        return cls(
            {path: library(fields) for path, fields in data["libraries"].items()}, data["malformed"], data["unread"]
        )


def of_wheel(wheel: zipfile.ZipFile, paths: Iterable[str], scratch: Path) -> Contents:
    """Read libraries from a wheel. Each is unpacked first, to memory or to ``scratch``, as it has to be sought in."""
    contents = Contents()
    for path in paths:
        with wheel.open(path) as member, tempfile.SpooledTemporaryFile(_IN_MEMORY, dir=str(scratch)) as copy:
            shutil.copyfileobj(member, copy, 1 << 20)
            contents.add(path, copy)
    return contents


def heads_of_wheel(wheel: zipfile.ZipFile, paths: Sequence[str]) -> Contents | None:
    """Read the start of each library. Return None unless that gives the symbols of all, as they may share some."""
    contents = Contents()
    for path in paths:
        with wheel.open(path) as member:
            data, library = b"", None
            while library is None and len(data) < _MOST_OF_A_HEAD and (more := member.read(max(1 << 19, len(data)))):
                library = read_head(data := data + more)
        if library is None:
            return None
        contents.libraries[path] = library
    return contents


def of_folder(root: Path, paths: Iterable[str]) -> Contents:
    return of_files({path: root / path for path in paths})


def of_files(places: Mapping[str, Path]) -> Contents:
    contents = Contents()
    for path, place in places.items():
        try:
            with place.open("rb") as file:
                contents.add(path, file)
        except OSError as error:
            contents.malformed[path] = f"it cannot be read ({error.strerror})"
    return contents
