"""The build step of the loop: compiling a plan's extensions, or checking that they could be compiled."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from wheelfit.build.environment import install_into
from wheelfit.build.sources import Sources
from wheelfit.catalog.requirements import TORCH
from wheelfit.findings import bad_input
from wheelfit.index.files import DistFile
from wheelfit.report import Report
from wheelfit.resolve.plan import Plan
from wheelfit.target.detect import read_torch
from wheelfit.target.model import BuildHost, LiveTarget

if TYPE_CHECKING:
    from wheelfit.build.extension import Compiler


def compile_builds(plan: Plan, sources: Sources, jobs: int | None) -> Report:
    """Compile a plan's builds. The next plan from these ``sources`` has their wheels."""
    report, wheels = _compiler(plan, plan.torch_files, sources, jobs).compile(plan.builds)
    sources.compiled |= wheels
    return report


def check_compilers(plan: Plan, sources: Sources, jobs: int | None) -> Report:
    """Report how a plan's builds would be compiled, or what is lacking for that."""
    return _compiler(plan, (), sources, jobs).dry_run(plan.builds)


def _compiler(plan: Plan, torch_files: Sequence[DistFile], sources: Sources, jobs: int | None) -> Compiler:
    """Set up the compiler. A torch that is still to come is unpacked aside, so that the environment changes once."""
    from wheelfit.build.extension import Compiler  # slow to load

    target = plan.target
    torch = target.torch
    session = sources.session
    if not isinstance(target, LiveTarget):
        raise bad_input("--build compiles against an environment that is here, not one that is described.")
    if torch_files:
        session.observer.step(f"Unpacking {torch} to compile against")
        folder = session.scratch()
        install_into(folder, torch_files, target, sources.wheels)
        aside = replace(target.environment, sys_path=(folder, *target.environment.sys_path))
        target = replace(target, environment=aside)
        torch = read_torch(folder / TORCH)
    return Compiler(BuildHost.of(target, torch), session, plan.policy.ignored, jobs, not plan.policy.reinstall)
