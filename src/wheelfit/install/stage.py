"""Files that wait beside the environment, and where each will go."""

from __future__ import annotations

import json
import os
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from packaging.direct_url import DirectUrl

from wheelfit.util.files import record_digest, sha256_of

if TYPE_CHECKING:
    from installer.scripts import LauncherKind

TREE = ".tree"
"""The folder of a wheel's stage in which files lie as they will in site-packages."""
_LAUNCHERS: dict[str, LauncherKind] = {"x86_64": "win-amd64", "arm64": "win-arm64", "x86": "win-ia32"}


class Staged(NamedTuple):
    source: str
    destination: str
    digest: str
    """sha256, as RECORD spells it."""
    member: str = ""
    """Its name in the wheel, if it was unpacked as it is."""


@dataclass(frozen=True)
class Layout:
    """Where a wheel's parts go, and which Python its scripts run."""

    scheme: Mapping[str, Path]
    python: Path
    launcher: LauncherKind
    tree: Path | None = None
    """The source folder of an editable install."""

    @property
    def shebang(self) -> str:
        """The text after ``#!``. The kernel allows no space or long line there, so such a Python is run by sh.

        Python reads the lines for sh as a string.
        """
        python = str(self.python)
        if self.launcher != "posix" or (" " not in python and len(os.fsencode(python)) < 124):
            return python
        return f"/bin/sh\n'''exec' {shlex.quote(python)} \"$0\" \"$@\"\n' '''"

    @classmethod
    def of(cls, scheme: Mapping[str, Path], python: Path, platform: str, machine: str) -> Layout:
        if platform == "windows":
            return cls(scheme, python, _LAUNCHERS[machine])
        return cls(scheme, python, "posix")


def digest_of(path: str) -> str | None:
    """Return a file's sha256 as RECORD spells it, or None if there is no such file."""
    if not os.path.isfile(path):
        return None
    return record_digest(bytes.fromhex(sha256_of(Path(path))))


def provenance(origin: DirectUrl, direct: bool, requested: bool) -> dict[str, bytes]:
    """Return the extra files of a ``.dist-info``.

    ``pip freeze`` prints a ``direct`` URL, which pins the very build.
    """
    url_file = "direct_url.json" if direct else "provenance_url.json"
    files = {"INSTALLER": b"wheelfit\n", url_file: json.dumps(origin.to_dict()).encode()}
    if requested:
        files["REQUESTED"] = b""
    return files
