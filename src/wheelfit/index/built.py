"""The wheels that were compiled here. They took too long to be thrown away with the downloads."""

from __future__ import annotations

import os
import shutil
import zipfile
from collections.abc import Iterator, Sequence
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
        place = self._row(name, torch) / sha256 / wheel.name
        place.parent.mkdir(parents=True, exist_ok=True)
        part = shutil.copyfile(wheel, place.with_suffix(f".{os.getpid()}.part"))
        Owned(folders=[self.folder]).move(part, place)
        return place

    def links(self, name: str, torch: Torch) -> Iterator[Link]:
        """Yield the builds of a package for a torch, newest first. Several of one version may be for other GPUs."""
        for path in sorted(self._row(name, torch).glob("*/*.whl"), key=os.path.getmtime, reverse=True):
            yield Link(
                path.as_uri(),
                path.name,
                path.parent.name,
                source=Source(OWN_BUILD, SourceKind.BUILT_HERE, path.parent.name),
            )

    def _row(self, name: str, torch: Torch) -> Path:
        return self.folder / f"torch{torch.release}-{torch.device}" / name


def stamp(wheel: Path, torch: Torch, archs: Sequence[int]) -> None:
    """Write what a wheel was compiled for into its zip comment. Its file name and metadata have no place for that."""
    with zipfile.ZipFile(wheel, "a") as archive:
        archive.comment = (
            _STAMP + " ".join([f"torch{torch.release}", torch.device, *(f"sm{a}" for a in archs)]).encode()
        )


def stamp_of(wheel: zipfile.ZipFile) -> str:
    return wheel.comment.removeprefix(_STAMP).decode(errors="replace") if wheel.comment.startswith(_STAMP) else ""


def is_for(stamped: str, torch: Torch) -> bool:
    """Tell whether a stamp names this series and build of torch."""
    return stamped.startswith("torch{}.{}.".format(*torch.minor)) and torch.device in stamped.split()


def copy_to(wheel: Path, folder: Path) -> Path:
    """Copy a built wheel into a folder. If another build has its name there, it gets a build tag."""

    def read(path: Path) -> str:
        with suppress(OSError, *ZIP_FAULTS), zipfile.ZipFile(path) as archive:
            return stamp_of(archive)
        return ""

    place, stamped = folder / wheel.name, read(wheel)
    if place.exists() and read(place) != stamped:
        name, version, *rest = wheel.name.split("-")
        place = folder / "-".join([name, version, "_".join(["0", *stamped.split()]), *rest[-3:]])
    part = place.with_suffix(f".{os.getpid()}.part")
    owned = Owned(files=[part, place])  # a rename, as the old one may be a link to a file elsewhere
    try:
        owned.move(shutil.copy(wheel, part), place)
    finally:
        owned.discard(part)
    return place
