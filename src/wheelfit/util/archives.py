"""Opening wheels and sdists, which may be damaged or hostile."""

from __future__ import annotations

import re
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from wheelfit.findings import Cause, failure

IN_TREE = "in-tree"
"""The folder of an editable wheel's ``.dist-info`` whose files go into the source tree."""
MAX_FILES = 500_000
MAX_UNPACKED = 32 << 30
MAX_TEXT = 64 << 20
# What zipfile raises for a damaged archive; RuntimeError covers encrypted members and unknown compression.
ZIP_FAULTS = (zipfile.BadZipFile, zlib.error, struct.error, EOFError, RuntimeError, ValueError, OverflowError)
_UNSAFE = re.compile(r"^/|^[A-Za-z]:|\\|[\x00-\x1f]|(^|/)\.\.(/|$)")


def is_safe_name(name: str) -> bool:
    """Return whether a member's name stays inside the folder that it is unpacked to, on every platform."""
    return bool(name) and not _UNSAFE.search(name)


@contextmanager
def open_wheel(file: Path | IO[bytes], filename: str) -> Iterator[zipfile.ZipFile]:
    """Open a wheel. Any sign of damage inside the block becomes a ``bad-wheel`` error that names the file."""
    try:
        with _zip(file) as archive:
            archive.filename = filename  # the cache names files by their hash
            _check_members(archive.infolist())
            yield archive
    except ZIP_FAULTS as error:
        reason = str(error).rstrip(".") or "it is cut off"
        raise failure(Cause.BAD_WHEEL, f"{filename} is not a usable wheel: {reason}.") from None


def _check_members(members: list[zipfile.ZipInfo]) -> None:
    if len(members) > MAX_FILES or sum(member.file_size for member in members) > MAX_UNPACKED:
        raise ValueError(f"it is past the limit of {MAX_FILES} files and {MAX_UNPACKED >> 30} GB unpacked")
    for member in members:
        if not is_safe_name(member.filename):
            raise ValueError(f"its member {member.filename!r} would land outside the environment")
        if member.header_offset < 0 or member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError(f"its member {member.filename!r} is damaged")


class _FastZipFile(zipfile.ZipFile):
    """Inflates large members, and checks their CRC, with ISA-L where that is installed.

    This sets two private attributes. ``python -m benchmarks tricks`` measures the gain.
    """

    def open(self, name: str | zipfile.ZipInfo, *more: Any, **named: Any) -> IO[bytes]:
        member = name if isinstance(name, zipfile.ZipInfo) else self.getinfo(name)
        stream = super().open(member, *more, **named)
        if member.compress_type == zipfile.ZIP_DEFLATED and member.file_size > 1 << 14:
            with suppress(ImportError):
                vars(stream).update(_decompressor=_Inflater(member), _expected_crc=None)
        return stream


class _Inflater:
    def __init__(self, member: zipfile.ZipInfo) -> None:
        from isal import isal_zlib

        self._inner = isal_zlib.decompressobj(-15)
        self._crc32 = isal_zlib.crc32
        self._member = member
        self._crc = 0
        self._size = 0

    def decompress(self, data: bytes, most: int) -> bytes:
        try:
            return self._checked(self._inner.decompress(data, most), self._inner.eof)
        except Exception as error:  # isal has an error class of its own
            raise zlib.error(str(error)) from None

    def flush(self) -> bytes:
        """Return the last bytes. zipfile calls this once it has no more input."""
        return self._checked(self._inner.flush(), True)

    def _checked(self, data: bytes, is_last: bool) -> bytes:
        member = self._member
        self._crc = self._crc32(data, self._crc)
        self._size += len(data)
        if (is_last or self._size >= member.file_size) and (self._crc, self._size) != (member.CRC, member.file_size):
            raise zlib.error(f"its member {member.filename!r} is damaged")
        return data

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)


def _zip(file: Path | IO[bytes]) -> zipfile.ZipFile:
    try:
        return _FastZipFile(file)
    except OSError as error:
        if error.filename:
            raise
        raise ValueError("its directory is damaged") from None  # it sent a seek before the start


def read_text(archive: zipfile.ZipFile, name: str) -> str:
    try:
        member = archive.getinfo(name)
    except KeyError:
        raise ValueError(f"it has no {name}") from None
    if member.file_size > MAX_TEXT:
        raise ValueError(f"its {name} is larger than {MAX_TEXT >> 20} MB")
    return archive.read(member).decode("utf-8", "replace")


def dist_info(archive: zipfile.ZipFile) -> str:
    """Return the name of a wheel's ``.dist-info`` folder. Raises ValueError unless there is exactly one."""
    tops = {name.partition("/")[0] for name in archive.namelist()}
    found = {top for top in tops if top.endswith(".dist-info")}
    if len(found) != 1:
        raise ValueError(f"it has {len(found)} .dist-info folders")
    return found.pop()


@dataclass(frozen=True)
class LocalWheel:
    path: Path
    filename: str
    sha256: str
    """The digest of the published file, which is the sdist if the wheel was built from one."""
    build_requires: tuple[str, ...] = ()
    """The requirements of its build, if it was built here."""
