"""The section in which HIP's compiler puts GPU code: one offload bundle for each source file.

Only the list of targets at the start of each bundle is read, or unpacked.
"""

from __future__ import annotations

import io
import re
import sys
import zlib
from collections import Counter

from wheelfit.binary.fatbin import MAX_KINDS, skip_padding
from wheelfit.binary.model import UNKNOWN_TARGET, Bundle
from wheelfit.binary.source import BoundedReader, Malformed

MAX_BUNDLES = 100_000
_MAX_ENTRIES = 2_000_000
_PLAIN = b"__CLANG_OFFLOAD_BUNDLE__"
_COMPRESSED = b"CCOB"
_ALIGNMENT = 4096
_HEADER_SIZES = {1: 20, 2: 24, 3: 32}
_TOTAL_SIZES = {2: "<8xI", 3: "<8xQ"}
_ZLIB = 0
_ZSTD = 1
_LIST_SIZE = 32 << 10  # room for 400 targets
_PACKED_LIST_SIZE = 192 << 10  # zstd gives nothing until it has a whole block, of up to 128 KB
_LONGEST_ID = 256
_TARGET = re.compile(r"-(gfx\d+[0-9a-f]*(?:(?:-\d+)?-generic)?|amdgcnspirv)((?::[a-z]+[+-])*)")
_WHAT = "GPU code"


def read_bundles(source: BoundedReader, start: int, size: int) -> dict[Bundle, int]:
    """Return each distinct bundle in a section, and how many there are like it."""
    end = start + size
    if end > source.size:
        raise Malformed(f"its {_WHAT} lies past the end of the file")
    found = Counter[Bundle]()
    entries = 0
    for _ in range(MAX_BUNDLES):
        start = skip_padding(source, start, end)
        if start + len(_PLAIN) > end:
            return dict(found)
        ids, start = _bundle_at(source, start, end)
        if targets := _targets(ids):
            found[targets] += 1
        entries += len(ids)
        if len(found) > MAX_KINDS or entries > _MAX_ENTRIES:
            break
    raise Malformed(f"its {_WHAT} has more parts than any real library")


def _bundle_at(source: BoundedReader, start: int, end: int) -> tuple[list[str], int]:
    """Return the ids in the bundle at ``start``, and where it ends."""
    magic = source.read(start, len(_PLAIN), _WHAT)
    if magic.startswith(_COMPRESSED):
        return _compressed_bundle(source, start, end)
    ids, size = _entries(source.read(start, min(_LIST_SIZE, end - start), _WHAT), start)
    if start + size > end:
        raise _damaged(start)
    return ids, start + size


def _compressed_bundle(source: BoundedReader, start: int, end: int) -> tuple[list[str], int]:
    version, method = source.unpack("<4xHH", start, _WHAT)
    if version not in _HEADER_SIZES or method not in (_ZLIB, _ZSTD):  # a later compiler's, and no fault of the file
        return [UNKNOWN_TARGET], _next_bundle(source, start, end)
    if version in _TOTAL_SIZES:
        stop = start + source.unpack(_TOTAL_SIZES[version], start, _WHAT)[0]
    else:
        stop = _next_bundle(source, start, end)
    stream = start + _HEADER_SIZES[version]
    if not stream < stop <= end:
        raise _damaged(start)
    packed = source.read(stream, min(_PACKED_LIST_SIZE, stop - stream), _WHAT)
    try:
        head = _unpacked_start(packed, method)
    except ImportError:  # a Python that was built without zstd
        return [UNKNOWN_TARGET], stop
    return _entries(head, start)[0], stop


def _next_bundle(source: BoundedReader, start: int, end: int) -> int:
    """Return where the bundle after one that does not state its size begins."""
    for at in range(start + _ALIGNMENT, end - len(_PLAIN), _ALIGNMENT):
        if source.read(at, len(_PLAIN), _WHAT).startswith((_PLAIN, _COMPRESSED)):
            return at
    return end


def _unpacked_start(packed: bytes, method: int) -> bytes:
    """Return the start of what a stream unpacks to. Empty if it is damaged."""
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd

    unpacker = zstd.ZstdDecompressor() if method == _ZSTD else zlib.decompressobj()
    try:
        return bytes(unpacker.decompress(packed, _LIST_SIZE))
    except (zstd.ZstdError, zlib.error):
        return b""


def _entries(head: bytes, start: int) -> tuple[list[str], int]:
    """Return the ids of the entries that hold code, and the size of the plain bundle that begins with ``head``."""
    if not head.startswith(_PLAIN):
        raise _damaged(start)
    listing = BoundedReader(io.BytesIO(head))
    what = f"list of targets at byte {start}"
    (count,) = listing.unpack("<Q", len(_PLAIN), what)
    at = len(_PLAIN) + 8
    ids = []
    size = 0
    for _ in range(count):
        offset, length, id_length = listing.unpack("<QQQ", at, what)
        if not 0 < id_length <= _LONGEST_ID:
            raise _damaged(start)
        if length:
            ids.append(listing.read(at + 24, id_length, what).decode("ascii", "replace"))
        at += 24 + id_length
        size = max(size, offset + length)
    return ids, max(size, at)


def _targets(ids: list[str]) -> Bundle:
    """Return the targets of some ids: ``gfx90a:xnack-`` for ``hipv4-amdgcn-amd-amdhsa--gfx90a:xnack-``."""
    targets = set()
    for entry in ids:
        if found := _TARGET.search(entry):
            targets.add(found[1] + found[2])
        elif not entry.startswith("host-"):
            targets.add(UNKNOWN_TARGET)
    return frozenset(targets)


def _damaged(start: int) -> Malformed:
    return Malformed(f"its {_WHAT} has a damaged bundle at byte {start}")
