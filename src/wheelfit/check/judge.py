"""Checking installed packages: the steps to run, and what their outcomes mean."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from wheelfit.catalog.model import OpCheck
from wheelfit.catalog.requirements import TORCH
from wheelfit.check.devices import gpu_devices, unchecked_gpus, why_no_gpu
from wheelfit.check.runner import Outcome, Step, run_steps
from wheelfit.check.settings import CheckSettings
from wheelfit.check.subjects import Subject
from wheelfit.check.verdict import Verdict
from wheelfit.findings import Cause, Finding, Fix, error_finding, note
from wheelfit.fit.gpu import NEWER_DRIVER
from wheelfit.inside.run_steps import is_close
from wheelfit.report import CheckResult, Status, StepKind
from wheelfit.target.model import LiveTarget

_PLAIN_OP = "result = (tensor([1, 2, 3]) * 2).sum()\nassert result.item() == 12, 'wrong sum: %r' % result"
_TO_NUMPY = "result = tensor([1, 2]).numpy()"
_A_NEIGHBOURS_FAULT = (Cause.NUMPY_ABI, Cause.PYTHON_DEPENDENCY, Cause.VERSION_WINDOW, Cause.GPU_UNUSABLE)


@dataclass(frozen=True)
class _Trial:
    step: Step
    package: str
    label: str
    op: OpCheck | None = None
    kind: StepKind = StepKind.OP


def check(target: LiveTarget, subjects: Sequence[Subject], settings: CheckSettings) -> Verdict:
    """Run the steps of ``subjects``, which come with each after those that it requires, and judge the outcomes."""
    return _Check(target, subjects, settings).run()


class _Check:
    def __init__(self, target: LiveTarget, subjects: Sequence[Subject], settings: CheckSettings) -> None:
        environment, self._target, self._settings = target.environment, target, settings
        self._repeat = settings.repeat
        self._torch = target.torch
        self._environment = environment
        self._subjects = {subject.dist.name: subject for subject in subjects}
        self._require_gpu = settings.require_gpu
        self._gpus = gpu_devices(environment, target.torch)
        self._results: list[CheckResult] = []
        self._findings: dict[tuple[str | None, Cause, str], Finding] = {}
        self._blamed: list[str] = []
        self._loaded: set[str] = set()

    def run(self) -> Verdict:
        trials = [*self._torch_trials(), *(trial for s in self._subjects.values() for trial in self._trials(s))]
        outcomes = run_steps(
            self._environment.python, [trial.step for trial in trials], self._settings.timeout, self._settings.early
        )
        loads = [trial for trial in trials if trial.kind is StepKind.LOAD]
        self._loaded = {t.package for t in loads if not (outcomes[t.step.id].error or outcomes[t.step.id].skipped)}
        for trial in trials:
            self._judge(trial, outcomes[trial.step.id])
        findings = [*self._findings.values(), *self._account_for_what_did_not_run(), *unchecked_gpus(self._target)]
        return Verdict(tuple(self._results), tuple(findings), tuple(dict.fromkeys(self._blamed)))

    def _torch_trials(self) -> list[_Trial]:
        """Make the control steps. If plain torch fails on a device, no failure there counts against an extension."""
        if self._torch is None and not any(s.ops or s.loads or name == TORCH for name, s in self._subjects.items()):
            return []
        trials = [_Trial(Step("cpu", _PLAIN_OP), TORCH, "sum")]
        if "numpy" in self._environment.packages:
            trials.append(_Trial(Step("numpy", _TO_NUMPY, after=("cpu",)), TORCH, "Tensor.numpy"))
        return trials + [_Trial(Step(gpu, _PLAIN_OP, gpu, ("cpu",)), TORCH, "sum") for gpu in self._gpus]

    def _trials(self, subject: Subject) -> list[_Trial]:
        name, trials, after = subject.dist.name, [], ["cpu"]
        for module in subject.imports:
            step = Step(f"{name} import {module}", f"__import__({module!a})", "cpu", tuple(after), bool(self._torch))
            trials.append(_Trial(step, name, f"import {module}", kind=StepKind.IMPORT))
            after = ["cpu", trials[0].step.id]  # the ops need only the first
        for path, code in subject.loads:
            trials.append(
                _Trial(Step(f"{name} load {path}", code, "cpu", tuple(after)), name, f"load {path}", kind=StepKind.LOAD)
            )
        for device in ("cpu", *self._gpus):
            for number, op in enumerate(subject.ops):
                if device.partition(":")[0] in op.devices:
                    step = Step(
                        f"{name} {number} {device}",
                        op.code,
                        device,
                        (*after, device),
                        True,
                        self._repeat,
                        op.expect,
                        op.tolerance,
                    )
                    trials.append(_Trial(step, name, op.op, op))
        return trials

    def _judge(self, trial: _Trial, outcome: Outcome) -> None:
        fault = None if outcome.skipped else self._fault(trial, outcome)
        if fault and outcome.run > 1:
            fault = fault[0], f"run {outcome.run} of {self._repeat}, after {outcome.run - 1} that passed: {fault[1]}"
        status = Status.SKIPPED if outcome.skipped else Status.FAILED if fault else Status.PASSED
        detail = "an earlier step failed" if outcome.skipped else fault[1] if fault else None
        if fault and fault[0] is Cause.GPU_UNUSABLE:
            status = Status.SKIPPED
        self._results.append(
            CheckResult(
                trial.package,
                trial.label,
                trial.step.device,
                status,
                detail,
                0 if outcome.skipped else outcome.run,
                trial.kind,
            )
        )
        if fault:
            self._report(trial, outcome, *fault)

    def _fault(self, trial: _Trial, outcome: Outcome) -> tuple[Cause, str] | None:
        """Return the cause of a failure, and its evidence."""
        from wheelfit.explain.rules import recognise

        if outcome.error:
            first = outcome.error.strip().partition("\n")[0]
            if trial.package == TORCH and trial.step.device != "cpu":
                return Cause.GPU_UNUSABLE, first
            if trial.step.id == "numpy":
                return Cause.NUMPY_ABI, first
            known = recognise("\n".join([outcome.error, *outcome.causes]), self._torch)
            known = known or recognise(outcome.output, self._torch, printed_only=not outcome.crashed)
            imports = trial.op is None or outcome.missing is not None
            return known or (Cause.PYTHON_DEPENDENCY if imports and not outcome.crashed else Cause.OP_CRASHED, first)
        if trial.op is None:
            return None
        if printed := recognise(outcome.output, self._torch, printed_only=True):
            return printed
        got, expect = outcome.values, trial.op.expect
        if not is_close(got, expect, trial.op.tolerance):
            return Cause.WRONG_RESULT, f"it gave {_numbers(got)}, and {_numbers(expect)} is right"
        return None

    def _report(self, trial: _Trial, outcome: Outcome, cause: Cause, evidence: str) -> None:
        device = trial.step.device
        where = f" on {self._gpus[device]}" if device in self._gpus else " on the CPU" if trial.op else ""
        culprit, inside = self._culprit(trial, outcome, evidence)
        for folder in sorted(self._environment.sys_path, reverse=True):  # the longest of nested ones first
            evidence = evidence.replace(f"{folder}/", "")
        if cause is Cause.GPU_UNUSABLE:
            message = f"Plain torch cannot use {self._gpus.get(device, device)}, so it was not checked: {evidence}"
            finding = error_finding(
                cause, message, None, Fix.run("check", "--require-gpu", text="When it is free and working, run")
            )
            self._findings.setdefault((None, cause, device), finding if self._require_gpu else finding.softened())
            return
        dist = self._environment.packages.get(trial.package)
        package = "numpy" if cause is Cause.NUMPY_ABI else culprit
        message = f"{dist or trial.package}: {trial.label} failed{where}: {evidence}"
        finding = error_finding(cause, message, package, _fix(cause, culprit, evidence, outcome.missing))
        if trial.kind is StepKind.LOAD and trial.package in self._loaded:
            finding = finding.softened()  # wheels hold optional libraries too
        elif cause not in _A_NEIGHBOURS_FAULT and inside and culprit != TORCH:
            self._blamed.append(culprit)
        self._findings.setdefault((package, cause, device), finding)

    def _culprit(self, trial: _Trial, outcome: Outcome, evidence: str) -> tuple[str, bool]:
        """Find the package in whose files a step failed, and whether that is one of those being checked."""
        for path in [*re.findall(r"[^\s:'\"]+\.(?:so|pyd)\b", evidence), *reversed(outcome.files)]:
            for folder in self._environment.sys_path:
                if Path(path).is_relative_to(folder) and folder.name in ("site-packages", "dist-packages"):
                    top = Path(path).relative_to(folder).parts[0].partition(".")[0]
                    owner = next((name for name, s in self._subjects.items() if top in s.dist.top_level), None)
                    if top != TORCH:
                        return owner or trial.package, owner is not None
        return trial.package, True

    def _account_for_what_did_not_run(self) -> list[Finding]:
        """Report: what was not run is reported as not checked."""
        findings, has_cuda = [], self._torch is not None and self._torch.device != "cpu"
        for name, subject in self._subjects.items():
            if name in self._loaded:
                message = f"{subject.dist} was only loaded: no op check is known for it."
                findings.append(note(Cause.NOT_CHECKED, message, name, "Declare one in a file for --indexes."))
            for op in subject.ops:
                gpu_only = "cpu" not in op.devices
                if "cuda" in op.devices and (has_cuda or gpu_only) and not self._gpus:
                    detail = "it has no CPU kernel, and there is no GPU" if gpu_only else "no GPU to run on"
                    self._results.append(CheckResult(name, op.op, "cuda", Status.SKIPPED, detail, 0, gpu_only=gpu_only))
        if self._torch or self._require_gpu:
            findings += filter(None, [why_no_gpu(self._environment, self._torch, self._require_gpu)])
        return findings


def _numbers(values: Sequence[float]) -> str:
    return f"[{', '.join(f'{value:.6g}' for value in values[:8])}{', …' if len(values) > 8 else ''}]"


def _fix(cause: Cause, package: str, evidence: str, missing: str | None) -> Fix | str:
    if cause is Cause.SYSTEM_LIB and re.search(r"libGL|libglib|libgthread|libxcb", evidence):
        return "Install the system's libgl1 and libglib2.0-0, or swap OpenCV for opencv-python-headless."
    if cause is Cause.SYSTEM_LIB:
        return "Install that library, or a newer one, with the system's package manager."
    if cause is Cause.DRIVER_TOO_OLD:
        return NEWER_DRIVER
    if cause is Cause.CPU_TORCH or (package == TORCH and cause not in (Cause.NUMPY_ABI, Cause.PYTHON_DEPENDENCY)):
        return "Install a working build of torch."
    if missing and cause is Cause.PYTHON_DEPENDENCY:
        top, dot, _ = missing.partition(".")
        return f"Install a version of {top} that has {missing}." if dot else f"Install the package that provides {top}."
    return Fix.run("install", package)
