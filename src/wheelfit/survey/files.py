"""Which of a repository's files state its requirements."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from wheelfit.findings import Cause, Finding, bad_input, note
from wheelfit.request.conda import is_an_export
from wheelfit.request.manifest import SETUP_FILES, is_poetrys
from wheelfit.request.pixi import has_pixi
from wheelfit.survey.metadata import certain_project, stated_project
from wheelfit.survey.tree import Tree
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


def requirement_files(tree: Tree, named: Sequence[Path]) -> tuple[list[Path], list[Finding]]:
    """List them in order of precedence: the ``named`` ones, conda's, pip's, and the project's own metadata."""
    environments = [path for path in tree.matching(_ENVIRONMENTS) if "dependencies" in read_user_file(path)]
    environments += [path for path in tree.matching(_USUAL_ENVIRONMENT) if path not in environments]
    pips = tree.matching(_REQUIREMENTS)
    named = [path for path in named if not _NOT_TO_RUN.search(path.stem)]
    conda = _among(environments, tree.matching(_USUAL_ENVIRONMENT), named)
    pip = _among(pips, tree.matching(_USUAL_REQUIREMENTS), named)
    metadata = [path for path in tree.matching(r"pyproject\.toml|setup\.cfg|setup\.py") if _lists_any(path)][:1]
    metadata = [*tree.matching(r"pixi\.toml"), *metadata]
    if pip and conda and conda[0] not in named and is_an_export(read_user_file(conda[0])):
        conda = []  # all of somebody's machine, where the authors' own list is there too
    unsure = conda if conda[1:] else pip if pip[1:] and pip != tree.matching(_USUAL_REQUIREMENTS) else []
    if unsure and not set(unsure) <= {path for path in named if path.suffix == ".txt" and _is_a_part(path)}:
        others = [*(conda if unsure is pip else pip), *metadata]
        if not others or set(unsure) <= set(named):
            fix = f"Name one, as with: {command('wheelfit', 'setup', tree.root, '-r', unsure[0])}"
            raise bad_input(f"{listed(unsure)} are alternatives, and nothing says which is meant.", fix)
        conda, pip = ([], pip) if unsure is conda else (conda, [])
    chosen = sorted([*conda, *pip, *metadata], key=lambda path: path not in named)
    dropped = [str(path) for path in (*environments, *pips) if path not in chosen]
    message = f"Left out these files, any of which -r takes: {listed(dropped, len(dropped))}."
    return chosen, [note(Cause.LEFT_OUT, message)] if dropped else []


def _among(files: list[Path], usual: list[Path], named: Sequence[Path]) -> list[Path]:
    """Choose among the files of one kind: those that a command names, or else the usual, or else any to run it with."""
    asked = [path for path in files if path in named]
    plain = [path for path in usual if path in asked]
    return plain or asked or usual or [path for path in files if not _NOT_TO_RUN.search(path.stem)]


def _is_a_part(path: Path) -> bool:
    """Tell whether a file adds to others, and is not one of several for different machines."""
    return not re.search(r"(?i)cpu|gpu|cu(da)?\d*\b|rocm|mac|win|linux|py\d|pt\d|torch\d", path.stem)


def _lists_any(file: Path) -> bool:
    """Return whether a file is read for its dependencies. The others' come with the folder, when that is built."""
    if file.name in SETUP_FILES:
        return bool((certain_project(file) or {}).get("dependencies"))
    values = parse_user_toml(read_user_file(file), file)
    return is_poetrys(file, values) or has_pixi(file, values) or bool(stated_project(file).get("dependencies"))
