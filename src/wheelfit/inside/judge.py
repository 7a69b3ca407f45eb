"""The one judge of a proof's steps: for wheelfit's own check, for a repository's imports, and in a Dockerfile step.

It decides whether each step passed, failed or is waived. Blame, wording and advice are its callers' business.
"""

import re
from enum import Enum, auto
from typing import TYPE_CHECKING, Dict, Iterable, List, Mapping, NamedTuple, Optional, Sequence, Tuple

if TYPE_CHECKING or __package__:
    from wheelfit.inside.checklist import Checklist
    from wheelfit.inside.installation import TORCH, Installation
    from wheelfit.inside.outcomes import MissingName, Outcome
    from wheelfit.inside.proof_steps import CPU, GPU_LOAD, NUMPY_STEP, ProofStep
    from wheelfit.inside.tolerance import is_close
    from wheelfit.inside.waivers import Waiver, Waivers
else:
    from checklist import Checklist
    from installation import TORCH, Installation
    from outcomes import MissingName, Outcome
    from proof_steps import CPU, GPU_LOAD, NUMPY_STEP, ProofStep
    from tolerance import is_close
    from waivers import Waiver, Waivers

# What packages print when they go on without torch or without their ops, by the cause that it shows.
_NOTICES = {
    "version-window": (
        r"(?i)\bdisabl(ing|ed) (py)?torch\b(?![.-]\w| ?(compile|jit|dynamo))|"
        r"\b(py)?torch (support|backend|integration) (is |has been |will be )?disabled"
    ),
    "ops-missing": (
        r"(?i)\b(skipp(ing|ed)|(failed to|can'?t|cannot|could ?n[o']t|unable to) (load|import))\b.{0,30}?"
        r"\b(c\+\+|cpp|cuda|compiled|native|custom)\W[\w+/ ]{0,15}?(extensions?|ops|operators|kernels)\b"
    ),
}
DEPENDENCY_CAUSES = ("numpy-abi", "python-dependency", "version-window")
"""The causes that lie with what a package imports, and not with its own build."""
_NO_CODE_FOR_THE_GPU = ("arch-not-built", "torch-arch-not-built")
_TORCHS_LIBRARIES = re.compile(r"(?i)cublas|cudnn")
# A package that falls back to the CPU only prints why.
_PRINTED_REASON = re.compile(r"(?im)^.*\berror\b:? ([^\x1b\n]+)")
_NO_COMPILER = re.compile(
    r"(?i)Failed to find (a )?C compiler|No such file or directory: '[^']*\b(g?cc|clang|cl)(-\d+|\.exe)?'"
)
_NO_HEADERS = re.compile(
    r"(?i)\b(Python|pyconfig)\.h\W+(No such file|(file )?not found)|\bpython3\d*(\.lib)?' not found"
)


class Fault(Enum):
    """The way in which a step failed."""

    ERROR = auto()
    """It raised an exception, crashed, printed an error, or gave a wrong result."""
    TIMEOUT = auto()
    NOTICE = auto()
    """Its package, or one that this requires, said that it goes on without torch or without its ops."""
    BUSY_GPU = auto()
    """The card is busy, full or broken."""
    TORCH_ON_GPU = auto()
    """Plain torch does not work on the card."""
    NO_COMPILER = auto()
    """It compiles C on first use, and the machine has no compiler."""
    NO_HEADERS = auto()
    """It compiles C on first use, and this Python has no headers."""


class Notice(NamedTuple):
    """A line in which a package says that it goes on without torch or without its ops."""

    package: str
    cause: str
    line: str

    @property
    def meaning(self) -> str:
        if self.cause == "ops-missing":
            return "has skipped its compiled ops"
        return "has switched itself off"


