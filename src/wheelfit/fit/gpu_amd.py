"""Whether a package's own way to an AMD GPU is open, where that does not lead through torch."""

from __future__ import annotations

import re

from wheelfit.binary.contents import Contents
from wheelfit.binary.model import Library
from wheelfit.binary.torch_symbols import is_bound_to_torch
from wheelfit.findings import Cause, Finding, errors
from wheelfit.fit.gpu import judge_archs
from wheelfit.target.model import Target, numbers

_ROCM_IN_PATH = re.compile(r"rocm_?(\d{2,4})(?!\d)")


def hip_libraries(contents: Contents, target: Target) -> dict[str, Library]:
    """Return the libraries with a real share of a package's code for AMD's GPUs. Empty if it is a torch extension.

    Where there is one for each ROCm, and one is named for that of the target's torch, it is only that.
    """
    found = {path: library for path, library in contents.libraries.items() if library.bundles}
    if not found or any(map(is_bound_to_torch, found.values())):
        return {}
    if own := {path: library for path, library in found.items() if _is_for_torchs_rocm(path, target)}:
        return own
    most = max(library.hip_fatbin[1] for library in found.values())
    return {path: library for path, library in found.items() if library.hip_fatbin[1] >= most / 4}


def _is_for_torchs_rocm(path: str, target: Target) -> bool:
    named = _ROCM_IN_PATH.search(path.partition("/")[2])
    if not (named and target.torch and target.torch.rocm):
        return False
    return named[1] == "".join(map(str, numbers(target.torch.rocm)[:2]))


def judge_hip_libraries(libraries: dict[str, Library], label: str, name: str, target: Target) -> list[Finding]:
    """Return the faults of the library that serves the target's GPUs best."""
    verdicts = [
        list(judge_archs(library, f"{label} ({path})", name, Cause.ARCH_NOT_BUILT, target))
        for path, library in libraries.items()
    ]
    best = min(verdicts, key=lambda findings: (len(errors(findings)), len(findings)))
    return [finding.with_fix("Take another version.") if finding.is_error else finding for finding in best]
