"""Reading a library of any format."""

from __future__ import annotations

from pathlib import Path
from typing import IO

from wheelfit.binary import elf, macho, pe
from wheelfit.binary.model import Library
from wheelfit.binary.source import BoundedReader


def read_library(file: IO[bytes], symbols: bool = True, gpu_code: bool = True) -> Library | None:
    """Read an ELF, PE or Mach-O library, or return None. Raises ``Malformed``. The flags leave out the slow parts."""
    source = BoundedReader(file)
    start = source.read(0, min(4, source.size), "header")
    if start == elf.MAGIC:
        return elf.read_elf(source, symbols, gpu_code)
    if start.startswith(pe.MAGIC):
        return pe.read_pe(source, symbols, gpu_code)
    if start in macho.MAGICS:
        return macho.read_macho(source, symbols)
    return None


def read_file(path: Path, symbols: bool = True, gpu_code: bool = True) -> Library | None:
    with path.open("rb") as file:
        return read_library(file, symbols, gpu_code)
