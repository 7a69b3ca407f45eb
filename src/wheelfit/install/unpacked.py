"""Wheels that are also kept unpacked in the cache, where that takes no more room than an environment does.

Shared members lie in files of their own: with hard links all, and with reflinks the large binaries. The others lie end
to end in one file, and are copied out of it. Every byte is verified as it is placed.
"""

from __future__ import annotations

import os
import shutil
import sys
import zipfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple

from wheelfit.install.flush import begin_flush
from wheelfit.util import checksummed
from wheelfit.util.files import sha256_of
from wheelfit.util.owned import Owned

try:
    from isal.isal_zlib import crc32
except ImportError:
    from zlib import crc32

CHUNK = 1 << 18
"""Larger pieces miss the CPU's cache, and malloc asks the kernel for each anew."""
_LARGE = 1 << 18
_FICLONE = 0x40049409
_NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
_LISTING = "members"
_SMALL_FILES = "copied"


class PlainMember(NamedTuple):
    """A file of a wheel that is installed as it is: any outside its ``.dist-info`` and ``.data``."""

    path: str
    digest: str
    size: int
    is_executable: bool
    crc: int = 0
    """The wheel's own CRC-32 of it."""
    is_shared: bool = False


class DamagedCache(OSError):
    """A file of the cache no longer holds what the wheel holds."""


def is_plain(name: str) -> bool:
    return not name.partition("/")[0].endswith((".dist-info", ".data"))


@dataclass(frozen=True)
class Unpacked:
    """One wheel's folder in the cache. It appears whole, by a rename, and is dropped once it is damaged."""

    folder: Path
    link_mode: str

    @property
    def rest(self) -> Path:
        """The wheel without its plain members."""
        return self.folder / "rest.zip"

    def members(self) -> list[PlainMember] | None:
        """Return the plain members, or None if the wheel is not kept."""
        listing = checksummed.read(self.folder / _LISTING)
        with suppress(OSError):
            if listing and listing["rest"] == sha256_of(self.rest):
                return [PlainMember(*row) for row in listing["members"]]
        self._owned.discard(self.folder)
        return None

    def place(self, members: Sequence[PlainMember], root: str, may_go_on: Callable[[], None]) -> None:
        """Lay the members out under a new folder, as they lie in the wheel. Raises OSError if one is damaged."""
        for folder in sorted({member.path.rpartition("/")[0] for member in members}):
            os.makedirs(os.path.join(root, folder), exist_ok=True)
        modes = _modes_of_new_files(os.path.dirname(root))
        try:
            with open(self.folder / _SMALL_FILES, "rb", buffering=CHUNK) as small_files:
                for number, member in enumerate(members):
                    may_go_on()
                    if member.is_shared:
                        self._place_shared(member, f"{self.folder}/{number}", f"{root}/{member.path}", modes)
                    else:
                        with create(f"{root}/{member.path}", member.is_executable) as file:
                            _copy(member, small_files, file)
        except (DamagedCache, FileNotFoundError):
            self._owned.discard(self.folder)
            raise

    def can_share(self, staged: str) -> bool:
        """Return whether the link mode and the file systems let the cache share a staged file."""
        trial = self._new_name()
        try:
            trial.parent.mkdir(parents=True, exist_ok=True)
            return self._share(staged, trial, is_executable=False)
        except OSError:
            return False
        finally:
            self._owned.discard(trial)

    def keep(self, wheel: zipfile.ZipFile, staged: Sequence[tuple[PlainMember, str]]) -> None:
        """Cache a verified wheel from its staged files, unless none of them is shared."""
        new = self._new_name()
        try:
            new.mkdir(parents=True)
            members = self._keep_members(wheel, staged, new)
            if members is not None:
                _keep_rest(wheel, new / self.rest.name)
                listing = {"members": members, "rest": sha256_of(new / self.rest.name)}
                (new / _LISTING).write_bytes(checksummed.dumps(listing))
                self._owned.move(new, self.folder)
        except OSError:
            pass  # only speed is lost
        finally:
            self._owned.discard(new)

    @property
    def _owned(self) -> Owned:
        return Owned(folders=[self.folder.parent])

    def _new_name(self) -> Path:
        return self.folder.with_name(f"{self.folder.name}.{os.urandom(4).hex()}")

    def _keep_members(
        self, wheel: zipfile.ZipFile, staged: Sequence[tuple[PlainMember, str]], folder: Path
    ) -> list[PlainMember] | None:
        """Put the staged members into ``folder``. Return None if that would only make copies of them."""
        links = self.link_mode == "hardlink"
        members = [
            member._replace(crc=wheel.getinfo(member.path).CRC, is_shared=links or _is_large_binary(member, path))
            for member, path in staged
        ]
        if not any(member.is_shared for member in members):
            return None
        paths = [path for _, path in staged]
        for number, member in enumerate(members):
            if member.is_shared and not self._share(paths[number], f"{folder}/{number}", member.is_executable):
                return None
        with open(folder / _SMALL_FILES, "xb") as small_files:
            for member, path in zip(members, paths, strict=True):
                if not member.is_shared:
                    with open(path, "rb", buffering=0) as file:
                        _copy(member, file, small_files)
        return members

    def _share(self, staged: str, kept: str | Path, is_executable: bool) -> bool:
        """Link or reflink a staged file into the cache, and return whether that worked."""
        if self.link_mode == "hardlink":
            return _link(staged, kept)
        with open(staged, "rb") as source, create(kept, is_executable) as file:
            return self.link_mode == "clone" and _clone(source, file)

    def _place_shared(self, member: PlainMember, kept: str, path: str, modes: dict[bool, int]) -> None:
        with open(kept, "rb", buffering=0) as source:
            status = os.fstat(source.fileno())
            if status.st_size != member.size:
                raise DamagedCache(member.path)
            # A link shares its mode, so one that was made under another umask will not do.
            if self.link_mode == "hardlink" and status.st_mode == modes[member.is_executable] and _link(kept, path):
                _copy(member, source, None)
                return
            with create(path, member.is_executable) as file:
                is_cloned = self.link_mode == "clone" and member.size >= _LARGE and _clone(source, file)
                _copy(member, source, None if is_cloned else file)


