"""The last step of the loop: one report from all its attempts, with advice if none succeeded."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from wheelfit.check.verdict import Verdict
from wheelfit.findings import Cause, Finding, Fix
from wheelfit.operation.tried import what_was_tried
from wheelfit.planner.revisions.base import History, Reviser
from wheelfit.report import Report
from wheelfit.resolve.plan import Failure
from wheelfit.session.settings import Settings

_Failed = tuple[Report, Verdict]


def report_of(history: History, settings: Settings, offers: Sequence[Reviser], is_last: bool) -> Report:
    last = history.last
    if last.report and last.report.ok:
        return _success(history, last.report)
    if last.report and last.verdict.only_a_trial:
        return last.report  # the search that asked for it goes on
    if last.report and not isinstance(last.result, Failure) and last.result.builds:
        return last.report  # it could not be compiled
    return _failure(history, settings, offers, is_last)


def _failure(history: History, settings: Settings, offers: Sequence[Reviser], is_last: bool) -> Report:
    failed = _carried_out(history)
    report = replace(_most_telling(failed), extra=history.builds.extra)
    result = history.last.result
    failure = result if isinstance(result, Failure) else Failure(())
    # Once the candidates are used up, why they failed is the answer.
    report.findings += [finding for finding in failure.findings if not failed or finding.cause.is_environmental]
    if failed and history.last.broke_off and not failure.cause.is_environmental:
        report.findings += [finding.softened() for finding in failure.findings]
    report.findings += what_was_tried(history)
    for reviser in offers:
        report.findings += reviser.diagnosed(history)
    if not settings.can_compile_for(history.asked.target):
        report.findings = [_without_advice_to_build(finding) for finding in report.findings]
    # If it installs and then fails, the indexes cannot tell what would work, unless a build was to blame.
    if offers and (not failed or history.problem.rejected):
        from wheelfit.operation.alternatives import advise  # slow to load

        report.include(advise(history, replace(failure, findings=tuple(report.findings)), settings, offers, is_last))
    if offers and not failed and not report.alternatives:
        report.findings = [_with_the_cpu_as_a_way_out(finding) for finding in report.findings]
    return report


def _success(history: History, report: Report) -> Report:
    report.include(history.builds)
    added = [req.name for req in history.problem.undeclared if req not in history.asked.requirements]
    if added:
        report.include(Report(extra={"added": list(dict.fromkeys(added))}))
    if imported := [req.argv()[0] for req in history.problem.requirements if req.is_imported]:
        report.include(Report(extra={"imported": imported}))
    return report


def _carried_out(history: History) -> list[_Failed]:
    """Return what came of each plan. A search's probe, or a retry with no proof, counts only for a machine's fault."""
    failed: list[_Failed] = []
    for attempt in history.attempts:
        if attempt.report is None or not attempt.faults:
            continue
        is_telling = attempt.verdict.findings and not attempt.revision.probes
        if not failed or is_telling or attempt.faults[0].cause.is_environmental:
            failed.append((attempt.report, attempt.verdict))
    return failed


def _most_telling(failed: Sequence[_Failed]) -> Report:
    """Report each build that was to blame, and the fault that most other attempts have met."""
    reports = [report for report, verdict in failed if verdict.blamed or not verdict.clues]
    others = [(report, verdict) for report, verdict in failed if verdict.clues and not verdict.blamed]
    if others:
        reports.append(_commonest(others))
    if not reports:
        return Report()
    findings: list[Finding] = []
    for report in reports:
        findings += map(_without_circular_advice, report.findings)
    return replace(reports[-1], findings=findings)


def _commonest(failed: Sequence[_Failed]) -> Report:
    """Return a report of the commonest error. A missing module counts only if there was no other, as it was added."""
    counted = [(report, verdict) for report, verdict in failed if not verdict.clues[0].missing] or failed[-1:]
    times = Counter(verdict.clues[0].evidence for _, verdict in counted)
    return max(counted, key=lambda pair: times[pair[1].clues[0].evidence])[0]


def _without_circular_advice(finding: Finding) -> Finding:
    """Replace the proof's advice to run ``check --fix``: the package is not installed, and that has been tried."""
    if finding.advice is None or "--fix" not in finding.advice.command:
        return finding
    text = "Ask for another version, or keep this one as it is"
    return finding.with_fix(Fix(text, again=("--ignore", finding.cause.value)))


def _with_the_cpu_as_a_way_out(finding: Finding) -> Finding:
    """Add to the refusal of a build without GPU code the command that takes it all the same."""
    if finding.cause is not Cause.BUILT_WITHOUT_CUDA or not finding.advice or finding.advice.command:
        return finding
    text = f"{finding.advice.text} Or take it for the CPU only"
    return finding.with_fix(Fix(text, again=("--ignore", finding.cause.value)))


def _without_advice_to_build(finding: Finding) -> Finding:
    if finding.advice and finding.advice.command and finding.advice.again == ("--build",):
        return finding.with_fix(replace(finding.advice, again=()))
    return finding
