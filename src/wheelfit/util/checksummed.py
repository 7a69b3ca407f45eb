"""JSON with its sha256 on a line in front, so that a damaged file in the cache is never believed."""

from __future__ import annotations

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from typing import Any


def dumps(value: dict[str, Any]) -> bytes:
    data = json.dumps(value).encode()
    return _checksum(data) + b"\n" + data


def read(path: Path) -> dict[str, Any] | None:
    """Return what ``dumps`` wrote to a file, or None if the file is missing, unreadable or damaged."""
    with suppress(OSError, ValueError):
        checksum, _, data = path.read_bytes().partition(b"\n")
        if checksum == _checksum(data):
            return dict(json.loads(data))
    return None


def _checksum(data: bytes) -> bytes:
    return hashlib.sha256(data).hexdigest().encode()
