"""Compiling and carrying out plans until one passes its check."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Protocol

from wheelfit.build.environment import install_into
from wheelfit.build.sources import Sources
from wheelfit.catalog.requirements import TORCH
from wheelfit.check.verdict import Verdict
from wheelfit.findings import Finding, bad_input
from wheelfit.index.files import DistFile
from wheelfit.report import Alternative, Report
from wheelfit.resolve.plan import Failure, Plan
from wheelfit.target.detect import read_torch
from wheelfit.target.model import BuildHost, LiveTarget
from wheelfit.transaction.run import Transaction, preview

if TYPE_CHECKING:
    from wheelfit.build.extension import Compiler


class Planning(Protocol):
    """What is used here of ``planner.Planner``."""

    def plan(self) -> Plan | Failure: ...

    def after(self, plan: Plan, verdict: Verdict) -> Planning | None: ...

    def alternatives(self, failure: Failure) -> list[Alternative]: ...


def rehearse(planner: Planning, sources: Sources, jobs: int | None = None) -> Report:
    """Plan, and check the compilers if the plan has builds."""
    plan = planner.plan()
    if isinstance(plan, Failure):
        return Report(findings=list(plan.findings), alternatives=planner.alternatives(plan))
    report = preview(plan, sources.wheels, sources.session.observer)
    if plan.builds:
        report.include(_compiler(plan, (), sources, jobs).rehearse(plan.builds))
    return report


def install(planner: Planning, sources: Sources, transaction: Transaction, jobs: int | None = None) -> Report:
    """Plan, compile and install. If the check fails, go on with the planner's next idea."""
    report, faults, builds = Report(), list[Finding](), Report()
    while isinstance(plan := planner.plan(), Plan):
        if plan.builds:
            transaction.access.required()  # now, and not an hour from now
            compiled, wheels = _compiler(plan, plan.torch_files, sources, jobs).compile(plan.builds)
            if not compiled.ok:
                return compiled
            builds.include(Report(findings=compiled.findings, extra=compiled.extra))
            sources.compiled |= wheels
            continue
        report, verdict = transaction.carry_out(plan)
        if report.ok:
            report.include(builds)
            return report
        faults += map(_without_circular_advice, report.findings)
        if (another := planner.after(plan, verdict)) is None:
            plan = Failure(())
            break
        planner = another
    # With the candidates used up, why they failed is the answer.
    failure = replace(plan, findings=(*faults, *(f for f in plan.findings if not faults or f.cause.is_environmental)))
    return replace(
        report, findings=list(failure.findings), alternatives=planner.alternatives(failure), extra=builds.extra
    )


def _compiler(plan: Plan, torch_files: Sequence[DistFile], sources: Sources, jobs: int | None) -> Compiler:
    """Set up the compiler. A torch that is still to come is unpacked aside, so that the environment changes once."""
    from wheelfit.build.extension import Compiler

    target, torch, session = plan.target, plan.target.torch, sources.session
    if not isinstance(target, LiveTarget):
        raise bad_input("--build compiles against an environment that is here, not one that is described.")
    if torch_files:
        session.observer.step(f"Unpacking {torch} to compile against")
        install_into(folder := session.scratch(), torch_files, target, sources.wheels)
        aside = replace(target.environment, sys_path=(folder, *target.environment.sys_path))
        target, torch = replace(target, environment=aside), read_torch(folder / TORCH)
    return Compiler(BuildHost.of(target, torch), session, plan.policy.ignored, jobs)


def _without_circular_advice(finding: Finding) -> Finding:
    """Replace a check's advice to install, as that is what has just failed."""
    if finding.advice and finding.advice.command[:1] == ("install",):
        return finding.with_fix(
            f"Ask for another version, or keep this one regardless with --ignore {finding.cause.value}."
        )
    return finding
