"""The names that a package uses from its dependencies, and that their installed versions lack."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from wheelfit.catalog.requirements import TORCH
from wheelfit.check.installation import TargetInstallation
from wheelfit.findings import Cause, Finding, warning
from wheelfit.inside.judge import Judgement
from wheelfit.target.miss import Miss
from wheelfit.text import listed

_ADVICE = "That line fails if it runs. To find versions that work, give a script that runs it to --test."
_ADVICE_ON_TORCH = "That line fails if it runs. If you need it, use a torch of the package's time."


def misses_in(judgement: Judgement, installation: TargetInstallation) -> Iterator[Miss]:
    package = judgement.step.package
    target = installation.target
    for dependency, (name, path, line, is_loaded) in judgement.misses:
        use = f"{installation.name_and_version(package)} uses {name} ({installation.shortened(path)}:{line})"
        version = target.packages[dependency].version
        yield Miss(package, dependency, version, name, use, is_loaded, target.environment.python)


def outside_torch(misses: Iterable[Miss]) -> list[Miss]:
    """Return the misses that count without a date. What torch lacks is mostly of a later release."""
    return [miss for miss in misses if miss.dependency != TORCH]


def miss_findings(misses: Iterable[Miss]) -> Iterator[Finding]:
    """Yield one warning for each package and dependency."""
    groups: dict[tuple[str, str], list[Miss]] = {}
    for miss in misses:
        groups.setdefault((miss.package, miss.dependency), []).append(miss)
    for (package, dependency), (first, *others) in groups.items():
        message = f"{first}."
        if first.last:
            message += f" {dependency} {first.last} is the last that had it."
        if others:
            message += f" {dependency} {first.version} also lacks {listed(miss.name for miss in others)}."
        yield warning(Cause.PYTHON_DEPENDENCY, message, package, _ADVICE_ON_TORCH if dependency == TORCH else _ADVICE)