def _modes_of_new_files(folder: str) -> dict[bool, int]:
    """Return the mode that a new file gets in a folder, by whether it is executable."""
    modes = {}
    for is_executable in (False, True):
        path = os.path.join(folder, "mode")
        with create(path, is_executable):
            modes[is_executable] = os.stat(path).st_mode
        Owned(files=[path]).remove(path)
    return modes


def _is_large_binary(member: PlainMember, path: str) -> bool:
    if member.size < _LARGE or member.path.endswith(".py"):
        return False
    with open(path, "rb") as file:
        return b"\0" in file.read(4096)


def _keep_rest(wheel: zipfile.ZipFile, path: Path) -> None:
    with zipfile.ZipFile(path, "x") as rest:
        for info in wheel.infolist():
            if is_plain(info.filename):
                continue
            entry = zipfile.ZipInfo(info.filename)
            entry.external_attr = info.external_attr
            with wheel.open(info) as source, rest.open(entry, "w", force_zip64=True) as target:
                if not info.filename.endswith(".dist-info/RECORD"):  # a new one is written
                    shutil.copyfileobj(source, target)


def create(path: str | Path, is_executable: bool) -> BinaryIO:
    """Open a new file, with the mode that the umask gives it."""
    mode = 0o777 if is_executable else 0o666
    return open(os.open(path, _NEW_FILE, mode), "wb")


def _copy(member: PlainMember, source: BinaryIO, destination: BinaryIO | None) -> None:
    """Read a member's bytes and verify them. Write them to ``destination`` too, if that is given."""
    left = member.size
    crc = 0
    while left:
        chunk = source.read(min(left, CHUNK))
        if not chunk:
            break
        left -= len(chunk)
        crc = crc32(chunk, crc)
        if destination:
            destination.write(chunk)
    if left or crc != member.crc:
        raise DamagedCache(member.path)
    if destination and member.size > CHUNK:
        begin_flush(destination.fileno())


def _clone(source: BinaryIO, destination: BinaryIO) -> bool:
    """Make a reflink, and return whether the file system could."""
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError):
            fcntl.ioctl(destination, _FICLONE, source.fileno())
            return True
    return False


def _link(source: str | Path, destination: str | Path) -> bool:
    with suppress(OSError):
        os.link(source, destination)
        return True
    return False
