"""Reading the little that the proof needs from a compiled library in an image, where wheelfit's readers are not."""

import re
import struct
from contextlib import suppress
from typing import IO, Dict, NamedTuple, Optional, Set, Tuple

# The same patterns as in wheelfit.binary.torch_symbols. A test holds the two readers to one answer.
_TORCH_LIBRARY = re.compile(
    r"(?i)(lib)?(c10(_cuda|_hip|_xpu)?|caffe2(_gpu)?|torch(_(cpu|python|hip|xpu|cuda(_cu|_cpp|_linalg)?))?)\.so(\.\d+)*"
)
_TORCH_SYMBOL = re.compile(
    r"_Z(?:T[VITSHW]|Th\w+?_|GV)?Z?N[KRO]*(?:3c10|4c10d|2at|5torch|6caffe2)\d"
    r"|_ZN[KRO]*(?:3c10|2at|5torch)[a-z]{2}"
    r"|_Z\d+TH[CP]|aoti_torch_|torch_|THP[A-Z]"
)
_ELF_64_LITTLE_ENDIAN = b"\x7fELF\x02\x01"
_NOBITS = 8
_NEEDED = 1
_LOCAL = 0
_WEAK = 2
_UNREADABLE = (OSError, ValueError, KeyError, IndexError, OverflowError, struct.error)

Sections = Dict[str, Tuple[int, int]]


class TorchLinks(NamedTuple):
    """The symbols of a library that is bound to torch."""

    undefined: Set[str]
    exports: Set[str]


def torch_links(path: str, may_name_no_library: bool) -> Optional[TorchLinks]:
    """Return a library's symbols if it is bound to torch, and None if not or if it cannot be read.

    Old extensions name no torch library. With ``may_name_no_library``, using one of torch's symbols is enough.
    """
    with suppress(*_UNREADABLE), open(path, "rb") as file:
        sections = _sections(file)
        strings = _read(file, *sections[".dynstr"])
        entries = struct.iter_unpack("<qQ", _read(file, *sections[".dynamic"]))
        needed = [_string_at(strings, value) for tag, value in entries if tag == _NEEDED]
        names_torch = any(map(_TORCH_LIBRARY.fullmatch, needed))
        if names_torch or may_name_no_library:
            links = _symbols(_read(file, *sections[".dynsym"]), strings)
            if names_torch or any(map(_TORCH_SYMBOL.match, links.undefined)):
                return links
    return None


def gpu_code_section(path: str, hip: bool = False) -> Optional[Tuple[int, int]]:
    """Return the offset and size of a library's GPU code, if it has any."""
    with suppress(*_UNREADABLE), open(path, "rb") as file:
        sections = _sections(file)
        if ".rocm_kpack_ref" not in sections:  # with that, the code is in other files
            return sections.get(".hip_fatbin" if hip else ".nv_fatbin")
    return None


def _sections(file: IO[bytes]) -> Sections:
    """Return the offset and size of each section that holds anything, by name."""
    header = _read(file, 0, 64)
    if not header.startswith(_ELF_64_LITTLE_ENDIAN):
        return {}
    table_at, count, names_index = struct.unpack("<40xQ12xHH", header)
    rows = list(struct.iter_unpack("<II16xQQ24x", _read(file, table_at, count * 64)))
    names = _read(file, *rows[names_index][2:])
    return {_string_at(names, name): (offset, size) for name, kind, offset, size in rows if size and kind != _NOBITS}


def _symbols(table: bytes, strings: bytes) -> TorchLinks:
    links = TorchLinks(set(), set())
    for name, info, section in struct.iter_unpack("<IBxH16x", table):
        binding = info >> 4
        if not name or binding == _LOCAL:
            continue
        if section:
            links.exports.add(_string_at(strings, name))
        elif binding != _WEAK:
            links.undefined.add(_string_at(strings, name))
    return links


def _read(file: IO[bytes], offset: int, size: int) -> bytes:
    if offset + size > file.seek(0, 2):
        raise ValueError("it points outside the file")
    file.seek(offset)
    return file.read(size)


def _string_at(strings: bytes, offset: int) -> str:
    return strings[offset : strings.index(b"\0", offset)].decode("utf-8", "replace")
