"""Find the folders and git addresses that a log shows being built."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import pairwise
from urllib.parse import unquote

from wheelfit.explain.log import Log

_SHOWN = re.compile(
    r"^(?:Processing|Obtaining) (?:[\w.-]+ from )?((?:[./~]|file:|git\+|\w:\\).*?)(?: \(from .*)?$"
    r"|(?:^Collecting |@ )((?:git\+|file:)[^\s`'\")]+)"
)
_TYPED = re.compile(r"\b(?:pip3?|wheelfit) install (.*)")
_SETUP = re.compile(r"""^File ["'](.+)[/\\]setup\.py["']""")
_FOLDER = re.compile(r"git\+\S+|\.{1,2}|(?:\w:)?[\w.~-]*[/\\][\w./\\-]*")
_NO_SOURCE = re.compile(
    r"\.(?:whl|txt|toml|gz|zip|egg|yml)$|-packages|[/\\](?:pip-(?:req-build|install|build)|\.cache|wheelfit-)"
    r"|\.\.\.|\*|[<>{}\[\]$…\x00-\x1f]|(?i:/x{3,}(?:/|$)|path[/_-]to)|^-"  # what a reporter has struck out
    r"|^(?:\w:|~|/home/[^/]+|(?:\w:)?/Users/[^/]+|/root|/content|/workspace|/opt|/tmp)?/?$"
)


def usable(source: str) -> str | None:
    """Return a source as ``install`` takes it, or None if it is temporary, redacted or a whole home folder."""
    if source.startswith("file:"):
        source = re.sub(r"^file:/*(?=/)(?:/(?=\w:))?", "", unquote(source))
    if source.startswith("git+"):
        return _usable_git_url(source)
    return _usable_folder(source)


def _usable_git_url(url: str) -> str | None:
    url = re.sub(r"(?<=https://)[^/]+@|[#?].*", "", url)
    if re.search(r"://[^/]+@", url) or _NO_SOURCE.search(url):
        return None
    return url


def _usable_folder(path: str) -> str | None:
    path = path.replace("\\", "/").rstrip("/")
    if _NO_SOURCE.search(path):
        return None
    if re.match(r"[./~]|\w:/", path):
        return path
    return f"./{path}"


def sources_in(log: Log) -> list[str]:
    """Return the sources that the installer printed, or else those in the commands that were typed."""
    lines = [line[:1000] for line in log.lines]
    sources = list(_printed(lines)) or _typed(lines)
    return list(dict.fromkeys(filter(None, map(usable, sources))))


def _printed(lines: list[str]) -> Iterator[str]:
    for found in filter(None, map(_SHOWN.search, lines)):
        yield found[1] or found[2]
    for found in filter(None, map(_SETUP.match, lines)):
        yield found[1]


def _typed(lines: list[str]) -> Iterator[str]:
    for found in filter(None, map(_TYPED.search, lines)):
        words = [word.strip("'\"`") for word in found[1].split()]
        for before, word in pairwise(["", *words]):
            if _is_a_source(word, before):
                yield word


def _is_a_source(word: str, before: str) -> bool:
    if before in ("-r", "-c", "-f", "-t", "-p", "--python", "--target", "--prefix", "--find-links"):
        return False
    return bool(_FOLDER.fullmatch(word)) or (before == "-e" and word.isidentifier())
