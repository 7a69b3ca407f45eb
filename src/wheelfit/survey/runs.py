"""What a repository's documents tell the reader to run: commands, and examples in Python."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from wheelfit.findings import WheelfitError
from wheelfit.survey.source import Import, PythonFile
from wheelfit.util.files import read_user_file

_LARGEST_FILE = 1 << 20
_DEEPEST_SHELL_SCRIPT = 3
_LAUNCHER = re.compile(
    r"(\S*/)?i?python[\d.]*|\$\{?(?i:\w*python\w*|py)\}?|torch\.distributed\.\w+"
    r"|torchrun|accelerate|deepspeed|colossalai|torchpack|horovodrun|mpirun|srun|streamlit|gradio|uvicorn|gunicorn|fastapi|uv"
)
_NOT_A_RUN = re.compile(r"\b(pip\d?|conda|mamba|mim) +install\b|\b(pytest|unittest|setup\.py|docker|wget|curl)\b")
_IMPORT = re.compile(r"(?m)^[ \t>]*(from +[\w.]+ +import +(?:\([^()]*\)|[\w *,]+)|import +[\w., ]+?(?= *(#|;|$)))")
_SIDE_HEADING = re.compile(r"(?i)optional|contribut|develop|(data|dataset)s? prep|prepar|download|conver|export|deploy")


@dataclass(frozen=True)
class DocumentedRun:
    """One thing that a document runs. It has a ``script``, a ``module``, a ``command`` or ``imports``."""

    document: Path
    line: int
    cwd: Path
    is_aside: bool = False
    """Whether its section is about something other than the use of the repository."""
    python_path: tuple[Path, ...] = ()
    script: Path | None = None
    module: str = ""
    command: str = ""
    imports: tuple[Import, ...] = ()


@dataclass
class RunReader:
    root: Path
    commands: Collection[str]
    """The project's console scripts."""
    _python_path: list[Path] = field(default_factory=list)

    def runs_in(self, document: Path) -> Iterator[DocumentedRun]:
        for start, block, is_aside in _blocks(_text_of(document)):
            here = DocumentedRun(document, start, document.parent, is_aside)
            yield from self._shell_runs(block, here, document.parent, 0)
            if imports := tuple(_imports_in(block, document, start)):
                yield replace(here, line=imports[0].line, imports=imports, python_path=tuple(self._python_path))

    def _shell_runs(self, text: str, here: DocumentedRun, folder: Path, depth: int) -> Iterator[DocumentedRun]:
        """Yield what some lines of shell run. ``folder`` is that of their file."""
        for offset, words in _commands(text):
            run = here if depth else replace(here, line=here.line + offset)
            self._note_python_path(words, here.cwd)
            if words[0] == "cd" and words[1:]:
                here = replace(here, cwd=self._find(words[1], here.cwd, folder) or here.cwd)
            elif found := self._run_of(words, replace(run, python_path=tuple(self._python_path)), folder):
                yield found
            elif depth < _DEEPEST_SHELL_SCRIPT:
                for script in self._shell_scripts(words, here.cwd, folder):
                    yield from self._shell_runs(_text_of(script), run, script.parent, depth + 1)

    def _note_python_path(self, words: list[str], cwd: Path) -> None:
        for word in words:
            if word.startswith("PYTHONPATH="):
                entries = re.sub(r"\$\{?PWD\}?", ".", word.partition("=")[2]).split(":")
                folders = (self._find(entry, cwd, cwd) for entry in entries if entry and "PYTHONPATH" not in entry)
                self._python_path += [folder for folder in folders if folder and folder not in self._python_path]

    def _run_of(self, words: list[str], run: DocumentedRun, folder: Path) -> DocumentedRun | None:
        words = [word for word in words if not re.match(r"\w+=", word)]
        if words[1:2] == ["run"] and words[0] in ("poetry", "pdm", "pixi", "uv") and words[2:]:
            words = words[2:] if words[2] in self.commands else words
        if words and words[0] in self.commands:
            return replace(run, command=words[0])
        if not any(_LAUNCHER.fullmatch(word) or re.fullmatch(r"\./\S+\.py", word) for word in words[:1] + words[:-1]):
            return None
        for before, word in zip(["", *words], words, strict=False):
            if word.endswith(".py"):
                script = self._find(word, run.cwd, folder)
                return replace(run, script=script) if script else None
            if before in ("-m", "--module", "uvicorn", "gunicorn") and not _starts_another(word):
                return replace(run, module=word.partition(":")[0])
        return None

    def _shell_scripts(self, words: list[str], cwd: Path, folder: Path) -> Iterator[Path]:
        """Yield the shell scripts in a command. One may be the argument of another, which launches it."""
        names = (word for word in words[:8] if word.endswith((".sh", ".bash", ".slurm")))
        return filter(None, (self._find(name, cwd, folder) for name in names))

    def _find(self, name: str, cwd: Path, folder: Path) -> Path | None:
        """Return the path in the repository that a word names. A leading variable stands for some usual folder."""
        below = re.sub(r"^\$[^/]*/?", "", name)
        without_the_clone = name.removeprefix(f"{self.root.name}/")
        bases = (cwd, self.root, folder) if below == name else (folder, cwd, self.root)
        for path in (*(base / below for base in bases), self.root / without_the_clone):
            path = Path(os.path.normpath(path))
            if path.is_relative_to(self.root) and os.path.exists(path):
                return path
        return None


