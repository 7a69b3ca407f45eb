"""Turning checklists into the steps of a proof. A new kind of step is a method of ``_PackageSteps``."""

from typing import TYPE_CHECKING, Iterator, List, NamedTuple, Optional, Sequence

if TYPE_CHECKING or __package__:
    from wheelfit.inside.checklist import BoundLibrary, Checklist, DeviceOp
    from wheelfit.inside.installation import TORCH, Installation
else:
    from checklist import BoundLibrary, Checklist, DeviceOp
    from installation import TORCH, Installation

# The kinds of step, as the report's StepKind spells them.
OP = "op"
IMPORT = "import"
LOAD = "load"
GPU_LOAD = "gpu-load"
EXAMPLE = "example"

CPU = "cpu"
NUMPY_STEP = "numpy"
SIDE_SECONDS = 30
"""The CPU time that one package's side steps may take together."""
_SUM = "result = (tensor([1, 2, 3]) * 2).sum()\nassert result.item() == 12, 'wrong sum: %r' % result"
_TO_NUMPY = "result = tensor([1, 2]).numpy()"
_MATMUL = "x = tensor([[1, 2], [3, 4]])\nassert abs((x @ x).sum().item() - 54) < 0.1, 'wrong product'"
_CONV2D = (
    "x = tensor(range(9)).view(1, 1, 3, 3)\n"
    "assert abs(torch.nn.functional.conv2d(x, x, padding=1)[0, 0, 1, 1].item() - 204) < 0.1, 'wrong convolution'"
)

# On Windows a library of ops has to look like a module. It has been loaded by the time that it turns out to be none.
_IMPORT_A_LIBRARY = """
try:
    __import__({module!a})
except SystemError as error:
    if "initialization of " + {name!a} + " failed without raising" not in str(error):
        raise
"""


class ProofStep(NamedTuple):
    """Python code to run. If it assigns to ``result``, the numbers in that come back."""

    id: str
    code: str
    package: str
    label: str
    kind: str = OP
    device: str = CPU
    after: Sequence[str] = ()
    """The steps that must not have failed."""
    torch: bool = True
    """Whether torch is imported first."""
    repeat: int = 1
    """It runs until it fails, or gives other numbers than ``expect``, so many times at most."""
    expect: Sequence[float] = ()
    tolerance: float = 0
    lazy: Optional[str] = None
    """A module whose lazily loaded names are used after the code."""
    may_be_optional: bool = False
    """Whether it may belong to a feature that requires more packages."""
    limitation: Optional[str] = None
    """For an example whose failure leaves the package of use: what the user should know then."""
    for_repository: bool = False
    """Whether it is an import that a repository makes."""
    own_code: bool = False
    """Whether it imports that repository's own code, and not an installed module."""
    seconds: float = 0
    """For a side step: it is not begun once those of its package have taken so much CPU time."""
    names: Sequence[str] = ()
    """The only lazy names to use, if not all."""
    looks_through: Optional[str] = None
    """A module or a folder whose source is searched, after the code, for names that packages lack. No miss fails it."""
    system_library: Optional[str] = None
    """For an example with a ``limitation``: that holds only on a machine without this library."""
    alone: bool = False
    """Whether it gets a process of its own, in which nothing was imported before."""
    gpu_optional: bool = False
    """Whether its failure is only a warning, unless a GPU is required."""
    preload: Optional[str] = None
    """Its package's own call that loads NVIDIA's libraries. It is run only if the step fails without it."""
    library_path: Sequence[str] = ()
    """For a step that runs alone: folders in which the loader looks first."""

    @property
    def is_side_step(self) -> bool:
        """Whether it belongs to the wide part of the proof, which runs last and as far as there is time."""
        return bool(self.seconds)

    @property
    def imports_side_module(self) -> bool:
        return self.is_side_step and not (self.lazy or self.looks_through)

    @property
    def is_gpu_control(self) -> bool:
        """Whether it tests plain torch on a GPU."""
        return self.package == TORCH and self.device != CPU


def steps_for(
    checklists: Sequence[Checklist],
    installation: Installation,
    gpus: Sequence[str] = (),
    repeat: int = 1,
    torch_uses_gpus: bool = True,
) -> List[ProofStep]:
    """Return the steps in order. Plain torch goes first: if it fails on a device, what needs it there is not run."""
    steps: List[ProofStep] = []
    torchs_gpus = gpus if torch_uses_gpus else ()
    packages = [_PackageSteps(checklist, installation, torchs_gpus, repeat) for checklist in checklists]
    for package in packages:
        steps += [*package.main_steps(), *package.device_steps(gpus)]
    needs_torch = any(checklist.needs_torch for checklist in checklists)
    if needs_torch or any(step.torch for step in steps):
        steps[:0] = _torch_steps(installation, torchs_gpus)
    for package in packages:  # last, so that what they leave in the process disturbs no op or example
        steps += package.side_steps()
    return steps


def _torch_steps(installation: Installation, gpus: Sequence[str]) -> Iterator[ProofStep]:
    """Yield what plain torch must do: on a GPU, run its own kernels, cuBLAS and cuDNN.

    The id of the first step on a device is that device's name.
    """
    yield ProofStep(CPU, _SUM, TORCH, "sum")
    if installation.is_installed("numpy"):
        yield ProofStep(NUMPY_STEP, _TO_NUMPY, TORCH, "Tensor.numpy", after=(CPU,))
    for gpu in gpus:
        yield ProofStep(gpu, _SUM, TORCH, "sum", device=gpu, after=(CPU,))
        yield ProofStep(f"{gpu} matmul", _MATMUL, TORCH, "matmul", device=gpu, after=(gpu,))
        yield ProofStep(f"{gpu} conv2d", _CONV2D, TORCH, "conv2d", device=gpu, after=(f"{gpu} matmul",))


