"""``--venv``: installing into a virtual environment that may not exist yet."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from wheelfit.findings import Cause, WheelfitError, bad_input, failure
from wheelfit.install.pending import FOLDER
from wheelfit.install.store import locked
from wheelfit.observer import Observer
from wheelfit.options import PathLike
from wheelfit.target.detect import detect
from wheelfit.target.locate import active, locate, path_file, python_in
from wheelfit.text import last_line
from wheelfit.util.owned import Owned, remove_if_empty

_LOCK = ".wheelfit-new.lock"
_PARTS = ("bin", "include", "lib", "lib64", "Scripts", "Include", "Lib", "pyvenv.cfg", ".gitignore")


@contextmanager
def virtual_environment(
    folder: Path, base: PathLike | None, dry_run: bool, keep: Callable[[], bool], observer: Observer
) -> Iterator[Path]:
    """Yield its Python. One that is made here is removed again unless ``keep()``; a dry run makes it elsewhere."""
    existing = python_in(folder)
    is_being_made = (folder / _LOCK).exists()
    if existing and (dry_run or not is_being_made):
        yield existing
        return
    if not is_being_made:
        _require_empty(folder)
    python = _base_python(base)
    if dry_run:
        with tempfile.TemporaryDirectory(prefix="wheelfit-venv-") as scratch:
            yield create_environment(python, Path(scratch), with_pip=False)
        return
    with ExitStack() as stack:
        stack.enter_context(_held(folder.absolute(), observer))
        if existing := python_in(folder):  # another wheelfit has made it meanwhile
            stack.close()
            yield existing
            return
        _require_empty(folder)
        observer.step(f"Creating {folder}")
        yield stack.enter_context(_new(python, folder.absolute(), keep, observer))


def _base_python(named: PathLike | None) -> Path:
    """Return the Python to make an environment with."""
    if named is None:
        python = active() or Path(sys.executable)
    else:
        python = locate(named)
    detect(python)  # for its clear errors
    return python


def _require_empty(folder: Path) -> None:
    if os.path.lexists(folder) and (not folder.is_dir() or set(os.listdir(folder)) - {_LOCK}):
        raise bad_input(f"--venv {folder}: this exists, and is neither a virtual environment nor an empty folder.")


@contextmanager
def _held(folder: Path, observer: Observer) -> Iterator[None]:
    """Hold a folder against other wheelfits until it is known whether its new environment stays."""
    from filelock import FileLock, Timeout

    new_folders = [path for path in (folder, *folder.parents) if not os.path.lexists(path)]
    lock = FileLock(folder / _LOCK)
    try:
        with suppress(OSError):  # a file system with no locks; any other fault shows again in create_environment
            try:
                lock.acquire(timeout=0)
            except Timeout:
                observer.long_step(f"Waiting for another wheelfit, which is making {folder}")
                lock.acquire()
        yield
    finally:
        if lock.is_locked:
            Owned(files=[folder / _LOCK]).discard(folder / _LOCK)  # filelock notices that, and a waiter starts over
        lock.release()
        for path in new_folders:
            remove_if_empty(path)


@contextmanager
def _new(python: Path, folder: Path, keep: Callable[[], bool], observer: Observer) -> Iterator[Path]:
    """Make an environment, and record its files. Those alone are removed again, and only if nobody has added to it."""
    try:
        made = create_environment(python, folder, with_pip=True)
    except BaseException:
        _remove(_contents(folder, _PARTS))
        raise
    recorded = _contents(folder, _PARTS)
    try:
        yield made
    finally:
        if not keep():
            _remove_if_unused(made, folder, recorded, observer)


def _remove_if_unused(python: Path, folder: Path, recorded: list[str], observer: Observer) -> None:
    with ExitStack() as stack:
        with suppress(WheelfitError):  # on a full disk there is no lock to be had, and it must still go
            stack.enter_context(locked(detect(python).environment, observer))
        found = [path for path in _contents(folder, os.listdir(folder)) if not _is_a_lock(Path(path))]
        known = set(recorded)
        foreign = [path for path in found if path not in known and not _is_left_by_use(Path(path), folder)]
        if foreign:
            observer.message(f"{folder} stays, because something else has put {foreign[0]} there")
            return
        _remove(found)
    _remove(found)  # the folders that held the lock


def _is_a_lock(path: Path) -> bool:
    return path.name == _LOCK or (path.parent.name == FOLDER and path.name in ("lock", "held"))


def _is_left_by_use(path: Path, folder: Path) -> bool:
    """Return whether a path is bytecode, or a folder within the environment's own. Its files are judged apart."""
    if path.is_dir() and not path.is_symlink():
        return path.parent != folder
    return path.parent.name == "__pycache__" and path.suffix == ".pyc"


def _contents(folder: Path, names: Iterable[str]) -> list[str]:
    """Return these entries of a folder and all that lies below them, parents first. Links are not followed."""
    found = [str(folder / name) for name in names if os.path.lexists(folder / name)]
    for path in found:
        if os.path.isdir(path) and not os.path.islink(path):
            found += [os.path.join(path, name) for name in os.listdir(path)]
    return found


def _remove(paths: list[str]) -> None:
    owned = Owned(files=paths)
    for path in reversed(paths):
        if os.path.isdir(path) and not os.path.islink(path):
            remove_if_empty(path)
        else:
            owned.discard(path)


def create_environment(python: Path, folder: Path, with_pip: bool) -> Path:
    """Make the environment, without pip if need be: Debian leaves pip's installer out of its Python."""
    if os.name == "nt" and (paths := path_file(python)):
        if with_pip:
            fix = "Name a full Python, or its version, with --python. To install into this one, leave out --venv."
            raise bad_input(f"{python} is an embedded Python, which cannot make a virtual environment.", fix)
        return _bare_copy(python, paths, folder)
    for flags in ([], ["--without-pip"]) if with_pip else (["--without-pip"],):
        done = subprocess.run([python, "-B", "-I", "-m", "venv", *flags, folder], capture_output=True, errors="replace")
        if done.returncode == 0 and (made := python_in(folder)):
            (folder / ".gitignore").write_text("*\n")
            return made
    reason = last_line(done.stderr or done.stdout)
    raise failure(Cause.ENVIRONMENT_UNWRITABLE, f"{python} could not create {folder}: {reason}")


def _bare_copy(python: Path, paths: Path, folder: Path) -> Path:
    """Return a copy of an embedded Python without its packages, to serve as a scratch environment."""
    home = python.parent
    (folder / "Lib/site-packages").mkdir(parents=True)
    for file in filter(Path.is_file, home.iterdir()):
        shutil.copy(file, folder)
    for headers in filter(Path.is_dir, [home / "include", home / "libs"]):
        shutil.copytree(headers, folder / headers.name)
    libraries = [*home.glob("python3*.zip"), *filter(Path.is_dir, [home / "Lib", home / "DLLs"])]
    (folder / paths.name).write_text("\n".join([*map(str, libraries), ".", "import site", ""]), "utf-8")
    return folder / python.name
