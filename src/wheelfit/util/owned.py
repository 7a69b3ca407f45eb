"""The rule for deleting and overwriting: only what wheelfit made, or what a package in the plan owns.

Every removal and rename in wheelfit's own process goes through this module, and a test holds the source to that.
"""

from __future__ import annotations

import os
import secrets
import shutil
import stat
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from wheelfit.findings import Cause, WheelfitError, failure
from wheelfit.options import PathLike


class Owned:
    """A set of paths that may be deleted or overwritten. Any other path is refused.

    ``files`` are exact paths: those of a package's record or a journal, or a file that the user named as an output.
    ``folders`` are wheelfit's alone, with all that they hold: the cache's, a scratch folder, one from ``make_folder``.
    """

    def __init__(self, *, files: Iterable[PathLike] = (), folders: Iterable[PathLike] = ()) -> None:
        self._files = {os.path.abspath(file) for file in files}
        self._folders: list[str] = []
        self._made: list[str] = []
        self._made_parents: list[str] = []
        self._real_parents: dict[str, str] = {}
        for folder in folders:
            self._folders += [self._location_of(folder), os.path.realpath(folder)]

    def covers(self, path: PathLike) -> bool:
        """Return whether a path is in the set. A link in an owned folder is, but what it leads to is not."""
        if os.fspath(path) in self._files or os.path.abspath(path) in self._files:
            return True
        return self._is_in_a_folder(path)

    def remove(self, path: PathLike) -> None:
        """Delete a file, a link, or an owned folder with its contents. One that is not there is no error."""
        self._require(path, "deleted")
        with suppress(FileNotFoundError, NotADirectoryError):
            if os.path.islink(path) or not os.path.isdir(path):
                os.unlink(path)
            elif self._is_in_a_folder(path):
                _remove_tree(path, ignore_errors=False)
            else:
                raise _not_ours(path, "deleted")  # a record names files, and says nothing of what a folder holds

    def discard(self, path: PathLike) -> None:
        """Delete as much of a path as the system allows. For leftovers, where a failure costs only space."""
        self._require(path, "deleted")
        if os.path.isdir(path) and not os.path.islink(path) and self._is_in_a_folder(path):
            _remove_tree(path, ignore_errors=True)
        else:
            with suppress(OSError):
                os.unlink(path)

    def move(self, source: PathLike, destination: PathLike) -> None:
        """Rename an owned path. Whatever lies at ``destination`` must be owned too."""
        self._require(source, "moved")
        self._require_room(destination)
        os.replace(source, destination)

    def write(self, path: PathLike, data: bytes, durable: bool = False) -> None:
        """Write a new or owned file. Readers see the old or the new; with ``durable``, after a power cut too."""
        self._require_room(path)
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        temporary = Path(path).with_name(f".{secrets.token_hex(8)}.tmp")
        try:
            with temporary.open("xb") as file:
                with suppress(FileNotFoundError):
                    shutil.copymode(path, temporary)
                file.write(data)
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
            os.replace(temporary, path)
        finally:
            temporary.unlink(missing_ok=True)

    def make_folder(self, path: PathLike) -> Path:
        """Make a folder that does not exist yet, and own it. Raises FileExistsError if something is there."""
        folder = Path(os.path.abspath(path))
        for parent in reversed(folder.parents):
            if not parent.exists():
                with suppress(FileExistsError):
                    parent.mkdir()
                    self._made_parents.append(str(parent))
        folder.mkdir()
        self._made.append(str(folder))
        self._folders.append(os.path.realpath(folder))
        return folder

    def remove_made(self) -> None:
        """Delete the folders of ``make_folder``. The parents that were made for them go only if they are empty."""
        while self._made:
            self.discard(self._made.pop())
        while self._made_parents:
            remove_if_empty(self._made_parents.pop())

    def _require(self, path: PathLike, action: str) -> None:
        if not self.covers(path):
            raise _not_ours(path, action)

    def _require_room(self, path: PathLike) -> None:
        if not self.covers(path) and os.path.lexists(path):
            raise _not_ours(path, "overwritten")

    def _is_in_a_folder(self, path: PathLike) -> bool:
        location = self._location_of(path)
        return any(location == folder or location.startswith(folder + os.sep) for folder in self._folders)

    def _location_of(self, path: PathLike) -> str:
        """Return where a path lies once the links among its parents are followed."""
        parent, name = os.path.split(os.path.abspath(path))
        if parent not in self._real_parents:
            self._real_parents[parent] = os.path.realpath(parent)
        return os.path.join(self._real_parents[parent], name)


def _remove_tree(folder: PathLike, ignore_errors: bool) -> None:
    """Delete a folder. Windows refuses to delete a read-only file, as each of git's objects is."""

    def after_error(action: Callable[..., object], path: str, error: Any) -> None:
        if os.name == "nt" and action is os.unlink:
            with suppress(OSError):
                os.chmod(path, stat.S_IWRITE)
                os.unlink(path)
                return
        if not ignore_errors:
            raise error[1]

    shutil.rmtree(folder, onerror=after_error)


def remove_if_empty(folder: PathLike) -> None:
    with suppress(OSError):
        os.rmdir(folder)


def _not_ours(path: PathLike, action: str) -> WheelfitError:
    message = f"{os.fspath(path)} would be {action}, and wheelfit did not make it."
    return failure(Cause.CONFLICT, message, fix="Move it out of the way, and run the command again.")
