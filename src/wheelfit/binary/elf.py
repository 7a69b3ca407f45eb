"""64-bit ELF shared libraries, read as the dynamic loader reads them: from the program headers."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from wheelfit.binary.fatbin import read_containers
from wheelfit.binary.model import Library
from wheelfit.binary.source import Malformed, Source, Strings

MAGIC = b"\x7fELF"
MAX_SYMBOLS = 1_000_000
_MACHINES = {3: "i686", 21: "ppc64le", 22: "s390x", 40: "armv7l", 62: "x86_64", 183: "aarch64", 243: "riscv64"}
_LOAD, _DYNAMIC = 1, 2
_NEEDED, _HASH, _STRTAB, _SYMTAB, _STRSZ, _SONAME, _RPATH, _RUNPATH = 1, 4, 5, 6, 10, 14, 15, 29
_GNU_HASH, _VERDEF, _VERNEED = 0x6FFFFEF5, 0x6FFFFFFC, 0x6FFFFFFE
_DYNSYM, _NOBITS = 11, 8
_LOCAL, _WEAK = 0, 2
_WEAK_VERSION = 2
_MAX_LINKS = 10_000


def read_elf(source: Source, symbols: bool, gpu_code: bool) -> Library:
    bits, order = source.unpack("4xBB", 0, "header")
    machine = source.unpack(">H" if order == 2 else "<H", 18, "header")[0]
    name = _MACHINES.get(machine, f"machine {machine}")
    if bits == 1 or order == 2:  # torch has no build for such machines
        return Library("elf", name if name not in ("x86_64", "ppc64le", "aarch64") else f"another {name}")
    if (bits, order) != (2, 1):
        raise Malformed("its header is damaged")
    return _Elf(source).library(name, symbols, gpu_code)


class _Elf:
    def __init__(self, source: Source) -> None:
        self._source = source
        at, self._sections_at, count, self._section_count, self._names_index = source.unpack(
            "<32xQQ8xH2xHH", 0, "header"
        )
        segments = list(source.rows("<I4xQQ8xQ16x", at, count, "program header"))  # type, offset, address, size
        self._loads = [segment[1:] for segment in segments if segment[0] == _LOAD]
        if any(offset + size > source.size for offset, _, size in self._loads):
            raise Malformed("it is cut off")
        self._dynamic: dict[int, list[int]] = defaultdict(list)
        for _, offset, _, size in [segment for segment in segments if segment[0] == _DYNAMIC][:1]:
            for tag, value in source.rows("<qQ", offset, min(size // 16, _MAX_LINKS), "dynamic section"):
                if tag == 0:
                    break
                self._dynamic[tag].append(value)

    def library(self, machine: str, symbols: bool, gpu_code: bool) -> Library:
        if not self._dynamic[_STRTAB] or not self._dynamic[_STRSZ]:
            return Library("elf", machine)
        strings = Strings(self._source.read(self._offset(_STRTAB), self._dynamic[_STRSZ][0], "string table"))

        def named(tag: int) -> tuple[str, ...]:
            return tuple(strings.at(offset) for offset in self._dynamic[tag])

        undefined, exports = self._symbols(strings) if symbols else (set(), set())
        fatbin = self._fatbin() if gpu_code else (0, 0)
        return Library(
            format="elf",
            machine=machine,
            needed=named(_NEEDED),
            undefined=frozenset(undefined),
            exports=frozenset(exports),
            soname=next(iter(named(_SONAME)), None),
            needed_versions=dict(self._needed_versions(strings)),
            defined_versions=frozenset(self._defined_versions(strings)),
            rpath=tuple(path for paths in named(_RPATH) for path in paths.split(":") if path),
            runpath=tuple(path for paths in named(_RUNPATH) for path in paths.split(":") if path),
            containers=read_containers(self._source, *fatbin),
            fatbin=fatbin,
        )

    def _offset(self, tag: int) -> int:
        address = self._dynamic[tag][0]
        for offset, start, size in self._loads:
            if start <= address < start + size:
                return int(offset + address - start)
        raise Malformed("its dynamic section points outside the file")

    def _sections(self) -> list[tuple[int, int, int, int]]:
        """List each section's name, type, offset and size."""
        if not self._sections_at:
            return []
        return list(self._source.rows("<II16xQQ24x", self._sections_at, self._section_count, "section table"))

    def _symbols(self, strings: Strings) -> tuple[set[str], set[str]]:
        undefined: set[str] = set()
        exports: set[str] = set()
        if self._dynamic[_SYMTAB]:
            if (count := self._symbol_count()) > MAX_SYMBOLS:
                raise Malformed(f"it claims more than {MAX_SYMBOLS} symbols")
            for name, info, section in self._source.rows("<IBxH16x", self._offset(_SYMTAB), count, "symbol table"):
                if name and info >> 4 != _LOCAL:
                    if section:
                        exports.add(strings.at(name))
                    elif info >> 4 != _WEAK:
                        undefined.add(strings.at(name))
        return undefined, exports

    def _symbol_count(self) -> int:
        """Count the dynamic symbols, by the section table; or by a hash table if that was stripped."""
        source, what = self._source, "hash table"
        for _, kind, _, size in self._sections():
            if kind == _DYNSYM:
                return size // 24
        if self._dynamic[_HASH]:
            return int(source.unpack("<4xI", self._offset(_HASH), what)[0])
        if not self._dynamic[_GNU_HASH]:
            return 0
        at = self._offset(_GNU_HASH)
        buckets, first, bloom = source.unpack("<III", at, what)
        at += 16 + 8 * bloom
        last = max((row[0] for row in source.rows("<I", at, buckets, what)), default=0)
        if last < first:
            return int(first)
        for index in range(last, last + _MAX_LINKS):  # the last chain's final hash has its low bit set
            if source.unpack("<I", at + 4 * (buckets + index - first), what)[0] & 1:
                return index + 1
        raise Malformed("its hash table has no end")

    def _chain(self, layout: str, at: int, budget: Iterator[int]) -> Iterator[tuple[int, ...]]:
        """Follow records that each end with the distance to the next. Each is given with its own offset in front."""
        while next(budget, None) is not None:
            *fields, following = self._source.unpack(layout, at, "version table")
            yield at, *fields
            if not following:
                return
            at += following
        raise Malformed("its version table has no end")

    def _needed_versions(self, strings: Strings) -> Iterator[tuple[str, tuple[str, ...]]]:
        budget = iter(range(_MAX_LINKS))
        if self._dynamic[_VERNEED]:
            for at, file, first in self._chain("<4xIII", self._offset(_VERNEED), budget):
                versions = self._chain("<4xH2xII", at + first, budget)
                yield (
                    strings.at(file),
                    tuple(strings.at(name) for _, flags, name in versions if not flags & _WEAK_VERSION),
                )

    def _defined_versions(self, strings: Strings) -> Iterator[str]:
        if self._dynamic[_VERDEF]:
            for at, first in self._chain("<12xII", self._offset(_VERDEF), iter(range(_MAX_LINKS))):
                yield strings.at(self._source.unpack("<I", at + first, "version table")[0])

    def _fatbin(self) -> tuple[int, int]:
        sections = self._sections()
        if not sections:
            return 0, 0
        if self._names_index >= len(sections):
            raise Malformed("its section names are missing")
        _, _, names_at, names_size = sections[self._names_index]
        names = Strings(self._source.read(names_at, names_size, "section names"))
        for name, kind, offset, size in sections:
            if kind != _NOBITS and names.at(name) == ".nv_fatbin":
                return offset, size
        return 0, 0