class Judgement(NamedTuple):
    """A step passed if it has neither a fault nor a waiver, and failed if it has a fault and no waiver."""

    step: ProofStep
    outcome: Outcome
    """The step's own; or that of the lazy name which stands for it."""
    fault: Optional[Fault] = None
    cause: str = ""
    evidence: str = ""
    waiver: Optional[Waiver] = None
    notice: Optional[Notice] = None
    """The notice that failed it."""
    new_notices: Sequence[Notice] = ()
    """Those that were first printed during this step. One that fails no step is worth a warning."""
    waived_names: Sequence[Tuple[Outcome, Waiver]] = ()
    """The failures of its lazy names that do not count."""
    unreached: int = 0
    """How many of its lazy names or source files were not tried."""
    misses: Sequence[Tuple[str, MissingName]] = ()
    """The names that its package uses in vain, each after the dependency that lacks it."""

    @property
    def label(self) -> str:
        """The step's label, or the import of the lazy name which stands for it."""
        return label_of(self.step, self.outcome)

    @property
    def passed(self) -> bool:
        return self.fault is None and self.waiver is None

    @property
    def failed(self) -> bool:
        return self.fault is not None and self.waiver is None


def label_of(step: ProofStep, outcome: Outcome) -> str:
    if outcome.name:
        return f"from {step.lazy} import {outcome.name}"
    return step.label


def notice_patterns(installation: Installation) -> Dict[str, str]:
    """Return the patterns for which the steps' output is watched. Without torch, going on without it is no fault."""
    if installation.has_torch:
        return _NOTICES
    return {}


def judge(
    steps: Sequence[ProofStep],
    outcomes: Mapping[str, Outcome],
    installation: Installation,
    checklists: Iterable[Checklist] = (),
    require_gpu: bool = False,
) -> List[Judgement]:
    """Return a judgement for each step. Unless ``require_gpu``, a card that cannot be used is waived."""
    waivers = Waivers(installation, checklists, steps, outcomes)
    judging = _Judging(steps, outcomes, installation, waivers, require_gpu)
    return [judging.judge(step, outcomes[step.id]) for step in steps]


def another_card_may_do(step: ProofStep, outcome: Outcome, installation: Installation) -> bool:
    """Return whether a step may have failed because its card is busy or full. Then cuBLAS fails to start, too."""
    if not outcome.error or outcome.timed_out or step.device == CPU:
        return False
    cause = _recognised_cause(outcome, installation)
    return cause == "gpu-unusable" or (step.is_gpu_control and cause not in _NO_CODE_FOR_THE_GPU)


