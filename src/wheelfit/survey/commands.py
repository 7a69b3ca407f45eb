"""What the install commands in a repository's documents ask for. They are read, and never run."""

from __future__ import annotations

import os
import re
import shlex
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from wheelfit.findings import WheelfitError
from wheelfit.network.urls import repository_name
from wheelfit.request.conda import add_spec
from wheelfit.request.lines import Line, Lines
from wheelfit.survey.accelerators import is_for_other_hardware
from wheelfit.survey.documents import Instruction, documents_in
from wheelfit.survey.packages import letters_of
from wheelfit.survey.tree import FileTree

ALL_EXTRAS = "*"
_PREFIX = re.compile(r"""(\w+=("[^"]*"|'[^']*'|\S*) +|sudo +|(poetry|uv|pdm) +run +)*""")
_COMMAND = re.compile(
    r"(?:uv +|python[\d.]* +-m +)?(?P<tool>pip[\d.]*|mim|conda|mamba|micromamba) +"
    r"(?:env +)?(?P<verb>install|create|update)\b"
)
_PROJECT_COMMAND = re.compile(r"uv +sync\b|(poetry|pdm) +(install|sync)\b")
_INDEX_OPTIONS = ("-i", "--index-url", "--extra-index-url", "-f", "--find-links")
_EXTRA_OPTIONS = ("--extra", "--extras", "-E", "-G")
_WITH_VALUE = (
    *_INDEX_OPTIONS,
    *_EXTRA_OPTIONS,
    *("-r", "--requirement", "--requirements", "-c", "--constraint", "--constraints", "--override", "--group"),
    *("-n", "--name", "-p", "--prefix", "--file", "--channel", "--clone", "--solver", "--python", "--python-version"),
    *("-t", "--target", "--root", "--src", "--cache-dir", "--log", "--report", "--platform", "--abi"),
    *("--trusted-host", "--proxy", "--cert", "--default-timeout", "--timeout", "--retries", "--progress-bar"),
    *("--no-binary", "--only-binary", "--upgrade-strategy", "--use-feature", "--use-deprecated", "--exists-action"),
    *("-C", "--config-settings", "--global-option", "--install-option", "--build-option", "--root-user-action"),
    *("--index", "--default-index", "--index-strategy", "--prerelease", "--torch-backend", "--link-mode"),
)


@dataclass(frozen=True)
class FolderInstall:
    """A command that installs one of the repository's folders."""

    folder: Path
    editable: bool
    extras: tuple[str, ...]
    instruction: Instruction


