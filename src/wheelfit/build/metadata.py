"""A folder's metadata, for the readers of ``-r setup.py`` and of dynamic dependencies."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from wheelfit.session.open import Session
    from wheelfit.target.model import Target


def folder_metadata(folder: Path, target: Target, session: Session) -> str:
    from wheelfit.build.sources import Sources  # slow to load

    return Sources(target, session).metadata(folder)
