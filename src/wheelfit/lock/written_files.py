"""The record of what wheelfit wrote into a folder that may hold the user's files too: a mirror, or a step's folder."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from wheelfit.findings import WheelfitError, bad_input
from wheelfit.text import listed
from wheelfit.util.files import MAX_USER_FILE
from wheelfit.util.owned import Owned

RECORD = "wheelfit-files.json"
ANY = "any"
"""In place of a digest, for what stays wheelfit's whatever it holds: a wheel that may be damaged, or a repository."""
_HEAD = {"created-by": "wheelfit", "format": 1}


class WrittenFiles:
    """The files that wheelfit wrote into one folder, with their digests.

    Names are paths below the folder, with forward slashes.
    """

    def __init__(self, folder: Path, unrecorded: Callable[[Path], Mapping[str, str]]) -> None:
        """Read a folder's record. Where it has none, ``unrecorded`` gives the digests of what 0.1.0 wrote there."""
        self.folder = folder
        if os.path.lexists(folder / RECORD):
            self._digests = _read(folder / RECORD)
        else:
            self._digests = {name: [digest] for name, digest in unrecorded(folder).items()}

    @property
    def names(self) -> list[str]:
        return list(self._digests)

    def owns(self, name: str) -> bool:
        """Return whether wheelfit wrote what has this name, and nobody has edited it or put a link there since."""
        path = self.folder / name
        digests = self._digests.get(name, [])
        if not digests or path.is_symlink():
            return False
        return ANY in digests or digest_of(read_small(path)) in digests

    def obstacle(self, name: str) -> Path | None:
        """Return the user's file that is in the way of writing a name, if there is one.

        It either has that name, or lies where one of the name's folders must be.
        """
        path = self.folder / name
        if not os.path.lexists(path):
            return _file_among_parents(path)
        if self.owns(name):
            return None
        return path

    @contextmanager
    def writing(self, digests: Mapping[str, str]) -> Iterator[Owned]:
        """Yield the right to write some names. They are recorded first, so that a cut-off run can be repeated."""
        refuse(self.obstacle(name) for name in digests)
        for name, digest in digests.items():
            self._digests[name] = list(dict.fromkeys([*self._digests.get(name, []), digest]))
        self._save()
        try:
            yield Owned(files=[self.folder / name for name in digests])
        finally:
            for name in digests:
                self._record_outcome(name)
            self._save()

    def write(self, files: Mapping[str, bytes], may_change: Iterable[str] = ()) -> None:
        """Write files. Those that ``may_change`` are recorded without a digest, so that the record stays the same."""
        files = {name: data for name, data in files.items() if not self._is_users_copy(name, data)}
        digests = {}
        for name, data in files.items():
            digests[name] = ANY if name in may_change else digest_of(data)
        with self.writing(digests) as owned:
            for name, data in files.items():
                if not self._holds(name, data):
                    owned.write(self.folder / name, data)

    def _is_users_copy(self, name: str, data: bytes) -> bool:
        """Return whether a file of the user's already holds these bytes. It is then left alone, and not recorded."""
        return not self.owns(name) and self._holds(name, data)

    def _holds(self, name: str, data: bytes) -> bool:
        return digest_of(read_small(self.folder / name)) == digest_of(data)

    def _record_outcome(self, name: str) -> None:
        """After a write, which may have failed, keep only the digest of what is there now."""
        if not os.path.lexists(self.folder / name):
            del self._digests[name]
        elif ANY in self._digests[name]:
            self._digests[name] = [ANY]
        elif self.owns(name):
            self._digests[name] = [digest_of(read_small(self.folder / name))]

    def _save(self) -> None:
        files = {name: " ".join(digests) for name, digests in sorted(self._digests.items())}
        data = (json.dumps(_HEAD | {"files": files}, indent=1) + "\n").encode()
        if not self._holds(RECORD, data):
            Owned(files=[self.folder / RECORD]).write(self.folder / RECORD, data)


def refuse(obstacles: Iterable[Path | None]) -> None:
    """Raise an error that names the user's files that are in the way, if there are any."""
    if paths := list(dict.fromkeys(filter(None, obstacles))):
        raise _in_the_way(paths)


def read_small(path: Path) -> bytes:
    """Return a small file's bytes, undoing a checkout's CRLF line endings. Empty if it is large, or not a file."""
    if not path.is_file() or path.stat().st_size > MAX_USER_FILE:
        return b""
    return path.read_bytes().replace(b"\r\n", b"\n")


def digest_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _file_among_parents(path: Path) -> Path | None:
    """Return the nearest parent of a path that exists, if it is not a folder."""
    nearest = next(filter(os.path.lexists, path.parents), None)
    if nearest and not nearest.is_dir():
        return nearest
    return None


def _read(record: Path) -> dict[str, list[str]]:
    """Return the digests in a record, by name. A file that is not a record is the user's, and is in the way."""
    with suppress(ValueError, KeyError, TypeError, AttributeError, RecursionError):
        values = json.loads(read_small(record))
        if not record.is_symlink() and all(values[key] == value for key, value in _HEAD.items()):
            return {name: digests.split() for name, digests in values["files"].items()}
    raise _in_the_way([record])


def _in_the_way(paths: list[Path]) -> WheelfitError:
    verb, them = ("is", "it") if len(paths) == 1 else ("are", "them")
    message = f"{listed(paths)} {verb} in the way: wheelfit did not write {them}, or someone has changed {them} since."
    return bad_input(message, f"Move {them} away, or name another folder.")
