"""Proving that a repository's own packages import, and finding the imports that nothing declares."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from wheelfit.catalog.requirements import TORCH
from wheelfit.check.modules import owner_of, owners_of_files
from wheelfit.check.runner import Job, Outcome, Step, run_steps
from wheelfit.check.settings import CheckSettings
from wheelfit.check.symptoms import recognised
from wheelfit.check.verdict import Clue, Verdict
from wheelfit.findings import Cause, Finding, Fix, error_finding, warning
from wheelfit.inside.step_verdict import lack_of_machine
from wheelfit.report import CheckResult, Status, StepKind
from wheelfit.survey.survey import Survey
from wheelfit.target.installed import Distribution
from wheelfit.target.model import LiveTarget
from wheelfit.text import listed


@dataclass(frozen=True)
class RepositoryProof:
    survey: Survey

    def uses(self, dist: Distribution) -> bool:
        """Tell whether a package is worth its whole proof. The repository's own is proved by ``run``."""
        if dist.checkout and dist.checkout.resolve() == self.survey.root.resolve():
            return False
        return self.survey.catalog.package(dist.name).known or not self.survey.tree.imports.keys().isdisjoint(
            dist.top_level
        )

    def run(self, target: LiveTarget, settings: CheckSettings) -> Verdict:
        tree, root = self.survey.tree, self.survey.root.resolve()
        there = [module for module in tree.imports if owner_of(module, target)]
        start = f"__import__('sys').path.insert(0, {str(root)!a})\n"
        steps = [Step(m, f"__import__({m!a})", torch=False) for m in there]
        steps += [Step(m, f"{start}__import__({m!a})", torch=False) for m in tree.packages]
        outcomes = run_steps(Job(target.environment.python, settings.timeout, {}, {}), steps, None, {})
        results, findings, clues = [], [], []
        undeclared = {module: place for module, place in tree.imports.items() if module not in there}
        for module, outcome in outcomes.items():
            dist = owner_of(module, target)
            package, status = dist.name if dist else root.name, Status.PASSED
            if outcome.missing and not owner_of(outcome.missing, target):
                undeclared.setdefault(outcome.missing.partition(".")[0], f"import {module}")
                status = Status.SKIPPED
            elif outcome.error:
                finding, suspects = self._fault(module, outcome, target)
                findings.append(finding)
                clues += [Clue(suspects[0], outcome.summary, suspects)] if finding.is_error and suspects else []
                status = Status.FAILED if finding.is_error else Status.SKIPPED
            detail = outcome.summary if outcome.error else None
            results.append(CheckResult(package, f"import {module}", "cpu", status, detail, kind=StepKind.IMPORT))
        return Verdict(tuple(results), (*findings, *self._undeclared(undeclared)), clues=tuple(clues))

    def _fault(self, module: str, outcome: Outcome, target: LiveTarget) -> tuple[Finding, tuple[str, ...]]:
        """Judge a failed import. It is an error only if an installed package is to blame, and those are named."""
        message, root = f"import {module} failed: {outcome.summary}", self.survey.root.resolve()
        named = owner_of(outcome.module, target) if outcome.module else None
        blamed = [*([named.name] if named else []), *owners_of_files(outcome.files[-1:], target)]
        suspects = tuple(name for name in blamed if target.packages[name].checkout != root)
        known = recognised(outcome.error or "", target.torch)
        is_import_error = (outcome.error or "").startswith(("Import", "ModuleNotFound", "Attribute"))
        lack = lack_of_machine(vars(outcome), bool(target.environment.driver.gpus), False)
        if lack or not suspects or not (is_import_error or known or module not in self.survey.tree.packages):
            why = f"there is no {lack}" if lack else "no installed package is to blame"
            return warning(Cause.NOT_CHECKED, f"{message}. It does not count, as {why}."), ()
        cause = known[0] if known else Cause.PYTHON_DEPENDENCY
        fix = Fix("Keep it as it is", again=("--ignore", cause.value))
        return error_finding(cause, message, suspects[0], fix), tuple(name for name in suspects if name != TORCH)

    def _undeclared(self, places: dict[str, str]) -> Iterator[Finding]:
        survey = self.survey
        built = {module for project in survey.projects for module in project.modules}
        known = {
            m: p
            for m, p in places.items()
            if m in survey.catalog.modules or survey.catalog.package(survey.package_of(m)).known
        }
        guessed = {module: place for module, place in places.items() if module not in (*known, *built)}
        for group, text in ((known, "To add it, run"), (guessed, "If the package has the module's name, run")):
            if group:
                entries = listed((f"{module} ({place})" for module, place in group.items()), len(group))
                fix = Fix.run("install", *dict.fromkeys(map(survey.package_of, group)), text=text)
                yield warning(Cause.PYTHON_DEPENDENCY, f"The code imports what nothing declares: {entries}.", fix=fix)
