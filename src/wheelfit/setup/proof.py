"""Proving a repository: the installed modules that it imports, and then each of its entry points."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from wheelfit.catalog.requirements import Requirement
from wheelfit.check import runner
from wheelfit.check.installation import TargetInstallation
from wheelfit.check.settings import CheckSettings
from wheelfit.check.verdict import Verdict
from wheelfit.check.wording import result_of, waiver_finding
from wheelfit.findings import Cause, Finding, Fix, downgraded, errors, note, warning
from wheelfit.inside.judge import Judgement, judge, notice_patterns
from wheelfit.inside.proof_steps import IMPORT, ProofStep
from wheelfit.inside.waivers import Waiver
from wheelfit.setup.entry_steps import EntrySteps, SharedProcess, shared_processes
from wheelfit.setup.holders import Holders
from wheelfit.setup.own_misses import OwnMisses
from wheelfit.setup.verdict import EntryJudge, clue_for, failure_of, lack_of_the_proof
from wheelfit.survey.survey import Survey
from wheelfit.target.installed import Distribution
from wheelfit.target.model import LiveTarget
from wheelfit.text import listed


@dataclass(frozen=True)
class RepositoryProof:
    survey: Survey
    ignored: Collection[Cause] = ()

    def uses(self, dist: Distribution) -> bool:
        """Return whether a package is worth its whole proof. The repository's own is proved by ``run``."""
        if self._is_the_repository(dist):
            return False
        is_imported = not self.survey.tree.imports.keys().isdisjoint(dist.top_level)
        return is_imported or self.survey.catalog.package(dist.name).known

    def run(self, target: LiveTarget, settings: CheckSettings) -> Verdict:
        own = {name: dist for name, dist in target.packages.items() if self._is_the_repository(dist)}
        installation = TargetInstallation(target, self.survey.catalog, list(own))
        holders = Holders(self.survey, target, [line for dist in own.values() for line in dist.requires])
        return _Proving(self.survey, installation, holders, settings, self.ignored).verdict()

    def fails_again(self, target: LiveTarget) -> None:
        """Return None, as it has no part that is shorter than the rest."""

    def _is_the_repository(self, dist: Distribution) -> bool:
        return dist.checkout is not None and dist.checkout.resolve() == self.survey.root.resolve()


