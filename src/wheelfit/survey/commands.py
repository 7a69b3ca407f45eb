"""The install commands in a repository's documents, scripts and Dockerfiles. They are read, and never run."""

from __future__ import annotations

import os
import re
import shlex
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from wheelfit.catalog.requirements import parse_declared
from wheelfit.findings import WheelfitError
from wheelfit.request.conda import add_spec
from wheelfit.request.lines import Line, Lines
from wheelfit.survey.tree import Tree
from wheelfit.util.files import read_user_file

MAX_SIZE = 1 << 20
_DOCUMENTS = (
    r"readme(\.(md|rst|txt))?",
    r"(docs?/(en/)?(get_started/)?)?(install\w*|setup|get(ting)?_started)\.(md|rst)",
    r"(scripts?/|tools/)?\w*(install|setup|env|init)\w*\.sh",
    r"(docker/)?dockerfile",
)
_COMMAND = re.compile(
    r"(?:sudo |uv |python[\d.]* -m )?(?P<tool>pip[\d.]*|mim|conda|mamba|micromamba) +"
    r"(?:env +)?(?P<verb>install|create|update)\b"
)
_PLACES = ("-i", "--index-url", "--extra-index-url", "-f", "--find-links")
_WITH_VALUE = (*_PLACES, "-r", "--requirement", "-c", "--channel", "-n", "--name", "-p", "--prefix", "--file", "-t")
_MORE_WITH_VALUE = (
    "--trusted-host",
    "--target",
    "--default-timeout",
    "--timeout",
    "--constraint",
    "--no-binary",
    "--config-settings",
)


