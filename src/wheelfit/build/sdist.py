"""Unpacking an sdist that nobody has vouched for."""

from __future__ import annotations

import shutil
import tarfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from wheelfit.build.backend import not_built
from wheelfit.util.archives import MAX_FILES, MAX_UNPACKED, ZIP_FAULTS, is_safe_name


def unpack(archive: Path, filename: str, folder: Path) -> Path:
    """Unpack the regular files of an sdist, and return the top of its tree."""
    total = 0
    try:
        for count, (name, size, mode, stream) in enumerate(_members(archive, filename)):
            total += size
            if not is_safe_name(name) or count > MAX_FILES or total > MAX_UNPACKED:
                raise ValueError(f"its member {name!r} leaves its folder, or is past the size limit")
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with (folder / name).open("wb") as file:
                shutil.copyfileobj(stream, file)
            (folder / name).chmod(0o755 if mode & 0o100 else 0o644)
    except (tarfile.TarError, *ZIP_FAULTS) as error:
        raise not_built(filename, str(error).partition("\n")[0] or "it is cut off") from None
    tops = list(folder.glob("*"))
    return tops[0] if len(tops) == 1 and tops[0].is_dir() else folder


def _members(archive: Path, filename: str) -> Iterator[tuple[str, int, int, IO[bytes]]]:
    if filename.endswith(".zip"):
        with zipfile.ZipFile(archive) as zipped:
            for info in zipped.infolist():
                if not info.is_dir():
                    yield info.filename, info.file_size, info.external_attr >> 16, zipped.open(info)
    else:
        with tarfile.open(archive) as tar:
            for member in tar:
                if member.isfile() and (stream := tar.extractfile(member)):
                    yield member.name, member.size, member.mode, stream