class _PackageSteps:
    def __init__(self, checklist: Checklist, installation: Installation, gpus: Sequence[str], repeat: int) -> None:
        self._checklist = checklist
        self._package = checklist.package
        self._installation = installation
        self._gpus = gpus
        self._repeat = repeat
        self._uses_torch = installation.has_torch and checklist.needs_torch
        self._after_torch = (CPU,) if self._uses_torch else ()
        self._import_ids = [f"{self._package} import {module}" for module in checklist.imports]
        self._after_first_import = (*self._after_torch, *self._import_ids[:1])  # the ops need only that one

    def main_steps(self) -> List[ProofStep]:
        return [*self._imports(), *self._loads(), *self._ops(), *self._examples()]

    def side_steps(self) -> List[ProofStep]:
        steps = [*self._lazy_names(), *map(self._import, self._checklist.side_modules), *self._used_names()]
        return [step._replace(may_be_optional=True, seconds=SIDE_SECONDS) for step in steps]

    def device_steps(self, gpus: Sequence[str]) -> Iterator[ProofStep]:
        """Yield the steps of its device ops. One that needs no torch also runs on the GPUs that torch cannot use."""
        for op in self._checklist.device_ops:
            for device in (CPU, *(self._gpus if op.uses_torch else gpus)):
                if device.partition(":")[0] in op.devices:
                    yield self._device_step(op, device)

    def _device_step(self, op: DeviceOp, device: str) -> ProofStep:
        return self._step(OP, op.name, op.code)._replace(
            id=f"{self._package} {op.name} {device}",
            device=device,
            after=(*self._after_first_import, device),
            torch=op.uses_torch,
            alone=not op.uses_torch,
            repeat=self._repeat,
            expect=op.expect,
            tolerance=op.tolerance,
            gpu_optional=op.gpu_optional and device != CPU,
            preload=op.preload,
        )

    def _step(self, kind: str, label: str, code: str) -> ProofStep:
        step_id = f"{self._package} {label}"
        return ProofStep(step_id, code, self._package, label, kind, CPU, self._after_first_import, self._uses_torch)

    def _import(self, module: str) -> ProofStep:
        return self._step(IMPORT, f"import {module}", f"__import__({module!a})")

    def _imports(self) -> Iterator[ProofStep]:
        for number, module in enumerate([*self._checklist.imports, *self._checklist.submodules]):
            step = self._import(module)
            if number == 0:
                step = step._replace(after=self._after_torch)
            yield step._replace(may_be_optional=module in self._checklist.submodules)

    def _lazy_names(self) -> Iterator[ProofStep]:
        module = self._checklist.lazy
        if module:
            step = self._step(IMPORT, f"{module}'s lazy names", f"__import__({module!a})")
            yield step._replace(lazy=module)

    def _used_names(self) -> Iterator[ProofStep]:
        module = self._checklist.main
        if module and (self._installation.has_torch or self._installation.with_dependencies(self._package)[1:]):
            step = self._step(IMPORT, f"{module}'s source files", f"__import__({module!a})")
            yield step._replace(looks_through=module)

    def _loads(self) -> Iterator[ProofStep]:
        for library in self._checklist.libraries:
            path = self._installation.locate(self._package, library.path)
            code = f"torch.ops.load_library({path!a})"
            if library.is_module:
                code = _IMPORT_A_LIBRARY.format(module=library.module, name=library.module.rpartition(".")[2])
            load = self._step(LOAD, f"load {library.path}", code)._replace(torch=True)
            yield load
            yield from self._gpu_loads(library, path, load.id)

    def _gpu_loads(self, library: BoundLibrary, path: str, load_id: str) -> Iterator[ProofStep]:
        """Yield the steps in which the driver loads a library's GPU code."""
        if not (self._gpus and (self._installation.torch_has_cuda or self._installation.torch_has_rocm)):
            return
        section = self._installation.gpu_code_section(path)
        if section is None:
            return
        code = f"result = load_gpu_code({path!a}, *{section}, device)"
        label = f"the GPU code of {library.path}"
        for gpu in self._gpus:
            yield ProofStep(f"{load_id} {gpu}", code, self._package, label, GPU_LOAD, gpu, after=(load_id, gpu))

    def _ops(self) -> Iterator[ProofStep]:
        for device in (CPU, *self._gpus):
            ops = [op for op in self._checklist.ops if device.partition(":")[0] in op.devices]
            for number, op in enumerate(ops):
                yield ProofStep(
                    f"{self._package} {number} {device}",
                    op.code,
                    self._package,
                    op.name,
                    device=device,
                    after=(*self._after_first_import, device),
                    repeat=self._repeat,
                    expect=op.expect,
                    tolerance=op.tolerance,
                )

    def _examples(self) -> Iterator[ProofStep]:
        for number, example in enumerate(self._checklist.examples):
            yield self._step(EXAMPLE, example.name, example.code)._replace(
                id=f"{self._package} example {number}",
                after=(*self._after_torch, *self._import_ids),
                limitation=example.limitation,
                system_library=example.system_library,
            )
