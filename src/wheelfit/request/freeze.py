"""The lines of a ``pip freeze`` that belong to the machine on which it was made. Only ``setup`` acts on this guess."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from wheelfit.catalog.requirements import Softness
from wheelfit.findings import Cause, Finding, Fix
from wheelfit.network.urls import local_path
from wheelfit.request.lines import Line, Lines, is_listed
from wheelfit.text import listed

_BUILT_BY_CONDA = re.compile(
    r"/(conda-bld|feedstock_root|croot\w*|\w*ci\w*|tmp/build/[0-9a-f]+|abs_\w+|bld)/.*\bwork\b"
)
_BY_NAME = "the path of what conda had built, which is installed by its name"


def of_another_machine(lines: Sequence[Line], platform: str) -> list[Line]:
    """Return the lines which suggest that a file is a dump of another machine's packages."""
    return [line for line in lines if _is_of_another_machine(line, platform)]


def _is_of_another_machine(line: Line, platform: str) -> bool:
    if line.softness is not Softness.NONE:  # conda's own
        return False
    return _is_the_systems(line) or _is_condas_path(line) or _is_windows(line, platform)


def advice_for(file: Path, foreign: Sequence[Line], setup: tuple[str, ...]) -> Fix:
    """Return the advice to run ``setup`` on a dump, of which ``foreign`` are the telling lines."""
    names = listed((line.name for line in foreign), 3)
    text = f"{file} looks like a dump of another machine's packages ({names}). To take what this one can have"
    return Fix(text, setup, is_whole=True)


def advising(findings: Sequence[Finding], fix: Fix | None) -> list[Finding]:
    """Return the findings, with the advice for a dump on each error that a dump can cause and that has no command."""
    advised = []
    for finding in findings:
        if fix and _needs_advice(finding):
            finding = finding.with_fix(fix)
        advised.append(finding)
    return advised


def _needs_advice(finding: Finding) -> bool:
    causes = (Cause.NOT_FOUND, Cause.CONFLICT, Cause.NO_PREBUILT_WHEEL, Cause.BUILD_FAILED)
    has_command = finding.advice and finding.advice.command
    return finding.is_error and finding.cause in causes and not has_command


def without_the_machine(read: Lines, platform: str) -> Lines:
    """Leave out a system's and conda's own packages, and take those that conda built by their names."""
    found = replace(read, lines=[])
    is_a_dump = bool(of_another_machine(read.lines, platform))
    softness = Softness.VERSION if is_a_dump else Softness.SYSTEM
    for line in read.lines:
        if line.softness is not Softness.NONE or not line.name:  # conda's own, or an option
            found.lines.append(line)
        elif _is_the_systems(line) or (is_a_dump and is_listed(line.name, "freeze", "beside")):
            found.leave_out(line.name, line.place, "what belongs to the author's system or conda")
        elif _is_windows(line, platform):
            found.leave_out(line.name, line.place, "what is only for Windows")
        elif _is_condas_path(line):
            found.leave_out(line.name, line.place, _BY_NAME)
            found.lines.append(Line(line.name, line.place, Softness.NAME))
        else:
            found.lines.append(replace(line, softness=softness))
    return found


def _is_the_systems(line: Line) -> bool:
    """Return whether a line pins a package that a Linux distribution installs for itself."""
    version = line.text.partition("==")[2].partition(" ")[0]
    return "==" in line.text and (is_listed(line.name, "freeze", "system") or "ubuntu" in version)


def _is_windows(line: Line, platform: str) -> bool:
    return platform != "win32" and ";" not in line.text and is_listed(line.name, "conda", "windows")


def _is_condas_path(line: Line) -> bool:
    """Return whether a line names the folder in which conda built a package, and that folder is not here."""
    url = re.fullmatch(r"[\w.-]+ *@ *(file:\S{1,500})", line.text)
    return bool(url and _BUILT_BY_CONDA.search(url[1]) and not os.path.exists(local_path(url[1]) or ""))
