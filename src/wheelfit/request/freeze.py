"""The lines of a ``pip freeze`` that belong to the machine on which it was made."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

from wheelfit.catalog.requirements import Leeway
from wheelfit.network.urls import local_path
from wheelfit.request.lines import Line, Lines, is_listed

_BUILT_BY_CONDA = re.compile(
    r"/(conda-bld|feedstock_root|croot\w*|\w*ci\w*|tmp/build/[0-9a-f]+|abs_\w+|bld)/.*\bwork\b"
)
_BY_NAME = "the path of what conda had built, which is installed by its name"


def without_the_machine(lines: Sequence[Line]) -> Lines:
    """Leave out a system's and conda's own packages, and take those that conda built by their names."""
    found = Lines()
    names = [re.split(r"[^\w.-]", line.text)[0] for line in lines]
    is_a_dump = any(map(_is_condas_path, lines)) or any(map(_is_the_systems, lines, names))
    for line, name in zip(lines, names, strict=True):
        if _is_the_systems(line, name) or (is_a_dump and is_listed(name, "freeze", "beside")):
            found.leave_out(name, line.place, "what belongs to the author's system or conda")
        elif _is_condas_path(line):
            found.leave_out(name, line.place, _BY_NAME)
            found.lines.append(Line(name, line.place, Leeway.NAME))
        elif is_a_dump and name and is_listed(name, "conda", "windows") and ";" not in line.text:
            found.lines.append(Line(f"{line.text}; sys_platform == 'win32'", line.place))
        else:
            found.lines.append(Line(line.text, line.place, Leeway.VERSION) if is_a_dump else line)
    return found


def _is_the_systems(line: Line, name: str) -> bool:
    version = line.text.partition("==")[2].partition(" ")[0]
    return "==" in line.text and (is_listed(name, "freeze", "system") or "ubuntu" in version)


def _is_condas_path(line: Line) -> bool:
    url = re.fullmatch(r"[\w.-]+ *@ *(file:\S{1,500})", line.text)
    return bool(url and _BUILT_BY_CONDA.search(url[1]) and not os.path.exists(local_path(url[1]) or ""))
