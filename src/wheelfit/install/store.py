"""wheelfit's own folder in an environment: the lock, the change under way, and the last change."""

from __future__ import annotations

import errno
import secrets
import shutil
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from wheelfit.findings import Cause, Finding, WheelfitError, failure, note, warning
from wheelfit.install.flush import flush
from wheelfit.install.journal import Journal
from wheelfit.install.owners import listed_by
from wheelfit.install.pending import FOLDER, NAME, PENDING
from wheelfit.observer import Observer
from wheelfit.target.installed import Distribution, scan
from wheelfit.target.model import Environment
from wheelfit.text import listed
from wheelfit.util.owned import Owned, remove_if_empty
from wheelfit.util.processes import STOP_SIGNALS

if TYPE_CHECKING:
    from filelock import BaseFileLock

_TRASH = "trash"
_IN_USE = 32  # Windows' ERROR_SHARING_VIOLATION
_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)


def unwritable(error: OSError) -> WheelfitError:
    where = f" ({error.filename})" if error.filename else ""
    fix = "Free some space or fix the permissions, close programs that use it, or use a new environment (--venv DIR)."
    if getattr(error, "winerror", None) == _IN_USE:
        fix = "Close the program that has it open, and run this again."
    message = f"The environment cannot be written: {error.strerror or error}{where}."
    return failure(Cause.ENVIRONMENT_UNWRITABLE, message, fix=fix)


class Store:
    """Obtained from ``locked``. While it is held, no other wheelfit writes to the environment."""

    def __init__(self, site: Path, waited: bool = False, on_commit: Callable[[], None] = lambda: None) -> None:
        self._on_commit = on_commit
        self.site = site
        self.waited = waited
        """Whether another wheelfit held the lock first, and may have changed the environment."""
        self.pending = site / FOLDER / PENDING
        self.spare = site / FOLDER / "spare"
        """The stage of a change that was reversed, while the command may still try another."""
        self._last = site / FOLDER / "last"
        self._owned = Owned(folders=[site / FOLDER])

    @property
    def is_pending(self) -> bool:
        return (self.pending / NAME).exists()

    def recover(self) -> tuple[Journal, Finding] | None:
        """Reverse a change that was cut off."""
        self.discard(self.spare)
        if not self.is_pending:
            self.discard(self.pending)
            return None
        journal = Journal.read(self.site, self.pending)
        if changed := journal.changed_by_others():
            message = f"An install was cut off, and another tool has since changed {listed(changed, 3)}."
            fix = f"To keep the environment as it is now, delete {self.pending}; then run wheelfit check."
            raise failure(Cause.INTERRUPTED_INSTALL, message, fix=fix)
        self.abandon()
        return journal, note(Cause.INTERRUPTED_INSTALL, "An earlier change had been cut off; it was reversed.")

    def abandon(self, stage: Path | None = None) -> None:
        """Reverse the change under way, however far it has got. Its ``stage``, if that is given, becomes the spare."""
        with _uninterrupted():
            if self.is_pending:
                Journal.read(self.site, self.pending).reverse()
            if stage:
                self._owned.remove(self.pending / NAME)  # first: without its files, a journal would mislead
                with suppress(OSError):
                    self._owned.move(stage, self.spare)
            self.discard(self.pending)

    def commit(self, keep_backup: bool) -> None:
        with _uninterrupted():
            self.discard(self._last)
            if keep_backup:
                self._owned.move(self.pending, self._last)
            else:
                self.discard(self.pending)
            self._on_commit()
            with suppress(OSError):  # the change stays; at worst a power cut makes the next command reverse it
                flush(self.pending.parent)

    def undo(self) -> Journal:
        """Reverse the last change. A file stays if another tool's package has since brought it too."""
        if not (self._last / NAME).exists():
            raise failure(Cause.NOT_FOUND, "There is nothing to undo: wheelfit keeps only its last change.")
        journal = Journal.read(self.site, self._last)
        installed = list(scan([self.site]))
        changed = journal.changed_by_others()
        outputs = self._outputs_in_checkouts(journal, changed, installed)
        if changed := [path for path in changed if path not in outputs]:
            message = f"Nothing was undone, because another tool has since changed {listed(changed, 3)}."
            raise failure(Cause.CONFLICT, message, fix="Install the versions that you want by name.")
        undone = {package.get("name") for package in journal.packages}
        others = [dist for dist in installed if dist.name not in undone]
        with _uninterrupted():
            journal.disown({*outputs, *listed_by(journal.rewritten(), others)})
            self._make_the_last_pending()  # from here on, recovery finishes the job
            self.abandon()
            self._on_commit()
        return journal

    def _make_the_last_pending(self) -> None:
        try:
            self._owned.move(self._last, self.pending)
        except OSError:  # a folder of a lower layer in a Docker image
            shutil.copytree(self._last, self.pending, symlinks=True, ignore=shutil.ignore_patterns(NAME))
            self._owned.move(self._last / NAME, self.pending / NAME)
            self.discard(self._last)

    def _outputs_in_checkouts(self, journal: Journal, paths: list[str], installed: list[Distribution]) -> set[str]:
        """Return those of the paths that are a build's output, which the user may have built again or cleaned away."""
        checkouts = [dist.checkout for dist in installed if dist.checkout]
        outside = {path for path in set(paths) & set(journal.new_files) if not Path(path).is_relative_to(self.site)}
        unlisted = outside - listed_by(outside, installed).keys()
        return {path for path in unlisted if any(map(Path(path).is_relative_to, checkouts)) and journal.can_leave(path)}

    def discard(self, folder: Path) -> None:
        trash = folder.with_name(_TRASH)
        if not folder.is_symlink():
            self._owned.remove(folder / NAME)  # first: without its files, a journal would mislead
        self._owned.discard(trash)
        self._owned.discard(folder)
        if not folder.exists():
            return
        # Windows lets a loaded library be renamed but not deleted, and it must not block the next change.
        for path in list(filter(Path.is_file, folder.rglob("*"))):
            with suppress(OSError):
                trash.mkdir(exist_ok=True)
                self._owned.move(path, trash / secrets.token_hex(8))
        self._owned.discard(folder)


