"""``--venv``: installing into a virtual environment that may not exist yet."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from wheelfit.findings import Cause, bad_input, failure
from wheelfit.observer import Observer
from wheelfit.options import PathLike
from wheelfit.target.detect import detect
from wheelfit.target.locate import active, locate, python_in
from wheelfit.text import last_line


@contextmanager
def virtual_environment(
    folder: Path, base: PathLike | None, dry_run: bool, keep: Callable[[], bool], observer: Observer
) -> Iterator[Path]:
    """Give its Python. One that is made here is removed again unless ``keep()``; a dry run makes it elsewhere."""
    if existing := python_in(folder):
        yield existing
        return
    existed = os.path.lexists(folder)
    if existed and (not folder.is_dir() or any(folder.iterdir())):
        raise bad_input(f"--venv {folder}: this exists, and is neither a virtual environment nor an empty folder.")
    python = locate(base) if base is not None else active() or Path(sys.executable)
    detect(python)  # for its clear errors
    if dry_run:
        with tempfile.TemporaryDirectory(prefix="wheelfit-venv-") as scratch:
            yield _create(python, Path(scratch), with_pip=False)
        return
    observer.step(f"Creating {folder}")
    try:
        yield _create(python, folder.absolute(), with_pip=True)
    finally:
        if not keep():
            shutil.rmtree(folder, ignore_errors=True)
            if existed:
                folder.mkdir(exist_ok=True)


def _create(python: Path, folder: Path, with_pip: bool) -> Path:
    """Make the environment, without pip if need be: Debian leaves pip's installer out of its Python."""
    for flags in ([], ["--without-pip"]) if with_pip else (["--without-pip"],):
        done = subprocess.run([python, "-B", "-I", "-m", "venv", *flags, folder], capture_output=True, errors="replace")
        if done.returncode == 0 and (made := python_in(folder)):
            (folder / ".gitignore").write_text("*\n")
            return made
    reason = last_line(done.stderr or done.stdout)
    raise failure(Cause.ENVIRONMENT_UNWRITABLE, f"{python} could not create {folder}: {reason}")
