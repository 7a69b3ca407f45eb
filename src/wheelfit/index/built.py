"""The wheels that were compiled here. They are slow to make, so they are kept apart from the downloads."""

from __future__ import annotations

import os
import shutil
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from wheelfit.network.links import Link, Source, SourceKind
from wheelfit.target.model import Torch
from wheelfit.util.archives import ZIP_FAULTS
from wheelfit.util.owned import Owned

OWN_BUILD = "your build"
_STAMP = b"wheelfit: "


@dataclass(frozen=True)
class BuiltWheels:
    folder: Path

    def keep(self, wheel: Path, name: str, sha256: str, torch: Torch) -> Path:
        """Store a copy of a wheel, and return its path."""
        path = self._folder_for(name, torch) / sha256 / wheel.name
        path.parent.mkdir(parents=True, exist_ok=True)
        _copy_whole(wheel, path, shutil.copyfile)
        return path

    def links(self, name: str, torch: Torch) -> Iterator[Link]:
        """Yield the builds of a package for a torch, newest first. Several of one version may be for other GPUs."""
        for path in sorted(self._folder_for(name, torch).glob("*/*.whl"), key=os.path.getmtime, reverse=True):
            sha256 = path.parent.name
            yield Link(path.as_uri(), path.name, sha256, source=Source(OWN_BUILD, SourceKind.BUILT_HERE, sha256))

    def _folder_for(self, name: str, torch: Torch) -> Path:
        return self.folder / f"torch{torch.release}-{torch.device}" / name


def stamp(wheel: Path, torch: Torch, archs: Sequence[str]) -> None:
    """Write what a wheel was compiled for into its zip comment. Its file name and metadata have no place for that."""
    words = [f"torch{torch.release}", torch.device, *(f"sm{arch}" for arch in archs)]
    with zipfile.ZipFile(wheel, "a") as archive:
        archive.comment = _STAMP + " ".join(words).encode()


def stamp_of(wheel: zipfile.ZipFile) -> str:
    """Return what ``stamp`` wrote into a wheel, or an empty string."""
    if not wheel.comment.startswith(_STAMP):
        return ""
    return wheel.comment.removeprefix(_STAMP).decode(errors="replace")


def is_for(stamped: str, torch: Torch) -> bool:
    """Return whether a stamp names this series and build of torch."""
    return stamped.startswith("torch{}.{}.".format(*torch.minor)) and torch.device in stamped.split()


def copy_to(wheel: Path, folder: Path) -> Path:
    """Copy a built wheel into a folder. If another build has its name there, it gets a build tag."""
    path = folder / wheel.name
    stamped = _read_stamp(wheel)
    if path.exists() and _read_stamp(path) != stamped:
        name, version, *rest = wheel.name.split("-")
        build_tag = "_".join(["0", *stamped.split()])
        path = folder / "-".join([name, version, build_tag, *rest[-3:]])
    _copy_whole(wheel, path, shutil.copy)
    return path


def _read_stamp(path: Path) -> str:
    with suppress(OSError, *ZIP_FAULTS), zipfile.ZipFile(path) as archive:
        return stamp_of(archive)
    return ""


def _copy_whole(wheel: Path, path: Path, copy: Callable[[Path, Path], object]) -> None:
    """Copy under a temporary name, then rename. A file already at ``path`` may be a link, so it is not written into."""
    part = path.with_suffix(f".{os.getpid()}.part")
    owned = Owned(files=[part, path])
    try:
        copy(wheel, part)
        owned.move(part, path)
    finally:
        owned.discard(part)
