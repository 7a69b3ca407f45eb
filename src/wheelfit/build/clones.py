"""The lasting clones of editable ``git+`` requirements: making them, moving them, and putting them back."""

from __future__ import annotations

import json
import os
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from wheelfit.build import git
from wheelfit.build.git import GitRepository, Head
from wheelfit.findings import Cause, Finding, WheelfitError, failure, warning
from wheelfit.install.pending import FOLDER
from wheelfit.observer import Observer
from wheelfit.target.model import Environment
from wheelfit.text import command, listed
from wheelfit.util.owned import Owned

_NOTE = "clones.json"

Moves = dict[Path, tuple[Head, Head]]
"""For each clone that was moved, where it was and where it went."""


class Clones:
    """The clones in the folder where pip keeps them, and what one command has done to them."""

    def __init__(self, environment: Environment, observer: Observer) -> None:
        parent = environment.prefix if environment.virtual else Path.cwd()
        self._home = parent / "src"
        self._note = environment.site / FOLDER / _NOTE
        self._observer = observer
        self._made = Owned()
        self._moves: Moves = {}
        self._in_use: dict[Path, GitRepository] = {}
        self._changed: set[Path] = set()
        self._lock = threading.Lock()

    def check_out(self, repository: GitRepository, name: str, redirects: Mapping[str, str] | None) -> Path:
        """Return the clone of the package ``name``, at the revision. Without ``redirects``, nothing is fetched."""
        with self._lock:
            folder = self._folder_for(repository, name)
            if folder not in self._in_use:
                if os.path.lexists(folder):
                    self._update(repository, folder, redirects)
                else:
                    self._clone(repository, folder, redirects)
                self._in_use[folder] = repository
            return folder

    def has_changed(self, folder: Path) -> bool:
        return folder in self._changed

    def _folder_for(self, repository: GitRepository, name: str) -> Path:
        """Return the folder of an existing clone; or else a new one, named after the package as with pip."""
        folders = [self._home / each for each in dict.fromkeys(filter(None, (name, repository.name)))]
        unused = [folder for folder in folders if self._in_use.get(folder, repository) == repository]
        for folder in unused:
            if git.is_clone_of(repository, folder):
                return folder
        for folder in unused:
            if not os.path.lexists(folder):
                return folder
        message = f"{repository.url} cannot be cloned into {listed(folders)}, which holds something else."
        fix = "Move that out of the way, or clone it yourself and give -e the folder."
        raise failure(Cause.CONFLICT, message, fix=fix)

    def _clone(self, repository: GitRepository, folder: Path, redirects: Mapping[str, str] | None) -> None:
        if redirects is None:
            raise git.offline(repository)
        self._observer.step(f"Cloning {repository.url}")
        git.check_out(repository, self._made.make_folder(folder), redirects)
        self._changed.add(folder)

    def _update(self, repository: GitRepository, folder: Path, redirects: Mapping[str, str] | None) -> None:
        self._observer.step(f"Updating {folder}")
        old = git.head_of(folder)
        is_safe_to_leave = git.is_on_a_ref(folder)
        new = git.wanted_head(repository, folder, redirects)
        if new.commit == old.commit:
            return
        if old.branch and old.branch == new.branch and git.is_ahead_by_own_commits(folder, new.commit):
            self._observer.message(f"{folder} has commits of its own on {old.branch}, and is used as it is")
            return
        if not is_safe_to_leave:
            fix = f"Give them a branch first: {command('git', '-C', folder, 'branch', 'my-work')}"
            raise failure(Cause.CONFLICT, f"{folder} has commits that are on no branch, and would be lost.", fix=fix)
        new = git.without_loss(folder, new)
        self._record_move(folder, old, new)
        git.switch(folder, new)
        git.update_submodules(repository, folder, redirects)
        self._changed.add(folder)

    def _record_move(self, folder: Path, old: Head, new: Head) -> None:
        """Write a move to disk before it is made, so that it can be reversed after a crash."""
        self._moves[folder] = old, new
        rows = {str(clone): heads for clone, heads in self._moves.items()}
        Owned(files=[self._note]).write(self._note, json.dumps(rows).encode(), durable=True)

    def recover(self) -> None:
        """Put back the clones that a failed or interrupted command moved."""
        if moves := _read(self._note):
            for finding in put_back(moves):
                self._observer.warned(finding)
            Owned(files=[self._note]).remove(self._note)

    def abandon(self) -> None:
        self._made.remove_made()
        self.recover()

    def commit(self) -> None:
        """Keep the record of the moves with the last change, for ``undo``."""
        last = self._note.parent / "last" / _NOTE
        owned = Owned(files=[self._note, last])
        if self._moves and last.parent.is_dir():
            owned.move(self._note, last)
        elif self._moves:
            owned.remove(self._note)


def moves_to_undo(environment: Environment) -> Moves:
    """Return the moves of the last change."""
    return _read(environment.site / FOLDER / "last" / _NOTE)


def put_back(moves: Moves) -> list[Finding]:
    """Move clones back. One that the user has moved since, or whose edits are in the way, stays with a warning."""
    findings = []
    for folder, (old, new) in moves.items():
        try:
            _move_back(folder, old, new)
        except (WheelfitError, OSError) as error:
            fix = f"To go back: {command('git', '-C', folder, 'checkout', old.branch or old.commit)}"
            findings.append(warning(Cause.CONFLICT, f"A clone was not put back. {error}", fix=fix))
    return findings


def _move_back(folder: Path, old: Head, new: Head) -> None:
    now = git.head_of(folder)
    if now not in (old, new):
        raise failure(Cause.CONFLICT, f"{folder} has moved to another commit since.")
    if now != old:
        git.switch(folder, old)
        git.update_submodules(GitRepository(str(folder), None), folder, None)


def _read(note: Path) -> Moves:
    try:
        return {Path(place): (Head(*old), Head(*new)) for place, (old, new) in json.loads(note.read_bytes()).items()}
    except FileNotFoundError:
        return {}
    except (AttributeError, TypeError, ValueError):
        fix = "To keep the clones as they are now, delete that file."
        raise failure(Cause.INTERRUPTED_INSTALL, f"{note} is damaged.", fix=fix) from None


@contextmanager
def open_clones(environment: Environment, observer: Observer, keep: Callable[[], bool]) -> Iterator[Clones]:
    """Yield the clones of a locked environment. What the block does to them is reversed, unless ``keep()``."""
    clones = Clones(environment, observer)
    clones.recover()
    try:
        yield clones
    finally:
        if keep():
            clones.commit()
        else:
            clones.abandon()
