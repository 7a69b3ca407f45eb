"""64-bit ELF shared libraries, read as the dynamic loader reads them: from the program headers."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from wheelfit.binary.gpu_sections import ABSENT, Section, with_gpu_code
from wheelfit.binary.model import Library
from wheelfit.binary.source import BoundedReader, Malformed, Strings

MAGIC = b"\x7fELF"
MAX_SYMBOLS = 1_000_000
_MACHINES = {3: "i686", 21: "ppc64le", 22: "s390x", 40: "armv7l", 62: "x86_64", 183: "aarch64", 243: "riscv64"}
_MAX_LINKS = 10_000
_GPU_SECTIONS = (".nv_fatbin", ".hip_fatbin", ".rocm_kpack_ref")

# Segment types
_LOAD = 1
_DYNAMIC = 2

# Tags of the dynamic section
_NEEDED = 1
_HASH = 4
_STRTAB = 5
_SYMTAB = 6
_STRSZ = 10
_SONAME = 14
_RPATH = 15
_RUNPATH = 29
_GNU_HASH = 0x6FFFFEF5
_VERDEF = 0x6FFFFFFC
_VERNEED = 0x6FFFFFFE

# Section types
_NOBITS = 8
_DYNSYM = 11

# Symbol bindings, and the flag of an optional symbol version
_LOCAL = 0
_WEAK = 2
_WEAK_VERSION = 2


def read_elf(source: BoundedReader, symbols: bool, gpu_code: bool) -> Library:
    bits, order = source.unpack("4xBB", 0, "header")
    layout = ">H" if order == 2 else "<H"
    machine = source.unpack(layout, 18, "header")[0]
    name = _MACHINES.get(machine, f"machine {machine}")
    if bits == 1 or order == 2:  # torch has no build for such machines
        if name in ("x86_64", "ppc64le", "aarch64"):
            name = f"another {name}"
        return Library("elf", name)
    if (bits, order) != (2, 1):
        raise Malformed("its header is damaged")
    return _Elf(source).library(name, symbols, gpu_code)


class _Elf:
    def __init__(self, source: BoundedReader) -> None:
        self._source = source
        at, self._sections_at, count, self._section_count, self._names_index = source.unpack(
            "<32xQQ8xH2xHH", 0, "header"
        )
        segments = list(source.rows("<I4xQQ8xQ16x", at, count, "program header"))  # type, offset, address, size
        self._loads = [segment[1:] for segment in segments if segment[0] == _LOAD]
        if any(offset + size > source.size for offset, _, size in self._loads):
            raise Malformed("it is cut off")
        self._dynamic: dict[int, list[int]] = defaultdict(list)
        for kind, offset, _, size in segments:
            if kind == _DYNAMIC:
                self._read_dynamic_section(offset, size)
                break

    def _read_dynamic_section(self, offset: int, size: int) -> None:
        for tag, value in self._source.rows("<qQ", offset, min(size // 16, _MAX_LINKS), "dynamic section"):
            if tag == 0:
                break
            self._dynamic[tag].append(value)

    def library(self, machine: str, symbols: bool, gpu_code: bool) -> Library:
        if not self._dynamic[_STRTAB] or not self._dynamic[_STRSZ]:
            return Library("elf", machine)
        strings = Strings(self._source.read(self._offset(_STRTAB), self._dynamic[_STRSZ][0], "string table"))

        def named(tag: int) -> tuple[str, ...]:
            return tuple(strings.at(offset) for offset in self._dynamic[tag])

        undefined, exports = self._symbols(strings) if symbols else ((), ())
        library = Library(
            format="elf",
            machine=machine,
            needed=named(_NEEDED),
            undefined=frozenset(undefined),
            exports=frozenset(exports),
            soname=next(iter(named(_SONAME)), None),
            needed_versions=dict(self._needed_versions(strings)),
            defined_versions=frozenset(self._defined_versions(strings)),
            rpath=_folders(named(_RPATH)),
            runpath=_folders(named(_RUNPATH)),
        )
        if not gpu_code:
            return library
        return with_gpu_code(library, self._source, *self._sections_named(_GPU_SECTIONS))

    def _offset(self, tag: int) -> int:
        address = self._dynamic[tag][0]
        for offset, start, size in self._loads:
            if start <= address < start + size:
                return int(offset + address - start)
        raise Malformed("its dynamic section points outside the file")

    def _sections(self) -> list[tuple[int, int, int, int]]:
        """Return each section's name, type, offset and size."""
        if not self._sections_at:
            return []
        return list(self._source.rows("<II16xQQ24x", self._sections_at, self._section_count, "section table"))

    def _symbols(self, strings: Strings) -> tuple[set[str], set[str]]:
        """Return the symbols that the library requires, and those that it exports."""
        undefined: set[str] = set()
        exports: set[str] = set()
        if not self._dynamic[_SYMTAB]:
            return undefined, exports
        count = self._symbol_count()
        if count > MAX_SYMBOLS:
            raise Malformed(f"it claims more than {MAX_SYMBOLS} symbols")
        for name, info, section in self._source.rows("<IBxH16x", self._offset(_SYMTAB), count, "symbol table"):
            binding = info >> 4
            if not name or binding == _LOCAL:
                continue
            if section:
                exports.add(strings.at(name))
            elif binding != _WEAK:
                undefined.add(strings.at(name))
        return undefined, exports

    def _symbol_count(self) -> int:
        """Count the dynamic symbols, by the section table; or by a hash table if that was stripped."""
        for _, kind, _, size in self._sections():
            if kind == _DYNSYM:
                return size // 24
        if self._dynamic[_HASH]:
            return int(self._source.unpack("<4xI", self._offset(_HASH), "hash table")[0])
        if self._dynamic[_GNU_HASH]:
            return self._count_by_gnu_hash()
        return 0

    def _count_by_gnu_hash(self) -> int:
        source = self._source
        what = "hash table"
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
        """Yield the offset and the fields of records that each end with the distance to the next."""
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
                required = (strings.at(name) for _, flags, name in versions if not flags & _WEAK_VERSION)
                yield strings.at(file), tuple(required)

    def _defined_versions(self, strings: Strings) -> Iterator[str]:
        if self._dynamic[_VERDEF]:
            for at, first in self._chain("<12xII", self._offset(_VERDEF), iter(range(_MAX_LINKS))):
                yield strings.at(self._source.unpack("<I", at + first, "version table")[0])

    def _sections_named(self, wanted: tuple[str, ...]) -> list[Section]:
        sections = self._sections()
        if not sections:
            return [ABSENT for _ in wanted]
        if self._names_index >= len(sections):
            raise Malformed("its section names are missing")
        _, _, names_at, names_size = sections[self._names_index]
        names = Strings(self._source.read(names_at, names_size, "section names"))
        found = {names.at(name): (offset, size) for name, kind, offset, size in reversed(sections) if kind != _NOBITS}
        return [found.get(name, ABSENT) for name in wanted]


def _folders(search_paths: tuple[str, ...]) -> tuple[str, ...]:
    """Return the folders of some lists that are separated by colons."""
    return tuple(filter(None, ":".join(search_paths).split(":")))
