"""Making text safe and short enough to show."""

from __future__ import annotations

import difflib
import os
import re
import shlex
import shutil
import sys
from collections.abc import Iterable
from typing import Any
from urllib.parse import quote

_USERINFO = re.compile(r"(?<=://)(?!git@[\w.-]+/)(?:[^/\s]+|[\w.%+-]+:(?!\d+/)[^\s@]+)@")
"""A password may hold a slash. The bare user ``git`` is no secret, and a command needs it."""
_SECRET_QUERY = re.compile(
    r"(?i)([?&][\w-]{0,40}"
    r"(?:token|key|secret|signature|sig|pass(?:word|wd)?|pwd|credentials?|auth\w{0,9}|jwt)=)"
    r"(?!\$\{[A-Z0-9_]+\}(?![\w%$=+/-]))[^&#\s]+"  # a variable's name is no secret
)
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")

_HOMES = r"(?:[A-Za-z]:[\\/]Users[\\/]|/home/|/Users/)"
_USER = r"""[^\\/\s'",;:)]+"""

_PLAIN_ON_WINDOWS = re.compile(r"--?\w[\w-]*|(?![-~])[\w.:\\/=+~-]+")  # PowerShell splits an option at . or :
_CHANGED_BY_POWERSHELL = re.compile(r'[$`"\u201c-\u201e]|^$|^--$')
VERBATIM = "--%"
"""After this word PowerShell passes a line on as cmd would. cmd passes the word on too, so wheelfit skips it."""


def parse_toml(text: str) -> dict[str, Any]:
    """Parse TOML. Raises ValueError, whose text names the line."""
    if sys.version_info >= (3, 15):  # the first whose own parser reads TOML 1.1
        import tomllib
    else:
        import tomli as tomllib
    if re.search(r"""(?m)^\[{0,2}(?:[\w"' \t-]*\.){1000}""", text):  # the parser's memory grows with their square
        raise ValueError("a key has over 1000 parts")
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def redact(text: str) -> str:
    """Hide the credentials of every URL in the text."""
    return _SECRET_QUERY.sub(r"\1****", _USERINFO.sub("****@", text))


def without_home(text: str) -> str:
    """Hide who the user is, in a report that is meant to be pasted."""
    home = os.path.expanduser("~").rstrip("/\\")
    if len(home) > 3:
        for spelling in {home, quote(home), os.path.realpath(home)}:
            text = re.sub(rf"(?<![\w.-]){re.escape(spelling)}(?![\w.-])", "~", text)
    text = re.sub(rf"(?<![\w.-]){_HOMES}{_USER}", "~", text)
    return re.sub(rf"({_HOMES}){_USER}", r"\1****", text)  # further down a path, as in /nfs/home/NAME


def printable(text: str) -> str:
    """Return a text with escapes in place of the characters that a terminal would obey."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def command(*argv: object) -> str:
    """Join arguments into a line for this machine's shell. In a POSIX shell, the home folder is written as ``~``."""
    words = [str(word) for word in argv]
    if os.name == "nt":
        return windows_command([_for_a_launcher(words[0]), *words[1:]], _own_program())
    return " ".join(map(_quoted_for_posix, words))


def in_turn(*lines: str) -> str:
    """Join commands that are run one after another. Windows' own PowerShell has no ``&&``, so there each has a line."""
    separator = "\n" if os.name == "nt" else " && "
    return separator.join(lines)


def windows_command(words: list[str], wheelfit: list[str]) -> str:
    """Return a line that cmd and PowerShell read alike. ``wheelfit`` are the words that start this program."""
    program, *arguments = words
    start: list[str] = []
    if program == "wheelfit":
        program, *start = wheelfit
        if any(map(_is_changed_by_powershell, arguments)):
            start.append(VERBATIM)
    return " ".join([_program_for_windows(program), *start, *map(_quoted_for_windows, arguments)])


def _own_program() -> list[str]:
    """Return the words that start wheelfit on Windows, where the folder Scripts is seldom on PATH."""
    if shutil.which("wheelfit"):
        return ["wheelfit"]
    return [_for_a_launcher(sys.executable), "-m", "wheelfit"]


def _for_a_launcher(path: str) -> str:
    """Return a program of a folder Scripts by the short name of that folder, if it has one and needs it.

    Such a launcher takes its own name to end at the first space, unless the line begins with a quote.
    """
    folder, name = os.path.split(path)
    if sys.platform == "win32" and " " in folder and folder.endswith("Scripts") and name.lower().endswith(".exe"):
        import ctypes

        short = ctypes.create_unicode_buffer(32768)
        if ctypes.windll.kernel32.GetShortPathNameW(folder, short, len(short)):
            return os.path.join(short.value, name)
    return path


def _program_for_windows(path: str) -> str:
    """Quote a program's path part by part. To PowerShell, a line that begins with a quote is only a string."""
    parts = [part and _quoted_for_windows(part) for part in path.split("\\")]
    if parts[0].startswith('"') and not path.startswith("-"):
        parts.insert(0, ".")
    return "\\".join(parts)


def _is_changed_by_powershell(word: str) -> bool:
    quoted = _quoted_for_windows(word)
    return bool(_CHANGED_BY_POWERSHELL.search(word)) or quoted not in (word, f'"{word}"')


def _quoted_for_windows(word: str) -> str:
    if _PLAIN_ON_WINDOWS.fullmatch(word):
        return word
    doubled = re.sub(r'(\\+)(?="|$)', r"\1\1", word).replace('"', '""')
    # cmd fills in %NAME% within quotes too, but not %"NAME"%.
    unexpanded = re.sub(r"(?<=%)\w+(?=%)", lambda name: f'"{name[0]}"' if name[0] in os.environ else name[0], doubled)
    return f'"{unexpanded}"'


def _quoted_for_posix(word: str) -> str:
    """Quote a word. The user's home folder and name are left for the shell to fill in."""
    home = os.path.expanduser("~").rstrip("/")
    if home:
        for spelling in home, os.path.realpath(home):
            if word.startswith(f"{spelling}/"):
                return f"~/{shlex.quote(word.removeprefix(f'{spelling}/'))}"
    user = os.environ.get("USER")
    if user and (own := re.fullmatch(rf"(.*{_HOMES}){re.escape(user)}(/.*)", word)):
        return f'{shlex.quote(own[1])}"$USER"{shlex.quote(own[2])}'
    return shlex.quote(word)


def listed(items: Iterable[object], most: int = 6) -> str:
    """Return ``a, b and c``, cut short after ``most`` items."""
    words = [str(item) for item in items]
    if len(words) > most:
        words[most:] = [f"{len(words) - most} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def in_words(folder: os.PathLike[str]) -> str:
    """Return a folder as a sentence names it, where a lone dot would read as a full stop."""
    path = os.fspath(folder)
    return "this folder" if path == os.curdir else path


def plural(count: int, noun: str) -> str:
    if count == 1:
        return f"{count} {noun}"
    return f"{count} {noun}s"


def closest(word: str, known: Iterable[str]) -> str | None:
    """Return the known word of which ``word`` may be a misspelling."""
    matches = difflib.get_close_matches(word, list(known), n=1, cutoff=0.75)
    return next((match for match in matches if match != word), None)


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """Return a sentence to append to a message, or nothing if no known word is close."""
    if close := closest(word, known):
        return f" Did you mean {close}?"
    return ""


def last_line(output: str) -> str:
    lines = output.strip().splitlines()
    return lines[-1].strip() if lines else ""
