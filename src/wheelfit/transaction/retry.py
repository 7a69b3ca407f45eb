"""Compiling and carrying out plans until one passes its check."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Protocol

from wheelfit.build.environment import install_into
from wheelfit.build.sources import Sources
from wheelfit.catalog.requirements import TORCH
from wheelfit.check.verdict import Verdict
from wheelfit.findings import Finding, Fix, bad_input
from wheelfit.index.files import DistFile
from wheelfit.report import Alternative, Report
from wheelfit.resolve.plan import Failure, Plan
from wheelfit.target.detect import read_torch
from wheelfit.target.model import BuildHost, LiveTarget
from wheelfit.text import listed
from wheelfit.transaction.run import Transaction, preview

if TYPE_CHECKING:
    from wheelfit.build.extension import Compiler


class Planning(Protocol):
    """What is used here of ``planner.Planner``."""

    def plan(self) -> Plan | Failure: ...

    def after(self, plan: Plan, verdict: Verdict) -> Planning | None: ...

    def advice(self, failure: Failure) -> tuple[list[Finding], list[Alternative]]: ...


def rehearse(planner: Planning, sources: Sources, jobs: int | None = None, makes_its_python: bool = False) -> Report:
    """Plan, and check the compilers if the plan has builds, unless the command has still to make the environment."""
    plan = planner.plan()
    if isinstance(plan, Failure):
        findings, alternatives = planner.advice(plan)
        return Report(findings=findings, alternatives=alternatives)
    report = preview(plan, sources.wheels, sources.session.observer)
    if plan.builds and plan.target.environment is None and makes_its_python:
        report.extra = {"would_compile": listed(tree.label for tree in plan.builds)}
    elif plan.builds:
        report.include(_compiler(plan, (), sources, jobs).rehearse(plan.builds))
    return report


def install(planner: Planning, sources: Sources, transaction: Transaction, jobs: int | None = None) -> Report:
    """Plan, compile and install. If the check fails, go on with the planner's next idea."""
    builds, failed = Report(), list[tuple[Report, Verdict]]()
    while isinstance(plan := planner.plan(), Plan):
        if plan.builds:
            transaction.access.required()  # now, and not an hour from now
            if not (compiled := compile_builds(plan, sources, jobs)).ok:
                return compiled
            builds.include(Report(findings=compiled.findings, extra=compiled.extra))
            continue
        report, verdict = transaction.carry_out(plan)
        if report.ok:
            added = [clue.missing.name for _, earlier in failed for clue in earlier.clues if clue.missing]
            report.include(builds)
            report.include(Report(extra={"added": list(dict.fromkeys(added))} if added else {}))
            return report
        failed.append((report, verdict))
        if (another := planner.after(plan, verdict)) is None:
            plan = Failure(())
            break
        planner = another
    report = _most_telling(failed)
    # With the candidates used up, why they failed is the answer.
    more = (finding for finding in plan.findings if not failed or finding.cause.is_environmental)
    report.findings, report.alternatives = planner.advice(replace(plan, findings=(*report.findings, *more)))
    return replace(report, extra=builds.extra)


def compile_builds(plan: Plan, sources: Sources, jobs: int | None) -> Report:
    """Compile a plan's builds. The next plan from these ``sources`` has their wheels."""
    report, wheels = _compiler(plan, plan.torch_files, sources, jobs).compile(plan.builds)
    sources.compiled |= wheels
    return report


def _most_telling(failed: Sequence[tuple[Report, Verdict]]) -> Report:
    """Report each build that was to blame, and the fault that most other attempts have met."""
    if not failed:
        return Report()
    blamed = [report for report, verdict in failed if not verdict.clues or verdict.blamed]
    others = [(report, verdict.clues[0]) for report, verdict in failed if verdict.clues and not verdict.blamed]
    others = [pair for pair in others if not pair[1].missing] or others[-1:]
    evidence = Counter(clue.evidence for _, clue in others)
    commonest = max(others, key=lambda pair: evidence[pair[1].evidence], default=None)
    reports = [*blamed, *([commonest[0]] if commonest else [])]
    return replace(reports[-1], findings=[_without_circular_advice(f) for report in reports for f in report.findings])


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
    return Compiler(BuildHost.of(target, torch), session, plan.policy.ignored, jobs, not plan.policy.reinstall)


def _without_circular_advice(finding: Finding) -> Finding:
    """Replace a check's advice to fix the package, as that is what has just been tried."""
    if finding.advice and "--fix" in finding.advice.command:
        return finding.with_fix(
            Fix("Ask for another version, or keep this one as it is", again=("--ignore", finding.cause.value))
        )
    return finding
