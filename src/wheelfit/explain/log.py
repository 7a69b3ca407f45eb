"""Read pasted output without what terminals, launchers and forums add to it."""

from __future__ import annotations

import html
import re
from bisect import bisect_right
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
    """Hold the numbers of the lines that a pattern spans."""

    first: int
    last: int


class Log:
    """Search a text with case and all white space taken out, so that no wrapping of lines can hide a pattern."""

    def __init__(self, text: str) -> None:
        if len(text) > MAX_READ:  # a long log has its set-up at the start and its error at the end
            text = f"{text[: MAX_READ // 4]}\n{text[-MAX_READ // 4 * 3 :]}"
        text = _COLOUR.sub("", text)
        text = html.unescape(text) if re.search(r"&(quot|#x?\d+|lt|gt);", text) else text
        text = text.replace("\\n", "\n") if text.count("\\n") > text.count("\n") and ":\\" not in text else text
        self.widest = max(map(len, text.splitlines()), default=0)
        self.lines: list[str] = []
        for line in filter(None, map(_bare, text.splitlines())):
            if self.lines and re.fullmatch(r"\w+", line) and _SYMBOL_AT_END.search(self.lines[-1][-2000:]):
                self.lines[-1] += line
            else:
                self.lines.append(line)
        self.text = "\n".join(self.lines)
        pieces = [squeeze(line) for line in self.lines]
        self._ends = list(accumulate(map(len, pieces)))
        self._squeezed = "".join(pieces)

    def find(self, pattern: re.Pattern[str], most: int = 50) -> list[Match]:
        found = islice(pattern.finditer(self._squeezed), most)
        return [Match(bisect_right(self._ends, m.start()), bisect_right(self._ends, m.end() - 1)) for m in found]

    def quote(self, match: Match) -> str:
        """Give the words around a match, at a length fit for a message."""
        text = " ".join(" ".join(self.lines[match.first : match.last + 1]).split())
        text = re.sub(r"(?:\b[A-Za-z]:|(?<![\w:/]))[/\\]\S{0,300}[/\\](?:site|dist)-packages[/\\]", "", text)
        return text if len(text) <= 320 else f"{text[:320]}…"


def squeeze(text: str) -> str:
    return "".join(text.translate(_QUOTES).lower().split())


def as_pattern(text: str) -> re.Pattern[str]:
    """Compile a rule's pattern, which is written with spaces and capitals, for squeezed text."""
    return re.compile("".join(text.split()).lower())


def _bare(line: str) -> str:
    line = line[:_MAX_LINE].strip()
    for _ in range(4):
        if found := _PREFIX.match(line):
            line = line[found.end() :]
    return line.rstrip("│┃ ")
