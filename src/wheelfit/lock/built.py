"""``lock --build``: compiling what has no wheel, and keeping the wheels beside the lock."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from wheelfit.build.sources import Sources
from wheelfit.catalog.requirements import TORCH
from wheelfit.findings import WheelfitError, errors
from wheelfit.lock.draft import Draft
from wheelfit.options import Options
from wheelfit.planner.invocation import Invocation
from wheelfit.planner.planner import Planner
from wheelfit.planner.problem import Problem
from wheelfit.resolve.plan import Plan
from wheelfit.session.open import Session
from wheelfit.session.targets import local_target
from wheelfit.target.model import LiveTarget
from wheelfit.target.saved import difference
from wheelfit.transaction.retry import compile_builds
from wheelfit.util.archives import LocalWheel
from wheelfit.util.files import sha256_of
from wheelfit.util.owned import Owned


def can_compile_for(draft: Draft) -> bool:
    return draft.target.environment is not None or not difference(_here(draft), draft.target)


def _here(draft: Draft) -> LiveTarget:
    return local_target(Options(python=draft.options.python))[0]


def compile_missing(
    draft: Draft, problem: Problem, session: Session, invocation: Invocation, jobs: int | None
) -> dict[str, LocalWheel]:
    """Compile the extensions of which no wheel fits. Return their wheels by the URLs of their sources."""
    host = draft.target if draft.target.environment else replace(_here(draft), driver=draft.target.driver)
    sources = Sources(host.counting([TORCH]), session, may_compile=True, reuses_builds=False)
    planner = Planner(replace(problem, target=sources.target), sources, invocation)
    while isinstance(plan := planner.plan(), Plan) and plan.builds:
        if faults := errors(compile_builds(plan, sources, jobs).findings):
            raise WheelfitError(*faults)
    return {url: compiled.wheel for url, compiled in sources.compiled.items()}


def keep_beside(lock: Path, wheel: Path, filename: str, sha256: str) -> Path:
    """Copy a wheel that was compiled here to the lock's folder, as the lock must outlive the cache."""
    copy = lock.absolute().parent / "wheels" / sha256[:12] / filename
    if not copy.is_file() or sha256_of(copy) != sha256:
        Owned(files=[copy]).write(copy, wheel.read_bytes())  # its folder is named after these very bytes
    return copy
