"""A repository's import packages and console scripts, in any layout."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from wheelfit.survey.projects import FolderProject
from wheelfit.survey.tree import FileTree
from wheelfit.util.files import read_user_file

_SOURCE_FOLDERS = ("", "src", "python", "lib")
_NOT_THE_PROGRAM = re.compile(
    r"(?i)(unit_?)?tests?|testing|docs?|examples?|demos?|third_?party|3rd\w*|submodules|external|vendor|scripts?|tools"
    r"|bench\w*|configs?|assets|notebooks?|experiments?|setup|conftest|test_\w+|\w+_test|_\w+"
)
_SCRIPT_TABLES = re.compile(
    r"(?ms)^\[(?:project\.(?:gui-)?scripts|tool\.poetry\.scripts)\](.*?)(?=^\[|\Z)|(?:console|gui)_scripts(.*?)(?:\]|\Z)"
)
_SCRIPT = re.compile(r"""([\w.-]+)["']? *= *["']?([A-Za-z_][\w.]*) *: *[A-Za-z_]""")


@dataclass(frozen=True)
class RepositoryLayout:
    tree: FileTree
    projects: Sequence[FolderProject]

    @cached_property
    def root(self) -> Path:
        return self.tree.root.resolve()

    @cached_property
    def modules(self) -> list[Path]:
        """Its Python files, shallowest first, as absolute paths."""
        return [self.root / name for name in self.tree.files if name.endswith(".py")]

    @cached_property
    def import_roots(self) -> list[Path]:
        """The folders whose modules are importable once a project is installed, or from the repository's root."""
        folders = dict.fromkeys([self.root, *(project.folder.resolve() for project in self.projects)])
        roots = (folder / name for folder in folders for name in _SOURCE_FOLDERS)
        return [root for root in roots if root.is_dir() and (root in folders or not (root / "__init__.py").exists())]

    @cached_property
    def own_project(self) -> FolderProject | None:
        """The project at the root; or else the only one right below it that is no extension."""
        below = []
        for project in self.projects:
            if project.folder == self.tree.root:
                return project
            if project.folder.parent == self.tree.root and not project.is_extension and is_program(project.folder.name):
                below.append(project)
        return below[0] if len(below) == 1 else None

    @cached_property
    def packages(self) -> list[Path]:
        """Its top-level packages. One with no ``__init__.py`` counts in ``src``, or if it has the project's name."""
        homes = [self.root, *([self.own_project.folder.resolve()] if self.own_project else [])]
        usual = {home / name for home in homes for name in _SOURCE_FOLDERS}
        found: dict[Path, None] = {}
        for root in filter(usual.__contains__, self.import_roots):
            for folder in self._children_with_code(root):
                is_named = self._is_named_for_the_project(folder) and folder not in self.import_roots
                if is_named or (folder / "__init__.py").is_file() or (root.name == "src" and self.own_project):
                    found[folder] = None
        return [folder for folder in found if is_program(folder.name) or self._is_named_for_the_project(folder)]

    @cached_property
    def main_package(self) -> Path | None:
        """The package, or single module, that has the project's or the repository's name; or a project's only one."""
        named = [folder for folder in self.packages if self._is_named_for_the_project(folder)]
        if named or not self.own_project:
            return next(iter(named), None)
        if len(self.packages) == 1:
            return self.packages[0]
        modules = (file for file in self.modules if file.parent in self.import_roots)
        return next((file.with_suffix("") for file in modules if self._is_named_for_the_project(file)), None)

    @cached_property
    def console_scripts(self) -> dict[str, str]:
        """The module of each command that its own project installs."""
        found: dict[str, str] = {}
        for name in ("pyproject.toml", "setup.cfg", "setup.py") if self.own_project else ():
            assert self.own_project
            file = self.own_project.folder / name
            if file.is_file():
                for table in _SCRIPT_TABLES.finditer(re.sub(r"(?m)^\s*#.*", "", read_user_file(file))):
                    found |= _SCRIPT.findall(table[1] or table[2] or "")
        return found

    def modules_in(self, package: Path) -> Iterator[Path]:
        """Yield the files of a package that are part of the program, shallowest first."""
        for file in self.modules:
            if file.is_relative_to(package):
                parts = file.relative_to(package).with_suffix("").parts
                if all(is_program(part) or part == "__init__" for part in parts):
                    yield file

    def home_of(self, name: str) -> Path | None:
        """Return the shallowest folder that has a top-level module of this name."""
        for file in self.modules:
            module = file.parent if file.name == "__init__.py" else file
            if module.stem == name and not (module.parent / "__init__.py").exists():
                return module.parent
        return None

    def _children_with_code(self, root: Path) -> list[Path]:
        depth = len(root.parts)
        below = (file.parts for file in self.modules)
        names = (parts[depth] for parts in below if len(parts) > depth + 1 and parts[:depth] == root.parts)
        return [root / name for name in dict.fromkeys(names) if name.isidentifier()]

    def _is_named_for_the_project(self, path: Path) -> bool:
        names = (self.root.name, self.own_project.name if self.own_project else "")
        return letters_of(path.stem) in map(letters_of, names)


def is_program(name: str) -> bool:
    """Return whether a file or folder of this name is part of the program, and not its tests, docs or the like."""
    return name.isidentifier() and not _NOT_THE_PROGRAM.fullmatch(name)


def letters_of(name: str) -> str:
    """Return a name's letters and digits, in lower case."""
    return re.sub(r"[\W_]", "", name).lower()