def _starts_another(module: str) -> bool:
    return module.startswith(("torch.distributed", "accelerate", "deepspeed", "uvicorn", "streamlit", "pdb", "-"))


def _text_of(file: Path) -> str:
    with suppress(WheelfitError, OSError):
        if file.stat().st_size <= _LARGEST_FILE:
            return read_user_file(file)
    return ""


def _blocks(text: str) -> Iterator[tuple[int, str, bool]]:
    """Yield each fenced block and the text between: its first line's number, its text, and whether it is an aside."""
    lines: list[str] = []
    start = 1
    is_fenced = is_aside = False
    for number, line in enumerate(text.split("\n"), 1):
        is_a_fence = line.lstrip("> \t").startswith(("```", "~~~")) and line.count("```") < 2
        is_a_heading = not is_fenced and re.match(r"#+ |\.\. code", line)
        if not (is_a_fence or is_a_heading):
            lines.append(line)
            continue
        yield start, "\n".join(lines), is_aside
        lines = []
        start = number + 1
        if is_a_fence:
            is_fenced = not is_fenced
        elif line.startswith("#"):
            is_aside = bool(_SIDE_HEADING.search(line))
    yield start, "\n".join(lines), is_aside


def _commands(text: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the words of each shell command, after the number of lines before it."""
    offset = 0
    for line in re.split(r"(?<!\\)\n", re.sub(r"\\[ \t\r]+\n", "\\\\\n", text)):
        joined = re.sub(r"\$\(dirname [^)]*\)", "$HERE", line.replace("\\\n", " "))
        joined = re.sub(r"\$\(pwd\)|`pwd`", ".", joined)
        for span in re.findall(r"`([^`]+)`", joined) or [joined]:
            for command in re.split(r"&&|\|\|?|;", re.sub(r"(^|\s)#.*", "", span)):
                words = re.sub(r"""["']|^[\s>$!%]+(?=\s)|^[!%]""", "", command).split()
                if words and not _NOT_A_RUN.search(command):
                    yield offset, words
        offset += line.count("\n") + 1


def _imports_in(block: str, document: Path, start: int) -> Iterator[Import]:
    """Yield an example's imports, each read alone, as the rest is often not Python. Nested ones are left out."""
    margin = None
    for found in _IMPORT.finditer(block):
        indent = found.start(1) - found.start()
        for statement in PythonFile.of(found[1], document).imports:
            margin = indent if margin is None else margin
            if indent <= margin and not statement.level:
                yield replace(statement, line=start + block.count("\n", 0, found.start(1)))
