"""``--python-headers``: a full Python's ``include`` and ``libs``, as a wheel for an embedded one.

As a package they are in the plan and the journal, and ``undo`` or pip removes them again.
"""

from __future__ import annotations

import io
import zipfile
from pathlib import Path

from wheelfit.findings import Cause, bad_input, failure
from wheelfit.session.open import Session
from wheelfit.setup.python import fetched, installed
from wheelfit.target.detect import detect
from wheelfit.target.locate import is_embedded
from wheelfit.target.model import LiveTarget, Target
from wheelfit.util.files import write_whole

_NAME = "wheelfit_python_headers"


def header_wheels(target: Target, session: Session, dry_run: bool) -> list[str]:
    """Return the path of the wheel that gives the target its headers. There is none if it has them."""
    if not isinstance(target, LiveTarget):
        raise bad_input("--python-headers needs an environment on this machine, and this target is only described.")
    if target.environment.has_headers:
        return []
    if target.platform != "windows" or not is_embedded(target.environment.python):
        raise bad_input(f"--python-headers is for Windows' embedded Python, and {target.environment.python} is none.")
    minor = target.python_minor
    python = installed(minor)
    if python is None and dry_run:
        session.observer.message(f"Would get Python {minor}, for its headers")
        return []
    full = detect(python or fetched(minor, session))
    wheel = session.cache.subfolder("headers") / f"{_NAME}-{full.python}-py3-none-any.whl"
    write_whole(wheel, _wheel(full.python, _files(full, target)))
    return [str(wheel)]


def _files(full: LiveTarget, target: LiveTarget) -> dict[str, Path]:
    """Return the headers and the import libraries, by their paths in the target's folder."""
    include = full.environment.include
    if not (include and full.environment.has_headers and full.machine == target.machine):
        message = f"{full.environment.python} has no headers for {target.machine} either."
        raise failure(Cause.NOT_FOUND, message, fix=f"Put another Python {target.python_minor} first on PATH.")
    home = include.parent
    # The other folders of include hold the headers of that Python's packages.
    patterns = ["*.h", "cpython/**/*.h", "internal/**/*.h"]
    files = [file for pattern in patterns for file in include.glob(pattern)]
    return {file.relative_to(home).as_posix(): file for file in (*files, *home.glob("libs/python3*.lib"))}


def _wheel(version: str, files: dict[str, Path]) -> bytes:
    members = {f"data/data/{name}": file.read_bytes() for name, file in sorted(files.items())}
    members["dist-info/METADATA"] = f"Metadata-Version: 2.1\nName: {_NAME}\nVersion: {version}\n".encode()
    members["dist-info/WHEEL"] = b"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    members["dist-info/RECORD"] = b""  # the install computes it
    contents = io.BytesIO()
    with zipfile.ZipFile(contents, "w") as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(f"{_NAME}-{version}.{name}"), data)
    return contents.getvalue()
