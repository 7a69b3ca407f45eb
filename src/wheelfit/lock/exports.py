"""A lock as a requirements file, and the comments at the head of every export."""

from __future__ import annotations

from collections.abc import Iterator

from wheelfit.lock.model import Lock, Locked
from wheelfit.network.variables import describe
from wheelfit.text import listed, printable


def comments(lock: Lock, *more: str) -> Iterator[str]:
    """Yield the comments at an export's head. Each stays one line, whatever the lock or its name holds."""
    lines = [f"Exported by wheelfit from {lock.path.name}, for {lock.target}."]
    if lock.requires:
        lines.append(f"Prerequisites, which no index has: {listed(lock.prerequisites, 99)}.")
    if lock.variables:
        lines.append(f"Variables, which must be set: {listed(map(describe, lock.variables), 99)}.")
    for line in (*lines, *more):
        yield "# " + " ".join(printable(line).split()).rstrip("\\")


def requirements(lock: Lock) -> str:
    """Return the text of a requirements file.

    pip takes ``--hash`` only if every line has one, which a checkout cannot. It checks the hash in a URL too, so a
    lock with a checkout in it loses nothing.
    """
    head = comments(
        lock,
        "Install with: pip install --no-deps -r FILE",
        "pip keeps another build of the same version unless --force-reinstall is given.",
    )
    with_hashes = all(package.is_file for package in lock.packages)
    lines = [_requirement_line(package, with_hashes) for package in lock.packages]
    return "\n".join([*head, *lines]) + "\n"


def _requirement_line(package: Locked, with_hash: bool) -> str:
    url = package.pip_url
    if package.editable:
        separator = "&" if "#" in url else "#"
        return f"-e {url}{separator}egg={package.name}"
    if with_hash:
        return f"{package.name} @ {url} --hash=sha256:{package.sha256}"
    return f"{package.name} @ {url}"