@dataclass(frozen=True)
class _Proving:
    survey: Survey
    installation: TargetInstallation
    holders: Holders
    settings: CheckSettings
    ignored: Collection[Cause]

    def verdict(self) -> Verdict:
        steps = self._imports_of_installed_modules()
        entries = [EntrySteps(entry, self.installation) for entry in self.survey.entry_points]
        first, *later = shared_processes(steps, entries)
        judgements = self._run(first)
        of_packages = self._verdict_on_packages([judgements[step.id] for step in steps])
        if errors(downgraded(of_packages.findings, self.ignored)):
            return of_packages
        judges = list(self._judges(first, judgements))
        for process in later:
            judges += self._judges(process, self._run(process))
        judges.sort(key=lambda judge: entries.index(judge.steps))
        return self._with_entry_points(of_packages, list(map(self._with_the_real_error, judges)))

    def _imports_of_installed_modules(self) -> list[ProofStep]:
        steps = []
        for module in self.survey.tree.imports:
            if package := self.installation.owner_of_module(module):
                label = f"import {module}"
                code = f"__import__({module!a})"
                steps.append(ProofStep(label, code, package, label, IMPORT, torch=False, for_repository=True))
        return steps

    def _run(self, process: SharedProcess) -> dict[str, Judgement]:
        installation = self.installation
        settings = self.settings
        steps = [*process.steps(), OwnMisses(self.survey.root, installation).step]
        patterns = notice_patterns(installation)
        job = runner.Job(installation.target.environment.python, settings.timeout, {}, patterns, settings.bytecode)
        outcomes = runner.run_steps(job, steps, None, {})
        judgements = judge(steps, outcomes, installation, require_gpu=settings.require_gpu)
        return {judgement.step.id: judgement for judgement in judgements}

    def _judges(self, process: SharedProcess, judgements: Mapping[str, Judgement]) -> Iterator[EntryJudge]:
        """Yield a judge for each entry point. One that has failed after others is imported again, alone."""
        errors_seen: set[str] = set()
        for entry in process.entries:
            shared = EntryJudge(entry, judgements, self.installation, self.holders)
            if entry is process.entries[0] or shared.errors <= errors_seen:
                errors_seen |= shared.errors
                yield shared
            else:
                yield replace(shared, judgements=self._run(SharedProcess([entry])))

    def _with_the_real_error(self, first: EntryJudge) -> EntryJudge:
        """Return the judge that has seen the error which a main entry point's own code hides, if there is one."""
        steps = first.behind_a_swallowed_error() if first.is_fatal else None
        if steps is None:
            return first
        second = replace(first, steps=steps, judgements=self._run(SharedProcess([steps])))
        return second if second.reading.is_broken else first

    def _verdict_on_packages(self, judgements: Sequence[Judgement]) -> Verdict:
        judgements = list(map(self._waived_without_a_gpu, judgements))
        findings = []
        clues = []
        for each in judgements:
            label = each.step.label
            if each.passed or each.waiver is Waiver.UNDECLARED_IMPORT:  # an entry point that needs it says so
                continue
            if each.waiver:
                findings.append(waiver_finding(each.waiver, label, each.evidence, None))
            else:
                findings.append(failure_of(each, label, self.installation, self.settings.timeout))
                clues.append(clue_for(each, self.installation))
        return Verdict(tuple(map(result_of, judgements)), tuple(findings), clues=tuple(filter(None, clues)))

    def _waived_without_a_gpu(self, judgement: Judgement) -> Judgement:
        if judgement.failed and lack_of_the_proof(judgement, self.installation.has_gpu):
            return judgement._replace(fault=None, waiver=Waiver.NO_DRIVER)
        return judgement

    def _with_entry_points(self, verdict: Verdict, judges: Sequence[EntryJudge]) -> Verdict:
        """Add each entry point's line. A broken main one fails the proof, unless a test is to decide."""
        findings = [*verdict.findings, *self._advice(judges), *self._other_imports(judges)]
        clues = list(verdict.clues)
        if fatal := next((judge for judge in judges if judge.is_fatal), None):
            finding = fatal.finding(self.settings.timeout)
            if self.settings.test or finding.cause in self.ignored:
                finding = finding.softened().with_fix(None)
            findings.append(finding)
            clues += fatal.clues()
        entry_points = tuple(judge.verdict for judge in judges)
        first_uses = {miss.name or miss.use: miss for judge in reversed(judges) for miss in judge.misses()}
        verdict = replace(verdict, findings=tuple(findings), clues=tuple(clues), entry_points=entry_points)
        return replace(verdict, misses=tuple(first_uses.values()))

    def _advice(self, judges: Sequence[EntryJudge]) -> Iterator[Finding]:
        """Yield the command for the known packages that the entry points need, and that no option takes."""
        wanted: dict[str, Requirement] = {}
        for each in judges:
            for statement in each.reading.missing:
                holder = self.holders.of(statement.top)
                requirement = self.holders.requirement_for(statement)
                if holder and requirement and not holder.option:
                    wanted.setdefault(requirement.name, requirement)
        if wanted:
            entries = listed((f"{name} ({req.by})" for name, req in wanted.items()), len(wanted))
            fix = Fix.run("install", *(word for req in wanted.values() for word in req.argv()), text="To add it, run")
            yield warning(Cause.PYTHON_DEPENDENCY, f"The code imports what is not in the plan: {entries}.", fix=fix)

    def _other_imports(self, judges: Sequence[EntryJudge]) -> Iterator[Finding]:
        """Yield a note on the modules that are not installed, and that no entry point was seen to need."""
        said = {statement.top for each in judges for statement in each.reading.missing}
        said.update(module for project in self.survey.projects for module in project.modules)
        imports = self.survey.tree.imports
        said.update(filter(self.survey.is_the_hosts, imports))
        absent = [name for name in imports if name not in said and not self.installation.owner_of_module(name)]
        if absent:
            entries = listed(f"{name} ({imports[name]})" for name in absent)
            yield note(Cause.PYTHON_DEPENDENCY, f"Other files import modules that are not installed: {entries}.")