@dataclass
class Commands:
    root: Path
    wanted: Lines = field(default_factory=Lines)
    """The packages that they name, and their Python and CUDA."""
    files: list[Path] = field(default_factory=list)
    constraints: list[Path] = field(default_factory=list)
    extras: dict[Path, str] = field(default_factory=dict)
    """By folder, the extras that its first command asks for, in their brackets."""
    folders: dict[Path, tuple[bool, str]] = field(default_factory=dict)
    """Those of the tree that they install: whether in place, and where that is said."""
    foreign: list[tuple[list[str], str]] = field(default_factory=list)
    """The arguments that name a URL or an index, each with its place."""
    _here: Path | None = None
    _clone: str = ""

    @classmethod
    def of(cls, tree: Tree) -> Commands:
        commands = cls(tree.root)
        for file in (file for pattern in _DOCUMENTS for file in tree.matching(pattern)):
            with suppress(WheelfitError, OSError):
                if file.stat().st_size <= MAX_SIZE:
                    commands._read(file)
        return commands

    def _read(self, file: Path) -> None:
        self._here, self._clone = self.root, ""
        for number, line in _joined(read_user_file(file)):
            place = f"{file}:{number}"
            if (image := re.match(r"FROM +python:(3\.\d+)", line)) and not self.wanted.python:
                add_spec(self.wanted, f"python={image[1]}", place, sys.platform)
            if line.startswith(("#", "RUN")) or line == "```":  # a new part starts from the root again
                self._here, self._clone = self.root, ""
            for span in re.findall(r"`([^`]+)`", line) or [re.sub(r"^(RUN|[$>!%]|\(\w+\) *\$)\s*", "", line)]:
                if re.search(r"\$\(|<\(", span):  # what it installs depends on a program
                    continue
                for command in re.split(r"&&|\|\|?|;(?=\s|$)", span):
                    with suppress(ValueError, WheelfitError):
                        self._command(command.strip(), place)

    def _command(self, command: str, place: str) -> None:
        if not re.match(r"cd |git |python|sudo |uv |pip|mim |conda |mamba |micromamba ", command):
            return
        words, here = shlex.split(command, comments=True), self._here
        if words[0] == "cd" and words[1:]:
            self._enter(words[1])
        elif words[:2] == ["git", "clone"]:
            self._clone = next((word for word in words if word.startswith("https://")), "")
        elif words[:2] == ["git", "checkout"] and self._clone and not here:
            self._clone = f"{self._clone.partition('@')[0]}@{words[-1]}"
        elif words[0].startswith("python") and len(words) > 2 and words[1].endswith("setup.py"):
            self._folder(os.path.dirname(words[1]) or ".", "develop" in words or "--inplace" in words, place)
        elif found := _COMMAND.match(command):
            self._install(words[words.index(found["verb"]) + 1 :], found["tool"].startswith(("pip", "mim")), place)

    def _enter(self, name: str) -> None:
        """Follow a cd. A folder that the tree lacks is the tree itself, unless another repository was cloned there."""
        folder = self._inside(name)
        squeezed = re.sub(r"\W|_", "", self._clone.partition("@")[0].removesuffix(".git").rpartition("/")[2]).lower()
        is_another = self._clone and squeezed not in re.sub(r"\W|_", "", self._own_names()).lower()
        self._here = folder if folder and folder.is_dir() else None if is_another else self.root
        if not folder and "/" in name and (inner := self._inside(name.partition("/")[2])) and inner.is_dir():
            self._here = inner

    def _own_names(self) -> str:
        config = self.root / ".git/config"
        return self.root.resolve().name + (config.read_text(errors="replace") if config.is_file() else "")

    def _inside(self, name: str) -> Path | None:
        path = Path(os.path.normpath((self._here or self.root) / name))
        return path if path.exists() and path.resolve().is_relative_to(self.root.resolve()) else None

    def _files_named(self, name: str) -> list[Path]:
        file = self._inside(name) if self._here else None
        return [file] if file and file.is_file() else []

    def _folder(self, name: str, in_place: bool, place: str) -> None:
        if self._here is None:
            self.foreign.append(([f"git+{self._clone}"], place))
        elif (folder := self._inside(name.partition("[")[0])) and folder.is_dir():
            extras = re.search(r"\[[\w., -]+\]$", name)
            self.extras.setdefault(folder, extras[0] if extras else "")
            self.folders.setdefault(folder, (in_place, place))

    def _install(self, words: list[str], is_pip: bool, place: str) -> None:
        rest = iter(part for word in words for part in (word.split("=", 1) if word.startswith("--") else [word]))
        named, indexes = Lines(), []
        for word in rest:
            value = next(rest, "") if word in (*_WITH_VALUE, *_MORE_WITH_VALUE) else ""
            if word in ("-r", "--requirement", "--file") or (word == "-f" and not is_pip):
                self.files += self._files_named(value)
            elif word in ("-c", "--constraint") and is_pip:
                self.constraints += self._files_named(value)
            elif word in _PLACES:
                indexes += [word, value]
                device = re.search(r"\b(cu\d{2,3})\b", value)
                named.device = device and device[1]
            elif word.startswith("-"):
                continue
            elif not is_pip:
                add_spec(named, word, place, sys.platform)
            elif "://" in word:
                self.foreign.append(([word], place))
            elif word.startswith(".") or "/" in word:
                self._folder(word, "-e" in words or "--editable" in words, place)
            elif parse_declared(word) and not re.search(r"[${}]", word):
                label = re.search(r"\+(cpu|cu\d+)", word)
                named.device = label[1] if label else named.device
                named.lines.append(Line(re.sub(r"\+[\w.]+", "", word), place))
        if indexes:
            self.foreign.append(([*(line.text for line in named.lines), *indexes], place))
        wanted = self.wanted
        wanted.lines += named.lines
        wanted.python, wanted.device = wanted.python or named.python, wanted.device or named.device


def _joined(text: str) -> Iterator[tuple[int, str]]:
    start, joined = 1, ""
    for number, line in enumerate(text.split("\n"), 1):
        start, joined = start if joined else number, f"{joined} {line.strip()}".strip()
        if joined.endswith("\\"):
            joined = joined[:-1]
        else:
            yield start, joined
            joined = ""
