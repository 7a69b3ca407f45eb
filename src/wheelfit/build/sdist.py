"""Unpacking an sdist that nobody has vouched for."""

from __future__ import annotations

import os
import shutil
import tarfile
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO

from wheelfit.build.backend import not_built
from wheelfit.util.archives import MAX_FILES, MAX_UNPACKED, ZIP_FAULTS, is_safe_name


def unpack(archive: Path, filename: str, folder: Path) -> Path:
    """Unpack an sdist, and return the top of its tree. Devices, and links that lead out of it, are left out."""
    total, links = 0, dict[str, str]()
    try:
        for count, (name, size, mode, stream) in enumerate(_members(archive, filename, links)):
            total += size
            if not is_safe_name(name) or count > MAX_FILES or total > MAX_UNPACKED:
                raise ValueError(f"its member {name!r} leaves its folder, or is past the size limit")
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with (folder / name).open("wb") as file:
                shutil.copyfileobj(stream, file)
            (folder / name).chmod(0o755 if mode & 0o100 else 0o644)
    except (tarfile.TarError, *ZIP_FAULTS) as error:
        raise not_built(filename, str(error).partition("\n")[0] or "it is cut off") from None
    for name, target in links.items():  # last, so that no file is written through one
        link, root = folder / name, folder.resolve()
        if is_safe_name(name) and all(
            Path(os.path.realpath(p)).is_relative_to(root) for p in (link.parent, link.parent / target)
        ):
            with suppress(OSError):
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(os.path.realpath(link.parent / target))
    tops = list(folder.glob("*"))
    return tops[0] if len(tops) == 1 and tops[0].is_dir() else folder


def _members(archive: Path, filename: str, links: dict[str, str]) -> Iterator[tuple[str, int, int, IO[bytes]]]:
    """Yield each file's name, size, mode and content. Symbolic links are put into ``links``."""
    if filename.endswith(".zip"):
        with zipfile.ZipFile(archive) as zipped:
            for info in zipped.infolist():
                if not info.is_dir():
                    yield info.filename, info.file_size, info.external_attr >> 16, zipped.open(info)
    else:
        with tarfile.open(archive) as tar:
            for member in tar:
                if member.issym():
                    links[member.name] = member.linkname
                elif member.islnk():
                    links[member.name] = os.path.relpath(member.linkname, os.path.dirname(member.name) or ".")
                elif member.isfile() and (stream := tar.extractfile(member)):
                    yield member.name, member.size, member.mode, stream
