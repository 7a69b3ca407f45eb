"""macOS libraries: thin Mach-O files, and fat ones with a slice for each machine."""

from __future__ import annotations

import struct
from collections import defaultdict
from collections.abc import Iterator
from posixpath import basename

from wheelfit.binary.elf import MAX_SYMBOLS
from wheelfit.binary.model import Library
from wheelfit.binary.source import MAX_NAME, BoundedReader, Malformed, Strings

_THIN = b"\xcf\xfa\xed\xfe"
_FAT_ROWS = {b"\xca\xfe\xba\xbe": ">I4xII4x", b"\xca\xfe\xba\xbf": ">I4xQQ8x"}  # machine, offset, size
MAGICS = (_THIN, *_FAT_ROWS)
_MACHINES = {0x01000007: "x86_64", 0x0100000C: "arm64"}
_MAX_SLICES = 16
_MAX_COMMANDS = 10_000
_HEADER = 32
_TWO_LEVEL = 0x80

# Load commands
_SYMTAB = 0x2
_DYSYMTAB = 0xB
_ID = 0xD
_SEGMENT = 0x19
_REEXPORT = 0x8000001F
_REQUIRED = (0xC, _REEXPORT, 0x80000023)
_NUMBERED = (*_REQUIRED, 0x20, 0x80000018)  # with the lazy and the weak libraries

# Flags of an undefined symbol
_OPTIONAL = 0x40
_FROM_ANY_LIBRARY = 0x80


def read_macho(source: BoundedReader, symbols: bool) -> Library:
    """Read a macOS library. Libraries are named by their file names, and symbols as on Linux.

    A fat file needs what all of its slices need, and has what any has. So no machine is refused for another's fault.
    """
    slices = read_slices(source, symbols)
    if not slices:
        return Library("macho", "on another machine")
    first = slices[0]
    needed = tuple(name for name in first.needed if all(name in each.imports for each in slices))
    imports = {name: frozenset.intersection(*(each.imports[name] for each in slices)) for name in needed}
    return Library(
        format="macho",
        machine="+".join(sorted({each.machine for each in slices})),
        needed=needed,
        undefined=frozenset.intersection(*(each.undefined for each in slices)),
        exports=frozenset.union(*(each.exports for each in slices)),
        soname=first.soname,
        imports=imports,
    )


def read_slices(source: BoundedReader, symbols: bool) -> list[Library]:
    """Return one library for each machine in the file that torch has builds for."""
    magic, count = source.unpack(">4sI", 0, "header")
    if magic == _THIN:
        rows = [(source.unpack("<I", 4, "header")[0], 0, source.size)]
    elif count <= _MAX_SLICES:
        rows = list(source.rows(_FAT_ROWS[magic], 8, count, "list of slices"))
    else:
        raise Malformed("its header is damaged")
    places = {_MACHINES[machine]: (start, size) for machine, start, size in rows if machine in _MACHINES}
    return [_Slice(source, *place).library(machine, symbols) for machine, place in places.items()]


class _Slice:
    def __init__(self, source: BoundedReader, start: int, size: int) -> None:
        self._source = source
        self._start = start
        magic, count, length, self._flags = source.unpack("<4s12xIII", start, "header")
        if magic != _THIN or count > _MAX_COMMANDS:
            raise Malformed("its header is damaged")
        self._commands = list(_commands(source.read(start + _HEADER, length, "list of load commands"), count))
        ends = [sum(_fields("<40xQQ", command)) for command in self._of_kind(_SEGMENT)]
        if start + size > source.size or max(ends, default=0) > size:
            raise Malformed("it is cut off")

    def _of_kind(self, *kinds: int) -> list[bytes]:
        return [command for kind, command in self._commands if kind in kinds]

    def _libraries(self, *kinds: int) -> list[str]:
        return [basename(Strings(command).at(_fields("<8xI", command)[0])) for command in self._of_kind(*kinds)]

    def library(self, machine: str, symbols: bool) -> Library:
        needed = tuple(dict.fromkeys(self._libraries(*_REQUIRED)))
        defined, undefined = self._symbols() if symbols else ({}, {})
        required = {name: flags for name, flags in undefined.items() if not flags & _OPTIONAL}
        by_library = self._by_library(required)
        return Library(
            format="macho",
            machine=machine,
            needed=needed,
            undefined=frozenset(required),
            exports=frozenset(defined),
            soname=next(iter(self._libraries(_ID)), None),
            imports={name: frozenset(by_library[name]) for name in needed},
        )

    def _by_library(self, undefined: dict[str, int]) -> dict[str, set[str]]:
        """Return the symbols that dyld looks for in only one library. The high byte of the flags is its number."""
        numbered = dict(enumerate(self._libraries(*_NUMBERED), 1))
        found: dict[str, set[str]] = defaultdict(set)
        for name, flags in undefined.items():
            if self._flags & _TWO_LEVEL and not flags & _FROM_ANY_LIBRARY and flags >> 8 in numbered:
                found[numbered[flags >> 8]].add(name)
        return found

    def _symbols(self) -> tuple[dict[str, int], dict[str, int]]:
        """Return the exported and the undefined symbols, with their flags. The local ones are not read."""
        tables = self._of_kind(_SYMTAB)
        parts = self._of_kind(_DYSYMTAB)
        if not (tables and parts):
            return {}, {}
        first_defined, defined, first_undefined, undefined = _fields("<16xIIII", parts[0])
        return self._part(tables[0], first_defined, defined), self._part(tables[0], first_undefined, undefined)

    def _part(self, table: bytes, first: int, count: int) -> dict[str, int]:
        at, total, strings_at, strings_size = _fields("<8xIIII", table)
        if first + count > total or count > MAX_SYMBOLS:
            raise Malformed("its symbol table is damaged")
        rows = list(self._source.rows("<I2xH8x", self._start + at + 16 * first, count, "symbol table"))
        if not rows:
            return {}
        # With debug symbols the whole string table can be too large to read.
        low = min(rows)[0]
        high = min(max(rows)[0] + MAX_NAME, strings_size)
        strings = Strings(self._source.read(self._start + strings_at + low, high - low, "string table"))
        return {strings.at(name - low).removeprefix("_"): flags for name, flags in rows}


def _commands(data: bytes, count: int) -> Iterator[tuple[int, bytes]]:
    """Yield the kind and the bytes of each load command."""
    at = 0
    for _ in range(count):
        kind, size = _fields("<II", data[at : at + 8])
        if size < 8 or at + size > len(data):
            raise Malformed("a load command is damaged")
        yield kind, data[at : at + size]
        at += size


def _fields(layout: str, command: bytes) -> tuple[int, ...]:
    if len(command) < struct.calcsize(layout):
        raise Malformed("a load command is damaged")
    return struct.unpack_from(layout, command)
