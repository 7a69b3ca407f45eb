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
from wheelfit.survey.tree import FileTree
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
_INDEX_OPTIONS = ("-i", "--index-url", "--extra-index-url", "-f", "--find-links")
_WITH_VALUE = (
    *_INDEX_OPTIONS,
    *("-r", "--requirement", "-c", "--channel", "-n", "--name", "-p", "--prefix", "--file", "-t"),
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
    """What a repository's install commands ask for."""

    root: Path
    wanted: Lines = field(default_factory=Lines)
    """The packages that they name, and their Python and CUDA."""
    files: list[Path] = field(default_factory=list)
    constraints: list[Path] = field(default_factory=list)
    extras: dict[Path, str] = field(default_factory=dict)
    """By folder, the extras that its first command asks for, in their brackets."""
    folders: dict[Path, tuple[bool, str]] = field(default_factory=dict)
    """The repository's folders that they install: whether as editable, and the line that says so."""
    foreign: list[tuple[list[str], str]] = field(default_factory=list)
    """The arguments that name a URL or an index, each with its file and line."""
    _cwd: Path | None = None
    """The folder in which the next command would run. None inside the clone of another repository."""
    _clone: str = ""
    """The URL of the last ``git clone``, with the revision that was checked out."""

    @classmethod
    def of(cls, tree: FileTree) -> Commands:
        commands = cls(tree.root)
        for pattern in _DOCUMENTS:
            for file in tree.matching(pattern):
                with suppress(WheelfitError, OSError):
                    if file.stat().st_size <= MAX_SIZE:
                        commands._read_file(file)
        return commands

    def _read_file(self, file: Path) -> None:
        self._return_to_root()
        for number, line in _logical_lines(read_user_file(file)):
            self._read_line(line, f"{file}:{number}")

    def _read_line(self, line: str, place: str) -> None:
        image = re.match(r"FROM +python:(3\.\d+)", line)
        if image and not self.wanted.python:
            add_spec(self.wanted, f"python={image[1]}", place, sys.platform)
        if line.startswith(("#", "RUN")) or line == "```":  # a new section, layer or code block
            self._return_to_root()
        for command in _commands_in(line):
            with suppress(ValueError, WheelfitError):
                self._read_command(command, place)

    def _return_to_root(self) -> None:
        self._cwd = self.root
        self._clone = ""

    def _read_command(self, command: str, place: str) -> None:
        if not re.match(r"cd |git |python|sudo |uv |pip|mim |conda |mamba |micromamba ", command):
            return
        words = shlex.split(command, comments=True)
        if words[0] == "cd" and words[1:]:
            self._change_folder(words[1])
        elif words[0] == "git":
            self._read_git(words)
        elif _runs_setup_py(words):
            editable = "develop" in words or "--inplace" in words
            self._add_folder(os.path.dirname(words[1]) or ".", editable, place)
        elif found := _COMMAND.match(command):
            arguments = words[words.index(found["verb"]) + 1 :]
            self._read_install(arguments, found["tool"].startswith(("pip", "mim")), place)

    def _read_git(self, words: list[str]) -> None:
        if words[:2] == ["git", "clone"]:
            self._clone = next((word for word in words if word.startswith("https://")), "")
        elif words[:2] == ["git", "checkout"] and self._clone and not self._cwd:
            self._clone = f"{self._clone.partition('@')[0]}@{words[-1]}"

    def _change_folder(self, name: str) -> None:
        """Follow a ``cd``. A folder that does not exist stands for the root, unless another repository was cloned."""
        if folder := self._existing_folder(name):
            self._cwd = folder
            return
        is_a_file = self._existing_path(name) is not None
        self._cwd = None if self._has_cloned_another() else self.root
        if not is_a_file and "/" in name:  # as in: cd REPOSITORY/ops
            self._cwd = self._existing_folder(name.partition("/")[2]) or self._cwd

    def _has_cloned_another(self) -> bool:
        """Return whether the last ``git clone`` was of a repository other than this one."""
        if not self._clone:
            return False
        cloned = self._clone.partition("@")[0].removesuffix(".git").rpartition("/")[2]
        own_names = self.root.resolve().name
        config = self.root / ".git/config"
        if config.is_file():
            own_names += config.read_text(errors="replace")
        return _letters_of(cloned) not in _letters_of(own_names)

    def _existing_path(self, name: str) -> Path | None:
        """Return the path that a command names, if it exists and is inside the repository."""
        path = Path(os.path.normpath((self._cwd or self.root) / name))
        if path.exists() and path.resolve().is_relative_to(self.root.resolve()):
            return path
        return None

    def _existing_folder(self, name: str) -> Path | None:
        path = self._existing_path(name)
        return path if path and path.is_dir() else None

    def _add_file(self, files: list[Path], name: str) -> None:
        if self._cwd is None:
            return
        file = self._existing_path(name)
        if file and file.is_file():
            files.append(file)

    def _add_folder(self, name: str, editable: bool, place: str) -> None:
        if self._cwd is None:
            self.foreign.append(([f"git+{self._clone}"], place))
            return
        if folder := self._existing_folder(name.partition("[")[0]):
            brackets = re.search(r"\[[\w., -]+\]$", name)
            extras = brackets[0] if brackets else ""
            self.extras.setdefault(folder, extras)
            self.folders.setdefault(folder, (editable, place))

    def _read_install(self, arguments: list[str], is_pip: bool, place: str) -> None:
        """Read the arguments of ``pip install`` or of one of conda's commands."""
        install = _InstallCommand(is_pip, place, editable="-e" in arguments or "--editable" in arguments)
        for word, value in _with_values(arguments):
            if word.startswith("-"):
                self._read_option(install, word, value)
            elif is_pip:
                self._read_pip_argument(install, word)
            else:
                add_spec(install.named, word, place, sys.platform)
        self._add_install(install)

    def _read_option(self, install: _InstallCommand, option: str, value: str) -> None:
        if option in ("-r", "--requirement", "--file") or (option == "-f" and not install.is_pip):
            self._add_file(self.files, value)
        elif option in ("-c", "--constraint") and install.is_pip:
            self._add_file(self.constraints, value)
        elif option in _INDEX_OPTIONS:
            install.add_index(option, value)

    def _read_pip_argument(self, install: _InstallCommand, word: str) -> None:
        if "://" in word:
            self.foreign.append(([word], install.place))
        elif word.startswith(".") or "/" in word:
            self._add_folder(word, install.editable, install.place)
        elif parse_declared(word) and not re.search(r"[${}]", word):
            install.add_requirement(word)

    def _add_install(self, install: _InstallCommand) -> None:
        named = install.named
        if install.index_arguments:
            requirements = [line.text for line in named.lines]
            self.foreign.append((requirements + install.index_arguments, install.place))
        self.wanted.lines += named.lines
        self.wanted.from_conda += named.from_conda
        self.wanted.python = self.wanted.python or named.python
        self.wanted.device = self.wanted.device or named.device


@dataclass
class _InstallCommand:
    """One install command, as far as it has been read."""

    is_pip: bool
    place: str
    editable: bool
    named: Lines = field(default_factory=Lines)
    index_arguments: list[str] = field(default_factory=list)

    def add_index(self, option: str, url: str) -> None:
        self.index_arguments += [option, url]
        device = re.search(r"\b(cu\d{2,3})\b", url)
        self.named.device = device[1] if device else None

    def add_requirement(self, text: str) -> None:
        """Add a requirement without its local version label, which only hints at a build of torch."""
        if label := re.search(r"\+(cpu|cu\d+)", text):
            self.named.device = label[1]
        self.named.lines.append(Line(re.sub(r"\+[\w.]+", "", text), self.place))


def _logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Yield the number and text of each line, with continued lines joined."""
    start = 1
    joined = ""
    for number, line in enumerate(text.split("\n"), 1):
        if not joined:
            start = number
        joined = f"{joined} {line.strip()}".strip()
        if joined.endswith("\\"):
            joined = joined[:-1]
        else:
            yield start, joined
            joined = ""


def _commands_in(line: str) -> Iterator[str]:
    """Yield the shell commands in a line's backquotes, or else in the line itself after any prompt."""
    spans = re.findall(r"`([^`]+)`", line) or [re.sub(r"^(RUN|[$>!%]|\(\w+\) *\$)\s*", "", line)]
    for span in spans:
        if re.search(r"\$\(|<\(", span):  # what it installs depends on a program's output
            continue
        for command in re.split(r"&&|\|\|?|;(?=\s|$)", span):
            yield command.strip()


def _with_values(arguments: list[str]) -> Iterator[tuple[str, str]]:
    """Yield each argument with its value, which is empty unless it is an option that takes one."""
    words = []
    for argument in arguments:
        if argument.startswith("--"):
            words += argument.split("=", 1)
        else:
            words.append(argument)
    rest = iter(words)
    for word in rest:
        value = next(rest, "") if word in _WITH_VALUE else ""
        yield word, value


def _runs_setup_py(words: list[str]) -> bool:
    return words[0].startswith("python") and len(words) > 2 and words[1].endswith("setup.py")


def _letters_of(name: str) -> str:
    """Return a name's letters and digits, in lower case."""
    return re.sub(r"\W|_", "", name).lower()
