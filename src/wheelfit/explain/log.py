"""Read pasted output without what terminals, launchers and forums add to it."""

from __future__ import annotations

import html
import re
from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import accumulate, islice

MAX_READ = 4 << 20
_MAX_LINE = 20_000
_COLOUR = re.compile(r"(?:\x1b|\\(?:x1b|033|u001b|e)|\ufffd|␛|\^\[)\[[0-9;?]{0,20}[A-Za-z]")
_PREFIX = re.compile(
    r"(?:\[(?:rank|default)? ?\d+(?:,\d+)?\](?:<std\w+>)?:?"  # torchrun, mpirun
    r"|(?:\d{1,5}|[a-z][a-z0-9-]{0,40}\d): (?=\S|  )"  # srun, pdsh
    r"|#\d+ \d+\.\d+ "  # BuildKit
    r"|\d{4}-\d\d-\d\d[T ][\d:.,]{8,18}Z? "
    r"|\[\d{4}-\d\d-\d\d[T ][\d:.,]{8,18}(?: \w{1,8})?\]"
    r"|(?:ERROR|CRITICAL) \d\d-\d\d [\d:.]{8,15} \[?[\w./]{1,80}:\d+\]"  # vLLM
    r"|E\d{4} [\d:.]{8,15} +\d+ \S{1,200}:\d+\](?: \[\d+/\d+\])?"  # torch's logger
    r"|\(\w+ pid=\d+[^)]{0,40}\)"  # Ray
    r"|[\w-]{1,40}[-_]\d+ +\| "  # Compose
    r"|[>│┃╰├─▶\xd7]+|E  |```\w*)\s*"
)
_QUOTES = str.maketrans('\u2018\u2019`\xb4“”"', "'" * 7)
_SYMBOL_AT_END = re.compile(r"\b_Z\w*$")


@dataclass(frozen=True)
class Match:
    """The numbers of the first and last line that a pattern spans."""

    first: int
    last: int


class Log:
    """Search a text with case and all white space taken out, so that no wrapping of lines can hide a pattern."""

    def __init__(self, text: str) -> None:
        raw_lines = _unescaped(_COLOUR.sub("", _shortened(text))).splitlines()
        self.widest = max(map(len, raw_lines), default=0)
        self.lines = _with_symbols_joined(filter(None, map(_without_prefixes, raw_lines)))
        self.text = "\n".join(self.lines)
        pieces = [squeeze(line) for line in self.lines]
        self._ends = list(accumulate(map(len, pieces)))
        self._squeezed = "".join(pieces)

    def find(self, pattern: re.Pattern[str], most: int = 50) -> list[Match]:
        matches = islice(pattern.finditer(self._squeezed), most)
        return [Match(self._line_at(match.start()), self._line_at(match.end() - 1)) for match in matches]

    def _line_at(self, position: int) -> int:
        return bisect_right(self._ends, position)

    def quote(self, match: Match) -> str:
        """Return the lines of a match, shortened for a message."""
        text = " ".join(" ".join(self.lines[match.first : match.last + 1]).split())
        text = re.sub(r"(?:\b[A-Za-z]:|(?<![\w:/]))[/\\]\S{0,300}[/\\](?:site|dist)-packages[/\\]", "", text)
        if len(text) > 320:
            return f"{text[:320]}…"
        return text


def squeeze(text: str) -> str:
    """Return a text in lower case, with one kind of quote and no white space."""
    return "".join(text.translate(_QUOTES).lower().split())


def as_pattern(text: str) -> re.Pattern[str]:
    """Compile a rule's pattern, which is written with spaces and capitals, for squeezed text."""
    return re.compile("".join(text.split()).lower())


def _without_prefixes(line: str) -> str:
    line = line[:_MAX_LINE].strip()
    for _ in range(4):
        if found := _PREFIX.match(line):
            line = line[found.end() :]
    return line.rstrip("│┃ ")


def _shortened(text: str) -> str:
    """Cut the middle out of a long log. Its set-up is at the start, and its error at the end."""
    if len(text) <= MAX_READ:
        return text
    return f"{text[: MAX_READ // 4]}\n{text[-MAX_READ // 4 * 3 :]}"


def _unescaped(text: str) -> str:
    """Undo the escaping of a log that was pasted from HTML or from a quoted string."""
    if re.search(r"&(quot|#x?\d+|lt|gt);", text):
        text = html.unescape(text)
    if text.count("\\n") > text.count("\n") and ":\\" not in text:
        text = text.replace("\\n", "\n")
    return text


def _with_symbols_joined(lines: Iterable[str]) -> list[str]:
    """Join the lines over which a terminal has wrapped a C++ symbol."""
    joined: list[str] = []
    for line in lines:
        if joined and re.fullmatch(r"\w+", line) and _SYMBOL_AT_END.search(joined[-1][-2000:]):
            joined[-1] += line
        else:
            joined.append(line)
    return joined
