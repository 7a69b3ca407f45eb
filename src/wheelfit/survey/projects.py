"""The folders of a repository that can be installed: itself, its extensions, and the forks that it holds."""

from __future__ import annotations

import re
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name

from wheelfit.findings import WheelfitError
from wheelfit.survey.metadata import stated_project
from wheelfit.survey.tree import FileTree
from wheelfit.util.files import read_user_file

_BUILD_FILES = r"setup\.py|setup\.cfg|pyproject\.toml"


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


def projects_in(tree: FileTree, installed_by_pip: Container[Path] = ()) -> list[FolderProject]:
    """Return a repository's projects, each after those that its setup.py imports.

    A pyproject.toml that names no backend may only list dependencies. It counts if its folder is ``installed_by_pip``.
    """
    by_folder: dict[Path, list[Path]] = {}
    for file in tree.matching(f"(.*/)?({_BUILD_FILES})"):
        by_folder.setdefault(file.parent, []).append(file)
    projects = []
    for folder, files in by_folder.items():
        try:
            projects.append(_project(files, tree, folder in installed_by_pip))
        except WheelfitError:
            if folder == tree.root or folder in installed_by_pip:  # any other may be a template, or a test's input
                raise
    return _in_build_order(filter(None, projects))


def name_of_the_root(tree: FileTree) -> str:
    """Return the name that the repository's own build files state, or an empty string."""
    with suppress(WheelfitError):
        return canonicalize_name(_stated_name(tree.matching(_BUILD_FILES)))
    return ""


def _in_build_order(projects: Iterable[FolderProject]) -> list[FolderProject]:
    waiting = list(projects)
    ordered = []
    while waiting:
        ready = next((project for project in waiting if not _imports_any(project, waiting)), waiting[0])
        waiting.remove(ready)
        ordered.append(ready)
    return ordered


def _project(files: Sequence[Path], tree: FileTree, is_installed_by_pip: bool) -> FolderProject | None:
    """Return the project that one folder's build files describe, if they describe one."""
    texts = {file.name: read_user_file(file) for file in files}
    setup = texts.get("setup.py", "")
    if not _is_installable(setup, texts.get("pyproject.toml", ""), is_installed_by_pip):
        return None
    name = _stated_name(files)
    if not (setup or name):
        return None
    folder = files[0].parent
    suffixes = _source_suffixes(tree, folder)
    is_extension = bool(re.search(r"\b(CUDA|Cpp)Extension\b", setup) and suffixes)
    has_kernels = is_extension and ".cu" in suffixes
    return FolderProject(folder, files[-1], canonicalize_name(name), is_extension, has_kernels, setup)


def _is_installable(setup: str, pyproject: str, is_installed_by_pip: bool) -> bool:
    if re.search(r"^package(-mode)?\s*=\s*false", pyproject, re.MULTILINE):
        return False
    return is_installed_by_pip or bool(re.search(r"\bsetup\s*\(", setup)) or "[build-system]" in pyproject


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


def with_their_needs(wanted: Sequence[FolderProject], available: Sequence[FolderProject]) -> list[FolderProject]:
    """Return some projects and the extensions that their setup.py files import, in the order of ``available``."""
    found = list(wanted)
    for project in found:
        found += [other for other in available if other not in found and _builds_on(project, other)]
    return [project for project in available if project in found]


def _builds_on(project: FolderProject, other: FolderProject) -> bool:
    return other.is_extension and other.name != project.name and _imports_any(project, [other])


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
