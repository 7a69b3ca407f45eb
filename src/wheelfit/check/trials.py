"""Turning the subjects of a check into the steps to run."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from wheelfit.catalog.model import OpCheck
from wheelfit.catalog.requirements import TORCH
from wheelfit.check.runner import Step
from wheelfit.check.subjects import Subject, gpu_load_code
from wheelfit.inside.step_verdict import NUMPY_STEP
from wheelfit.report import StepKind
from wheelfit.target.model import Torch

_PLAIN_OP = "result = (tensor([1, 2, 3]) * 2).sum()\nassert result.item() == 12, 'wrong sum: %r' % result"
_TO_NUMPY = "result = tensor([1, 2]).numpy()"
# What plain torch must do on a GPU: run its own kernels, cuBLAS and cuDNN.
_GPU_CONTROLS = {
    "sum": _PLAIN_OP,
    "matmul": "x = tensor([[1, 2], [3, 4]])\nassert abs((x @ x).sum().item() - 54) < 0.1, 'wrong product'",
    "conv2d": "x = tensor(range(9)).view(1, 1, 3, 3)\n"
    "assert abs(torch.nn.functional.conv2d(x, x, padding=1)[0, 0, 1, 1].item() - 204) < 0.1, 'wrong convolution'",
}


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

    @property
    def is_gpu_control(self) -> bool:
        return self.package == TORCH and self.step.device != "cpu"


def trials_for(
    subjects: Sequence[Subject], torch: Torch | None, has_numpy: bool, gpus: Iterable[str], repeat: int
) -> list[Trial]:
    """List the trials. If plain torch fails on a device, those that need it there are skipped."""
    trials, devices = [], ["cpu", *gpus]
    with_torch = [s for s in subjects if s.ops or s.loads or s.examples or s.dist.name == TORCH]
    if with_torch:
        trials.append(Trial(Step("cpu", _PLAIN_OP, package=TORCH), "sum"))
        if has_numpy:
            trials.append(Trial(Step(NUMPY_STEP, _TO_NUMPY, after=("cpu",), package=TORCH), "Tensor.numpy"))
        trials += [trial for gpu in devices[1:] for trial in _controls(gpu)]
    for subject in subjects:
        trials += _of_subject(subject, torch if subject in with_torch else None, devices, repeat)
    return trials


def _controls(gpu: str) -> Iterator[Trial]:
    """Yield the steps of plain torch on a GPU. The first has the device's name, and all others there follow it."""
    previous = "cpu"
    for label, code in _GPU_CONTROLS.items():
        step = Step(gpu if previous == "cpu" else f"{gpu} {label}", code, gpu, (previous,), package=TORCH)
        yield Trial(step, label)
        previous = step.id


def _of_subject(subject: Subject, torch: Torch | None, devices: Sequence[str], repeat: int) -> Iterator[Trial]:
    name, after = subject.dist.name, ["cpu"] if torch else []

    def step(label: str, code: str, torch: bool = torch is not None) -> Step:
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
        if torch and torch.cuda and devices[1:] and (gpu_code := gpu_load_code(subject.dist.locate(path))):
            for gpu in devices[1:]:
                on_gpu = Step(f"{name} {label} {gpu}", gpu_code, gpu, (f"{name} {label}", gpu), package=name)
                yield Trial(on_gpu, f"the GPU code of {path}", StepKind.GPU_LOAD)
    for device in devices:
        for number, op in enumerate(op for op in subject.ops if device.partition(":")[0] in op.devices):
            on_device = replace(step(f"{number} {device}", op.code, torch=True), device=device, after=(*after, device))
            yield Trial(replace(on_device, repeat=repeat, expect=op.expect, tolerance=op.tolerance), op.op, op=op)
    after += [f"{name} import {module}" for module in subject.imports]
    for number, example in enumerate(subject.examples):
        yield Trial(
            step(f"example {number}", example.code), example.name, StepKind.EXAMPLE, limitation=example.limitation
        )
