"""Turning the subjects of a check into the steps to run."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from wheelfit.catalog.model import OpCheck
from wheelfit.catalog.requirements import TORCH
from wheelfit.check.runner import Step
from wheelfit.check.subjects import Subject
from wheelfit.report import StepKind
from wheelfit.target.model import LiveTarget

_PLAIN_OP = "result = (tensor([1, 2, 3]) * 2).sum()\nassert result.item() == 12, 'wrong sum: %r' % result"
_TO_NUMPY = "result = tensor([1, 2]).numpy()"
NUMPY_STEP = "numpy"


@dataclass(frozen=True)
class Trial:
    step: Step
    label: str
    kind: StepKind = StepKind.OP
    op: OpCheck | None = None
    may_be_optional: bool = False
    """Whether it may belong to a feature that requires more packages."""
    limitation: str | None = None
    """For an example whose failure leaves the package of use: what the user should know then."""

    @property
    def package(self) -> str:
        return self.step.package


def trials_for(subjects: Sequence[Subject], target: LiveTarget, gpus: Iterable[str], repeat: int) -> list[Trial]:
    """List the trials. If plain torch fails on a device, those that need it there are skipped."""
    trials, devices = [], ["cpu", *gpus]
    with_torch = [s for s in subjects if s.ops or s.loads or s.examples or s.dist.name == TORCH]
    if with_torch:
        trials.append(Trial(Step("cpu", _PLAIN_OP, package=TORCH), "sum"))
        if "numpy" in target.packages:
            trials.append(Trial(Step(NUMPY_STEP, _TO_NUMPY, after=("cpu",), package=TORCH), "Tensor.numpy"))
        trials += [Trial(Step(gpu, _PLAIN_OP, gpu, ("cpu",), package=TORCH), "sum") for gpu in devices[1:]]
    for subject in subjects:
        trials += _of_subject(subject, subject in with_torch and target.torch is not None, devices, repeat)
    return trials


def _of_subject(subject: Subject, with_torch: bool, devices: Sequence[str], repeat: int) -> Iterator[Trial]:
    name, after = subject.dist.name, ["cpu"] if with_torch else []

    def step(label: str, code: str, torch: bool = with_torch) -> Step:
        return Step(f"{name} {label}", code, after=tuple(after), torch=torch, package=name)

    for module in (*subject.imports, *subject.submodules):
        first = step(label := f"import {module}", f"__import__({module!a})")
        yield Trial(first, label, StepKind.IMPORT, may_be_optional=module in subject.submodules)
        after += [first.id] if module == subject.imports[0] else []  # the ops need only the first
    if subject.lazy:
        lazy = replace(
            step(label := f"{subject.lazy}'s lazy names", f"__import__({subject.lazy!a})"), lazy=subject.lazy
        )
        yield Trial(lazy, label, StepKind.IMPORT, may_be_optional=True)
    for path, code in subject.loads:
        yield Trial(step(label := f"load {path}", code, torch=True), label, StepKind.LOAD)
    for device in devices:
        for number, op in enumerate(op for op in subject.ops if device.partition(":")[0] in op.devices):
            on_device = replace(step(f"{number} {device}", op.code, torch=True), device=device, after=(*after, device))
            yield Trial(replace(on_device, repeat=repeat, expect=op.expect, tolerance=op.tolerance), op.op, op=op)
    after += [f"{name} import {module}" for module in subject.imports]
    for number, example in enumerate(subject.examples):
        yield Trial(
            step(f"example {number}", example.code), example.name, StepKind.EXAMPLE, limitation=example.limitation
        )
