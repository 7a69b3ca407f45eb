"""Which code runs on which GPU, and which CUDA on which of NVIDIA's drivers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from enum import Enum

from wheelfit.binary.model import SPIRV, UNKNOWN_TARGET, Bundle, Code, Container, Library
from wheelfit.findings import Cause, Finding, Fix, about
from wheelfit.target.amd import amd_facts, amd_gpu, gfx_runs_on
from wheelfit.target.model import Gpu, Maker, Target, numbers
from wheelfit.target.nvidia import at_least, cuda_for_ptx, cuda_of_driver, driver_for, facts
from wheelfit.text import listed

_JETSON = {53, 62, 72, 87, 110}  # each runs only its own cubins, which nothing else runs
_RENAMED = {101: 110}
_ORIN = 87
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
    for_other_chips: int = 0
    """How many of the missing ones were written for other chips, such as ``90a``."""

    @property
    def way(self) -> Way:
        """The way by which most of its usable code reaches the GPU."""
        if self.ways[Way.JIT] > self.ways[Way.NATIVE]:
            return Way.JIT
        if self.ways[Way.NATIVE]:
            return Way.NATIVE
        return Way.MISSING

    @property
    def label(self) -> str:
        """The word for it in a report."""
        return "partial" if self.is_partial else self.way.value

    @property
    def is_absent(self) -> bool:
        """Whether there is no code for the GPU, whatever the driver."""
        return self.way is Way.MISSING and not self.cuda_for_jit

    @property
    def needs_newer_driver(self) -> bool:
        """Whether the only code for the GPU is PTX that this driver is too old to compile."""
        return self.way is Way.MISSING and bool(self.cuda_for_jit)

    @property
    def is_partial(self) -> bool:
        """Whether most is missing. The files for other chips do not count, unless they are nearly all there is."""
        served = self.ways.total() - self.ways[Way.MISSING]
        lacking = self.ways[Way.MISSING] - self.for_other_chips
        return 0 < served < max(lacking, self.ways.total() / 10)


def gpu_arch(gpu: Gpu) -> int:
    """Return a GPU's compute capability as one number: 86 for 8.6."""
    major, minor = gpu.capability
    return major * 10 + minor


def torch_cuda(target: Target) -> str | None:
    """Return the CUDA of the target's torch. None for a CPU torch, or if there is no torch."""
    return target.torch.cuda if target.torch else None


def runs_on(code: Code, gpu: Gpu, cuda: str | None = None) -> bool:
    """Return whether code runs on a GPU. ``cuda`` is the release that it runs with."""
    arch = _current_name(code.arch)
    device = _current_name(gpu_arch(gpu))
    if arch == device or code.suffix == "a":
        return arch == device
    if code.ptx and not code.suffix:
        return arch < device
    if arch in _JETSON or _takes_only_its_own_cubins(device, cuda):
        return False
    return arch // 10 == device // 10 and arch < device


def _current_name(arch: int) -> int:
    """Return the number by which NVIDIA now knows an arch."""
    return _RENAMED.get(arch, arch)


def _takes_only_its_own_cubins(device: int, cuda: str | None) -> bool:
    if device == _ORIN and numbers(cuda or "") >= _ORIN_TAKES_AMPERE_FROM:
        return False
    return device in _JETSON


def coverage(containers: Mapping[Container, int], gpu: Gpu, cuda: str | None, driver_cuda: str | None) -> Coverage:
    """Count the containers that a GPU can run natively, can run once the driver compiles their PTX, or cannot run."""
    ways = Counter[Way]()
    too_new = []
    for_other_chips = 0
    for container, count in containers.items():
        usable = [code for code in container if runs_on(code, gpu, cuda)]
        way = _best_way(usable, driver_cuda)
        ways[way] += count
        if way is Way.MISSING:
            too_new += _cudas_for_ptx(usable)
            if not usable and _is_for_other_chips(container, containers, gpu):
                for_other_chips += count
    return Coverage(ways, min(too_new, key=numbers, default=None), for_other_chips)


def _is_for_other_chips(container: Container, containers: Collection[Container], gpu: Gpu) -> bool:
    """Return whether a source file was left out for a GPU on purpose.

    Its code is tied to certain chips; or the GPU has files of its own, beside common ones that serve both.
    """
    if all(code.suffix for code in container):
        return True
    both = {gpu_arch(gpu), *(code.arch for code in container)}
    has_its_own = frozenset([Code(gpu_arch(gpu), "")]) in containers
    return has_its_own and any(both <= {code.arch for code in other} for other in containers)


def _best_way(usable: list[Code], driver_cuda: str | None) -> Way:
    """Return how a GPU gets a container's code. A driver whose CUDA is unknown is taken to be new enough."""
    if any(not code.ptx for code in usable):
        return Way.NATIVE
    for needed in _cudas_for_ptx(usable):
        if driver_cuda is None or numbers(needed) <= numbers(driver_cuda):
            return Way.JIT
    return Way.MISSING


def _cudas_for_ptx(codes: list[Code]) -> list[str]:
    """Return the CUDA that a driver must support to compile each PTX."""
    return [cuda_for_ptx(code.ptx) for code in codes if code.ptx]


def hip_coverage(bundles: Mapping[Bundle, int], gpu: Gpu) -> Coverage:
    """Count the bundles that one of AMD's GPUs can run natively, can run once SPIR-V is compiled, or cannot run."""
    ways = Counter[Way]()
    for_other_chips = 0
    every_target = frozenset[str]().union(*bundles)
    is_a_target = any(gfx_runs_on(each, gpu) for each in every_target)
    for bundle, count in bundles.items():
        if UNKNOWN_TARGET in bundle or any(gfx_runs_on(each, gpu) for each in bundle):
            ways[Way.NATIVE] += count
        elif SPIRV in bundle:
            ways[Way.JIT] += count
        else:
            ways[Way.MISSING] += count
            for_other_chips += count if is_a_target and every_target in bundles else 0
    return Coverage(ways, None, for_other_chips)


