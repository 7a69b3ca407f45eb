"""Reading an ELF library's symbols from its first bytes, the only cheap part of a compressed file.

The section that says where they are lies near the end. But GNU ld puts the symbol table early and its strings right
after it, so it can be recognised by its form. Any other layout gives None, and the whole file must be read.
"""

from __future__ import annotations

import io
import re
import struct
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from posixpath import basename
from typing import IO, NamedTuple

from wheelfit.binary.contents import Contents
from wheelfit.binary.model import Container, Library
from wheelfit.binary.torch_symbols import is_torch_symbol

_ENTRY = struct.Struct("<IBBHQQ")
_MACHINES = {62: "x86_64", 183: "aarch64"}
_FEWEST = 4
_GLOBAL = 1
UNREAD_CODE = {Container(): 1}
"""The containers of a library that may hold GPU code. Its archs lie too far in to be read."""
_SMALL = 512 << 10  # packed; such a library is read whole
_FIRST_READ = 96 << 10
_MOST_OF_A_HEAD = 4 << 20
_AFTER_THE_SYMBOLS = 4096  # room for the names of libraries, and the search path
_REQUEST = 128 << 10  # the least that reading one library costs


class _Symbol(NamedTuple):
    name_at: int
    """The offset of its name in the string table."""
    binding: int
    section: int
    """0 if it is undefined."""


def heads_of_wheel(wheel: zipfile.ZipFile, members: Sequence[zipfile.ZipInfo]) -> Contents | None:
    """Read the start of each library, and all of a small one.

    Return None unless that gives the symbols of all, as they may share some; or if it would save little.
    """
    if len(members) * _REQUEST > sum(member.compress_size for member in wheel.infolist()) / 8:
        return None
    contents = Contents()
    for member in members:
        with wheel.open(member) as file:
            if member.compress_size <= _SMALL and member.file_size <= _MOST_OF_A_HEAD:
                contents.add(member.filename, io.BytesIO(file.read()))
            elif library := _read_until_head(file):
                contents.libraries[member.filename] = _without_itself(library, basename(member.filename))
            else:
                return None
    return contents


def _read_until_head(file: IO[bytes]) -> Library | None:
    """Read more and more of a library, until its symbols are found, or its end or the limit is reached."""
    data = b""
    while len(data) < _MOST_OF_A_HEAD and (more := file.read(max(_FIRST_READ, len(data)))):
        data += more
        if library := read_head(data):
            return library
    return None


def _without_itself(library: Library, file_name: str) -> Library:
    """Take a library's own name out of those that it seems to link. They are in one table."""
    stem = file_name.partition(".so")[0]
    soname = next((name for name in library.needed if name.partition(".so")[0] == stem), None)
    return replace(library, soname=soname, needed=tuple(name for name in library.needed if name != soname))


def read_head(data: bytes) -> Library | None:
    """Read from a library's first bytes its symbols in torch's namespaces, and the libraries that it names."""
    if data[:6] != b"\x7fELF\x02\x01" or len(data) < 64 or data[18] not in _MACHINES:
        return None
    for start in islice(_starts(data), 2000):
        symbols = list(_symbols(data, start + _ENTRY.size))
        if len(symbols) < _FEWEST:
            continue
        strings = _string_table(symbols, data[start + _ENTRY.size * (len(symbols) + 1) :])
        if strings:
            return _library(_MACHINES[data[18]], symbols, strings)
    return None


def _starts(data: bytes) -> Iterator[int]:
    """Yield the offsets at which the symbol table may start. It begins with an empty entry."""
    for zeros in re.finditer(bytes(24) + rb"\0*", data):  # a literal start is found ten times faster
        end = zeros.end() // 8 * 8
        for start in (end - 24, end - 32, end - 40):
            if data[start : start + 24] == bytes(24):
                yield start


def _symbols(data: bytes, at: int) -> Iterator[_Symbol]:
    """Yield entries for as long as they look like those of a symbol table."""
    while at + _ENTRY.size <= len(data):
        name, info, other, section, value, size = _ENTRY.unpack_from(data, at)
        if name >= 1 << 24 or other >= 4 or info >> 4 not in (0, 1, 2, 10) or info & 15 not in (0, 1, 2, 3, 6, 10):
            return
        if not section and (value or size or not name):
            return
        yield _Symbol(name, info >> 4, section)
        at += _ENTRY.size


def _string_table(symbols: list[_Symbol], data: bytes) -> bytes | None:
    """Return the start of ``data`` if it looks like these symbols' string table, with the libraries' names after it."""
    offsets = [symbol.name_at for symbol in symbols if symbol.name_at]
    end = data.find(b"\0", max(offsets, default=0))
    if data[:1] != b"\0" or end < 0 or len(data) < end + _AFTER_THE_SYMBOLS:
        return None
    # Some names are the tails of others, but most begin after a NUL.
    if sum(data[offset - 1] == 0 for offset in offsets) < 0.8 * len(offsets):
        return None
    if not re.fullmatch(rb"\0(?:[!-~]+\0)+", data[: end + 1]):
        return None
    return data[: end + _AFTER_THE_SYMBOLS]


def _library(machine: str, symbols: list[_Symbol], strings: bytes) -> Library:
    undefined = set()
    exports = set()
    for name_at, binding, section in symbols:
        name = strings[name_at : strings.index(b"\0", name_at)].decode()
        if not is_torch_symbol(name):
            continue
        if section and binding:
            exports.add(name)
        elif not section and binding == _GLOBAL:
            undefined.add(name)
    libraries = re.findall(rb"(?<=\0)lib[\w+.-]+?\.so[.\d]*(?=\0)", strings)
    needed = tuple(dict.fromkeys(name.decode() for name in libraries))
    paths = re.findall(rb"(?<=\0)(?:\$\{?ORIGIN|/\w)[ -~]*(?=\0)", strings)
    rpath = tuple(folder for path in paths for folder in path.decode().split(":"))
    library = Library("elf", machine, needed, frozenset(undefined), frozenset(exports), rpath=rpath)
    # GPU code is registered with the CUDA runtime. A library that does not link the runtime may have it inside.
    if b"__cudaRegisterFatBinary\0" in strings or not any(name.startswith("libcudart") for name in needed):
        return replace(library, containers=UNREAD_CODE)
    return library
