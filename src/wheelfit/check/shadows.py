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
    """Map the subjects' top-level packages that a folder on the import path hides to their installed copies."""
    places = {top: dist.locate(top) for dist, top, _ in _hidden(subjects, environment.sys_path)}
    return {top: str(place.parent) for top, place in places.items() if place.name == top}


def hidden_by_checkouts(subjects: Sequence[Subject], environment: Environment) -> Iterator[Finding]:
    """Report checkouts that the user's own program would import in place of the installed packages."""
    try:
        here = [Path.cwd()]
    except OSError:
        here = []
    for dist, top, folder in _hidden(subjects, [*here, *environment.sys_path]):
        has_ops = any(is_library(name) and name.startswith(f"{top}/") for name in dist.files)
        unbuilt = has_ops and not any(is_library(file.name) for file in (folder / top).rglob("*"))
        what = "and it has no compiled ops" if unbuilt else "and that copy was not checked"
        fix = "Start Python in another folder." if folder in here else f"Take {folder} off the import path."
        finding = Finding(
            Cause.OPS_MISSING if has_ops else Cause.NOT_CHECKED,
            f"{folder / top} hides the installed {dist}, {what}.",
            None,
            fix,
        )
        yield finding if unbuilt else finding.softened()


def _hidden(subjects: Sequence[Subject], path: Sequence[Path]) -> Iterator[tuple[Distribution, str, Path]]:
    # The standard library rightly hides backports.
    others = [folder.resolve() for folder in path if not (folder / "os.py").exists()]
    for subject in subjects:
        dist = subject.dist
        for top in sorted({module.partition(".")[0] for module in subject.imports}.intersection(dist.top_level)):
            home = dist.locate(top).parent.resolve()
            before = others[: others.index(home)] if home in others else others
            copies = (f for f in before if os.path.isfile(f / top / "__init__.py") or os.path.isfile(f / f"{top}.py"))
            if folder := next(copies, None):
                yield dist, top, folder
