"""The section in which nvcc puts GPU code: one container for each source file. Only the headers are read."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from wheelfit.binary.model import Code, Container
from wheelfit.binary.source import BoundedReader, Malformed

MAX_ENTRIES = 1_000_000
MAX_KINDS = 1000
_MAGIC = 0xBA55ED50
_CONTAINER = "<IHHQ"  # magic, version, header size, size of the entries
_CONTAINER_SIZE = 16
_ENTRY = "<HHIQ8xHHI8xQ"  # kind, -, header size, payload size, ISA minor and major, arch, flags
_ENTRY_SIZE = 48
_PTX = 1
_CUBIN = 2
_SUFFIXES = {0x100000: "a", 0x200000: "f"}
_WHAT = "GPU code"


def read_containers(source: BoundedReader, start: int, size: int) -> dict[Container, int]:
    """Return each distinct container in a section, and how many there are like it."""
    end = start + size
    if end > source.size:
        raise Malformed(f"its {_WHAT} lies past the end of the file")
    found = Counter[Container]()
    budget = iter(range(MAX_ENTRIES))
    start = skip_padding(source, start, end)
    while start + _CONTAINER_SIZE <= end:
        first_entry, stop = _bounds_of_entries(source, start, end)
        if container := frozenset(_entries(source, first_entry, stop, budget)):
            found[container] += 1
        if next(budget, None) is None or len(found) > MAX_KINDS or len(container) > MAX_KINDS:
            raise Malformed(f"its {_WHAT} has more parts than any real library")
        start = skip_padding(source, stop, end)
    return dict(found)


def _bounds_of_entries(source: BoundedReader, start: int, end: int) -> tuple[int, int]:
    """Read the header of the container at ``start``, and return where its entries begin and end."""
    magic, _, header, length = source.unpack(_CONTAINER, start, _WHAT)
    stop = start + header + length
    if magic != _MAGIC or header < _CONTAINER_SIZE or stop > end:
        raise Malformed(f"its {_WHAT} has a damaged container at byte {start}")
    return start + header, stop


def _entries(source: BoundedReader, start: int, end: int, budget: Iterator[int]) -> Iterator[Code]:
    while start + _ENTRY_SIZE <= end and next(budget, None) is not None:
        kind, _, header, payload, minor, major, arch, flags = source.unpack(_ENTRY, start, _WHAT)
        if header < _ENTRY_SIZE or start + header + payload > end:
            raise Malformed(f"its {_WHAT} has a damaged entry at byte {start}")
        if kind in (_PTX, _CUBIN):  # the rest is input for the linker, which no driver runs
            isa = (major, minor) if kind == _PTX else None
            yield Code(arch, _suffix(flags), isa)
        start += header + payload


def _suffix(flags: int) -> str:
    return next((letter for bit, letter in _SUFFIXES.items() if flags & bit), "")


def skip_padding(source: BoundedReader, start: int, end: int) -> int:
    step = 64
    while start < end:
        block = source.read(start, min(step, end - start), _WHAT)
        rest = block.lstrip(b"\0")
        start += len(block) - len(rest)
        if rest:
            break
        step = min(step * 16, 1 << 20)
    return start
