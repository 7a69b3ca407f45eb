"""Find the folders and git addresses that a log shows being built."""

from __future__ import annotations

import re
from collections.abc import Iterator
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
    """Spell a source as ``install`` takes it, or give None if it is temporary, struck out or a whole home folder."""
    if source.startswith("file:"):
        source = re.sub(r"^file:/*(?=/)(?:/(?=\w:))?", "", unquote(source))
    if source.startswith("git+"):
        source = re.sub(r"(?<=https://)[^/]+@|[#?].*", "", source)
        return None if re.search(r"://[^/]+@", source) or _NO_SOURCE.search(source) else source
    source = source.replace("\\", "/").rstrip("/")
    if _NO_SOURCE.search(source):
        return None
    return source if re.match(r"[./~]|\w:/", source) else f"./{source}"


def sources_in(log: Log) -> list[str]:
    """List the sources, with those that the installer printed before those that were typed."""
    lines = [line[:1000] for line in log.lines]
    shown = [found[1] or found[2] for line in lines if (found := _SHOWN.search(line))]
    shown += [found[1] for line in lines if (found := _SETUP.match(line))]
    return list(dict.fromkeys(filter(None, map(usable, shown or _typed(lines)))))


def _typed(lines: list[str]) -> Iterator[str]:
    for found in filter(None, map(_TYPED.search, lines)):
        words = [word.strip("'\"`") for word in found[1].split()]
        for before, word in zip(["", *words], words, strict=False):
            is_value = before in ("-r", "-c", "-f", "-t", "-p", "--python", "--target", "--prefix", "--find-links")
            if not is_value and (_FOLDER.fullmatch(word) or (before == "-e" and word.isidentifier())):
                yield word
