"""Unpacking an sdist that nobody has vouched for."""

from __future__ import annotations

import os
import shutil
import tarfile
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple

from wheelfit.build.backend import not_built
from wheelfit.util.archives import MAX_FILES, MAX_UNPACKED, ZIP_FAULTS, is_safe_name


class _Member(NamedTuple):
    name: str
    size: int
    mode: int
    modified: float | None
    stream: IO[bytes] | None
    """None for a folder."""


def unpack(archive: Path, filename: str, folder: Path) -> Path:
    """Unpack an sdist, and return the top of its tree. Devices, and links that lead out of it, are left out."""
    total, links = 0, dict[str, str]()
    try:
        for count, member in enumerate(_members(archive, filename, links)):
            total += member.size
            if not is_safe_name(member.name) or count > MAX_FILES or total > MAX_UNPACKED:
                raise ValueError(f"its member {member.name!r} leaves its folder, or is past the size limit")
            _write(member, folder / member.name)
    except (tarfile.TarError, *ZIP_FAULTS) as error:
        raise not_built(filename, str(error).partition("\n")[0] or "it is cut off") from None
    _link(links, folder)  # last, so that no file is written through one
    tops = list(folder.glob("*"))
    return tops[0] if len(tops) == 1 and tops[0].is_dir() else folder


def _write(member: _Member, path: Path) -> None:
    if member.stream is None:
        path.mkdir(parents=True, exist_ok=True)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        shutil.copyfileobj(member.stream, file)
    path.chmod(0o755 if member.mode & 0o100 else 0o644)
    if member.modified is not None:  # Cython and make tell by it whether a generated file is up to date
        os.utime(path, (member.modified, member.modified))


def _link(links: dict[str, str], folder: Path) -> None:
    for name, target in links.items():
        link, root = folder / name, folder.resolve()
        if is_safe_name(name) and all(
            Path(os.path.realpath(p)).is_relative_to(root) for p in (link.parent, link.parent / target)
        ):
            with suppress(OSError):
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(os.path.realpath(link.parent / target))


def _members(archive: Path, filename: str, links: dict[str, str]) -> Iterator[_Member]:
    """Yield the files and folders. Symbolic links are put into ``links``."""
    if filename.endswith(".zip"):
        with zipfile.ZipFile(archive) as zipped:
            for info in zipped.infolist():
                stream = None if info.is_dir() else zipped.open(info)
                yield _Member(info.filename, info.file_size, info.external_attr >> 16, None, stream)
    else:
        with tarfile.open(archive) as tar:
            for member in tar:
                if member.issym():
                    links[member.name] = member.linkname
                elif member.islnk():
                    links[member.name] = os.path.relpath(member.linkname, os.path.dirname(member.name) or ".")
                elif member.isfile() or member.isdir():
                    yield _Member(member.name, member.size, member.mode, member.mtime, tar.extractfile(member))