class _Judging:
    """Judges the steps of one proof, in their order."""

    def __init__(
        self,
        steps: Sequence[ProofStep],
        outcomes: Mapping[str, Outcome],
        installation: Installation,
        waivers: Waivers,
        require_gpu: bool,
    ) -> None:
        self._installation = installation
        self._waivers = waivers
        self._gpu_waiver = None if require_gpu else Waiver.GPU_NOT_REQUIRED
        controls = [step for step in steps if step.is_gpu_control]
        self._failed_controls = {step.device: outcomes[step.id] for step in controls if outcomes[step.id].error}
        self._notices: Dict[Tuple[str, str], Notice] = {}

    def judge(self, step: ProofStep, outcome: Outcome) -> Judgement:
        judgement = self._judge(step, outcome)
        if judgement.failed and step.gpu_optional and self._gpu_waiver:
            return judgement._replace(waiver=Waiver.GPU_OPTIONAL, notice=None)
        return judgement

    def _judge(self, step: ProofStep, outcome: Outcome) -> Judgement:
        if outcome.skipped:
            return Judgement(step, outcome, waiver=Waiver.EARLIER_FAILURE)
        if outcome.out_of_time or (outcome.timed_out and step.is_side_step):
            evidence = f"the time for a package's other modules is {step.seconds:g} CPU seconds"
            return Judgement(step, outcome, evidence=evidence, waiver=Waiver.OUT_OF_TIME)
        if step.looks_through:
            return self._judge_look_up(step, outcome)
        if outcome.timed_out:
            waiver = self._gpu_waiver if step.is_gpu_control else None
            return Judgement(step, outcome, Fault.TIMEOUT, "timed-out", outcome.summary, waiver)
        if outcome.error and step.is_gpu_control:
            return self._judge_failed_control(step, outcome)
        if outcome.error and self._torch_fails_too(step, outcome):
            return Judgement(step, outcome, evidence=outcome.summary, waiver=Waiver.TORCH_FAILS_TOO)
        return _lack_of_a_toolchain(step, outcome) or self._judge_with_lazy_names(step, outcome)

    def _judge_look_up(self, step: ProofStep, outcome: Outcome) -> Judgement:
        """Pass the search through a package's source whatever it found, as nobody knows that those lines will run."""
        if outcome.error:
            return Judgement(step, outcome, evidence=outcome.summary, waiver=Waiver.NOT_SEARCHED)
        dependencies = self._installation.with_dependencies(step.package) if outcome.misses else []
        misses = []
        for miss in outcome.misses:
            owner = self._installation.owner_of_module(miss[0].rpartition(".")[0])
            if owner and owner != step.package and owner in (*dependencies, TORCH):
                misses.append((owner, miss))
        return Judgement(step, outcome, unreached=outcome.unreached, misses=misses)

    def _judge_failed_control(self, step: ProofStep, outcome: Outcome) -> Judgement:
        """Judge a failure of plain torch on a GPU. It is the card's, if that could not even add numbers."""
        cause = _recognised_cause(outcome, self._installation)
        if cause in _NO_CODE_FOR_THE_GPU:
            return Judgement(step, outcome, Fault.TORCH_ON_GPU, "torch-arch-not-built", outcome.summary)
        if cause == "gpu-unusable" or step.id == step.device:
            return Judgement(step, outcome, Fault.BUSY_GPU, "gpu-unusable", outcome.summary, self._gpu_waiver)
        return Judgement(step, outcome, Fault.TORCH_ON_GPU, "gpu-unusable", outcome.summary)

    def _torch_fails_too(self, step: ProofStep, outcome: Outcome) -> bool:
        """Return whether a step failed as plain torch did on that device."""
        control = self._failed_controls.get(step.device)
        if control is None:
            return False
        return outcome.summary == control.summary or bool(_TORCHS_LIBRARIES.search(outcome.error or ""))

    def _judge_with_lazy_names(self, step: ProofStep, outcome: Outcome) -> Judgement:
        """Let the first lazy name that fails with no waiver stand for the step."""
        broken = []
        waived = []
        for part in outcome.parts:
            waiver = self._waivers.find(step, part)
            if waiver:
                waived.append((part, waiver))
            else:
                broken.append(part)
        judgement = self._judge_outcome(step, next(iter(broken), outcome))
        return judgement._replace(waived_names=waived, unreached=outcome.unreached)

    def _judge_outcome(self, step: ProofStep, outcome: Outcome) -> Judgement:
        waiver = self._waivers.find(step, outcome) if outcome.error else None
        if waiver:
            return Judgement(step, outcome, evidence=outcome.summary, waiver=waiver)
        found = _cause_and_evidence(step, outcome, self._installation)
        if found is None:
            return self._with_notices(Judgement(step, outcome))
        cause, evidence = found
        if outcome.run > 1:
            evidence = f"run {outcome.run} of {step.repeat}, after {outcome.run - 1} that passed: {evidence}"
        if cause == "gpu-unusable":
            return Judgement(step, outcome, Fault.BUSY_GPU, cause, evidence, self._gpu_waiver)
        judgement = Judgement(step, outcome, Fault.ERROR, cause, evidence)
        if cause in DEPENDENCY_CAUSES:  # a notice may be what explains it
            return self._with_notices(judgement)
        return judgement

    def _with_notices(self, judgement: Judgement) -> Judgement:
        """Fail a step if its package, or one that this requires, has printed a notice by now.

        A package prints one only once, maybe in the step of another that does not require it.
        """
        judgement = judgement._replace(new_notices=self._record_notices(judgement.step, judgement.outcome))
        for notice in self._notices.values():
            if self._counts_against(judgement.step.package, notice):
                evidence = judgement.evidence or notice.line
                return judgement._replace(fault=Fault.NOTICE, cause=notice.cause, evidence=evidence, notice=notice)
        return judgement

    def _record_notices(self, step: ProofStep, outcome: Outcome) -> List[Notice]:
        """Remember a step's notices, and return those that are new."""
        new = []
        for cause, line, stack in outcome.notices:
            printers = self._installation.owners_of_files(reversed(stack))
            package = next((name for name in printers if name != TORCH), step.package)
            if (package, cause) not in self._notices:
                self._notices[package, cause] = Notice(package, cause, line)
                new.append(self._notices[package, cause])
        return new

    def _counts_against(self, package: str, notice: Notice) -> bool:
        installation = self._installation
        if notice.package in self._waivers.need_a_driver:
            return False
        if notice.package not in installation.with_dependencies(package):
            return False
        if notice.cause == "ops-missing":  # with a CPU torch, a package that has no library is right to skip its ops
            return installation.torch_has_cuda or installation.has_libraries(notice.package)
        return True


