"""Turning the judgements of a proof into results, findings and clues."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from wheelfit.catalog.requirements import TORCH
from wheelfit.check.blame import Blame
from wheelfit.check.devices import cards_by_kind, gpus_by_device, unchecked_gpus, why_no_gpu
from wheelfit.check.headers import ADD_HEADERS
from wheelfit.check.installation import TargetInstallation
from wheelfit.check.misses import miss_findings, misses_in, outside_torch
from wheelfit.check.settings import CheckSettings
from wheelfit.check.subjects import Subject
from wheelfit.check.verdict import Clue, Verdict
from wheelfit.findings import Cause, Finding, Fix, Severity, error_finding, note, warning
from wheelfit.fit.gpu import OTHER_TORCH
from wheelfit.inside.checklist import DeviceOp, KnownOp
from wheelfit.inside.judge import DEPENDENCY_CAUSES, Fault, Judgement, Notice, label_of
from wheelfit.inside.proof_steps import GPU_LOAD, LOAD, ProofStep
from wheelfit.inside.waivers import Waiver
from wheelfit.report import CheckResult, Status, StepKind
from wheelfit.target.miss import Miss
from wheelfit.target.model import Gpu
from wheelfit.text import listed

_OTHER_LIBRARIES = (
    "See whether its memory is full, or LD_LIBRARY_PATH brings another cuBLAS or cuDNN than torch's own. "
    "If neither, install torch again."
)


def result_of(judgement: Judgement) -> CheckResult:
    """Return a step's line in the report, with its evidence as the detail."""
    step = judgement.step
    detail = judgement.evidence or judgement.outcome.ran_on or None
    runs = judgement.outcome.run
    if judgement.waiver is Waiver.EARLIER_FAILURE:
        detail = "an earlier step failed"
        runs = 0
    elif judgement.passed and step.kind == GPU_LOAD:
        detail = "the driver loaded {:g} of the {:g} parts tried".format(*judgement.outcome.values)
    return CheckResult(step.package, step.label, step.device, _status(judgement), detail, runs, StepKind(step.kind))


def _status(judgement: Judgement) -> Status:
    if judgement.passed:
        return Status.PASSED
    # A step that got no time or no card has shown nothing about its package.
    if judgement.fault in (Fault.TIMEOUT, Fault.BUSY_GPU):
        return Status.SKIPPED
    if judgement.waiver in (None, Waiver.GPU_OPTIONAL):
        return Status.FAILED
    return Status.SKIPPED


def waiver_finding(waiver: Waiver, subject: str, evidence: str, package: str | None) -> Finding:
    """Return the remark on a waived failure. ``subject`` names the step."""
    message = f"{subject} {waiver.words}: {evidence}"
    return Finding(Cause(waiver.cause), message, package, severity=Severity(waiver.severity))


def timeout_finding(judgement: Judgement, subject: str, timeout: float) -> Finding:
    """Return the error for a step that took too long. No other build is tried: it may only have needed more time."""
    message = f"{subject}: {judgement.evidence}."
    if judgement.step.device != "cpu":
        message += " The driver may be compiling PTX, which takes minutes the first time."
    longer = f"{timeout * 4:g}"
    fix = Fix(f"Allow more time, with --check-timeout {longer}", again=("--check-timeout", longer))
    return error_finding(Cause.TIMED_OUT, message, judgement.step.package, fix)


def notice_finding(notice: Notice, installation: TargetInstallation) -> Finding:
    """Return the error for a package that has said that it goes on without torch or without its ops."""
    package = installation.name_and_version(notice.package)
    line = installation.shortened(notice.line)
    message = f"{package} imports, but {notice.meaning} for {installation.target.torch}: {line}"
    return error_finding(Cause(notice.cause), message, notice.package)


def notice_clue(notice: Notice, package: str, installation: TargetInstallation) -> Clue:
    line = installation.shortened(notice.line)
    return Clue(package, line, (notice.package,), switched_off=True, own_fault=True, wants_other_torch=True)


