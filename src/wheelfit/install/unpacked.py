"""Wheels that are kept unpacked in the cache, so that a second install inflates nothing.

Only large binaries are shared with environments, by reflink or hard link. All other files lie end to end in one file,
and are copied out of it, so that editing one changes nothing else.
"""

from __future__ import annotations

import json
import os
import shutil
import sys
import zipfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

_LARGE = 1 << 18
_FICLONE = 0x40049409
_NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)


class Member(NamedTuple):
    """A file of a wheel that is installed as it is: any outside its ``.dist-info`` and ``.data``."""

    path: str
    digest: str
    size: int
    is_executable: bool
    stamp: Sequence[int] | None = None
    """For a shared file, what shows that it has not been changed through a link."""


def is_plain(name: str) -> bool:
    return not name.partition("/")[0].endswith((".dist-info", ".data"))


@dataclass(frozen=True)
class Unpacked:
    """One wheel's folder in the cache. It appears whole, by a rename, and counts as absent once it is damaged."""

    folder: Path
    link_mode: str

    @property
    def rest(self) -> Path:
        """The wheel without its plain members."""
        return self.folder / "rest.zip"

    def members(self) -> list[Member] | None:
        try:
            listing = json.loads((self.folder / "members.json").read_bytes())
            members = [Member(*row) for row in listing["members"]]
            stamps = listing["stamps"] | {str(n): m.stamp for n, m in enumerate(members) if m.stamp}
            if all(_stamp(self.folder / name) == stamp for name, stamp in stamps.items()):
                os.utime(self.folder)  # for pruning
                return members
        except (OSError, ValueError, KeyError, TypeError):
            pass
        shutil.rmtree(self.folder, ignore_errors=True)
        return None

    def place(self, members: Sequence[Member], root: str, may_go_on: Callable[[], None]) -> None:
        """Lay the members out under a new folder, as they lie in the wheel."""
        for folder in sorted({member.path.rpartition("/")[0] for member in members}):
            os.makedirs(os.path.join(root, folder), exist_ok=True)
        with open(self.folder / "copied", "rb", buffering=1 << 20) as copied:
            for number, member in enumerate(members):
                may_go_on()
                path = f"{root}/{member.path}"
                if member.stamp is None:
                    descriptor = os.open(path, _NEW_FILE, 0o777 if member.is_executable else 0o666)
                    try:
                        _copy(copied.read, partial(os.write, descriptor), member.size)
                    finally:
                        os.close(descriptor)
                elif os.path.lexists(path):  # on a file system that ignores case
                    raise FileExistsError(path)
                elif not self._share(source := os.path.join(self.folder, str(number)), path):
                    shutil.copy(source, path)

    def keep(self, wheel: zipfile.ZipFile, staged: Sequence[tuple[Member, str]]) -> None:
        """Keep a verified wheel from its stage; but not if its binaries would have to be copied."""
        new, members = self.folder.with_name(f"{self.folder.name}.{os.urandom(4).hex()}"), []
        try:
            new.mkdir(parents=True)
            with open(new / "copied", "wb") as copied:
                for number, (member, path) in enumerate(staged):
                    with open(path, "rb", buffering=0) as file:
                        if member.size < _LARGE or b"\0" not in file.read(4096) or member.path.endswith(".py"):
                            file.seek(0)
                            _copy(file.read, copied.write, member.size)
                            members.append(member)
                        elif self._share(path, str(new / str(number))):
                            members.append(member._replace(stamp=_stamp(new / str(number))))
                        else:
                            return
            with zipfile.ZipFile(new / self.rest.name, "w") as rest:
                for info in (info for info in wheel.infolist() if not is_plain(info.filename)):
                    entry = zipfile.ZipInfo(info.filename)
                    entry.external_attr = info.external_attr
                    with wheel.open(info) as source, rest.open(entry, "w", force_zip64=True) as target:
                        if not info.filename.endswith(".dist-info/RECORD"):  # a new one is written
                            shutil.copyfileobj(source, target)
            stamps = {name: _stamp(new / name) for name in ("copied", self.rest.name)}
            (new / "members.json").write_text(json.dumps({"members": members, "stamps": stamps}))
            os.rename(new, self.folder)
        except OSError:
            pass  # only speed is lost
        finally:
            shutil.rmtree(new, ignore_errors=True)

    def _share(self, source: str, destination: str) -> bool:
        if self.link_mode == "clone" and sys.platform == "linux":
            import fcntl

            with suppress(OSError), open(source, "rb") as old, open(destination, "xb") as new:
                fcntl.ioctl(new, _FICLONE, old.fileno())
                shutil.copymode(source, destination)
                return True
            Path(destination).unlink(missing_ok=True)
        if self.link_mode != "copy":
            with suppress(OSError):
                os.link(source, destination)
                return True
        return False


def _copy(read: Callable[[int], bytes], write: Callable[[bytes], int], size: int) -> None:
    while size:
        if not (chunk := read(min(size, 1 << 20))):
            raise OSError("a file of the cache is cut off")
        size -= len(chunk)
        while chunk:  # an unbuffered write may take only a part
            chunk = chunk[write(chunk) :]


def _stamp(path: Path) -> list[int]:
    status = os.stat(path)
    return [status.st_size, status.st_mtime_ns, status.st_mode]
