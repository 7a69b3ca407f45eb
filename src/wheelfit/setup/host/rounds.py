"""Installing for a host and its plug-ins; and, where some stand in the way, finding the ``--skip`` that works."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import chain

from wheelfit.check.verdict import Verdict
from wheelfit.findings import Cause, Finding, Fix, WheelfitError, error_finding, errors
from wheelfit.operation.loop import Apply
from wheelfit.planner.problem import Problem
from wheelfit.planner.revisions.base import Attempt, History
from wheelfit.report import Report
from wheelfit.resolve.plan import Plan
from wheelfit.setup.host.blame import Culprit, askers_of, changed_by, without_a_plan
from wheelfit.setup.host.folder import Plugin
from wheelfit.setup.host.problems import HostProblems
from wheelfit.setup.host.proof import HostProof
from wheelfit.setup.host.start import HostStarts
from wheelfit.text import listed, plural


@dataclass
class HostRounds:
    """The first round is the install. Each later one is a trial without the culprits so far, and is never kept."""

    problems: HostProblems
    starts: HostStarts
    skipped: Sequence[Plugin]
    _culprits: list[Culprit] = field(default_factory=list)

    def run(self) -> Report:
        while True:
            result = self._round()
            if isinstance(result, Report):
                return self._refusal(result) if self._culprits else result
            self._culprits += result
            names = listed(culprit.plugin for culprit in result)
            self.starts.observer.message(f"{names} cannot be set up; seeing whether the rest can")

    @property
    def _left_out(self) -> list[Plugin]:
        return [*self.skipped, *(culprit.plugin for culprit in self._culprits)]

    @property
    def _wanted(self) -> list[Plugin]:
        """The plug-ins that are not left out. Those that load already come first, and so win a conflict."""
        wanted = [plugin for plugin in self.problems.folder.plugins if plugin not in self._left_out]
        return sorted(wanted, key=lambda plugin: not self.starts.loaded_before(plugin.path))

    def _round(self) -> Report | list[Culprit]:
        """Return the report of the install; or the plug-ins to leave out, if it failed because of some."""
        here = self.problems.here
        try:
            problem, request = self.problems.of(self._wanted)
        except WheelfitError as error:
            return without_a_plan(self.problems, self._wanted) or Report(findings=list(error.findings))
        proof = HostProof(self.starts, here.settings.catalog, self._left_out, here.settings.ignored)
        operation = here.operation(self.problems.planner_for(problem, request), proof)
        if self._culprits:
            operation = replace(operation, apply=_as_a_trial(operation.apply))
        history = operation.attempt(problem)
        succeeded = history.last.report is not None and history.last.report.ok
        if not succeeded and (culprits := self._culprits_of(history)):
            return culprits
        report = operation.report(history)
        report.findings += request.remarks
        return report

    def _culprits_of(self, history: History) -> list[Culprit]:
        failed = [attempt for attempt in history.attempts if attempt.report and attempt.faults]
        if not failed:
            return without_a_plan(self.problems, self._wanted)
        if any(fault.cause.is_environmental for fault in history.last.faults):
            return []
        best = min(failed, key=_distance_from_passing)
        culprits = {culprit.plugin: culprit for fault in _settled(best) for culprit in self._blamed_for(fault, best)}
        return list(culprits.values())

    def _blamed_for(self, fault: Finding, attempt: Attempt) -> list[Culprit]:
        plan = attempt.result
        assert isinstance(plan, Plan)
        victim = next((plugin for plugin in self._wanted if plugin.name == fault.subject), None)
        if victim is None:  # a package has failed its own proof, or the host does not start
            askers = askers_of([fault.package] if fault.package else [], plan, self._wanted)
            detail = f"what it requires of {fault.package}"
            return [Culprit.of(plugin, f"brings {fault.package}, which fails", detail, fault) for plugin in askers]
        if self.starts.loaded_before(victim.path):
            askers = askers_of(changed_by(plan, fault.package), plan, self._wanted)
            if others := [plugin for plugin in askers if plugin != victim]:
                problem = f"conflicts with {victim}"
                return [Culprit.of(plugin, problem, f"a conflict with {victim}", fault) for plugin in others]
        entry = next(entry for entry in attempt.verdict.entry_points if entry.name == victim.name)
        return [Culprit(victim, fault, entry)]

    def _refusal(self, rest: Report) -> Report:
        """Return the report of the culprits, with what came of the trial without them."""
        plugins = [culprit.plugin for culprit in self._culprits]
        findings = [_with_the_others_skipped(culprit, plugins) for culprit in self._culprits]
        if rest.ok:
            findings.append(self._way_out(plugins, findings[0].cause))
        own = {culprit.plugin.name: culprit.entry for culprit in self._culprits}
        entries = [own.pop(entry.name, entry) for entry in rest.entry_points]
        findings = [*errors(rest.findings), *findings]
        return Report(packages=rest.packages, entry_points=[*entries, *own.values()], findings=findings)

    def _way_out(self, plugins: Sequence[Plugin], cause: Cause) -> Finding:
        message = f"{plural(len(plugins), 'plug-in')} cannot be set up: {listed(plugins, len(plugins))}."
        return error_finding(cause, message, fix=Fix("To set up the rest", again=_skipping(plugins)))


def _as_a_trial(apply: Apply) -> Apply:
    """Return an ``apply`` that reverses a plan even if it passes, and then reports a success."""

    def try_out(problem: Problem, plan: Plan) -> tuple[Report, Verdict]:
        report, verdict = apply(problem, replace(plan, is_trial=True))
        if verdict.only_a_trial:
            return replace(report, findings=[]), replace(verdict, only_a_trial=False)
        return report, verdict

    return try_out


def _distance_from_passing(attempt: Attempt) -> tuple[bool, int]:
    host_started = any(entry.main and not entry.detail for entry in attempt.verdict.entry_points)
    return not host_started, len(attempt.faults)


def _settled(attempt: Attempt) -> list[Finding]:
    """Return the faults that nothing can cure, or that the retries were after. The others get a round of their own."""
    verdict = attempt.verdict
    names = verdict.incurable or [clue.package for clue in verdict.clues[:1]]
    return [fault for fault in attempt.faults if fault.subject in names] or attempt.faults


def _skipping(plugins: Sequence[Plugin]) -> tuple[str, ...]:
    return tuple(chain.from_iterable(("--skip", plugin.name) for plugin in plugins))


def _with_the_others_skipped(culprit: Culprit, plugins: Sequence[Plugin]) -> Finding:
    """Return a culprit's finding. If that advises another option, such as ``--build``, the command must work too."""
    advice = culprit.finding.advice
    if advice is None or not advice.again:
        return culprit.finding
    others = [plugin for plugin in plugins if plugin != culprit.plugin]
    return culprit.finding.with_fix(replace(advice, again=(*advice.again, *_skipping(others))))