def _lack_of_a_toolchain(step: ProofStep, outcome: Outcome) -> Optional[Judgement]:
    """Return the judgement of an op that could not compile its launcher, as Triton does on first use."""
    if not (outcome.error and step.expect):
        return None
    lines = [*outcome.all_errors.splitlines(), *outcome.output.splitlines()]
    for fault, pattern in ((Fault.NO_HEADERS, _NO_HEADERS), (Fault.NO_COMPILER, _NO_COMPILER)):
        for line in filter(pattern.search, lines):
            return Judgement(step, outcome, fault, "toolchain-mismatch", line.strip())
    return None


def _cause_and_evidence(step: ProofStep, outcome: Outcome, installation: Installation) -> Optional[Tuple[str, str]]:
    """Return what is wrong with an outcome, or None if nothing is."""
    if outcome.error:
        return _explain_error(step, outcome, installation)
    if not step.expect:
        return None
    printed_error = installation.recognise(outcome.output, printed_only=True)
    if printed_error or is_close(outcome.values, step.expect, step.tolerance):
        return printed_error
    return "wrong-result", f"it gave {_numbers(outcome.values)}, and {_numbers(step.expect)} is right"


def _explain_error(step: ProofStep, outcome: Outcome, installation: Installation) -> Tuple[str, str]:
    if step.id == NUMPY_STEP:
        return "numpy-abi", outcome.summary
    if step.kind == GPU_LOAD:
        return installation.recognise(outcome.error or "") or ("bad-wheel", outcome.summary)
    known = installation.recognise(outcome.all_errors) or installation.recognise(outcome.output, not outcome.crashed)
    if known:
        return known[0], _with_root(known[1], outcome)
    reasons = _PRINTED_REASON.findall(outcome.output) if step.alone and not outcome.crashed else []
    if reasons:
        cause = installation.recognise(reasons[-1]) or ("op-crashed", "")
        return cause[0], f"{outcome.summary} ({reasons[-1].strip()})"
    failed_in_an_op = bool(step.expect) and outcome.module is None
    if outcome.crashed or failed_in_an_op:
        return "op-crashed", outcome.summary
    return "python-dependency", outcome.summary


def _with_root(line: str, outcome: Outcome) -> str:
    """Return the line that shows a cause, with the root error if that is another."""
    if not outcome.root:
        return line
    if line in outcome.summary:
        return outcome.summary
    if line in outcome.root:
        return line
    return f"{line} ({outcome.root.splitlines()[0]})"


def _recognised_cause(outcome: Outcome, installation: Installation) -> Optional[str]:
    known = installation.recognise(outcome.error or "")
    return known[0] if known else None


def _numbers(values: Sequence[float]) -> str:
    shown = [f"{value:.6g}" for value in values[:8]]
    if len(values) > 8:
        shown.append("...")
    return "[" + ", ".join(shown) + "]"
