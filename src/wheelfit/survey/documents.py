"""The shell commands in a repository's documents, scripts and Dockerfiles, and which of them are optional."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from wheelfit.findings import WheelfitError
from wheelfit.survey.tree import FileTree
from wheelfit.util.files import read_user_file

MAX_SIZE = 1 << 20
_DOCUMENTS = (
    r"readme(\.(md|markdown|rst|txt))?",
    r"(docs?/(en/)?(get(ting)?[_-]started/)?)?(install\w*|setup|get(ting)?[_-]started|quick[_-]?start)\.(md|rst)",
    r"(scripts?/|tools/)?[\w-]*(install|setup|env|init)[\w-]*\.sh",
    r"(docker/)?dockerfile",
)
_OPTIONAL = re.compile(
    r"(?i)\boptional|可选|\bonly (if|for|needed|required)\b|\bnot (required|needed|necessary)\b"
    r"|\bif you(\W+\w+){0,2}? (want|wish|plan|like|intend|need)\b"
)
_SIDE_TOPIC = re.compile(
    r"(?i)(?<![a-z])(contribut\w*|dev|develop(ers?|ment)|troubleshoot\w*|faq|known issues|docs|tests|benchmarks?"
    r"|eval|evaluation|datasets?|data prep\w*)(?![a-z])"
)
_INSTALLING = re.compile(
    r"(?i)install|set(ting)? ?up|requirement|dependenc|environment|prerequisite|\bbuild|compil"
    r"|get(ting)? started|quick[ -]?start|安装|环境"
)
_INSTALLS = re.compile(
    r"\b(pip[\d.]*|mim|conda|mamba|micromamba|poetry|uv|setup\.py) +(env +)?(install|create|sync|build|develop)\b"
)
_SHELL = re.compile(r"([$>!%] *)?(cd|git|python[\d.]*|sudo|uv|pip[\d.]*|mim|conda|mamba|poetry|(ba)?sh|export) ")
_AS_TYPED = str.maketrans("\u00a0\u3000\u201c\u201d\u2018\u2019", "  \"\"''")
"""Plain spaces and quotes, in place of those that editors and web pages put in."""
_BOLD_LINE = 7
_SUMMARY = 8
"""The levels of what serves as a heading below Markdown's six."""


@dataclass(frozen=True)
class Instruction:
    """One shell command."""

    command: str
    place: str
    block: int
    """Commands with the same number run in one shell, so a ``cd`` holds for the later ones."""
    is_optional: bool
    """Whether it is marked so, or lies outside the sections on installing."""
    is_numbered: bool = False
    """Whether it is in one of a list of numbered steps."""
    section: str = ""
    """Its file's name and its headings."""


def documents_in(tree: FileTree) -> Iterator[list[Instruction]]:
    """Yield the commands of each document, the most trusted document first.

    Where the documents have main instructions of their own, a shell script that none of them mentions is optional.
    """
    prose = ""
    has_instructions = False
    for file, text in _texts(tree):
        if file.suffix == ".sh":
            yield list(_script(file, text, is_aside=has_instructions and file.name not in prose))
        elif file.name.lower() == "dockerfile":
            yield list(_script(file, text, is_aside=False))
        else:
            found = _instructions(file, text)
            prose += text
            has_instructions |= any(_INSTALLS.search(each.command) and not each.is_optional for each in found)
            yield found


def _texts(tree: FileTree) -> Iterator[tuple[Path, str]]:
    for pattern in _DOCUMENTS:
        for file in tree.matching(pattern):
            with suppress(WheelfitError, OSError):
                if file.stat().st_size <= MAX_SIZE:
                    yield file, read_user_file(file).translate(_AS_TYPED)


def _instructions(file: Path, text: str) -> list[Instruction]:
    found = list(_prose(file, text))
    has_a_section = any(_INSTALLS.search(each.command) for each, is_inside in found if is_inside)
    if has_a_section and not file.name.lower().startswith(("install", "setup")):
        return [each if is_inside else replace(each, is_optional=True) for each, is_inside in found]
    return [each for each, _ in found]


def _script(file: Path, text: str, is_aside: bool) -> Iterator[Instruction]:
    is_aside |= bool(_OPTIONAL.search(file.stem.replace("_", " ")) or _SIDE_TOPIC.search(file.stem))
    comment = ""
    block = 0
    for number, line in _logical_lines(text):
        if not line or line.startswith("#"):
            comment = line
            continue
        block += line.startswith("RUN")
        is_optional = is_aside or bool(_OPTIONAL.search(f"{comment} {line.partition(' #')[2]}"))
        for command in _commands_in(line):
            yield Instruction(command, f"{file}:{number}", block, is_optional, section=file.stem)


