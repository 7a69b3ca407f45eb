"""Checking installed packages: running their trials, and saying what the outcomes mean."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from wheelfit.catalog.model import Catalog, is_library
from wheelfit.catalog.requirements import TORCH, declares_torch, required_by
from wheelfit.check.devices import gpu_devices, unchecked_gpus, why_no_gpu
from wheelfit.check.modules import owner_of, owners_of_files
from wheelfit.check.runner import Job, Outcome, run_steps
from wheelfit.check.settings import CheckSettings
from wheelfit.check.shadows import homes_of
from wheelfit.check.subjects import Subject
from wheelfit.check.symptoms import NOTICES, is_optional_feature, lack_of_machine, provider_of
from wheelfit.check.trials import NUMPY_STEP, Trial, trials_for
from wheelfit.check.verdict import Clue, Verdict
from wheelfit.findings import Cause, Finding, Fix, error_finding, note, warning
from wheelfit.fit.extension import may_be_optional
from wheelfit.fit.gpu import NEWER_DRIVER
from wheelfit.inside.run_steps import is_close
from wheelfit.report import CheckResult, Status, StepKind
from wheelfit.target.model import LiveTarget, Torch
from wheelfit.text import listed

_A_NEIGHBOURS_FAULT = (Cause.NUMPY_ABI, Cause.PYTHON_DEPENDENCY, Cause.VERSION_WINDOW, Cause.GPU_UNUSABLE)


def check(target: LiveTarget, subjects: Sequence[Subject], catalog: Catalog, settings: CheckSettings) -> Verdict:
    """Run the trials of ``subjects``, which come with each after those that it requires, and judge the outcomes."""
    return _Check(target, subjects, catalog, settings).run()


class _Check:
    def __init__(
        self, target: LiveTarget, subjects: Sequence[Subject], catalog: Catalog, settings: CheckSettings
    ) -> None:
        self._target, self._torch, self._catalog, self._settings = target, target.torch, catalog, settings
        self._subjects = {subject.dist.name: subject for subject in subjects}
        self._gpus = gpu_devices(target.environment, target.torch)
        self._findings: dict[tuple[str | None, Cause, str], Finding] = {}
        self._blamed: list[str] = []
        self._clues: list[Clue] = []
        self._libraries: dict[str, str | None] = {}
        """Those that the imports tried to load, each with its error."""
        self._loaded: set[str] = set()
        self._notices: dict[tuple[str, Cause], str] = {}

    def run(self) -> Verdict:
        here, settings, subjects = self._target.environment, self._settings, list(self._subjects.values())
        trials = trials_for(subjects, self._target, self._gpus, settings.repeat)
        job = Job(
            here.python, settings.timeout, homes_of(subjects, here), NOTICES if self._torch else {}, settings.bytecode
        )
        outcomes = run_steps(job, [trial.step for trial in trials], settings.early)
        for trial, outcome in ((trial, outcomes[trial.step.id]) for trial in trials):
            if trial.kind is not StepKind.LOAD:
                self._libraries |= {os.path.realpath(path): error for path, error in outcome.libraries}
            elif not (outcome.error or outcome.skipped):
                self._loaded.add(trial.package)
        results = [self._judge(trial, outcomes[trial.step.id]) for trial in trials]
        findings = [*self._findings.values(), *self._not_run(), *unchecked_gpus(self._target)]
        return Verdict(
            (*results, *self._gpu_ops_not_run()),
            tuple(findings),
            tuple(dict.fromkeys(self._blamed)),
            tuple(self._clues),
        )

    def _judge(self, trial: Trial, outcome: Outcome) -> CheckResult:
        result = CheckResult(
            trial.package, trial.label, trial.step.device, Status.PASSED, None, outcome.run, trial.kind
        )
        if outcome.skipped:
            return replace(result, status=Status.SKIPPED, detail="an earlier step failed", runs=0)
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
        notice = self._switched_off(trial, outcome)
        return replace(result, status=Status.FAILED, detail=notice) if notice else result

    def _worst_part(self, trial: Trial, outcome: Outcome) -> Outcome:
        """Pick the failure that stands for a step's lazy names. Of a mere sample of many, most must be broken."""
        broken = [part for part in outcome.parts if not self._excuse(trial, part)]
        if broken and len(broken) > outcome.sampled / 2:
            return broken[0]
        if outcome.parts:
            message = (
                f"{trial.package}: {len(outcome.parts)} of {trial.label} did not load: {_first_line(outcome.parts[0])}"
            )
            self._findings[trial.package, Cause.NOT_CHECKED, "lazy"] = (warning if broken else note)(
                Cause.NOT_CHECKED, message, trial.package
            )
        return outcome

    def _excuse(self, trial: Trial, outcome: Outcome) -> Finding | None:
        """Say why a failure does not count against the package, if it does not."""
        if trial.package == TORCH or trial.op:
            return None
        subject, said = self._subjects[trial.package], self._shortened(_first_line(outcome))
        dist, start = subject.dist, f"{subject.dist}: {trial.label}"
        if lack := lack_of_machine(outcome, bool(self._gpus), bool(subject.ops)):
            return warning(Cause.NOT_CHECKED, f"{start} was not checked, as there is no {lack}: {said}", dist.name)
        if trial.limitation:
            return warning(Cause.PYTHON_DEPENDENCY, f"{start} failed: {said}", dist.name, trial.limitation)
        if outcome.unshipped:
            return note(Cause.NOT_CHECKED, f"{start} was not run: {said}", dist.name)
        if trial.may_be_optional and is_optional_feature(outcome, dist, self._target, self._catalog):
            return note(Cause.NOT_CHECKED, f"{start} is an optional feature that is not installed: {said}", dist.name)
        if trial.kind is StepKind.LOAD and trial.package in self._loaded:
            return note(Cause.NOT_CHECKED, f"{start} failed, but another of its libraries loads: {said}", dist.name)
        paths = [path for path, _ in subject.loads]
        wanted = any(self._libraries.get(os.path.realpath(dist.code_root / path)) for path in paths)
        if (
            trial.kind is StepKind.LOAD
            and not wanted
            and may_be_optional(paths, dist.files, declares_torch(dist.requires, self._target))
        ):
            return warning(
                Cause.NOT_CHECKED, f"{start} failed, but importing it does not use that library: {said}", dist.name
            )
        return None

    def _fault(self, trial: Trial, outcome: Outcome) -> tuple[Cause, str] | None:
        """Name the cause of a failure, and its evidence."""
        if outcome.error:
            first = _first_line(outcome)
            if trial.package == TORCH and trial.step.device != "cpu":
                return Cause.GPU_UNUSABLE, first
            if trial.step.id == NUMPY_STEP:
                return Cause.NUMPY_ABI, first
            known = _recognised("\n".join([outcome.error, *outcome.causes]), self._torch)
            known = known or _recognised(outcome.output, self._torch, printed_only=not outcome.crashed)
            in_python = (trial.op is None or outcome.module is not None) and not outcome.crashed
            return known or (Cause.PYTHON_DEPENDENCY if in_python else Cause.OP_CRASHED, first)
        if trial.op is None:
            return None
        if printed := _recognised(outcome.output, self._torch, printed_only=True):
            return printed
        if not is_close(outcome.values, trial.op.expect, trial.op.tolerance):
            return Cause.WRONG_RESULT, f"it gave {_numbers(outcome.values)}, and {_numbers(trial.op.expect)} is right"
        return None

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
            matters = cause is not Cause.OPS_MISSING or needs_ops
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
            message = f"Plain torch cannot use {self._gpus.get(device, device)}, so it was not checked: {evidence}"
            finding = error_finding(
                cause, message, None, Fix.run("check", "--require-gpu", text="When it is free and working, run")
            )
            self._findings.setdefault(
                (None, cause, device), finding if self._settings.require_gpu else finding.softened()
            )
            return
        if cause in _A_NEIGHBOURS_FAULT and self._switched_off(trial, outcome):
            return
        files = [*re.findall(r"[^\s:'\"]+\.(?:so|pyd)\b", evidence), *reversed(outcome.files)]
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
        if cause is Cause.SYSTEM_LIB and lack_of_machine(outcome, True, False):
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
            if name in self._loaded:
                message = f"{subject.dist} was only loaded: no op check is known for it."
                yield note(Cause.NOT_CHECKED, message, name, "Declare one in a file for --indexes.")
        if empty := [
            s.dist.name for s in self._subjects.values() if not (s.imports or s.loads or s.ops or s.dist.name == TORCH)
        ]:
            yield note(Cause.NOT_CHECKED, f"There is nothing to import in {listed(empty)}.", empty[0])
        has_ops = any(s.ops or s.loads or name == TORCH for name, s in self._subjects.items())
        if (self._torch and has_ops) or self._settings.require_gpu:
            yield from filter(None, [why_no_gpu(self._target.environment, self._torch, self._settings.require_gpu)])

    def _gpu_ops_not_run(self) -> Iterator[CheckResult]:
        has_cuda = self._torch is not None and self._torch.device != "cpu"
        for name, op in ((name, op) for name, subject in self._subjects.items() for op in subject.ops):
            gpu_only = "cpu" not in op.devices
            if "cuda" in op.devices and (has_cuda or gpu_only) and not self._gpus:
                detail = "it has no CPU kernel, and there is no GPU" if gpu_only else "no GPU to run on"
                yield CheckResult(name, op.op, "cuda", Status.SKIPPED, detail, 0, gpu_only=gpu_only)


def _recognised(text: str, torch: Torch | None, printed_only: bool = False) -> tuple[Cause, str] | None:
    if not text.strip():
        return None
    from wheelfit.explain.rules import recognise  # slow to load

    return recognise(text, torch, printed_only)


def _first_line(outcome: Outcome) -> str:
    """Give the error's first line; with that of its cause, where it only wraps another."""
    lines = [text.strip().partition("\n")[0] for text in (outcome.error or "", *outcome.causes[-1:])]
    return f"{lines[0]} ({lines[1]})" if len(lines) > 1 and outcome.deliberate else lines[0]


def _numbers(values: Sequence[float]) -> str:
    return f"[{', '.join(f'{value:.6g}' for value in values[:8])}{', …' if len(values) > 8 else ''}]"
