"""Wheels that wheelfit writes or rewrites itself: for editable installs, and to hold only metadata."""

from __future__ import annotations

import csv
import hashlib
import io
import os
import zipfile
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from wheelfit.build import git
from wheelfit.build.copies import Copy
from wheelfit.catalog.model import is_library
from wheelfit.findings import Cause, failure
from wheelfit.text import command
from wheelfit.util.archives import IN_TREE, LocalWheel, dist_info, open_wheel
from wheelfit.util.files import record_digest, sha256_of
from wheelfit.util.folders import is_left_by_a_tool


class WheelFile(NamedTuple):
    data: bytes
    is_executable: bool = False


def for_the_original(wheel: LocalWheel, copy: Copy, scratch: Path, outputs: Collection[str] = ()) -> LocalWheel:
    """Return a copy's wheel with its paths leading to the original. Installing it puts the ``outputs`` there."""
    with open_wheel(wheel.path, wheel.filename) as archive:
        info = dist_info(archive)
        comment = archive.comment
        members = _read_members(archive)
    for name in outputs:
        path = copy.folder / name
        members[f"{info}/{IN_TREE}/{name}"] = WheelFile(path.read_bytes(), os.access(path, os.X_OK))
    for name, member in members.items():
        if b"\0" not in member.data:
            members[name] = member._replace(data=copy.with_real_paths(member.data))
    path = write_wheel(scratch / wheel.filename, info, members, comment)
    return replace(wheel, path=path, sha256=sha256_of(path))


def _read_members(archive: zipfile.ZipFile) -> dict[str, WheelFile]:
    members = {}
    for entry in archive.infolist():
        if not entry.is_dir():
            is_executable = bool(entry.external_attr >> 16 & 0o100)
            members[entry.filename] = WheelFile(archive.read(entry), is_executable)
    return members


def outputs_to_place(written: Collection[str], copy: Copy) -> list[str]:
    """Return which of the files that ``build_editable`` wrote in a copy go into the checkout.

    What the checkout ships stays as it is. If that is a library which was compiled anew, the old one would be loaded,
    so that is an error.
    """
    tracked = set(git.tracked_files(copy.original))
    outputs = [name for name in written if not _is_intermediate(name, copy.folder)]
    return [name for name in outputs if _may_place(name, copy, tracked)]


def _may_place(name: str, copy: Copy, tracked: set[Path]) -> bool:
    destination = copy.original / name
    if not os.path.lexists(destination):
        return True
    if destination not in tracked and not destination.is_symlink():
        return bool(tracked) or is_library(name)  # without git, a module may be the user's own
    if is_library(name) and not _are_equal(destination, copy.folder / name):
        message = f"{destination} is part of the checkout, and an editable install would have to replace it."
        delete = "del" if os.name == "nt" else "rm"
        fix = f"If it is only an old build, delete it: {command(delete, destination)}"
        raise failure(Cause.CONFLICT, message, fix=fix)
    return False


def _is_intermediate(name: str, tree: Path) -> bool:
    """Return whether a file is only a step on the way to a library."""
    parents = Path(name).parents[:-1]
    folder_names = Path(name).parts[:-1]
    if name.endswith((".o", ".obj", ".pyc")) or ".eggs" in folder_names:
        return True
    if any(folder.startswith("__editable__.") for folder in folder_names) or is_library(name):
        return False
    return any(is_left_by_a_tool(tree / parent) for parent in parents)


def _are_equal(one: Path, other: Path) -> bool:
    return one.is_file() and sha256_of(one) == sha256_of(other)


def developed_wheel(metadata: Path, developed: Path) -> Path:
    """Make an editable wheel from a ``.dist-info`` folder and the folder that ``setup.py develop`` has filled."""
    stem = _stem_of(metadata)
    info = f"{stem}.dist-info"
    files = (path for path in metadata.rglob("*") if path.is_file())
    members = {f"{info}/{path.relative_to(metadata).as_posix()}": WheelFile(path.read_bytes()) for path in files}
    members[f"{info}/WHEEL"] = WheelFile(b"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
    for link in developed.glob("*.egg-link"):
        members[f"__editable__.{stem}.pth"] = WheelFile(link.read_bytes().splitlines()[0] + b"\n")
    for script in developed.glob("scripts/*"):
        members[f"{stem}.data/scripts/{script.name}"] = WheelFile(script.read_bytes(), is_executable=True)
    return write_wheel(developed / f"{stem}-py3-none-any.whl", info, members)


def metadata_wheel(metadata: Path) -> Path:
    """Make a wheel that holds only the METADATA of a ``.dist-info`` folder."""
    stem = _stem_of(metadata)
    members = {f"{stem}.dist-info/METADATA": WheelFile((metadata / "METADATA").read_bytes())}
    return write_wheel(metadata.with_name(f"{stem}-py3-none-any.whl"), f"{stem}.dist-info", members)


def _stem_of(metadata: Path) -> str:
    """Return ``NAME-VERSION`` for a ``.dist-info`` folder, as in a wheel's name."""
    from packaging.metadata import parse_email
    from packaging.utils import canonicalize_name
    from packaging.version import Version

    try:
        fields = parse_email((metadata / "METADATA").read_bytes())[0]
        return f"{canonicalize_name(fields['name']).replace('-', '_')}-{Version(fields['version'])}"
    except (OSError, KeyError, ValueError):
        message = f"The build backend's {metadata.name} has no valid name and version."
        raise failure(Cause.BUILD_FAILED, message) from None


def write_wheel(path: Path, info: str, members: Mapping[str, WheelFile], comment: bytes = b"") -> Path:
    record = io.StringIO()
    rows = csv.writer(record, lineterminator="\n")
    with zipfile.ZipFile(path, "x") as wheel:
        wheel.comment = comment
        for name, (data, is_executable) in members.items():
            if name != f"{info}/RECORD":
                entry = zipfile.ZipInfo(name)
                mode = 0o100755 if is_executable else 0o100644
                entry.external_attr = mode << 16
                wheel.writestr(entry, data)
                rows.writerow((name, f"sha256={record_digest(hashlib.sha256(data).digest())}", len(data)))
        rows.writerow((f"{info}/RECORD", "", ""))
        wheel.writestr(zipfile.ZipInfo(f"{info}/RECORD"), record.getvalue())
    return path
