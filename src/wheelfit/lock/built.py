"""``lock --build``: compiling what has no wheel, and keeping the wheels beside the lock."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from wheelfit.build.sources import Sources
from wheelfit.catalog.requirements import TORCH
from wheelfit.findings import WheelfitError, errors
from wheelfit.lock.spec import LockSpec
from wheelfit.operation.loop import Operation
from wheelfit.options import Options
from wheelfit.planner.planner import Planner
from wheelfit.planner.problem import Problem
from wheelfit.session.open import Session
from wheelfit.session.targets import local_target
from wheelfit.target.model import Target
from wheelfit.target.saved import difference
from wheelfit.util.archives import LocalWheel
from wheelfit.util.files import sha256_of
from wheelfit.util.owned import Owned


def compile_missing(spec: LockSpec, problem: Problem, session: Session) -> dict[str, LocalWheel]:
    """Compile the extensions of which no wheel fits. Return their wheels by the URLs of their sources."""
    host = _host(spec)
    if host is None:
        return {}
    problem = replace(problem, target=host.counting([TORCH]))
    sources = Sources(problem.target, session, may_compile=True, keeps_torch=problem.torch_stays, reuses_builds=False)
    report = Operation(spec.settings, Planner(sources)).attempt(problem).last.report
    if report and not report.ok:
        raise WheelfitError(*errors(report.findings))
    return {url: compiled.wheel for url, compiled in sources.compiled.items()}


def _host(spec: LockSpec) -> Target | None:
    """Return the environment to compile in. None if this one is not like the lock's target."""
    if spec.target.environment:
        return spec.target
    here = local_target(Options(python=spec.settings.options.python))[0]
    if difference(here, spec.target):
        return None
    return replace(here, driver=spec.target.driver)


def keep_beside(lock: Path, wheel: Path, filename: str, sha256: str) -> Path:
    """Copy a wheel that was compiled here to the lock's folder, as the lock must outlive the cache."""
    copy = lock.absolute().parent / "wheels" / sha256[:12] / filename
    if not copy.is_file() or sha256_of(copy) != sha256:
        Owned(files=[copy]).write(copy, wheel.read_bytes())  # its folder is named after these very bytes
    return copy
