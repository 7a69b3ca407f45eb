"""Finding the NVIDIA libraries that a binary opens by name at run time, which its headers do not list."""

from __future__ import annotations

import io
import re
from collections.abc import Iterator
from typing import IO

from wheelfit.binary.model import Library
from wheelfit.target.nvidia_libraries import cuda_of_files, nvidia_file

_BLOCK = 8 << 20
_LONGEST_NAME = 64
_ENDINGS = {"elf": re.compile(rb"\.so\.\d[.\d]*\0"), "pe": re.compile(rb"\.dll\0")}
_NAME = re.compile(rb"(?<![\w.-])[\w.]+\0$")


def opened_libraries(file: IO[bytes], library: Library) -> tuple[str, ...]:
    """Return the names of NVIDIA's libraries that stand as strings in a binary with GPU code.

    Empty for one that links a CUDA. That is its way to the GPU, and what it opens besides is optional.
    """
    if not library.containers or cuda_of_files(library.needed):
        return ()
    names = set()
    for block in _blocks_outside(file, *library.fatbin):
        for ending in _ENDINGS[library.format].finditer(block):
            if found := _NAME.search(block, max(0, ending.end() - _LONGEST_NAME), ending.end()):
                names.add(found[0][:-1].decode())
    return tuple(sorted(name for name in names if nvidia_file(name)))


def _blocks_outside(file: IO[bytes], start: int, size: int) -> Iterator[bytes]:
    """Yield a file but for one part of it, in blocks that overlap by the length of a name."""
    for first, end in ((0, start), (start + size, file.seek(0, io.SEEK_END))):
        for offset in range(first, end, _BLOCK):
            file.seek(offset)
            yield file.read(min(_BLOCK + _LONGEST_NAME, end - offset))
