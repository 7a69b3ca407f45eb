"""Which of a repository's files state its requirements."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from wheelfit.findings import bad_input
from wheelfit.request.conda import is_an_export
from wheelfit.request.manifest import SETUP_FILES, is_poetrys
from wheelfit.request.pip_syntax import logical_lines
from wheelfit.request.pixi import has_pixi
from wheelfit.survey.accelerators import is_for_other_hardware
from wheelfit.survey.metadata import certain_project, stated_project
from wheelfit.survey.tree import FileTree
from wheelfit.text import command, listed
from wheelfit.util.files import parse_user_toml, read_user_file

_ENVIRONMENTS = r"(envs?/)?[\w.-]*(env|conda)[\w.-]*\.ya?ml"
_USUAL_ENVIRONMENT = r"(environment|env|conda|conda[_-]env)\.ya?ml"
_REQUIREMENTS = r"[\w.-]*requirements?[\w.-]*\.txt|requirements/[\w.-]+\.txt"
_USUAL_REQUIREMENTS = (
    r"requirements?\.txt|requirements/(base|common|core|main|mminstall|prod|requirements|runtime)\.txt"
)
_NOT_TO_RUN = re.compile(
    r"(?i)(?<![a-z])(dev\w*|docs?|readthedocs|tests?|lint|optional|extras?|demo|build|ci)(?![a-z])"
)


def requirement_files(tree: FileTree, named: Sequence[Path], accelerator: str) -> tuple[list[Path], list[Path]]:
    """Return the files to read, and the others. ``named`` are those that the main instructions name.

    The order is that of precedence: the named ones, conda's, pip's, and the project's own metadata.
    """
    all_conda = _environment_files(tree)
    all_pip = tree.matching(_REQUIREMENTS)
    named = _for_running(named)
    conda = _choose(all_conda, tree.matching(_USUAL_ENVIRONMENT), named)
    pip = _choose(all_pip, tree.matching(_USUAL_REQUIREMENTS), named)
    metadata = _metadata_files(tree)
    for_here = [path for path in (*conda, *pip) if not is_for_other_hardware(path.stem, accelerator)]
    if for_here or metadata:
        conda = [path for path in conda if path in for_here]
        pip = [path for path in pip if path in for_here]
    if pip and _is_unnamed_export(conda, named):
        conda = []  # it lists all of somebody's machine, and the authors' own list is there too
    conda, pip = _without_alternatives(tree, conda, pip, metadata, named)
    elsewhere = [path for path in named if path not in (*all_conda, *all_pip, *metadata)]
    chosen = sorted([*conda, *pip, *elsewhere, *metadata], key=lambda path: path not in named)
    parts = [part for path in chosen for part in _parts_for_running(path)]
    return list(dict.fromkeys(parts)), [path for path in (*all_conda, *all_pip) if path not in (*chosen, *parts)]


def all_requirement_files(tree: FileTree) -> list[Path]:
    """Return every file that may name a package, whether it is read or not."""
    return tree.matching(rf"{_REQUIREMENTS}|{_ENVIRONMENTS}|pyproject\.toml|pixi\.toml|setup\.(py|cfg)")


def _parts_for_running(file: Path) -> list[Path]:
    """Return a file; or, if it only gathers others and some are for tests and the like, the rest of those."""
    lines = [line for _, line in logical_lines(read_user_file(file))] if file.suffix == ".txt" else []
    included = [re.fullmatch(r"\s*-r\s*([\w./-]+)\s*", line) for line in lines if line.strip()]
    parts = [file.parent / found[1] for found in included if found]
    for_running = _for_running(parts)
    if len(parts) == len(included) and 0 < len(for_running) < len(parts) and all(map(Path.is_file, parts)):
        return for_running
    return [file]


def _environment_files(tree: FileTree) -> list[Path]:
    files = [path for path in tree.matching(_ENVIRONMENTS) if "dependencies" in read_user_file(path)]
    return files + [path for path in tree.matching(_USUAL_ENVIRONMENT) if path not in files]


def _metadata_files(tree: FileTree) -> list[Path]:
    """Return ``pixi.toml``, if there is one, and the first of the project's own files that lists dependencies."""
    listing = [path for path in tree.matching(r"pyproject\.toml|setup\.cfg|setup\.py") if _lists_dependencies(path)]
    return tree.matching(r"pixi\.toml") + listing[:1]


def _for_running(files: Sequence[Path]) -> list[Path]:
    """Return the files that are not named for tests, docs, development and the like."""
    return [path for path in files if not _NOT_TO_RUN.search(path.stem)]


def _is_unnamed_export(conda: list[Path], named: Sequence[Path]) -> bool:
    """Return whether the first of conda's files is from ``conda env export``, and no command names it."""
    return bool(conda) and conda[0] not in named and is_an_export(read_user_file(conda[0]))


def _without_alternatives(
    tree: FileTree, conda: list[Path], pip: list[Path], metadata: list[Path], named: Sequence[Path]
) -> tuple[list[Path], list[Path]]:
    """Return conda's and pip's files, without a kind whose files are alternatives to each other."""
    if len(conda) > 1:
        if not _are_all_parts(conda, named):
            _require_other_files(tree.root, conda, pip + metadata, named)
            return [], pip
    elif len(pip) > 1 and pip != tree.matching(_USUAL_REQUIREMENTS) and not _are_all_parts(pip, named):
        _require_other_files(tree.root, pip, conda + metadata, named)
        return conda, []
    return conda, pip


def _require_other_files(root: Path, alternatives: list[Path], others: list[Path], named: Sequence[Path]) -> None:
    """Ask the user to choose among alternatives, if there is no other file or if the commands name them all."""
    if not others or set(alternatives) <= set(named):
        fix = f"Name one, as with: {command('wheelfit', 'setup', root, '-r', alternatives[0])}"
        raise bad_input(f"{listed(alternatives)} are alternatives, and nothing says which is meant.", fix)


def _choose(files: list[Path], usual: list[Path], named: Sequence[Path]) -> list[Path]:
    """Choose among files of one kind: those that a command names, else those with usual names, else any for running."""
    if asked := [path for path in files if path in named]:
        return [path for path in usual if path in asked] or asked
    return usual or _for_running(files)


def _are_all_parts(files: list[Path], named: Sequence[Path]) -> bool:
    """Return whether the commands name all these files, and they add to each other."""
    return all(path in named and path.suffix == ".txt" and not _is_for_one_machine(path) for path in files)


def _is_for_one_machine(path: Path) -> bool:
    return bool(re.search(r"(?i)cpu|gpu|cu(da)?\d*\b|rocm|mac|win|linux|py\d|pt\d|torch\d", path.stem))


def _lists_dependencies(file: Path) -> bool:
    """Return whether a file's dependencies can be read from it. Otherwise they are learnt when its folder is built."""
    if file.name in SETUP_FILES:
        return bool((certain_project(file) or {}).get("dependencies"))
    values = parse_user_toml(read_user_file(file), file)
    return is_poetrys(file, values) or has_pixi(file, values) or bool(stated_project(file).get("dependencies"))
