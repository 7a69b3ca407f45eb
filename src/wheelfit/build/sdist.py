"""Unpacking an sdist that is not trusted."""

from __future__ import annotations

import os
import shutil
import tarfile
import zipfile
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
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
    links: dict[str, str] = {}
    members = _zip_members(archive) if filename.endswith(".zip") else _tar_members(archive, links)
    try:
        with closing(members):
            _write_all(members, folder)
    except (tarfile.TarError, *ZIP_FAULTS) as error:
        raise not_built(filename, str(error).partition("\n")[0] or "it is cut off") from None
    _link(links, folder)  # last, so that no file is written through one
    tops = list(folder.glob("*"))
    if len(tops) == 1 and tops[0].is_dir():
        return tops[0]
    return folder


def _write_all(members: Iterator[_Member], folder: Path) -> None:
    total = 0
    for count, member in enumerate(members):
        total += member.size
        if not is_safe_name(member.name) or count > MAX_FILES or total > MAX_UNPACKED:
            raise ValueError(f"its member {member.name!r} leaves its folder, or is past the size limit")
        _write(member, folder / member.name)


def _write(member: _Member, path: Path) -> None:
    if member.stream is None:
        path.mkdir(parents=True, exist_ok=True)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        shutil.copyfileobj(member.stream, file)
    mode = 0o755 if member.mode & 0o100 else 0o644
    path.chmod(mode)
    if member.modified is not None:  # Cython and make tell by it whether a generated file is up to date
        os.utime(path, (member.modified, member.modified))


def _link(links: dict[str, str], folder: Path) -> None:
    for name, target in links.items():
        link = folder / name
        if is_safe_name(name) and _is_inside(link.parent, folder) and _is_inside(link.parent / target, folder):
            with suppress(OSError):
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(os.path.realpath(link.parent / target))


def _is_inside(path: Path, folder: Path) -> bool:
    return Path(os.path.realpath(path)).is_relative_to(folder.resolve())


def _zip_members(archive: Path) -> Generator[_Member]:
    with zipfile.ZipFile(archive) as zipped:
        for info in zipped.infolist():
            stream = None if info.is_dir() else zipped.open(info)
            yield _Member(info.filename, info.file_size, info.external_attr >> 16, None, stream)


def _tar_members(archive: Path, links: dict[str, str]) -> Generator[_Member]:
    """Yield the files and folders. Links are put into ``links``, each with its relative target."""
    with tarfile.open(archive) as tar:
        for member in tar:
            if member.issym():
                links[member.name] = member.linkname
            elif member.islnk():
                links[member.name] = os.path.relpath(member.linkname, os.path.dirname(member.name) or ".")
            elif member.isfile() or member.isdir():
                yield _Member(member.name, member.size, member.mode, member.mtime, tar.extractfile(member))
