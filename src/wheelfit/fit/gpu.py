"""NVIDIA's rules: which code runs on which GPU, and which CUDA on which driver."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import Enum

from wheelfit.binary.model import Code, Container, Library
from wheelfit.findings import Cause, Finding, Fix, about
from wheelfit.target.model import Gpu, Target, numbers
from wheelfit.target.nvidia import at_least, cuda_for_ptx, cuda_of_driver, driver_for, facts
from wheelfit.text import listed

_JETSON = {53, 62, 72, 87, 110}  # each runs only its own cubins, which nothing else runs
_RENAMED = {101: 110}
_ORIN_TAKES_AMPERE_FROM = (13, 2)
OTHER_TORCH = Fix.run("install", "torch", "--change-torch")
NEWER_DRIVER = "Update NVIDIA's driver, or use a torch that was built for an older CUDA."


class Way(str, Enum):
    """How a GPU gets its code, best first."""

    NATIVE = "native"
    JIT = "jit"
    MISSING = "missing"


@dataclass(frozen=True)
class Coverage:
    """How many of a library's containers reach one GPU in each way."""

    ways: Counter[Way]
    cuda_for_jit: str | None = None
    """Set if PTX would have served, but takes a driver for this CUDA."""

    @property
    def way(self) -> Way:
        """The way by which most of its usable code reaches the GPU."""
        native, jit = self.ways[Way.NATIVE], self.ways[Way.JIT]
        return Way.JIT if jit > native else Way.NATIVE if native else Way.MISSING

    @property
    def is_partial(self) -> bool:
        """Whether most is missing. Some gaps are normal: kernels for one generation have their own source files."""
        return self.ways.total() > self.ways[Way.MISSING] > self.ways.total() / 2


def runs_on(code: Code, gpu: Gpu, cuda: str | None = None) -> bool:
    """Tell whether code runs on a GPU. ``cuda`` is the release that it runs with."""
    arch, device = (_RENAMED.get(a, a) for a in (code.arch, gpu.capability[0] * 10 + gpu.capability[1]))
    if arch == device or code.suffix == "a":
        return arch == device
    if code.ptx and not code.suffix:
        return arch < device
    if arch in _JETSON or (device in _JETSON and not (device == 87 and numbers(cuda or "") >= _ORIN_TAKES_AMPERE_FROM)):
        return False
    return arch // 10 == device // 10 and arch < device


def coverage(containers: Mapping[Container, int], gpu: Gpu, cuda: str | None, driver_cuda: str | None) -> Coverage:
    ways, too_new = Counter[Way](), []
    for container, count in containers.items():
        usable = [code for code in container if runs_on(code, gpu, cuda)]
        required = [cuda_for_ptx(code.ptx) for code in usable if code.ptx]
        if len(required) < len(usable):
            ways[Way.NATIVE] += count
        elif any(driver_cuda is None or numbers(needed) <= numbers(driver_cuda) for needed in required):
            ways[Way.JIT] += count
        else:
            ways[Way.MISSING] += count
            too_new += required
    return Coverage(ways, min(too_new, key=numbers, default=None))


def generations(library: Library, target: Target) -> dict[str, str]:
    """Say how its code reaches each generation of GPU, and each of the target's, given a new enough driver."""
    cuda, found = target.torch.cuda if target.torch else None, {}
    computes = {*facts()["generations"], *(gpu.compute for gpu in target.driver.gpus)} if library.containers else ()
    for major, minor in sorted(map(numbers, computes)):
        covered = coverage(library.containers, Gpu("", (major, minor)), cuda, None)
        found[f"{major}.{minor}"] = "partial" if covered.is_partial else covered.way.value
    return found


def judge_archs(library: Library, subject: str, package: str, cause: Cause, target: Target) -> Iterator[Finding]:
    """Report the GPUs that a library lacks code for.

    ``subject`` begins each message. ``cause`` says whether the library is torch's or an extension's.
    """
    cuda, driver = target.torch.cuda if target.torch else None, target.driver
    found = {gpu: coverage(library.containers, gpu, cuda, driver.cuda) for gpu in driver.kinds}
    has = ", ".join(filter(None, [_archs("cubins", library.cubins), _archs("PTX", library.ptx) or "no PTX"]))
    missing = [gpu for gpu, covered in found.items() if covered.way is Way.MISSING]
    if absent := [gpu for gpu in missing if not found[gpu].cuda_for_jit]:
        build = "Take another version, or compile it for these GPUs with --build."
        if not driver.named and (others := [gpu for gpu in found if gpu not in missing]):
            build += f" To use only {listed(others)}, add --gpu {others[0].compute}."
        fix = OTHER_TORCH if cause is Cause.TORCH_ARCH_NOT_BUILT else build
        yield about(subject, f"has no code for {listed(absent)}; it has {has}", cause, package, fix)
    for gpu, covered in found.items():
        if gpu in missing and covered.cuda_for_jit:
            problem = f"has only PTX for {gpu}, which needs a driver for CUDA {covered.cuda_for_jit}, not {driver.cuda}"
            yield about(subject, problem, Cause.DRIVER_TOO_OLD, package, NEWER_DRIVER)
        elif covered.is_partial:
            share = f"{covered.ways[Way.MISSING]} of its {covered.ways.total()} CUDA source files"
            problem = f"has no code for {gpu} from {share}, so many ops will fail there"
            yield about(subject, problem, cause, package).softened()
    if compiled := [gpu for gpu, covered in found.items() if covered.way is Way.JIT]:
        problem = f"has only PTX for {listed(compiled)}: the driver compiles it at first use, which is slow"
        yield about(subject, problem, cause, package).softened()


def judge_driver(cuda: str, subject: str, package: str, target: Target) -> Iterator[Finding]:
    """Report a driver that is too old. ``cuda`` may be a major release alone."""
    driver, floor = target.driver, driver_for(cuda, target.platform)
    # A forward-compatible library supports more than the kernel driver's number says.
    by_number = driver.version and driver.cuda in (None, cuda_of_driver(driver.version, target.platform))
    if driver.version and floor and by_number:
        too_old = not at_least(driver.version, floor)
    else:
        needed = numbers(cuda)[:1] if numbers(cuda) >= (11,) else numbers(cuda)
        too_old = driver.cuda is not None and numbers(driver.cuda) < needed
    if too_old:
        required = f"driver {floor} or later" if floor else f"a driver for CUDA {cuda}"
        this = driver.version or f"for CUDA {driver.cuda}"
        yield about(subject, f"needs {required}, and this one is {this}", Cause.DRIVER_TOO_OLD, package, NEWER_DRIVER)


def _archs(kind: str, archs: list[str]) -> str:
    return f"{kind} for {' '.join(archs)}" if archs else ""