@dataclass
class Commands:
    """What a repository's install commands ask for."""

    root: Path
    name: str = ""
    """That of the repository's own project. A command that names it installs the root."""
    wanted: Lines = field(default_factory=Lines)
    """The packages that they name, the main instructions' first; and their Python and CUDA."""
    files: list[Path] = field(default_factory=list)
    """The requirement files of the main instructions."""
    constraints: list[Path] = field(default_factory=list)
    optional_files: list[Path] = field(default_factory=list)
    installs: list[FolderInstall] = field(default_factory=list)
    foreign: list[tuple[list[str], str]] = field(default_factory=list)
    """The arguments that name a URL or an index, each with its file and line."""
    unreadable: dict[str, str] = field(default_factory=dict)
    """The arguments that could not be read, each with its file and line."""
    _optional: Lines = field(default_factory=Lines)
    _cwd: Path | None = None
    """The folder in which the next command would run. None inside the clone of another repository."""
    _clone: str = ""
    """The URL of the last ``git clone``, with the revision that was checked out."""

    @classmethod
    def of(cls, tree: FileTree, name: str = "", accelerator: str = "") -> Commands:
        commands = cls(tree.root, name)
        for instructions in documents_in(tree):
            commands._read_document([_as_it_applies(each, accelerator) for each in instructions])
        _add(commands._optional, commands.wanted)
        return commands

    @property
    def folders(self) -> dict[Path, FolderInstall]:
        """By folder, the first of the main instructions that installs it."""
        return {each.folder: each for each in reversed(self.installs) if not each.instruction.is_optional}

    def is_optional(self, folder: Path) -> bool:
        """Return whether some commands install a folder, and all of those are optional."""
        return folder not in self.folders and any(install.folder == folder for install in self.installs)

    def _read_document(self, instructions: list[Instruction]) -> None:
        block = None
        for instruction in instructions:
            if instruction.block != block:
                block = instruction.block
                self._cwd = self.root
                self._clone = ""
            try:
                self._read_command(instruction)
            except (ValueError, OSError):
                if _COMMAND.match(instruction.command):
                    self.unreadable.setdefault(instruction.command, instruction.place)

    def _read_command(self, instruction: Instruction) -> None:
        command = _PREFIX.sub("", instruction.command, count=1)
        if image := re.match(r"FROM +python:(3\.\d+)", command):
            command = f"conda create python={image[1]}"
        if not re.match(r"cd |git |python|uv |pip|mim |conda |mamba |micromamba |poetry |pdm |(ba)?sh |\./", command):
            return
        words = shlex.split(command, comments=True)
        if words[0] == "cd" and words[1:]:
            self._change_folder(words[1])
        elif words[0] == "git":
            self._read_git(words)
        elif found := _COMMAND.match(command):
            arguments = words[words.index(found["verb"]) + 1 :]
            self._read_install(arguments, found["tool"].startswith(("pip", "mim")), instruction)
        elif _PROJECT_COMMAND.match(command):
            self._add_folder(".", True, _extras_among(words), instruction)
        else:
            self._read_script(words, instruction)

    def _read_script(self, words: list[str], instruction: Instruction) -> None:
        """Take ``python setup.py install``, or a ``make.sh`` beside a setup.py, for an install of that folder."""
        script = words[0] if words[0].startswith("./") else "".join(words[1:2])
        folder, name = os.path.split(script)
        if name == "setup.py" and len(words) > 2:
            self._add_folder(folder or ".", "develop" in words or "--inplace" in words, (), instruction)
        elif re.fullmatch(r"(make|build|compile)\w*\.sh", name) and self._existing_path(f"./{folder}/setup.py"):
            self._add_folder(folder or ".", False, (), instruction)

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
        return bool(self._clone) and _repository_letters(self._clone) not in self._own_names

    @cached_property
    def _own_names(self) -> set[str]:
        """What this repository may be called in a URL: as its folder, its project, or one of its remotes."""
        folder = re.sub(r"-(main|master|v?\d[\d.]*)$", "", self.root.resolve().name)  # as a zip file unpacks
        names = set(map(letters_of, (folder, self.root.resolve().name, self.name)))
        config = self.root / ".git/config"
        if config.is_file():
            remotes = re.findall(r'\[remote "[^\[]*?\burl *= *(\S+)', config.read_text(errors="replace"))
            names.update(map(_repository_letters, remotes))
        return names - {""}

    def _existing_path(self, name: str) -> Path | None:
        """Return the path that a command names, if it exists and is inside the repository."""
        for folder in (self._cwd or self.root, self.root):  # documents often leave out the way back
            path = Path(os.path.normpath(folder / name))
            if os.path.exists(path) and path.resolve().is_relative_to(self.root.resolve()):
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

    def _add_folder(self, name: str, editable: bool, extras: tuple[str, ...], instruction: Instruction) -> None:
        if self._cwd is None:
            self.foreign.append(([f"git+{self._clone}"], instruction.place))
        elif folder := self._existing_folder(name):
            self.installs.append(FolderInstall(folder, editable, extras, instruction))

    def _read_install(self, arguments: list[str], is_pip: bool, instruction: Instruction) -> None:
        """Read the arguments of ``pip install`` or of one of conda's commands."""
        install = _InstallCommand(is_pip, instruction, editable="-e" in arguments or "--editable" in arguments)
        for word, value in _with_values(arguments):
            try:
                self._read_argument(install, word, value)
            except (InvalidRequirement, WheelfitError):
                self.unreadable.setdefault(word, instruction.place)
        named = install.named
        if install.index_arguments:
            requirements = [line.text for line in named.lines]
            self.foreign.append((requirements + install.index_arguments, instruction.place))
        named.lines = [replace(line, is_optional=instruction.is_optional) for line in named.lines]
        if instruction.is_optional:
            _add(named, self._optional)
        else:
            _add(named, self.wanted)
            self.wanted.from_conda += named.from_conda

    def _read_argument(self, install: _InstallCommand, word: str, value: str) -> None:
        if word.startswith("-"):
            self._read_option(install, word, value)
        elif install.is_pip:
            self._read_pip_argument(install, word)
        elif not re.match(r"[\w./:-]+", word, re.ASCII) or not word.isascii():
            raise InvalidRequirement(word)
        else:
            add_spec(install.named, word, install.instruction.place, sys.platform)

    def _read_option(self, install: _InstallCommand, option: str, value: str) -> None:
        is_optional = install.instruction.is_optional
        if option in ("-r", "--requirement", "--requirements", "--file") or (option == "-f" and not install.is_pip):
            self._add_file(self.optional_files if is_optional else self.files, value)
        elif option in ("-c", "--constraint", "--constraints") and install.is_pip and not is_optional:
            self._add_file(self.constraints, value)
        elif option in _INDEX_OPTIONS and "://" in value:
            install.add_index(option, value)

    def _read_pip_argument(self, install: _InstallCommand, word: str) -> None:
        name = re.split(r"[\[<>=!~ ;@]", word)[0]
        if self.name and canonicalize_name(name) == self.name:
            self.installs.append(FolderInstall(self.root, True, _extras_in(word), install.instruction))
        elif "://" in word:
            self._read_url(install, word)
        elif word.startswith(".") or "/" in word or (install.editable and self._existing_folder(name)):
            self._add_folder(word.partition("[")[0], install.editable, _extras_in(word), install.instruction)
        else:
            install.add_requirement(word)

    def _read_url(self, install: _InstallCommand, word: str) -> None:
        """Take this repository's own address for the folder that it means. Any other is foreign."""
        subdirectory = re.search(r"[#&]subdirectory=([^&\s]+)", word)
        folder = Path(os.path.normpath(self.root / (subdirectory[1] if subdirectory else ".")))
        is_inside = folder.is_dir() and folder.resolve().is_relative_to(self.root.resolve())
        if "git+" in word and is_inside and _repository_letters(word) in self._own_names:
            self.installs.append(FolderInstall(folder, True, _extras_in(word), install.instruction))
        else:
            self.foreign.append(([word], install.instruction.place))


