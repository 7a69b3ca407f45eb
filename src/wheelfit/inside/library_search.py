"""The ways in which a program can make a package find NVIDIA's libraries, where those come from PyPI.

The loader does not look in site-packages. So onnxruntime, for one, uses the GPU only if something has loaded them.
"""

import glob
import os
import re
from typing import TYPE_CHECKING, Callable, Iterator, Tuple

if TYPE_CHECKING or __package__:
    from wheelfit.inside.installation import Installation
    from wheelfit.inside.outcomes import LIBRARY_PATH, Outcome
    from wheelfit.inside.proof_steps import CPU, ProofStep
else:
    from installation import Installation
    from outcomes import LIBRARY_PATH, Outcome
    from proof_steps import CPU, ProofStep

_NAMES_A_LIBRARY = re.compile(r"(?i)\.(so|dll)\b|\bcudnn\b")


def with_libraries_found(
    step: ProofStep, outcome: Outcome, installation: Installation, run: Callable[[ProofStep], Outcome]
) -> Outcome:
    """Return a step's outcome with the first help that makes it pass; or with the last, if none does."""
    if not (step.alone and step.device != CPU and outcome.error):
        return outcome
    if not _NAMES_A_LIBRARY.search(outcome.all_errors + outcome.output):
        return outcome
    for words, helped in _ways_to_help(step, installation):
        outcome = run(helped)
        if not outcome.error:
            return outcome._replace(only_with=words)
    return outcome


def _ways_to_help(step: ProofStep, installation: Installation) -> Iterator[Tuple[str, ProofStep]]:
    for line in ("import torch" if installation.torch_has_cuda else None, step.preload):
        if line:
            yield f"after `{line}`", step._replace(code=f"{line}\n{step.code}")
    nvidia = glob.escape(installation.locate(step.package, "nvidia"))
    folders = sorted(glob.glob(os.path.join(nvidia, "*", "bin" if os.name == "nt" else "lib")))
    if folders:
        yield f"with {os.pathsep.join(folders)} in {LIBRARY_PATH}", step._replace(library_path=folders)
