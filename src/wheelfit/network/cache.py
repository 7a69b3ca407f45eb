"""The cache folder. Files are kept by their sha256, because vendors give different builds one name."""

from __future__ import annotations

import hashlib
import os
import re
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from wheelfit.util import checksummed
from wheelfit.util.files import sha256_of
from wheelfit.util.owned import Owned

JOB_LOCK = "job.lock"
NEEDS_ALL = "needs-all"
"""Beside a job's lock, it says that the job could not fetch again what is pruned."""
PRUNING_LOCK = "pruning.lock"
UNPACKED_SHAPE = "-3"
_PATIENCE = 10
_BUILT = "wheelfit-built-v1"
_LAYOUT = "wheelfit-v1"  # all that `cache clean` removes, so that a wrong --cache-dir costs nothing


@dataclass(frozen=True)
class Cache:
    """Many processes may share it: every write is a rename, and what is damaged counts as absent."""

    folder: Path
    added: list[int] = field(default_factory=list, compare=False)
    """The sizes of the files and the unpacked wheels that this command has put in."""

    @classmethod
    def at(cls, folder: str | os.PathLike[str] | None) -> Cache:
        chosen = folder or os.environ.get("WHEELFIT_CACHE_DIR")
        if not chosen:
            import platformdirs

            chosen = platformdirs.user_cache_dir("wheelfit", appauthor=False)
        return cls(Path(os.path.abspath(os.path.expanduser(chosen))))

    @property
    def owned(self) -> Owned:
        """The part of the folder that is wheelfit's."""
        return Owned(folders=[self.entries, self.built_folder])

    @property
    def entries(self) -> Path:
        return self.folder / _LAYOUT

    @contextmanager
    def in_use(self, offline: bool = False) -> Iterator[float]:
        """Mark a job as running for the block, so that pruning spares what it uses. Yield when it began."""
        from filelock import FileLock

        with ExitStack() as stack:
            began = time.time()
            with self.pruning_lock(), suppress(OSError):  # a cache that is read-only, or has no locks
                folder = stack.enter_context(self.scratch())
                if offline:
                    (folder / NEEDS_ALL).touch()
                stack.enter_context(FileLock(folder / JOB_LOCK))
                began = folder.stat().st_mtime  # by the file system's clock, which dates the entries
            yield began

    @contextmanager
    def pruning_lock(self) -> Iterator[None]:
        """Hold the lock under which entries are removed, so that none goes just as a job begins to use it."""
        from filelock import FileLock

        with ExitStack() as stack:
            with suppress(OSError):  # no locks here, or its holder has been stopped
                stack.enter_context(FileLock(self.entries / PRUNING_LOCK).acquire(_PATIENCE, poll_interval=0.002))
            yield

    def mark_used(self, entry: Path) -> None:
        """Date an entry before it is used. If it is still there afterwards, it stays for as long as the job runs."""
        if os.path.exists(entry):
            with self.pruning_lock(), suppress(OSError):
                os.utime(entry)

    def get(self, kind: str, key: str) -> dict[str, Any] | None:
        """Return the value that ``put`` stored, or None."""
        entry = self._entry(kind, key)
        with suppress(OSError):
            os.utime(entry)
        return checksummed.read(entry)

    def put(self, kind: str, key: str, value: dict[str, Any]) -> None:
        with suppress(OSError):  # only speed is lost
            Owned(folders=[self.entries / kind]).write(self._entry(kind, key), checksummed.dumps(value))

    def memo(self, key: str, work: Callable[[], str]) -> str:
        """Return the text that is cached under a key, or else the result of ``work``, which is then cached."""
        kept = self.get("memos", key)
        if kept is None:
            kept = {"text": work()}
            self.put("memos", key, kept)
        return str(kept["text"])

    def file(self, sha256: str) -> Path | None:
        """Return the path of the cached file with this sha256, or None if it is missing or damaged."""
        path = self._file(sha256)
        self.mark_used(path)
        with suppress(OSError):
            if sha256_of(path) == sha256 and path.exists():
                return path
        return None

    def unpacked(self, sha256: str) -> Path:
        return self.entries / "unpacked" / f"{sha256}{UNPACKED_SHAPE}"

    def has(self, sha256: str) -> bool:
        return os.path.isfile(self._file(sha256))

    def keep(self, temporary: Path, sha256: str) -> Path:
        """Move a file in from a scratch folder."""
        path = self._file(sha256)
        path.parent.mkdir(parents=True, exist_ok=True)
        self.added.append(temporary.stat().st_size)
        with self.pruning_lock():  # it may take the place of a damaged file, which is about to be pruned
            Owned(folders=[self.entries / "scratch", path.parent]).move(temporary, path)
        return path

    def keep_copy(self, file: Path, sha256: str) -> Path:
        with self.scratch() as scratch:
            return self.keep(Path(shutil.copy(file, scratch)), sha256)

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        parent = self.entries / "scratch"
        parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=parent, ignore_cleanup_errors=True) as folder:
            yield Path(folder)

    def fault(self) -> str | None:
        """Return why the cache cannot be written, or None if it can."""
        try:
            with self.scratch():
                return None
        except OSError as error:
            return error.strerror

    @property
    def built_folder(self) -> Path:
        return self.folder / _BUILT

    def subfolder(self, kind: str) -> Path:
        """Return a lasting folder for logs, toolkits or bytecode, making it if need be."""
        folder = self.entries / kind
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def new_log(self, name: str) -> Path:
        stem = re.sub(r"[^\w.-]", "", name)[:60]
        return self.subfolder("logs") / f"{stem}-{time.strftime('%Y%m%d-%H%M%S')}.log"

    def size(self, built: bool = False) -> int:
        folder = self.built_folder if built else self.entries
        return size_of(folder)

    def _file(self, sha256: str) -> Path:
        return self.entries / "files" / sha256

    def _entry(self, kind: str, key: str) -> Path:
        return self.entries / kind / hashlib.sha256(key.encode(errors="replace")).hexdigest()


def size_of(path: Path) -> int:
    """Return the bytes in a file or a folder."""
    total = path.stat().st_size if path.is_file() else 0
    for folder, _, names in os.walk(path):
        for name in names:
            with suppress(OSError):
                total += os.lstat(os.path.join(folder, name)).st_size
    return total
