"""Following import statements through a repository's own files, as Python would from a given ``sys.path``."""

from __future__ import annotations

import ast
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from wheelfit.survey.path_edits import PathValues, added_to_the_path
from wheelfit.survey.source import Import, PythonFile, When

MOST_FILES = 1500
_ONCE_STANDARD = ("imp", "distutils", "cgi", "audioop", "cPickle", "urllib2", "StringIO", "ConfigParser", "Queue")
_STANDARD = {*sys.stdlib_module_names, *_ONCE_STANDARD, "tomllib", "__main__"}


@dataclass
class OwnFiles:
    """A repository's Python files, each read once."""

    root: Path
    """Absolute, as are all paths here."""
    _read: dict[Path, PythonFile] = field(default_factory=dict)
    _found: dict[tuple[Path, str], Path | None] = field(default_factory=dict)

    def __getitem__(self, file: Path) -> PythonFile:
        if file not in self._read:
            self._read[file] = PythonFile.read(file)
        return self._read[file]

    def find(self, folder: Path, name: str) -> Path | None:
        """Return the file that ``import name`` runs from a folder; or the subfolder, if that has no ``__init__.py``."""
        if (folder, name) not in self._found:
            stem = os.path.join(folder, name)
            files = filter(os.path.isfile, (f"{stem}/__init__.py", f"{stem}.py", f"{stem}.pyx"))
            found = next(files, stem if os.path.isdir(stem) else None)
            self._found[folder, name] = Path(found) if found else None
        return self._found[folder, name]

    def files_of(self, statement: Import, folder: Path) -> list[Path] | None:
        """Return the files that a statement runs from a folder, outermost first. None if it finds no code there."""
        files: list[Path] = []
        for part in filter(None, statement.module.split(".")):
            found = self.find(folder, part)
            if found is None:
                return files or None
            folder = folder / part
            if found != folder:
                files.append(found)
        below = (self.find(folder, name) for name in statement.names)
        files += [file for file in below if file and file.suffix]
        return files or None


@dataclass
class Closure:
    """All that some statements import, through the repository's own files."""

    sources: OwnFiles
    cwd: Path
    path: list[Path]
    """The repository's folders on ``sys.path``. Those that its files add are appended."""
    spare: Sequence[Path] = ()
    """Where else its modules are looked for: the folders that an install, or ``PYTHONPATH``, may put on the path."""
    follows: When = When.ALWAYS
    """The least sure kind of statement that is followed."""
    foreign: dict[str, Import] = field(default_factory=dict)
    """Each module that is neither the repository's nor Python's, by its full name, with the first line to import it."""
    homes: dict[str, Path] = field(default_factory=dict)
    """The folder that holds each of its own top-level modules."""
    files: dict[Path, None] = field(default_factory=dict)
    has_unknown_path: bool = False
    """Whether some file adds a folder to ``sys.path`` that only running it would tell."""

    @property
    def modules(self) -> dict[str, Import]:
        """The top-level names in ``foreign``."""
        found: dict[str, Import] = {}
        for statement in self.foreign.values():
            if statement.top not in self.homes:
                found.setdefault(statement.top, statement)
        return found

    def add(self, statements: Iterable[Import]) -> Closure:
        """Follow statements, depth first as Python does. Return the closure."""
        waiting = list(statements)[::-1]
        while waiting:
            for file in reversed(self._enter(waiting.pop())):
                waiting += reversed(self.imports_of(file))
        return self

    def imports_of(self, file: Path) -> list[Import]:
        return [statement for statement in self.sources[file].imports if statement.when <= self.follows]

    def files_of(self, statement: Import) -> list[Path] | None:
        """Return the repository's files that a statement runs itself. None if the module is not the repository's."""
        if statement.level:
            package = Path(os.path.normpath(statement.file.joinpath(*[".."] * statement.level)))
            return self.sources.files_of(statement, package) or []
        for folder in self._folders_for(statement.top):
            if files := self.sources.files_of(statement, folder):
                self.homes.setdefault(statement.top, folder)
                return files
        return None

    def follow_path_edits(self, source: PythonFile) -> None:
        values = PathValues(source.file, self.cwd, next(iter(self.path), self.cwd))
        for statement in source.path_statements:
            if isinstance(statement, ast.Assign) and isinstance(statement.targets[0], ast.Name):
                values.assign(statement.targets[0].id, statement.value)
            for folder in map(values.folder, added_to_the_path(statement)):
                if folder is None:
                    self.has_unknown_path = True
                elif folder not in self.path and folder.is_relative_to(self.sources.root):
                    self.path.append(folder)

    def _folders_for(self, top: str) -> Iterator[Path]:
        if top not in _STANDARD:
            yield from self.path
            yield from self.spare

    def _enter(self, statement: Import) -> list[Path]:
        """Record what a statement imports, and return the files that it is the first to run."""
        files = self.files_of(statement)
        if files is None and statement.top not in _STANDARD:
            self.foreign.setdefault(statement.module, statement)
        new = [file for file in files or () if file not in self.files and len(self.files) < MOST_FILES]
        for file in new:
            self.files[file] = None
            self.follow_path_edits(self.sources[file])
        return new
