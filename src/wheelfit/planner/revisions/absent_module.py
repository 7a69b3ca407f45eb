"""Telling from a plan's wheels that it would miss a module again, which saves an install and a proof."""

from __future__ import annotations

import zipfile
from functools import partial

from wheelfit.check.verdict import Clue
from wheelfit.index.wheels import Wheels
from wheelfit.resolve.plan import Plan


def still_lacks_the_module(plan: Plan, clue: Clue, wheels: Wheels) -> bool:
    """Return whether the plan's release of the failed package always imports the absent module, and no wheel has it."""
    module = clue.absent
    importer = next((file for file in plan.files if file.name == clue.package), None)
    if not (module and importer and all(file.is_wheel and not file.tree for file in plan.files)):
        return False
    if module not in wheels.always_imported(importer):
        return False
    return not any(wheels.peek(file, partial(_may_hold, module)) for file in plan.files)


def _may_hold(module: str, wheel: zipfile.ZipFile) -> bool:
    """Return whether a wheel has a file or folder of that name at any depth, as a .pth file may lead there."""
    return any(part.partition(".")[0] == module for path in wheel.namelist() for part in path.split("/"))
