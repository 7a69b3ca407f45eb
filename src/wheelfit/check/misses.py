"""The names that a package uses from its dependencies, and that their installed versions lack."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from wheelfit.check.installation import TargetInstallation
from wheelfit.findings import Cause, Finding, warning
from wheelfit.inside.judge import Judgement
from wheelfit.target.miss import Miss
from wheelfit.text import listed

_ADVICE = "That line fails if it runs. To find versions that work, give a script that runs it to --test."


def misses_in(judgement: Judgement, installation: TargetInstallation) -> Iterator[Miss]:
    package = judgement.step.package
    for dependency, (name, path, line, is_loaded) in judgement.misses:
        use = f"{installation.name_and_version(package)} uses {name} ({installation.shortened(path)}:{line})"
        yield Miss(package, dependency, name, use, is_loaded)


def miss_findings(misses: Sequence[Miss], installation: TargetInstallation) -> Iterator[Finding]:
    """Yield one warning for each package and dependency."""
    groups: dict[tuple[str, str], list[Miss]] = {}
    for miss in misses:
        groups.setdefault((miss.package, miss.dependency), []).append(miss)
    for (package, dependency), (first, *others) in groups.items():
        message = f"{first.use}, which {installation.name_and_version(dependency)} lacks."
        if others:
            message += f" It also lacks {listed(miss.name for miss in others)}."
        yield warning(Cause.PYTHON_DEPENDENCY, message, package, _ADVICE)