class VerdictBuilder:
    """Collects the findings of one proof, with one for each package, cause and device."""

    def __init__(
        self,
        installation: TargetInstallation,
        subjects: Sequence[Subject],
        settings: CheckSettings,
        cards: Mapping[Gpu, Sequence[str]],
    ) -> None:
        self._installation = installation
        self._target = installation.target
        self._checklists = {subject.dist.name: subject.checklist for subject in subjects}
        self._settings = settings
        self._gpus = gpus_by_device(cards)
        self._findings: dict[tuple[str | None, Cause, str], Finding] = {}
        self._blamed: list[str] = []
        self._clues: list[Clue] = []

    def build(self, judgements: Sequence[Judgement]) -> Verdict:
        misses: list[Miss] = []
        results = []
        for judgement in judgements:
            result = self._report(judgement)
            misses += misses_in(judgement, self._installation)
            if not judgement.step.looks_through:  # it runs nothing of the package
                results.append(result)
        remarks = (*self._only_loaded(judgements), *self._nothing_to_import(), *self._no_gpu())
        return Verdict(
            (*results, *self._gpu_ops_not_run()),
            (*self._findings.values(), *miss_findings(outside_torch(misses)), *remarks),
            tuple(dict.fromkeys(self._blamed)),
            tuple(self._clues),
            misses=tuple(misses),
        )

    def _add(self, finding: Finding, group: str) -> bool:
        """Keep a finding unless its group has one already, and return whether it was kept. An error ousts a remark."""
        key = (finding.package, finding.cause, group)
        earlier = self._findings.get(key)
        if earlier and (earlier.is_error or not finding.is_error):
            return False
        self._findings[key] = finding
        return True

    def _report(self, judgement: Judgement) -> CheckResult:
        """Collect a step's findings, and return its result."""
        result = result_of(judgement)
        self._report_lazy_names(judgement)
        for notice in judgement.new_notices:
            self._add(notice_finding(notice, self._installation).softened(), "cpu")
        if judgement.passed and judgement.outcome.only_with:
            self._add(self._library_search_finding(judgement), "only with")
        if judgement.notice:
            self._report_notice(judgement.notice, judgement.step.package)
            return replace(result, detail=self._installation.shortened(judgement.evidence))
        if judgement.fault:
            self._report_fault(judgement)
        elif judgement.waiver and judgement.waiver.severity:
            return replace(result, detail=self._report_waiver(judgement, judgement.waiver).message)
        return result

    def _report_lazy_names(self, judgement: Judgement) -> None:
        """Remark on the lazy names whose failure is waived, and on those that were not tried."""
        step = judgement.step
        package = self._installation.name_and_version(step.package)
        for part, waiver in judgement.waived_names:
            evidence = self._installation.shortened(part.summary)
            self._add(waiver_finding(waiver, f"{package}: {label_of(step, part)}", evidence, step.package), waiver.name)
        if judgement.unreached:
            message = f"{package}: {judgement.unreached} of {step.label} were not checked, for lack of time."
            self._add(note(Cause.NOT_CHECKED, message, step.package), "lazy")

    def _report_notice(self, notice: Notice, package: str) -> None:
        finding = notice_finding(notice, self._installation).with_fix(Fix.run("check", package, "--fix"))
        if self._add(finding, "cpu"):
            self._clues.append(notice_clue(notice, package, self._installation))

    def _report_waiver(self, judgement: Judgement, waiver: Waiver) -> Finding:
        step = judgement.step
        evidence = self._installation.shortened(judgement.evidence)
        finding = waiver_finding(waiver, self._title(step), evidence, step.package)
        if waiver is Waiver.KNOWN_LIMITATION:
            finding = finding.with_fix(step.limitation)
        self._add(finding, waiver.name)
        return finding

    def _report_fault(self, judgement: Judgement) -> None:
        group = ""
        if judgement.fault is Fault.TIMEOUT:
            subject = self._title(judgement.step) + self._on_gpu(judgement.step)
            finding = timeout_finding(judgement, subject, self._settings.timeout)
        elif judgement.fault is Fault.TORCH_ON_GPU:
            finding = self._torch_finding(judgement)
        elif judgement.fault in (Fault.NO_COMPILER, Fault.NO_HEADERS):
            finding = self._toolchain_finding(judgement)
        elif judgement.fault is Fault.BUSY_GPU:
            finding = self._busy_finding(judgement)
            group = judgement.step.device
        else:
            finding = self._blame(judgement)
            group = judgement.step.device
        if judgement.waiver:
            finding = finding.softened()
        self._add(finding, group)

    def _torch_finding(self, judgement: Judgement) -> Finding:
        step = judgement.step
        cause = Cause(judgement.cause)
        message = f"{self._target.torch} itself fails{self._on_gpu(step)}, in a {step.label}: {judgement.evidence}"
        fix = OTHER_TORCH if cause is Cause.TORCH_ARCH_NOT_BUILT else _OTHER_LIBRARIES
        return error_finding(cause, message, TORCH, fix)

    def _library_search_finding(self, judgement: Judgement) -> Finding:
        step = judgement.step
        package = self._installation.name_and_version(step.package)
        message = f"{package} does not find NVIDIA's libraries by itself, and then cannot use the GPU."
        fix = f"Use it {judgement.outcome.only_with}, as the check did."
        return warning(Cause.SYSTEM_LIB, message, step.package, fix)

    def _toolchain_finding(self, judgement: Judgement) -> Finding:
        """Return the error for a machine on which nothing compiles. No other build would do better."""
        lack = "there is no C compiler"
        fix: Fix | str = "Install one (on Debian and Ubuntu, gcc and libc6-dev), or name one in the variable CC."
        if judgement.fault is Fault.NO_HEADERS:
            python = self._target.python_minor
            lack = "this Python has no headers"
            fix = f"Install them (on Debian and Ubuntu, python{python}-dev), or use a Python that comes with them."
            if self._target.platform == "windows":
                fix = ADD_HEADERS
        evidence = self._installation.shortened(judgement.evidence)
        message = f"{self._title(judgement.step)} compiles C code on first use, and {lack}: {evidence}"
        return error_finding(Cause.TOOLCHAIN_MISMATCH, message, None, fix)

    def _busy_finding(self, judgement: Judgement) -> Finding:
        card = self._gpus.get(judgement.step.device, judgement.step.device)
        user = judgement.step.package if judgement.step.alone else "Plain torch"
        message = f"{user} cannot use {card}, so it was not checked: {judgement.evidence}"
        fix = Fix.run("check", "--require-gpu", text="When it is free and working, run")
        return error_finding(Cause.GPU_UNUSABLE, message, None, fix)

    def _blame(self, judgement: Judgement) -> Finding:
        """Record the build that is to blame for an error, or else a clue. Return the error's finding."""
        step = judgement.step
        blame = Blame(judgement, self._installation, self._checklists)
        if judgement.failed:
            self._record(blame, step)
        where = self._on_device(step)
        if blame.innermost != step.package:
            where += f" in {self._installation.name_and_version(blame.innermost)}"
        title = f"{self._installation.name_and_version(step.package)}: {judgement.label}"
        message = f"{title} failed{where}: {blame.evidence}"
        package = "numpy" if blame.cause is Cause.NUMPY_ABI else blame.culprit
        return error_finding(blame.cause, message, package, blame.fix())

    def _record(self, blame: Blame, step: ProofStep) -> None:
        if self._is_fault_of_the_build(blame, step):
            self._blamed.append(blame.culprit)
        elif step.package != TORCH or blame.cause is Cause.NUMPY_ABI:
            self._clues.append(blame.clue)

    def _is_fault_of_the_build(self, blame: Blame, step: ProofStep) -> bool:
        """Return whether it failed in an extension's own code, so that another build of that might pass."""
        if blame.cause.value in DEPENDENCY_CAUSES or blame.innermost != blame.culprit:
            return False
        checklist = self._checklists.get(blame.culprit)
        return checklist is not None and (checklist.is_extension or step.device != "cpu")

    def _title(self, step: ProofStep) -> str:
        return f"{self._installation.name_and_version(step.package)}: {step.label}"

    def _on_gpu(self, step: ProofStep) -> str:
        gpu = self._gpus.get(step.device)
        return f" on {gpu}" if gpu else ""

    def _on_device(self, step: ProofStep) -> str:
        """Return where a step ran. The CPU is worth naming only for an op, which runs on GPUs too."""
        if step.expect and step.device == "cpu":
            return " on the CPU"
        return self._on_gpu(step)

    def _only_loaded(self, judgements: Sequence[Judgement]) -> Iterator[Finding]:
        loads = (judgement for judgement in judgements if judgement.step.kind == LOAD)
        loaded = (load.step.package for load in loads if not (load.outcome.error or load.outcome.skipped))
        for name in dict.fromkeys(loaded):
            message = f"{self._installation.name_and_version(name)} was only loaded: no op check is known for it."
            yield note(Cause.NOT_CHECKED, message, name, "Declare one in a file for --indexes.")

    def _nothing_to_import(self) -> Iterator[Finding]:
        empty = []
        for name, checklist in self._checklists.items():
            if not (checklist.imports or checklist.is_extension or checklist.device_ops or name == TORCH):
                empty.append(name)
        if empty:
            yield note(Cause.NOT_CHECKED, f"There is nothing to import in {listed(empty)}.", empty[0])

    def _no_gpu(self) -> Iterator[Finding]:
        """Yield what there is to say of the GPUs on which nothing ran."""
        has_ops = TORCH in self._checklists or any(checklist.is_extension for checklist in self._checklists.values())
        has_device_ops = any(checklist.device_ops for checklist in self._checklists.values())
        if (self._target.torch and has_ops) or (has_device_ops and not self._gpus) or self._settings.require_gpu:
            yield from filter(None, [why_no_gpu(self._target, self._settings.require_gpu)])
            yield from unchecked_gpus(self._target)

    def _gpu_ops_not_run(self) -> Iterator[CheckResult]:
        torch = self._target.torch
        if torch and torch.xpu:
            yield from self._not_run_on_xpu()
            return
        if torch and cards_by_kind(self._target):
            return
        has_gpu_torch = torch is not None and torch.device != "cpu"
        for name, checklist in self._checklists.items():
            for op in checklist.ops:
                if has_gpu_torch or "cpu" not in op.devices:
                    yield from _not_run_on_a_gpu(name, op)
            for device_op in checklist.device_ops:
                if device_op.uses_torch or not self._gpus:
                    yield from _not_run_on_a_gpu(name, device_op)

    def _not_run_on_xpu(self) -> Iterator[CheckResult]:
        has_one = bool(cards_by_kind(self._target))
        for name, checklist in self._checklists.items():
            ops: list[KnownOp | DeviceOp] = [*checklist.ops, *checklist.device_ops]
            for op in ops:
                if "xpu" not in op.devices and "cuda" in op.devices:
                    yield CheckResult(name, op.name, "xpu", Status.SKIPPED, "it has no check for Intel's GPUs", 0)
                elif "xpu" in op.devices and not has_one:
                    yield CheckResult(name, op.name, "xpu", Status.SKIPPED, "no GPU to run on", 0)


def _not_run_on_a_gpu(package: str, op: KnownOp | DeviceOp) -> Iterator[CheckResult]:
    if "cuda" not in op.devices:
        return
    gpu_only = "cpu" not in op.devices
    detail = "it has no CPU kernel, and there is no GPU" if gpu_only else "no GPU to run on"
    yield CheckResult(package, op.name, "cuda", Status.SKIPPED, detail, 0, gpu_only=gpu_only)
