"""The staged wheels of an attempt that was reversed, which spare the next attempt from unpacking them again.

Reversing moves each new file back into the stage. So the environment is as it was between two attempts, and each
attempt has a whole journal of its own. No journal names a spare file, so those can be deleted at any time.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from wheelfit.catalog.patches import Patch
from wheelfit.index.files import DistFile
from wheelfit.install.journal import AddedFile, Journal, has_stamp
from wheelfit.install.stage import Staged, digest_of
from wheelfit.install.store import Store
from wheelfit.resolve.plan import Plan
from wheelfit.util.owned import Owned

_Recipe = tuple[DistFile, bool, tuple[Patch, ...], bool]
"""All that a wheel's staged files depend on, within one environment."""


@dataclass
class Spares:
    _files: dict[_Recipe, Sequence[Staged]] = field(default_factory=dict)
    _swapped: dict[str, AddedFile] = field(default_factory=dict)
    """The files that have been in the environment, by their paths in the stage."""

    def note(self, plan: Plan, files: Mapping[str, Sequence[Staged]], journal: Journal) -> None:
        """Remember what a plan has staged, before it is reversed."""
        self._files = {recipe: files[name] for name, recipe in _recipes(plan).items()}
        self._swapped = {str(journal.folder / file.staged): file for file in journal.added}

    def take(self, plan: Plan, store: Store, stage: Path) -> dict[str, Sequence[Staged]]:
        """Move the packages that a plan has too back into the stage, and delete the rest. Return their files.

        One whose files the swap or the proof has changed is not returned, and has to be staged anew.
        """
        owned = Owned(folders=[store.spare, stage])
        taken = {}
        for name, recipe in _recipes(plan).items():
            if files := self._files.get(recipe):
                with suppress(OSError):  # only speed is lost
                    stage.mkdir(parents=True, exist_ok=True)
                    owned.move(store.spare / name, stage / name)
                    if all(map(self._is_intact, files)):
                        taken[name] = files
        self._files = {}
        store.discard(store.spare)
        return taken

    def _is_intact(self, file: Staged) -> bool:
        swapped = self._swapped.get(file.source)
        if swapped and swapped.digest == file.digest:
            return has_stamp(file.source, swapped)
        return digest_of(file.source) == file.digest


def _recipes(plan: Plan) -> dict[str, _Recipe]:
    """Return the recipe of each published wheel. One that is built here may differ from one attempt to the next."""
    recipes = {}
    for step in plan.steps:
        file = step.candidate.file
        if file and file.is_wheel and not file.tree:
            recipes[step.name] = (file, file.direct, step.patches, step.name in plan.policy.named)
    return recipes
