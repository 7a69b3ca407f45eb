"""Proving that a repository's own packages import, and finding the imports that nothing declares."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from wheelfit.catalog.requirements import TORCH
from wheelfit.check import runner
from wheelfit.check.installation import TargetInstallation
from wheelfit.check.settings import CheckSettings
from wheelfit.check.verdict import Clue, Verdict
from wheelfit.check.wording import notice_clue, notice_finding, result_of, timeout_finding, waiver_finding
from wheelfit.findings import Cause, Finding, Fix, error_finding, warning
from wheelfit.inside.judge import Fault, Judgement, judge, notice_patterns
from wheelfit.inside.proof_steps import IMPORT, ProofStep
from wheelfit.inside.waivers import Waiver, suspects_of
from wheelfit.survey.survey import Survey
from wheelfit.target.installed import Distribution
from wheelfit.target.model import LiveTarget
from wheelfit.text import listed


@dataclass(frozen=True)
class RepositoryProof:
    survey: Survey

    def uses(self, dist: Distribution) -> bool:
        """Return whether a package is worth its whole proof. The repository's own is proved by ``run``."""
        if self._is_the_repository(dist):
            return False
        is_imported = not self.survey.tree.imports.keys().isdisjoint(dist.top_level)
        return is_imported or self.survey.catalog.package(dist.name).known

    def run(self, target: LiveTarget, settings: CheckSettings) -> Verdict:
        """Import the installed modules that the repository imports, and then its own packages."""
        own = [name for name, dist in target.packages.items() if self._is_the_repository(dist)]
        installation = TargetInstallation(target, self.survey.catalog, own)
        steps = self._steps(installation)
        job = runner.Job(target.environment.python, settings.timeout, {}, notice_patterns(installation))
        outcomes = runner.run_steps(job, steps, None, {})
        judgements = judge(steps, outcomes, installation, require_gpu=settings.require_gpu)
        findings = dict.fromkeys(_finding(judgement, installation, settings) for judgement in judgements)
        clues = (_clue(judgement, installation) for judgement in judgements)
        undeclared = self._undeclared_findings(self._undeclared_imports(judgements, installation))
        results = tuple(map(result_of, judgements))
        return Verdict(results, (*filter(None, findings), *undeclared), clues=tuple(filter(None, clues)))

    def _is_the_repository(self, dist: Distribution) -> bool:
        return dist.checkout is not None and dist.checkout.resolve() == self.survey.root.resolve()

    def _steps(self, installation: TargetInstallation) -> list[ProofStep]:
        root = self.survey.root.resolve()

        def importing(module: str) -> ProofStep:
            package = installation.owner_of_module(module) or root.name
            label = f"import {module}"
            return ProofStep(label, f"__import__({module!a})", package, label, IMPORT, torch=False, for_repository=True)

        installed = filter(installation.owner_of_module, self.survey.tree.imports)
        steps = {module: importing(module) for module in installed}
        put_root_first = f"__import__('sys').path.insert(0, {str(root)!a})\n"
        for module in self.survey.tree.packages:
            step = importing(module)
            steps[module] = step._replace(code=put_root_first + step.code, own_code=True)
        return list(steps.values())

    def _undeclared_imports(self, judgements: Sequence[Judgement], installation: TargetInstallation) -> dict[str, str]:
        """Return the modules that the code imports and no installed package holds, each with where it is imported."""
        imports = self.survey.tree.imports
        undeclared = {module: where for module, where in imports.items() if not installation.owner_of_module(module)}
        for judgement in judgements:
            missing = judgement.outcome.missing
            if missing and judgement.waiver is Waiver.UNDECLARED_IMPORT:
                undeclared.setdefault(missing.partition(".")[0], judgement.step.label)
        return undeclared

    def _undeclared_findings(self, imports: dict[str, str]) -> Iterator[Finding]:
        catalog = self.survey.catalog
        known = {}
        guessed = {}
        for module, where in imports.items():
            if module in catalog.modules or catalog.package(self.survey.package_of(module)).known:
                known[module] = where
            elif not any(module in project.modules for project in self.survey.projects):
                guessed[module] = where
        if known:
            yield self._undeclared_finding(known, "To add it, run")
        if guessed:
            yield self._undeclared_finding(guessed, "If the package has the module's name, run")

    def _undeclared_finding(self, imports: dict[str, str], advice: str) -> Finding:
        entries = listed((f"{module} ({where})" for module, where in imports.items()), len(imports))
        fix = Fix.run("install", *dict.fromkeys(map(self.survey.package_of, imports)), text=advice)
        return warning(Cause.PYTHON_DEPENDENCY, f"The code imports what nothing declares: {entries}.", fix=fix)


def _finding(judgement: Judgement, installation: TargetInstallation, settings: CheckSettings) -> Finding | None:
    """Return what to say of one import. Those that nothing declares are reported together, elsewhere."""
    step = judgement.step
    if judgement.passed or judgement.waiver is Waiver.UNDECLARED_IMPORT:
        return None
    if judgement.waiver:
        return waiver_finding(judgement.waiver, step.label, judgement.evidence, None)
    if judgement.fault is Fault.TIMEOUT:
        return timeout_finding(judgement, step.label, settings.timeout)
    fix = Fix("Keep it as it is", again=("--ignore", judgement.cause))
    if judgement.notice:
        return notice_finding(judgement.notice, installation).with_fix(fix)
    suspects = suspects_of(step, judgement.outcome, installation)
    message = f"{step.label} failed: {judgement.outcome.summary}"
    return error_finding(Cause(judgement.cause), message, next(iter(suspects), None), fix)


def _clue(judgement: Judgement, installation: TargetInstallation) -> Clue | None:
    """Return what the planner needs to try other versions, if they might cure a failed import."""
    if judgement.notice:
        return notice_clue(judgement.notice, judgement.step.package, installation)
    if judgement.fault is not Fault.ERROR:
        return None
    suspects = tuple(name for name in suspects_of(judgement.step, judgement.outcome, installation) if name != TORCH)
    return Clue(suspects[0], judgement.outcome.summary, suspects) if suspects else None
