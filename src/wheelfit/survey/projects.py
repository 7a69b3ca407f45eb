"""The folders of a repository that can be installed: itself, its extensions, and the forks that it holds."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name

from wheelfit.survey.metadata import stated_project
from wheelfit.survey.tree import FileTree
from wheelfit.util.files import read_user_file


@dataclass(frozen=True)
class FolderProject:
    """A folder of the repository that pip can install."""

    folder: Path
    file: Path
    name: str
    """Empty if it cannot be known without running its setup.py."""
    is_extension: bool
    """Whether it compiles against torch."""
    has_kernels: bool
    """Whether compiling it needs nvcc."""
    setup: str
    """The text of its setup.py."""

    @property
    def modules(self) -> set[str]:
        """The top-level modules that it may install."""
        compiled = re.findall(r"""[eE]xtension\(\s*(?:name\s*=\s*)?["'](\w+)""", self.setup)
        packages = (path.parent.name for path in self.folder.glob("*/__init__.py"))
        return {self.name.replace("-", "_"), *compiled, *packages} - {""}


def projects_in(tree: FileTree) -> list[FolderProject]:
    """Return a repository's projects, each after those that its setup.py imports."""
    by_folder: dict[Path, list[Path]] = {}
    for file in tree.matching(r"(.*/)?(setup\.py|setup\.cfg|pyproject\.toml)"):
        by_folder.setdefault(file.parent, []).append(file)
    projects = (_project(files, tree) for files in by_folder.values())
    return _in_build_order(filter(None, projects))


def _in_build_order(projects: Iterable[FolderProject]) -> list[FolderProject]:
    waiting = list(projects)
    ordered = []
    while waiting:
        ready = next((project for project in waiting if not _imports_any(project, waiting)), waiting[0])
        waiting.remove(ready)
        ordered.append(ready)
    return ordered


def _project(files: Sequence[Path], tree: FileTree) -> FolderProject | None:
    """Return the project that one folder's build files describe, if they describe one."""
    texts = {file.name: read_user_file(file) for file in files}
    setup = texts.get("setup.py", "")
    if not _is_installable(setup, texts.get("pyproject.toml", "")):
        return None
    name = _stated_name(files)
    if not (setup or name):
        return None
    folder = files[0].parent
    suffixes = _source_suffixes(tree, folder)
    is_extension = bool(re.search(r"\b(CUDA|Cpp)Extension\b", setup) and suffixes)
    has_kernels = is_extension and ".cu" in suffixes
    return FolderProject(folder, files[-1], canonicalize_name(name), is_extension, has_kernels, setup)


def _is_installable(setup: str, pyproject: str) -> bool:
    if re.search(r"^package(-mode)?\s*=\s*false", pyproject, re.MULTILINE):
        return False
    return bool(re.search(r"\bsetup\s*\(", setup)) or "[build-system]" in pyproject


def _stated_name(files: Sequence[Path]) -> str:
    for file in files:
        if name := stated_project(file).get("name"):
            return str(name)
    return ""


def _source_suffixes(tree: FileTree, folder: Path) -> set[str]:
    """Return the suffixes of the C++ and CUDA files below a folder."""
    return {path.suffix for path in tree.matching(r".*\.(cpp|cc|cu)") if path.is_relative_to(folder)}


def _imports_any(project: FolderProject, others: Sequence[FolderProject]) -> bool:
    """Return whether a project's setup.py imports a module of one of the others."""
    imported = set(re.findall(r"^\s*(?:import|from) +(\w+)", project.setup, re.MULTILINE))
    return any(other is not project and not imported.isdisjoint(other.modules) for other in others)


def empty_submodules(root: Path) -> Iterator[Path]:
    """Yield the folders of the submodules that were not checked out, also inside those that were."""
    for folder in _submodules(root):
        if any(folder.iterdir()):
            yield from empty_submodules(folder)
        else:
            yield folder


def _submodules(root: Path) -> Iterator[Path]:
    if not (root / ".gitmodules").is_file():
        return
    for name in re.findall(r"^\s*path\s*=\s*(.+?)\s*$", read_user_file(root / ".gitmodules"), re.MULTILINE):
        folder = root / name
        if folder.is_dir() and root.resolve() in folder.resolve().parents:
            yield folder
