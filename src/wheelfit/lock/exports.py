"""A lock as a requirements file, and the comments at the head of every export."""

from __future__ import annotations

from collections.abc import Iterator

from wheelfit.lock.model import Lock
from wheelfit.network.variables import describe
from wheelfit.text import listed, printable


def comments(lock: Lock, *more: str) -> Iterator[str]:
    """Write the comments at an export's head. Each stays one line, whatever the lock or its name holds."""
    reqs = [f"Prerequisites, which no index has: {listed(lock.prerequisites, 99)}."] if lock.requires else []
    if lock.variables:
        reqs.append(f"Variables, which must be set: {listed(map(describe, lock.variables), 99)}.")
    for line in (f"Exported by wheelfit from {lock.path.name}, for {lock.target}.", *reqs, *more):
        yield "# " + " ".join(printable(line).split()).rstrip("\\")


def requirements(lock: Lock) -> str:
    """Write a requirements file.

    pip checks the hash in a URL too, so a lock with a checkout in it loses nothing.
    """
    hashed = all(package.is_file for package in lock.packages)
    lines = list(
        comments(
            lock,
            "Install with: pip install --no-deps -r FILE",
            "pip keeps another build of the same version unless --force-reinstall is given.",
        )
    )
    for package in lock.packages:
        if package.editable:
            lines.append(f"-e {package.pip_url}{'&' if '#' in package.pip_url else '#'}egg={package.name}")
        else:
            lines.append(f"{package.name} @ {package.pip_url}" + (f" --hash=sha256:{package.sha256}" if hashed else ""))
    return "\n".join(lines) + "\n"
