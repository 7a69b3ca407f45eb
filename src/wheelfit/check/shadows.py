"""A checkout that an import finds before the installed package."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from wheelfit.catalog.model import is_library
from wheelfit.check.subjects import Subject
from wheelfit.findings import Cause, Finding
from wheelfit.target.installed import Distribution
from wheelfit.target.model import Environment


def homes_of(subjects: Sequence[Subject], environment: Environment) -> dict[str, str]:
    """Return the installed folder of each top-level package that a folder on the import path hides."""
    homes = {}
    for dist, top, _ in _hidden(subjects, environment.sys_path):
        location = dist.locate(top)
        if location.name == top:
            homes[top] = str(location.parent)
    return homes


def hidden_by_checkouts(subjects: Sequence[Subject], environment: Environment) -> Iterator[Finding]:
    """Yield a finding for each checkout that the user's own program would import in place of an installed package."""
    try:
        current = [Path.cwd()]
    except OSError:
        current = []
    for dist, top, folder in _hidden(subjects, [*current, *environment.sys_path]):
        fix = f"Take {folder} off the import path."
        if folder in current:
            fix = "Start Python in another folder."
        yield _checkout_finding(dist, folder / top, fix)


def _checkout_finding(dist: Distribution, checkout: Path, fix: str) -> Finding:
    """Return an error if the checkout lacks the compiled ops that the installed package has, and else a warning."""
    hides = f"{checkout} hides the installed {dist}"
    has_ops = any(is_library(name) and name.startswith(f"{checkout.name}/") for name in dist.files)
    if has_ops and not any(is_library(file.name) for file in checkout.rglob("*")):
        return Finding(Cause.OPS_MISSING, f"{hides}, and it has no compiled ops.", None, fix)
    cause = Cause.OPS_MISSING if has_ops else Cause.NOT_CHECKED
    return Finding(cause, f"{hides}, and that copy was not checked.", None, fix).softened()


def _hidden(subjects: Sequence[Subject], path: Sequence[Path]) -> Iterator[tuple[Distribution, str, Path]]:
    """Yield each hidden package, its top-level name, and the folder on ``path`` that holds the other copy."""
    # The standard library rightly hides backports.
    folders = [folder.resolve() for folder in path if not (folder / "os.py").exists()]
    for subject in subjects:
        imported = {module.partition(".")[0] for module in subject.checklist.imports}
        for top in sorted(imported.intersection(subject.dist.top_level)):
            home = subject.dist.locate(top).parent.resolve()
            if folder := _earlier_copy(top, home, folders):
                yield subject.dist, top, folder


def _earlier_copy(top: str, home: Path, folders: Sequence[Path]) -> Path | None:
    """Return the first of the folders before ``home`` that holds a module or package of this name."""
    for folder in folders:
        if folder == home:
            break
        if os.path.isfile(folder / top / "__init__.py") or os.path.isfile(folder / f"{top}.py"):
            return folder
    return None
