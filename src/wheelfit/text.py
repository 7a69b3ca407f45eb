"""Text as people save it, and text made safe to show."""

from __future__ import annotations

import codecs
import difflib
import os
import re
import shlex
import sys
from collections.abc import Iterable, Sequence
from typing import Any
from urllib.parse import quote

# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_USERINFO = re.compile(r"(?<=://)[^/\s]+@")
_SECRET_QUERY = re.compile(r"(?i)([?&][\w-]*(?:token|key|secret|signature|sig|password|credential)=)[^&#\s]+")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def decode(data: bytes) -> str:
    """Decode a user's file: UTF-8, UTF-16 or UTF-32, else Windows' code page; with any line ending."""
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), None)
    if encoding is None and b"\0" in data[:2]:
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    try:
        text = data.decode(encoding or "utf-8")
    except UnicodeDecodeError:
        text = data.decode(encoding or "cp1252", "replace")
    # Marks also turn up in the middle, where saved files were joined.
    return re.sub(r"\r+\n|\r", "\n", text.replace("\ufeff", ""))


def parse_toml(text: str) -> dict[str, Any]:
    """Raises ValueError, whose text names the line."""
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib
    return tomllib.loads(text)


def redact(text: str) -> str:
    """Hide the credentials of every URL in the text."""
    return _SECRET_QUERY.sub(r"\1****", _USERINFO.sub("****@", text))


def without_home(text: str) -> str:
    """Hide who the user is, in a report that is meant to be pasted."""
    home = os.path.expanduser("~").rstrip("/\\")
    for spelling in {home, quote(home), os.path.realpath(home)} if len(home) > 3 else ():
        text = re.sub(rf"{re.escape(spelling)}(?![\w.-])", "~", text)
    return re.sub(r"(?:\b[A-Za-z]:[\\/]Users[\\/]|/home/|/Users/)[^\\/\s'\"]+", "~", text)


def printable(text: str) -> str:
    """Spell out the characters that a terminal would obey."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def command(*argv: object) -> str:
    """A command line that can be pasted into this machine's shell."""
    if os.name == "nt":
        return " ".join(w if re.fullmatch(r"[\w.:\\/=+-]+", w) else f'"{w}"' for w in map(str, argv))
    return shlex.join(map(str, argv))


def listed(items: Iterable[object], most: int = 6) -> str:
    """``a, b and c``, cut short after ``most`` items."""
    argv = [str(item) for item in items]
    if len(argv) > most:
        argv[most:] = [f"{len(argv) - most} more"]
    return " and ".join(filter(None, [", ".join(argv[:-1]), *argv[-1:]]))


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def did_you_mean(word: str, known: Sequence[str]) -> str:
    """A sentence to append to a message, or nothing if no known word is close."""
    close = difflib.get_close_matches(word, known, n=1, cutoff=0.75)
    return f" Did you mean {close[0]}?" if close and close[0] != word else ""


def last_line(output: str) -> str:
    lines = output.strip().splitlines()
    return lines[-1].strip() if lines else ""