def generations(library: Library, target: Target) -> dict[str, str]:
    """Return how a library's code reaches each GPU generation and each of the target's GPUs, with a new driver."""
    if library.bundles and not (library.containers or UNKNOWN_TARGET in library.gfx):
        gpus = {chip: amd_gpu(chip) for chip in amd_facts()["generations"]}
        gpus |= {gpu.chip: gpu for gpu in target.driver.of(Maker.AMD).gpus}
        return {chip: hip_coverage(library.bundles, gpu).label for chip, gpu in gpus.items()}
    if not library.containers:
        return {}
    computes = {*facts()["generations"], *(gpu.compute for gpu in target.driver.of(Maker.NVIDIA).gpus)}
    ways = {}
    for major, minor in sorted(map(numbers, computes)):
        covered = coverage(library.containers, Gpu("", (major, minor)), torch_cuda(target), None)
        ways[f"{major}.{minor}"] = covered.label
    return ways


def judge_archs(library: Library, subject: str, package: str, cause: Cause, target: Target) -> Iterator[Finding]:
    """Yield findings about the GPUs that a library lacks code for.

    ``subject`` begins each message. ``cause`` says whether the library is torch's or an extension's.
    """
    driver = target.driver
    language, portable = ("HIP", "SPIR-V") if driver.maker is Maker.AMD else ("CUDA", "PTX")
    coverages = _coverages(library, target)
    if absent := [gpu for gpu, covered in coverages.items() if covered.is_absent]:
        fix = OTHER_TORCH if cause is Cause.TORCH_ARCH_NOT_BUILT else _advice_for_archs(coverages, target)
        problem = f"has no code for {listed(absent)}; it has {_describe_code(library)}"
        finding = about(subject, problem, cause, package, fix)
        yield finding if driver.required else finding.softened()
    for gpu, covered in coverages.items():
        if covered.needs_newer_driver:
            problem = f"has only PTX for {gpu}, which needs a driver for CUDA {covered.cuda_for_jit}, not {driver.cuda}"
            yield about(subject, problem, Cause.DRIVER_TOO_OLD, package, NEWER_DRIVER)
        elif covered.is_partial:
            share = f"{covered.ways[Way.MISSING]} of its {covered.ways.total()} {language} source files"
            problem = f"has no code for {gpu} from {share}, so many ops will fail there"
            yield about(subject, problem, cause, package).softened()
    if by_jit := _gpus_served(coverages, Way.JIT):
        problem = f"has only {portable} for {listed(by_jit)}: the driver compiles it at first use, which is slow"
        yield about(subject, problem, cause, package).softened()


def _coverages(library: Library, target: Target) -> dict[Gpu, Coverage]:
    if library.bundles and target.driver.maker is Maker.AMD:
        return {gpu: hip_coverage(library.bundles, gpu) for gpu in target.driver.kinds}
    if not library.containers:
        return {}
    driver = target.driver.of(Maker.NVIDIA)
    return {gpu: coverage(library.containers, gpu, torch_cuda(target), driver.cuda) for gpu in driver.kinds}


def _gpus_served(coverages: Mapping[Gpu, Coverage], *ways: Way) -> list[Gpu]:
    return [gpu for gpu, covered in coverages.items() if covered.way in ways]


def _advice_for_archs(coverages: Mapping[Gpu, Coverage], target: Target) -> Fix:
    served = _gpus_served(coverages, Way.NATIVE, Way.JIT)
    fewer = ""
    if served and not target.driver.named:
        fewer = f" To use only {listed(served)}, add --gpu {served[0].compute}."
    advice = f"Take another version, or compile it for these GPUs with --build.{fewer}"
    return Fix(advice, if_building=f"Take another version.{fewer}")


def judge_driver(cuda: str, subject: str, package: str, target: Target) -> Iterator[Finding]:
    """Yield an error if the driver is too old for a CUDA, which may be given as a major release alone."""
    driver = target.driver
    floor = driver_for(cuda, target.platform)
    if _is_driver_too_old(cuda, floor, target):
        required = f"driver {floor} or later" if floor else f"a driver for CUDA {cuda}"
        this = driver.version or f"for CUDA {driver.cuda}"
        yield about(subject, f"needs {required}, and this one is {this}", Cause.DRIVER_TOO_OLD, package, NEWER_DRIVER)


def driver_supports(cuda: str, target: Target) -> bool:
    """Return whether a CUDA runs on the target's driver. One that is unknown is taken to be new enough."""
    return not _is_driver_too_old(cuda, driver_for(cuda, target.platform), target)


def _is_driver_too_old(cuda: str, floor: str | None, target: Target) -> bool:
    driver = target.driver
    # A forward-compatible library supports more than the kernel driver's number says.
    if driver.version and floor and driver.cuda in (None, cuda_of_driver(driver.version, target.platform)):
        return not at_least(driver.version, floor)
    if driver.cuda is None:
        return False
    needed = numbers(cuda)
    if needed >= (11,):  # from then on, the minor releases of a CUDA share their drivers
        needed = needed[:1]
    return numbers(driver.cuda) < needed


def _describe_code(library: Library) -> str:
    if library.bundles:
        return f"code for {' '.join(library.gfx)}" if library.gfx else "none for any GPU"
    ptx = f"PTX for {' '.join(library.ptx)}" if library.ptx else "no PTX"
    if not library.cubins:
        return ptx
    return f"cubins for {' '.join(library.cubins)}, {ptx}"
