"""The wheels that were compiled here. They took too long to be thrown away with the downloads."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from wheelfit.network.links import Link, Source, SourceKind
from wheelfit.target.model import Torch


@dataclass(frozen=True)
class BuiltWheels:
    folder: Path

    def keep(self, wheel: Path, name: str, sha256: str, torch: Torch) -> Path:
        place = self._row(name, torch) / sha256 / wheel.name
        place.parent.mkdir(parents=True, exist_ok=True)
        os.replace(shutil.copyfile(wheel, place.with_suffix(".part")), place)
        return place

    def links(self, name: str, torch: Torch) -> Iterator[Link]:
        """Yield the builds of a package for a torch, newest first. Several of one version may be for other GPUs."""
        for path in sorted(self._row(name, torch).glob("*/*.whl"), key=os.path.getmtime, reverse=True):
            yield Link(
                path.as_uri(),
                path.name,
                path.parent.name,
                source=Source("your build", SourceKind.BUILT_HERE, path.parent.name),
            )

    def _row(self, name: str, torch: Torch) -> Path:
        return self.folder / f"torch{torch.release}-{torch.device}" / name
