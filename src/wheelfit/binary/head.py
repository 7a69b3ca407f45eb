"""An ELF library's symbols from its first bytes alone, which is all that can be had cheaply of a compressed one.

The section that says where they are lies near the end. But GNU ld puts the symbol table early and its strings right
after it, so it can be recognised by its form. Any other layout gives None, and the whole file must be read.
"""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from wheelfit.binary.model import Library
from wheelfit.binary.torch_symbols import is_torch_symbol

_ENTRY = struct.Struct("<IBBHQQ")
_MACHINES = {62: "x86_64", 183: "aarch64"}
_FEWEST = 4


def read_head(data: bytes) -> Library | None:
    """Read from a library's first bytes its symbols in torch's namespaces, and the libraries that it names."""
    if data[:6] != b"\x7fELF\x02\x01" or len(data) < 64 or (machine := _MACHINES.get(data[18])) is None:
        return None
    for start in _starts(data):
        entries = list(_entries(data, start + _ENTRY.size))
        at = start + _ENTRY.size * (len(entries) + 1)
        if len(entries) >= _FEWEST and (found := _library(entries, data[at:])):
            return replace(found, machine=machine)
    return None


def _starts(data: bytes) -> Iterator[int]:
    """Find where the symbol table may start. The table begins with an empty entry."""
    runs = (run.end() // 8 * 8 for run in re.finditer(rb"\0{24,}", data))
    starts = (end - back for end in runs for back in (24, 32, 40) if data[end - back : end - back + 24] == bytes(24))
    return islice(starts, 2000)


def _entries(data: bytes, at: int) -> Iterator[tuple[int, int, int]]:
    while at + _ENTRY.size <= len(data):
        name, info, other, section, value, size = _ENTRY.unpack_from(data, at)
        sound = name < 1 << 24 and other < 4 and info >> 4 in (0, 1, 2, 10) and info & 15 in (0, 1, 2, 3, 6, 10)
        if not sound or (not section and (value or size or not name)):
            return
        yield name, info >> 4, section
        at += _ENTRY.size


def _library(entries: list[tuple[int, int, int]], strings: bytes) -> Library | None:
    end = strings.find(b"\0", max(name for name, _, _ in entries))
    named = [entry for entry in entries if entry[0]]
    # Some names are the tails of others, but most begin after a NUL.
    if strings[:1] != b"\0" or end < 0 or sum(strings[name - 1] == 0 for name, _, _ in named) < 0.8 * len(named):
        return None
    if not re.fullmatch(rb"\0(?:[!-~]+\0)+", strings[: end + 1]):
        return None
    symbols = [(strings[name : strings.index(b"\0", name)].decode(), bind, section) for name, bind, section in named]
    torchs = [symbol for symbol in symbols if is_torch_symbol(symbol[0])]
    libraries = re.findall(rb"(?<=\0)lib[\w+.-]+?\.so[.\d]*(?=\0)", strings[: end + 4096])
    return Library(
        "elf",
        "",
        needed=tuple(dict.fromkeys(name.decode() for name in libraries)),
        undefined=frozenset(name for name, bind, section in torchs if not section and bind == 1),
        exports=frozenset(name for name, bind, section in torchs if section and bind),
    )