def _prose(file: Path, text: str) -> Iterator[tuple[Instruction, bool]]:
    """Yield each command, and whether it is in a section on installing."""
    outline = _Outline()
    for number, line in _logical_lines(_with_plain_headings(_without_html_comments(text))):
        if not outline.advance(line):
            continue
        is_optional = outline.is_optional(line)
        is_inside = not is_optional and outline.is_about_installing()
        place = f"{file}:{number}"
        section = " / ".join([file.stem, *outline.headings.values()])
        for command in _commands_in(line):
            yield Instruction(command, place, outline.block, is_optional, outline.is_numbered(), section), is_inside


@dataclass
class _Outline:
    """Where a line of Markdown or reStructuredText stands."""

    headings: dict[int, str] = field(default_factory=dict)
    lead: str = ""
    """The last line of text, which introduces the commands that follow."""
    comment: str = ""
    """The comment above the current lines of code."""
    in_fence: bool = False
    block: int = 0
    _has_title: bool = False

    def advance(self, line: str) -> bool:
        """Move on to a line, and return whether it may hold commands."""
        if fence := re.fullmatch(r"(?:```+|~~~+)([^`]*)", line):
            self._fence(opens=bool(fence[1]) or not self.in_fence)  # one that names a language never closes
            return False
        if not line or (self.in_fence and line.startswith("#")):
            self.comment = line
            return False
        if not (self.in_fence or _SHELL.match(line) or line.startswith(".. ")):
            self._text(line)
        return self.in_fence or not line.startswith("#")

    def _fence(self, opens: bool) -> None:
        if not opens:
            self.lead = ""
            self.block += 1
        self.in_fence = opens
        self.comment = ""

    def _text(self, line: str) -> None:
        self.lead = line
        if heading := re.match(r"(#{1,6})(.*)", line):
            self._heading(len(heading[1]), heading[2])
        elif "<summary" in line:
            self._heading(_SUMMARY, line)
        elif re.fullmatch(r"\*{2,3}[^*]+\*{2,3}:?", line):
            self._heading(_BOLD_LINE, line)
        elif "</details>" in line:
            self.headings.pop(_SUMMARY, None)

    def _heading(self, level: int, text: str) -> None:
        is_title = level == 1 and not self._has_title and not _INSTALLING.search(text)
        self._has_title = True
        self.headings = {other: words for other, words in self.headings.items() if other < level}
        self.block += 1
        if is_title:  # the project's name and motto say nothing of a command
            self.lead = ""
        else:
            self.headings[level] = text

    def is_optional(self, line: str) -> bool:
        headings = " / ".join(self.headings.values())
        remarks = f"{headings} / {self.lead} / {self.comment} / {line.partition(' #')[2]}"
        return bool(_OPTIONAL.search(remarks) or _SIDE_TOPIC.search(headings))

    def is_about_installing(self) -> bool:
        return not self.headings or any(map(_INSTALLING.search, self.headings.values()))

    def is_numbered(self) -> bool:
        return bool(re.match(r"(?i)[\W_]*(step *\d|\d+[.)])", self.lead))


def _without_html_comments(text: str) -> str:
    """Return a text with empty lines in place of its comments."""
    first, *others = text.split("<!--")
    for other in others:
        comment, end, rest = other.partition("-->")
        first += "\n" * comment.count("\n") + rest if end else other
    return first


def _with_plain_headings(text: str) -> str:
    """Return a text with each underlined heading as one that begins with ``#``."""
    lines = text.split("\n")
    marks: list[str] = []
    for number, line in enumerate(lines[1:]):
        above = lines[number]
        is_underline = re.fullmatch(r"([=~^*+-])\1{3,}", line.rstrip()) and len(line) >= len(above.rstrip())
        if is_underline and re.match(r"[\w(]", above) and not _SHELL.match(above):
            marks += [line[0]] * (line[0] not in marks)
            lines[number : number + 2] = f"{'#' * (marks.index(line[0]) + 1)} {above}", ""
    return "\n".join(lines)


def _logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Yield the number and text of each line, with continued lines joined."""
    start = 1
    parts: list[str] = []
    for number, line in enumerate(map(str.strip, [*text.split("\n"), ""]), 1):
        if not parts:
            start = number
        parts.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            yield start, " ".join(parts).strip()
            parts = []


def _commands_in(line: str) -> Iterator[str]:
    """Yield the shell commands in a line's backquotes, or else in the line itself after any prompt."""
    spans = re.findall(r"`([^`]+)`", line)
    if not spans or (_SHELL.match(line) and " #" in line.partition("`")[0]):
        spans = [re.sub(r"^(RUN( +--\S+)*|[$>!%]|\(\w+\) *\$)\s*", "", line.partition(" #")[0])]
    for span in spans:
        if re.search(r"\$\(|<\(", span):  # what it installs depends on a program's output
            continue
        for command in re.split(r"&&|\|\|?|;(?=\s|$)", span):
            yield command.strip()
