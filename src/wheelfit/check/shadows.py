"""A checkout that an import finds before the installed package."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from wheelfit.catalog.model import is_library
from wheelfit.check.subjects import Subject
from wheelfit.findings import Cause, Finding
from wheelfit.target.model import Environment


def hidden_by_checkouts(subjects: Sequence[Subject], environment: Environment) -> Iterator[Finding]:
    """Report checkouts that the user's own program would import in place of the installed packages."""
    try:
        path = [Path.cwd(), *environment.sys_path]
    except OSError:
        path = list(environment.sys_path)
    for dist in (subject.dist for subject in subjects):
        compiled = {name.split("/")[0] for name in dist.files if is_library(name) and "/" in name}
        for top in sorted(compiled.intersection(dist.top_level)):
            first = next(
                (f for f in path if os.path.isfile(f / top / "__init__.py") or f == dist.code_root), dist.code_root
            )
            if first.resolve() != dist.code_root.resolve():
                built = any(is_library(file.name) for file in (first / top).rglob("*"))
                what = "and that copy was not checked" if built else "and it has no compiled ops"
                fix = "Start Python in another folder." if first == path[0] else f"Take {first} off the import path."
                finding = Finding(Cause.OPS_MISSING, f"{first / top} hides the installed {dist}, {what}.", None, fix)
                yield finding.softened() if built else finding