@dataclass
class _InstallCommand:
    """One install command, as far as it has been read."""

    is_pip: bool
    instruction: Instruction
    editable: bool
    named: Lines = field(default_factory=Lines)
    index_arguments: list[str] = field(default_factory=list)

    def add_index(self, option: str, url: str) -> None:
        self.index_arguments += [option, url]
        device = re.search(r"\b(cu\d{2,3})\b", url)
        self.named.device = device[1] if device else None

    def add_requirement(self, text: str) -> None:
        """Add a requirement without its local version label, which only hints at a build of torch.

        If its versions cannot be read, as in ``mmcv=={version}``, add its name and raise ``InvalidRequirement``.
        """
        if label := re.search(r"\+(cpu|cu\d+)", text):
            self.named.device = label[1]
        plain = re.sub(r"\+[\w.]+", "", text).removesuffix("==latest")
        if plain.endswith((".whl", ".txt", ".gz", ".zip")):
            raise InvalidRequirement(text)
        try:
            Requirement(plain)
        except InvalidRequirement:
            if name := re.match(r"[A-Za-z]([\w.-]*[^\W_])?(?=[<>=~!])", plain):
                self.named.lines.append(Line(name[0], self.instruction.place))
            raise
        self.named.lines.append(Line(plain, self.instruction.place))


def _as_it_applies(instruction: Instruction, accelerator: str) -> Instruction:
    """Return a command as optional if it is for hardware that this machine lacks."""
    if is_for_other_hardware(instruction.section, accelerator):
        return replace(instruction, is_optional=True)
    return instruction


def _add(more: Lines, lines: Lines) -> None:
    lines.lines += more.lines
    lines.python = lines.python or more.python
    lines.device = lines.device or more.device


def _extras_in(word: str) -> tuple[str, ...]:
    """Return the extras in a requirement's brackets."""
    brackets = re.search(r"\[([\w., -]+)\]", word)
    return _names(brackets[1]) if brackets else ()


def _extras_among(words: list[str]) -> tuple[str, ...]:
    """Return the extras that the options of uv, Poetry or PDM name."""
    if "--all-extras" in words:
        return (ALL_EXTRAS,)
    return _names(" ".join(value for option, value in _with_values(words) if option in _EXTRA_OPTIONS))


def _names(text: str) -> tuple[str, ...]:
    return tuple(map(canonicalize_name, re.findall(r"[\w.-]+", text)))


def _with_values(arguments: list[str]) -> Iterator[tuple[str, str]]:
    """Yield each argument with its value, which is empty unless it is an option that takes one."""
    rest = iter(arguments)
    for word in rest:
        if re.match(r"\d?>", word):  # the rest is for the shell
            return
        if word.startswith("--editable="):
            yield word.partition("=")[2], ""
        elif word.startswith("--") and "=" in word:
            option, _, value = word.partition("=")
            yield option, value
        else:
            yield word, next(rest, "") if word in _WITH_VALUE else ""


def _repository_letters(url: str) -> str:
    return letters_of(repository_name(url))