@contextmanager
def locked(environment: Environment, observer: Observer) -> Iterator[Store]:
    """Lock an environment for the block. Nothing is left behind unless a change was committed."""
    folder = environment.site / FOLDER
    try:
        lock, waited = _acquire(folder, environment, observer)
    except OSError as error:
        raise unwritable(error) from None
    store = Store(environment.site, waited, observer.committed)
    try:
        yield store
    except OSError as error:
        raise unwritable(error) from None
    finally:
        with _uninterrupted(), suppress(OSError):
            store.discard(store.spare)
        Owned(folders=[folder]).discard(folder / "lock")  # filelock notices that, and a waiter starts over
        lock.release()
        remove_if_empty(folder)


def _acquire(folder: Path, environment: Environment, observer: Observer) -> tuple[BaseFileLock, bool]:
    """Take the lock in ``folder``. Return it, and whether another wheelfit had to be waited for."""
    from filelock import FileLock, SoftFileLock, Timeout

    lock: BaseFileLock = FileLock(folder / "lock")
    waited = False
    while not lock.is_locked:
        timeout = None if waited else 0
        try:
            folder.mkdir(parents=True, exist_ok=True)
            lock.acquire(timeout=timeout)
        except Timeout:
            observer.long_step(f"Waiting for another wheelfit, which holds {lock.lock_file}")
            waited = True
        except FileNotFoundError:  # the last holder is removing the folder just now
            continue
        except OSError as error:
            if error.errno not in _NO_LOCKS or isinstance(lock, SoftFileLock):
                raise
            lock = SoftFileLock(folder / "held")
            message = f"The file system of {environment.prefix} has no locks, so a file marks it as in use."
            observer.warned(warning(Cause.ENVIRONMENT_UNWRITABLE, message))
    return lock, waited


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Ignore signals in the block: a second Ctrl-C must not cut short the work that the first one called for."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    handlers = {number: signal.signal(number, signal.SIG_IGN) for number in STOP_SIGNALS}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
