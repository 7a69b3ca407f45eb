"""AMD's kernel packs. TheRock moves a library's GPU code into one ``.kpack`` file for each chip, in other packages."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from wheelfit.binary.model import Library
from wheelfit.binary.source import BoundedReader, Malformed

_KEY = b"kpack_search_paths"
_PLACEHOLDER = "@GFXARCH@"
_MAGIC = b"KPAK"
_MAX_MARKER = 64 << 10
_WHAT = "list of kernel packs"


def read_pack_paths(source: BoundedReader, start: int, size: int) -> tuple[str, ...]:
    """Return the paths in a library's marker, a small MessagePack map. They start from the library's folder."""
    if not size:
        return ()
    key = source.read(start, min(size, _MAX_MARKER), _WHAT).find(_KEY)
    if key < 0:
        raise Malformed(f"its {_WHAT} is damaged")
    count, at = _length(source, start + key + len(_KEY), range(0x90, 0xA0), {0xDC: 2})
    paths = []
    for _ in range(count):
        length, at = _length(source, at, range(0xA0, 0xC0), {0xD9: 1, 0xDA: 2})
        if at + length > start + min(size, _MAX_MARKER):
            raise Malformed(f"its {_WHAT} is damaged")
        paths.append(source.read(at, length, _WHAT).decode("utf-8", "replace"))
        at += length
    return tuple(paths)


def _length(source: BoundedReader, at: int, short: range, widths: dict[int, int]) -> tuple[int, int]:
    """Return the length of an array or a string, and where it begins. It is in the first byte, or follows that."""
    (first,) = source.read(at, 1, _WHAT)
    if first in short:
        return first - short.start, at + 1
    if first not in widths:
        raise Malformed(f"its {_WHAT} is damaged")
    return int.from_bytes(source.read(at + 1, widths[first], _WHAT), "big"), at + 1 + widths[first]


def with_packed_code(library: Library, location: Path) -> Library:
    """Return an installed library with the targets of the packs that it would find, as its one bundle.

    It stays unknown if a path does not name its chip, or if the runtime is told to look elsewhere.
    """
    is_redirected = os.environ.get("ROCM_KPACK_PATH") or os.environ.get("ROCM_KPACK_PATH_PREFIX")
    if not library.packs or is_redirected or not all(_PLACEHOLDER in Path(path).name for path in library.packs):
        return library
    targets = {target for path in library.packs for target in _targets_of(location.parent / path)}
    return replace(library, bundles={frozenset(targets): 1})


def _targets_of(pattern: Path) -> Iterator[str]:
    before, _, after = map(re.escape, pattern.name.partition(_PLACEHOLDER))
    with suppress(OSError, ValueError):
        for path in pattern.parent.iterdir():
            found = re.fullmatch(rf"{before}(gfx[\w:+-]+|amdgcnspirv){after}", path.name)
            if found and _is_a_pack(path):
                yield found[1]


def _is_a_pack(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_MAGIC)) == _MAGIC
