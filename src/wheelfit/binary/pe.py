"""Windows DLLs and ``.pyd`` files."""

from __future__ import annotations

from collections.abc import Iterator

from wheelfit.binary.elf import MAX_SYMBOLS
from wheelfit.binary.gpu_sections import ABSENT, Section, with_gpu_code
from wheelfit.binary.model import Library
from wheelfit.binary.source import MAX_NAME, MAX_TABLE, BoundedReader, Malformed

MAGIC = b"MZ"
_MACHINES = {0x14C: "x86", 0x8664: "x86_64", 0xAA64: "arm64"}
_PE32_PLUS = 0x20B
_MAX_DLLS = 10_000
_GPU_SECTIONS = (b".nv_fatb", b".hip_fat", b".kpackrf")


def read_pe(source: BoundedReader, symbols: bool, gpu_code: bool) -> Library:
    """Read a Windows library.

    DLLs that are loaded on first use (delay imports) are left out: the library loads without them.
    """
    at = source.unpack("<I", 0x3C, "header")[0]
    signature, machine, section_count, optional_size, kind = source.unpack("<4sHH12xH2xH", at, "header")
    if signature != b"PE\0\0":
        raise Malformed("its header is damaged")
    name = _MACHINES.get(machine, f"machine {machine:#x}")
    if kind != _PE32_PLUS:  # torch has no 32-bit build
        return Library("pe", name.removesuffix("_64"))
    pe = _Pe(source, list(source.rows("<8sIIII16x", at + 24 + optional_size, section_count, "section table")))
    exports_at, imports_at = source.unpack("<I4xI4x", at + 24 + 112, "header")
    imports = pe.imports(imports_at, symbols)
    exports = frozenset(pe.exports(exports_at)) if symbols else frozenset()
    library = Library(
        format="pe",
        machine=name,
        needed=tuple(imports),
        undefined=frozenset().union(*imports.values()),
        exports=exports,
        imports=imports,
    )
    if not gpu_code:
        return library
    return with_gpu_code(library, source, *map(pe.section, _GPU_SECTIONS))


class _Pe:
    def __init__(self, source: BoundedReader, sections: list[tuple[bytes, int, int, int, int]]) -> None:
        self._source = source
        self.sections = sections
        """Name, size in memory, address, size in the file and offset of each."""
        self._names_left = MAX_SYMBOLS
        self._bytes_left = MAX_TABLE
        if len(sections) > 96 or any(offset + size > source.size for *_, size, offset in sections if size):
            raise Malformed("it is cut off")

    def imports(self, address: int, symbols: bool) -> dict[str, frozenset[str]]:
        """Return the DLLs that the library links, each with the names that it takes from it if ``symbols`` is set."""
        found: dict[str, frozenset[str]] = {}
        if not address:
            return found
        start = self._offset(address)
        for number in range(_MAX_DLLS):
            lookup, name, addresses = self._source.unpack("<I8xII", start + 20 * number, "import table")
            if not name:
                return found
            dll = self._name(name).lower()
            found.setdefault(dll, frozenset())
            if symbols:
                found[dll] |= frozenset(self._imported(lookup or addresses))
        raise Malformed("its import table has no end")

    def exports(self, address: int) -> Iterator[str]:
        if not address:
            return
        count, names = self._source.unpack("<24xI4xI", self._offset(address), "export table")
        if count:
            for (name,) in self._source.rows("<I", self._offset(names), count, "export table"):
                yield self._name(name)

    def section(self, name: bytes) -> Section:
        for title, size_in_memory, _, size_in_file, offset in self.sections:
            if title == name:
                return offset, min(size_in_memory, size_in_file)
        return ABSENT

    def _imported(self, address: int) -> Iterator[str]:
        at = self._offset(address)
        while entry := self._source.unpack("<Q", at, "import table")[0]:
            if entry >> 63:  # by ordinal, which has no name
                self._spend(0)
            else:
                yield self._name(entry + 2)
            at += 8

    def _offset(self, address: int) -> int:
        for _, _, start, size, offset in self.sections:
            if start <= address < start + size:
                return offset + address - start
        raise Malformed("one of its tables points outside the file")

    def _name(self, address: int) -> str:
        at = self._offset(address)
        for size in (512, MAX_NAME):
            name, ended, _ = self._source.read(at, min(size, self._source.size - at), "names").partition(b"\0")
            if ended:
                self._spend(len(name))
                return name.decode("utf-8", "replace")
        raise Malformed("a name has no end")

    def _spend(self, size: int) -> None:
        self._names_left -= 1
        self._bytes_left -= size
        if self._names_left < 0 or self._bytes_left < 0:
            raise Malformed("it has more names than any real library")
