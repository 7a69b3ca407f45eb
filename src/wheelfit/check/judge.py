"""Checking installed packages: running their trials, and saying what the outcomes mean."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from wheelfit.catalog.model import Catalog, is_library
from wheelfit.catalog.requirements import TORCH, required_by
from wheelfit.check.controls import another_card_may_do, busy_card, failed_controls, is_torchs_too, torchs_fault
from wheelfit.check.devices import cards_by_kind, unchecked_gpus, why_no_gpu
from wheelfit.check.excuses import Excuses
from wheelfit.check.modules import owner_of, owners_of_files
from wheelfit.check.runner import Job, Outcome, run_steps
from wheelfit.check.settings import CheckSettings
from wheelfit.check.shadows import homes_of
from wheelfit.check.subjects import Subject
from wheelfit.check.symptoms import NOTICES, provider_of, recognised
from wheelfit.check.trials import Trial, trials_for
from wheelfit.check.verdict import Clue, Verdict
from wheelfit.findings import Cause, Finding, Fix, error_finding, note, warning
from wheelfit.fit.gpu import NEWER_DRIVER
from wheelfit.inside.step_verdict import fault_of, lack_of_machine
from wheelfit.report import CheckResult, Status, StepKind
from wheelfit.target.model import Gpu, LiveTarget
from wheelfit.text import listed

_A_NEIGHBOURS_FAULT = (Cause.NUMPY_ABI, Cause.PYTHON_DEPENDENCY, Cause.VERSION_WINDOW, Cause.GPU_UNUSABLE)


def check(target: LiveTarget, subjects: Sequence[Subject], catalog: Catalog, settings: CheckSettings) -> Verdict:
    """Run the trials of ``subjects``, which come with each after those that it requires, and judge the outcomes.

    They run on one card of each kind, and on the next of that kind for as long as a card is busy or full.
    """
    here, cards, outcomes = target.environment, cards_by_kind(target) if target.torch else {}, dict[str, Outcome]()
    notices = NOTICES if target.torch else {}
    job = Job(here.python, settings.timeout, homes_of(subjects, here), notices, settings.bytecode)
    while True:
        gpus = {devices[0]: gpu for gpu, devices in cards.items()}
        trials = trials_for(subjects, target.torch, "numpy" in target.packages, gpus, settings.repeat)
        outcomes = run_steps(job, [trial.step for trial in trials], settings.early, outcomes)
        busy = {gpus[t.step.device] for t in trials if another_card_may_do(t, outcomes[t.step.id], target.torch)}
        if not any(cards[gpu][1:] for gpu in busy):
            return _Judge(target, subjects, catalog, settings, gpus, trials, outcomes).verdict()
        cards |= {gpu: cards[gpu][1:] or cards[gpu] for gpu in busy}


class _Judge:
    def __init__(
        self,
        target: LiveTarget,
        subjects: Sequence[Subject],
        catalog: Catalog,
        settings: CheckSettings,
        gpus: Mapping[str, Gpu],
        trials: Sequence[Trial],
        outcomes: Mapping[str, Outcome],
    ) -> None:
        self._target, self._torch, self._catalog, self._settings = target, target.torch, catalog, settings
        self._subjects = {subject.dist.name: subject for subject in subjects}
        self._gpus, self._trials, self._outcomes = gpus, trials, outcomes
        self._excuses = Excuses(target, catalog, trials, outcomes)
        self._failed_controls = failed_controls(trials, outcomes)
        self._findings: dict[tuple[str | None, Cause, str], Finding] = {}
        self._blamed: list[str] = []
        self._clues: list[Clue] = []
        self._notices: dict[tuple[str, Cause], str] = {}

    def verdict(self) -> Verdict:
        results = [self._judge(trial, self._outcomes[trial.step.id]) for trial in self._trials]
        return Verdict(
            (*results, *self._gpu_ops_not_run()),
            (*self._findings.values(), *self._not_run()),
            tuple(dict.fromkeys(self._blamed)),
            tuple(self._clues),
        )

    def _judge(self, trial: Trial, outcome: Outcome) -> CheckResult:
        device = trial.step.device
        result = CheckResult(trial.package, trial.label, device, Status.PASSED, None, outcome.run, trial.kind)
        if outcome.skipped:
            return replace(result, status=Status.SKIPPED, detail="an earlier step failed", runs=0)
        if outcome.timed_out:
            self._report_timeout(trial, outcome)
            return replace(result, status=Status.SKIPPED, detail=outcome.summary)
        if outcome.error and (status := self._not_an_extensions_fault(trial, outcome)):
            return replace(result, status=status, detail=outcome.summary)
        outcome = self._worst_part(trial, outcome)
        if outcome.error and (excuse := self._excuse(trial, outcome)):
            self._findings.setdefault((trial.package, excuse.cause, trial.kind.value), excuse)
            return replace(result, status=Status.SKIPPED, detail=excuse.message)
        if fault := self._fault(trial, outcome):
            cause, evidence = fault
            if outcome.run > 1:
                evidence = (
                    f"run {outcome.run} of {self._settings.repeat}, after {outcome.run - 1} that passed: {evidence}"
                )
            self._report(trial, outcome, cause, evidence)
            return replace(
                result, status=Status.SKIPPED if cause is Cause.GPU_UNUSABLE else Status.FAILED, detail=evidence
            )
        if notice := self._switched_off(trial, outcome):
            return replace(result, status=Status.FAILED, detail=notice)
        if trial.kind is StepKind.GPU_LOAD:
            return replace(result, detail="the driver loaded {:g} of the {:g} parts tried".format(*outcome.values))
        return result

    def _report_timeout(self, trial: Trial, outcome: Outcome) -> None:
        """Report a step that took too long. No other build is tried: it may only have needed more time."""
        longer, gpu = f"{self._settings.timeout * 4:g}", self._gpus.get(trial.step.device)
        what = f"{self._target.packages.get(trial.package, trial.package)}: {trial.label}{f' on {gpu}' if gpu else ''}"
        why = " The driver may be compiling PTX, which takes minutes the first time." if gpu else ""
        fix = Fix(f"Allow more time, with --check-timeout {longer}", again=("--check-timeout", longer))
        finding = error_finding(Cause.TIMED_OUT, f"{what}: {outcome.summary}.{why}", trial.package, fix)
        excused = trial.is_gpu_control and not self._settings.require_gpu
        self._findings.setdefault((trial.package, finding.cause, ""), finding.softened() if excused else finding)

    def _not_an_extensions_fault(self, trial: Trial, outcome: Outcome) -> Status | None:
        """Report, once, what plain torch cannot do on a GPU. Return the status of a step that failed for that."""
        if (control := self._failed_controls.get(trial.step.device)) is None:
            return None
        if trial is not control:
            return Status.SKIPPED if is_torchs_too(outcome, self._outcomes[control.step.id]) else None
        if finding := torchs_fault(trial, outcome, self._gpus[trial.step.device], self._torch):
            self._findings.setdefault((TORCH, finding.cause, ""), finding)
            return Status.FAILED
        self._report_busy(trial.step.device, outcome.summary)
        return Status.SKIPPED

    def _report_busy(self, device: str, evidence: str) -> None:
        finding = busy_card(self._gpus.get(device, device), evidence)
        self._findings.setdefault(
            (None, finding.cause, device), finding if self._settings.require_gpu else finding.softened()
        )

    def _worst_part(self, trial: Trial, outcome: Outcome) -> Outcome:
        """Pick the failure that stands for a step's lazy names. Of a mere sample of many, most must be broken."""
        broken = [part for part in outcome.parts if not self._excuse(trial, part)]
        if broken and len(broken) > outcome.sampled / 2:
            return broken[0]
        if outcome.parts:
            message = f"{trial.package}: {len(outcome.parts)} of {trial.label} did not load: {outcome.parts[0].summary}"
            remark = warning if broken else note
            self._findings[trial.package, Cause.NOT_CHECKED, "lazy"] = remark(Cause.NOT_CHECKED, message, trial.package)
        return outcome

    def _excuse(self, trial: Trial, outcome: Outcome) -> Finding | None:
        if trial.package == TORCH:
            return None
        return self._excuses.of(trial, outcome, self._subjects[trial.package], self._shortened(outcome.summary))

    def _fault(self, trial: Trial, outcome: Outcome) -> tuple[Cause, str] | None:
        """Name the cause of a failure, and its evidence."""
        if trial.kind is StepKind.GPU_LOAD and outcome.error:
            return recognised(outcome.error, self._torch) or (Cause.BAD_WHEEL, outcome.summary)

        def recognise(text: str, printed_only: bool) -> tuple[str, str] | None:
            return recognised(text, self._torch, printed_only)

        found = fault_of(vars(trial.step), vars(outcome), recognise)
        return found and (Cause(found[0]), found[1])

    def _switched_off(self, trial: Trial, outcome: Outcome) -> str | None:
        """Report packages that said that they go on without torch or their ops. Return the words that fail the step.

        A package says so only once, maybe in the step of another that does not require it.
        """
        for kind, line, files in outcome.notices:
            name = next((n for n in owners_of_files(reversed(files), self._target) if n != TORCH), trial.package)
            self._notices.setdefault((name, Cause(kind)), self._shortened(line))
        for (name, cause), line in self._notices.items():
            dist, key = self._target.packages[name], (name, cause, "cpu")
            what = "has skipped its compiled ops" if cause is Cause.OPS_MISSING else "has switched itself off"
            finding = error_finding(cause, f"{dist} imports, but {what} for {self._torch}: {line}", name)
            earlier = self._findings.setdefault(key, finding.softened())
            needs_ops = (self._torch and self._torch.cuda) or any(map(is_library, dist.files))
            matters = (cause is not Cause.OPS_MISSING or needs_ops) and name not in self._excuses.need_a_driver
            if matters and name in required_by([trial.package], self._target, self._catalog):
                if not earlier.is_error:
                    self._findings[key] = finding.with_fix(Fix.run("check", trial.package, "--fix"))
                    self._clues.append(
                        Clue(trial.package, line, (name,), switched_off=True, own_fault=True, wants_other_torch=True)
                    )
                return line
        return None

    def _report(self, trial: Trial, outcome: Outcome, cause: Cause, evidence: str) -> None:
        device = trial.step.device
        if cause is Cause.GPU_UNUSABLE:
            self._report_busy(device, evidence)
            return
        if cause in _A_NEIGHBOURS_FAULT and self._switched_off(trial, outcome):
            return
        files = [*re.findall(r"(?<![^\s:'\"])[^\s:'\"]+\.(?:so|pyd)\b", evidence), *reversed(outcome.files)]
        inside = [name for name in owners_of_files(files, self._target) if name != TORCH]
        culprit = inside[0] if inside and inside[0] in self._subjects else trial.package
        evidence, subject = self._shortened(evidence), self._subjects.get(culprit)
        clue = self._clue(trial, outcome, cause, evidence, inside)
        if (
            cause not in _A_NEIGHBOURS_FAULT
            and inside[:1] in ([], [culprit])
            and subject
            and (subject.ops or subject.loads)
        ):
            self._blamed.append(culprit)
        elif trial.package != TORCH or cause is Cause.NUMPY_ABI:
            self._clues.append(clue)
        where = f" on {self._gpus[device]}" if device in self._gpus else " on the CPU" if trial.op else ""
        where += f" in {self._target.packages[inside[0]]}" if inside and inside[0] != trial.package else ""
        message = f"{self._target.packages.get(trial.package, trial.package)}: {trial.label} failed{where}: {evidence}"
        package = "numpy" if cause is Cause.NUMPY_ABI else culprit
        self._findings.setdefault(
            (package, cause, device), error_finding(cause, message, package, self._fix(cause, culprit, outcome, clue))
        )

    def _clue(self, trial: Trial, outcome: Outcome, cause: Cause, evidence: str, inside: Sequence[str]) -> Clue:
        target = self._target
        named = owner_of(outcome.module, target) if outcome.module else None
        first = "numpy" if cause is Cause.NUMPY_ABI else named.name if named else None
        suspects = tuple(name for name in dict.fromkeys([first, *inside, trial.package]) if name and name != TORCH)
        if not outcome.missing or named or not (importer := target.packages.get(next(iter(inside), trial.package))):
            in_torch = first == TORCH or owners_of_files(outcome.files[-1:], target) == [TORCH]
            own = in_torch or outcome.deliberate or first == trial.package
            return Clue(trial.package, evidence, suspects, own_fault=own, wants_other_torch=in_torch)
        return Clue(trial.package, evidence, suspects, provider_of(outcome.missing, importer, target, self._catalog))

    def _fix(self, cause: Cause, package: str, outcome: Outcome, clue: Clue) -> Fix | str:
        if cause is Cause.SYSTEM_LIB and lack_of_machine(vars(outcome), True, False):
            return "Install the system's libgl1 and libglib2.0-0, or swap OpenCV for opencv-python-headless."
        if cause is Cause.SYSTEM_LIB:
            return "Install that library, or a newer one, with the system's package manager."
        if cause is Cause.DRIVER_TOO_OLD:
            return NEWER_DRIVER
        if cause is Cause.CPU_TORCH or (package == TORCH and cause not in (Cause.NUMPY_ABI, Cause.PYTHON_DEPENDENCY)):
            return Fix.run("check", "--fix", "--change-torch")
        if outcome.missing and not clue.missing and not owner_of(outcome.missing, self._target):
            return f"Add the package that provides the module {outcome.missing}; wheelfit does not guess its name."
        return Fix.run("check", clue.package, "--fix")

    def _shortened(self, evidence: str) -> str:
        for folder in sorted(self._target.environment.sys_path, reverse=True):  # the longest of nested ones first
            evidence = evidence.replace(f"{folder}/", "")
        return evidence[:600]

    def _not_run(self) -> Iterator[Finding]:
        for name, subject in self._subjects.items():
            if (name, "cpu") in self._excuses.loaded:
                message = f"{subject.dist} was only loaded: no op check is known for it."
                yield note(Cause.NOT_CHECKED, message, name, "Declare one in a file for --indexes.")
        if empty := [
            s.dist.name for s in self._subjects.values() if not (s.imports or s.loads or s.ops or s.dist.name == TORCH)
        ]:
            yield note(Cause.NOT_CHECKED, f"There is nothing to import in {listed(empty)}.", empty[0])
        has_ops = any(s.ops or s.loads or name == TORCH for name, s in self._subjects.items())
        if (self._torch and has_ops) or self._settings.require_gpu:
            yield from filter(None, [why_no_gpu(self._target, self._settings.require_gpu)])
            yield from unchecked_gpus(self._target)

    def _gpu_ops_not_run(self) -> Iterator[CheckResult]:
        has_cuda = self._torch is not None and self._torch.device != "cpu"
        for name, op in ((name, op) for name, subject in self._subjects.items() for op in subject.ops):
            gpu_only = "cpu" not in op.devices
            if "cuda" in op.devices and (has_cuda or gpu_only) and not self._gpus:
                detail = "it has no CPU kernel, and there is no GPU" if gpu_only else "no GPU to run on"
                yield CheckResult(name, op.op, "cuda", Status.SKIPPED, detail, 0, gpu_only=gpu_only)
