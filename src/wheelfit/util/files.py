"""Reading the files that users bring, and writing our own whole or not at all."""

from __future__ import annotations

import base64
import hashlib
import os
import re
from collections import deque
from pathlib import Path
from typing import Any, BinaryIO

from wheelfit.findings import bad_input
from wheelfit.options import PathLike
from wheelfit.text import parse_toml
from wheelfit.util.owned import Owned

MAX_USER_FILE = 64 << 20
MAX_DIGITS = 4300  # Python's own limit

_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "latin_1"]


def decode(data: bytes, name: object) -> str:
    """Turn the bytes of the user's file ``name`` into text with plain line endings."""
    from charset_normalizer import from_bytes

    text = from_bytes(data, cp_isolation=_ENCODINGS, threshold=100).best()
    if text is None:
        raise bad_input(f"{name} is not text.", "Save it as UTF-8.")
    # Files that were joined hold byte order marks in the middle, and the NULs of parts in UTF-16.
    return re.sub(r"\r+\n|\r", "\n", re.sub("[\ufeff\0]", "", str(text)))


def read_user_file(path: Path, named_at: str = "") -> str:
    """Read a user's text file. ``named_at`` is the file and line that named it, if another file did."""
    prefix = f"{named_at}: " if named_at else ""
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_USER_FILE + 1)
    except (OSError, ValueError) as error:
        raise bad_input(f"{prefix}{path} cannot be read: {getattr(error, 'strerror', error)}.") from None
    if len(data) > MAX_USER_FILE:
        raise bad_input(f"{prefix}{path} is larger than {MAX_USER_FILE >> 20} MB, the limit for a text file.")
    text = decode(data, f"{prefix}{path}")
    if number := re.search(rf"(?<!\d)\d{{{MAX_DIGITS + 1}}}", text):
        line = text.count("\n", 0, number.start()) + 1
        raise bad_input(f"{prefix}{path}:{line}: a number of over {MAX_DIGITS} digits cannot be read.")
    return text


def parse_user_toml(text: str, path: Path) -> dict[str, Any]:
    try:
        return parse_toml(text)
    except ValueError as error:
        raise bad_input(f"{path} is not valid TOML: {error}") from None


def read_ends(file: BinaryIO, each: int = 4 << 20) -> bytes:
    """Return the start and the end of a log of any length. Pieces are whole UTF-16 and UTF-32 units."""
    start = file.read(each)
    rest = deque[bytes](maxlen=2)
    while piece := file.read(each):
        rest.append(piece)
    return start + b"".join(rest)


def path_from(folder: PathLike, path: PathLike) -> str:
    """Return a path relative to a folder; or the absolute one, if it is on another of Windows' drives."""
    try:
        return os.path.relpath(path, folder)
    except ValueError:
        return os.path.abspath(path)


def sha256_of(path: Path) -> str:
    return digest_of_file(path, "sha256")


def digest_of_file(path: Path, algorithm: str) -> str:
    digest = hashlib.new(algorithm, usedforsecurity=algorithm != "md5")  # a FIPS build has md5 only like this
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return digest.hexdigest()


def write_whole(path: Path, data: bytes, durable: bool = False) -> None:
    """Write a file of wheelfit's own, or one that the user named as the output, whole or not at all."""
    Owned(files=[path]).write(path, data, durable)


def record_digest(sha256: bytes) -> str:
    """Return a digest as a RECORD has it after ``sha256=``."""
    return base64.urlsafe_b64encode(sha256).rstrip(b"=").decode()
