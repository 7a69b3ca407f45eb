"""Comparing an installed package with a wheel, file by file."""

from __future__ import annotations

import hashlib
import os
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path

from wheelfit.target.installed import Distribution, record_hashes
from wheelfit.util.archives import IN_TREE, dist_info, read_text
from wheelfit.util.files import record_digest

_OF_THE_INSTALLER = re.compile(
    r".*\.pyc|[^/]*\.dist-info/(RECORD(\.\w+)?|INSTALLER|REQUESTED|(direct_url|provenance_url|uv_\w+)\.json)"
)
_DATA = re.compile(r"[^/]*\.data/(\w+)/(.*)")


def holds_the_same_code(dist: Distribution, wheel: zipfile.ZipFile) -> bool:
    """Return whether a wheel's code and scripts are installed. The metadata may differ, as a vendor's label does."""
    record = record_hashes(read_text(wheel, f"{dist_info(wheel)}/RECORD"))
    files = {name: digest for name, digest in record.items() if ".dist-info/" not in name}
    code = {name: digest for name, digest in files.items() if not _DATA.fullmatch(name)} or files
    return bool(code) and all(_row_of(name, digest, dist, wheel) for name, digest in code.items())


def holds_the_same(dist: Distribution, wheel: zipfile.ZipFile) -> bool:
    """Return whether installing a wheel would change nothing: no file is new, changed or gone."""
    info = dist_info(wheel)
    matched = set()
    record = record_hashes(read_text(wheel, f"{info}/RECORD"))
    for name in wheel.namelist():
        if name.endswith("/") or _OF_THE_INSTALLER.fullmatch(name):
            continue
        if name.startswith(f"{info}/{IN_TREE}/") and dist.checkout:
            in_checkout = dist.checkout / name.removeprefix(f"{info}/{IN_TREE}/")
            if _content(in_checkout) != wheel.read(name):
                return False
            continue
        row = _row_of(name, record.get(name) or _digest(wheel.read(name)), dist, wheel)
        if row is None or not _is_intact(dist.root / row, wheel.getinfo(name)):
            return False
        matched.add(row)
    return not _has_more(dist, matched)


def _is_intact(path: Path, member: zipfile.ZipInfo) -> bool:
    """Return whether an installed file is still there, with its member's size and mode. A script's may differ."""
    if ".data/scripts/" in member.filename or not path.is_file():
        return path.is_file()
    status = path.stat()
    is_executable = bool(member.external_attr >> 16 & 0o111)
    return status.st_size == member.file_size and (os.name == "nt" or bool(status.st_mode & 0o111) == is_executable)


def _has_more(dist: Distribution, matched: set[str]) -> bool:
    """Return whether a RECORD has other rows than these, the installer's own, and those of entry points."""
    launchers = set(re.findall(r"(?m)^\s*([^\s=\[][^=\n]*?)\s*=", dist.read("entry_points.txt")))
    left = (row for row in dist.record if row not in matched and not _OF_THE_INSTALLER.fullmatch(row))
    return not all(row.startswith("../") and Path(row).name.removesuffix(".exe") in launchers for row in left)


def _row_of(name: str, digest: str, dist: Distribution, wheel: zipfile.ZipFile) -> str | None:
    """Return the row of the installed RECORD that has the same content as a wheel's member, if there is one."""
    data = _DATA.fullmatch(name)
    if data and data[1] not in ("purelib", "platlib"):
        return _row_outside_site_packages(data, digest, dist, wheel)
    row = data[2] if data else name
    if digest and dist.record.get(row) == digest:
        return row
    return None


def _row_outside_site_packages(
    data: re.Match[str], digest: str, dist: Distribution, wheel: zipfile.ZipFile
) -> str | None:
    """Return the row of a script, header or data file. Only the end of its installed path is known."""
    name, scheme, path = data.group(0, 1, 2)
    rows = _rows_named(path, dist.record)
    for row in rows:
        if dist.record[row] == digest:
            return row
    if scheme == "scripts" and rows:
        return _row_of_a_script(wheel.read(name), rows, dist)
    return None


def _row_of_a_script(script: bytes, rows: list[str], dist: Distribution) -> str | None:
    """Return the row of a script whose first line was rewritten when it was installed."""
    if not script.startswith(b"#!python"):
        return None
    body = script.partition(b"\n")[2]
    return next((row for row in rows if _without_shebang(_content(dist.root / row)) == body), None)


def _rows_named(end: str, record: Mapping[str, str]) -> list[str]:
    return [row for row in record if row == end or row.endswith(f"/{end}")]


def _without_shebang(script: bytes | None) -> bytes | None:
    if script is None:
        return None
    return re.sub(rb"\A#!(/bin/sh\n'''exec'.*\n' '''|.*)\n", b"", script)


def _content(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except OSError:
        return None


def _digest(data: bytes) -> str:
    return "sha256=" + record_digest(hashlib.sha256(data).digest())
