"""The folders of a repository that can be installed: itself, its extensions, and the forks that it holds."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name

from wheelfit.survey.metadata import stated_project
from wheelfit.survey.tree import Tree
from wheelfit.util.files import read_user_file


@dataclass(frozen=True)
class Project:
    folder: Path
    file: Path
    name: str
    """Empty where only running its setup.py would tell."""
    is_extension: bool
    """Whether it compiles against torch."""
    has_kernels: bool
    """Whether that takes nvcc."""
    setup: str

    @property
    def modules(self) -> set[str]:
        """The top-level modules that it may install."""
        compiled = re.findall(r"""[eE]xtension\(\s*(?:name\s*=\s*)?["'](\w+)""", self.setup)
        packages = (path.parent.name for path in self.folder.glob("*/__init__.py"))
        return {self.name.replace("-", "_"), *compiled, *packages} - {""}


def projects_in(tree: Tree) -> list[Project]:
    """List them so that each comes after those that its setup.py imports."""
    files: dict[Path, list[Path]] = {}
    for file in tree.matching(r"(.*/)?(setup\.py|setup\.cfg|pyproject\.toml)"):
        files.setdefault(file.parent, []).append(file)
    waiting = [project for own in files.values() if (project := _project(own, tree))]
    ordered = []
    while waiting:
        ready = next((one for one in waiting if not any(_imports(one, other) for other in waiting)), waiting[0])
        ordered.append(waiting.pop(waiting.index(ready)))
    return ordered


def _project(files: Sequence[Path], tree: Tree) -> Project | None:
    texts = {file.name: read_user_file(file) for file in files}
    folder, setup = files[0].parent, texts.get("setup.py", "")
    if not (re.search(r"\bsetup\s*\(", setup) or "[build-system]" in texts.get("pyproject.toml", "")):
        return None
    if re.search(r"^package(-mode)?\s*=\s*false", texts.get("pyproject.toml", ""), re.MULTILINE):
        return None
    name = next((str(table["name"]) for table in map(stated_project, files) if table.get("name")), "")
    suffixes = {path.suffix for path in tree.matching(r".*\.(cpp|cc|cu)") if path.is_relative_to(folder)}
    compiles = bool(re.search(r"\b(CUDA|Cpp)Extension\b", setup) and suffixes)
    has_kernels = compiles and ".cu" in suffixes
    return Project(folder, files[-1], canonicalize_name(name), compiles, has_kernels, setup) if setup or name else None


def _imports(one: Project, other: Project) -> bool:
    named = set(re.findall(r"^\s*(?:import|from) +(\w+)", one.setup, re.MULTILINE))
    return one is not other and not named.isdisjoint(other.modules)


def empty_submodules(root: Path) -> Iterator[Path]:
    """Yield the folders of the submodules that were not checked out, also inside those that were."""
    if (root / ".gitmodules").is_file():
        for name in re.findall(r"^\s*path\s*=\s*(.+?)\s*$", read_user_file(root / ".gitmodules"), re.MULTILINE):
            folder = root / name
            if folder.is_dir() and root.resolve() in folder.resolve().parents:
                yield from empty_submodules(folder) if any(folder.iterdir()) else [folder]
