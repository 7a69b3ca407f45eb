"""Whether a package's own way to the GPU is open: its CUDA, NVIDIA's libraries, its archs and the driver."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from wheelfit.binary.contents import Contents
from wheelfit.binary.loader import Loader
from wheelfit.binary.model import Library
from wheelfit.catalog.model import Catalog
from wheelfit.catalog.requirements import Requirement
from wheelfit.findings import Cause, Finding, Fix, about, errors, note, warning
from wheelfit.fit.declared import Declared
from wheelfit.fit.gpu import gpu_arch, judge_archs, judge_driver
from wheelfit.fit.gpu_amd import hip_libraries, judge_hip_libraries
from wheelfit.fit.gpu_build import GpuBuild, Release, gpu_builds, nearest_release, needs_cuda_to_load
from wheelfit.fit.libraries import Libraries, LibrarySearch
from wheelfit.fit.variants import sibling_for
from wheelfit.target.model import Gpu, Maker, Target, numbers
from wheelfit.target.nvidia_libraries import CUDNN, cuda_in_name, cuda_major, package_with, torchs_twin
from wheelfit.target.overlap import gpu_label
from wheelfit.text import listed

_ANOTHER_RELEASE = Fix("To take a release that can use the GPU, add --require-gpu", again=("--require-gpu",))


@dataclass(frozen=True)
class GpuFit:
    """The verdict on a package's way to the GPU."""

    findings: Sequence[Finding] = ()
    paths: Sequence[str] = ()
    """The libraries that were judged. Empty if it has no way to the GPU but through torch."""
    to_bring: Sequence[Requirement] = ()
    """NVIDIA's packages that it needs besides its requirements, and would find."""
    without_them: Sequence[Finding] = ()
    """What is wrong if they are not installed. With none to bring, it holds unless a torch is still to come."""
    is_cpu_only: bool = False
    """Whether it cannot use the GPU, and is let through as it also serves on the CPU."""
    too_new: Sequence[Finding] = ()
    """Why it cannot, if an older release may do better."""

    @property
    def uses_gpu(self) -> bool:
        return bool(self.paths) and not (self.is_cpu_only or errors(self.findings))

    def lacks(self, packages: Container[str]) -> bool:
        """Return whether it lacks NVIDIA's libraries in an environment that has these packages."""
        if not self.to_bring:
            return bool(self.without_them)
        return any(req.name not in packages for req in self.to_bring)

    def among(self, packages: Container[str]) -> list[Finding]:
        """Return all that is wrong in an environment that has these packages."""
        return [*self.findings, *(self.without_them if self.lacks(packages) else ())]


@dataclass(frozen=True)
class GpuPackage:
    """One release, to be judged for a target."""

    label: str
    declared: Declared
    target: Target
    catalog: Catalog
    require_gpu: bool
    loader: Loader | None = field(repr=False)
    root: Path | None = None
    """Where it is installed, if it is."""

    @property
    def is_worth_judging(self) -> bool:
        return self.target.platform != "macos" and (self._is_gpu_wanted or self.declared.is_gpu_variant)

    def judge_metadata(self) -> list[Finding]:
        """Return the errors that show without a binary. Only a GPU variant's requirements are trusted so far."""
        cuda = self.declared.cuda
        if not (cuda and self.declared.is_gpu_variant and self._is_gpu_wanted):
            return []
        if faults := list(judge_driver(str(cuda), self.label, self._name, self.target)):
            return [self._with_sibling(fault, cuda) for fault in faults]
        torchs = cuda_major(self.target.torch)
        if torchs in (None, cuda) or self._search.system_has_cuda(cuda):
            return []
        if self.declared.supply_of(CUDNN, cuda) or sibling_for(self._name, self.target, self.catalog):
            return [self._for_another_cuda(cuda)]
        return []

    def judge_overwrites(self, reqs: Iterable[Requirement]) -> list[Finding]:
        """Return an error if it was asked for with an extra for the GPU, and needs other files in place of torch's.

        Any other package gets by with torch's, which the installer keeps.
        """
        if not (self.declared.extras and self.declared.is_gpu_variant):
            return []
        new = (req.name for req in reqs if req.name not in self.target.packages)
        twins = {name: twin for name in new if (twin := torchs_twin(name, self.target))}
        if not twins:
            return []
        cuda = cuda_in_name(next(iter(twins))) or 0
        problem = (
            f"requires {listed(twins)}, whose files clash with those of {listed(twins.values())} "
            f"that {self.target.torch} loads"
        )
        fix = f"Give it an environment of its own, or take a torch for CUDA {cuda}."
        return [self._with_sibling(about(self.label, problem, Cause.CUDA_RUNTIME_MISMATCH, self._name, fix), cuda)]

    def judge(self, contents: Contents) -> GpuFit:
        driver = self.target.driver
        if driver.maker is Maker.AMD and (libraries := hip_libraries(contents, self.target)):
            return self._judge_for_amd(libraries)
        fit = replace(self, target=replace(self.target, driver=driver.of(Maker.NVIDIA)))._judge_for_nvidia(contents)
        if not (fit.paths and driver.maker is not Maker.NVIDIA and driver.required):
            return fit
        problem = f"has code only for NVIDIA's GPUs, and none for {listed(driver.required)}"
        fix = f"Take its build for {'ROCm' if driver.maker is Maker.AMD else 'XPU'}, if it has one."
        fault = about(self.label, problem, Cause.ARCH_NOT_BUILT, self._name, fix)
        is_strict = self.require_gpu or (driver.named and self.declared.is_gpu_variant)
        return replace(fit, findings=[fault if is_strict else fault.softened(), *fit.findings], is_cpu_only=True)

    def _judge_for_amd(self, libraries: dict[str, Library]) -> GpuFit:
        findings = judge_hip_libraries(libraries, self.label, self._name, self.target)
        torch = self.target.torch
        follows_rocm = self.declared.follows_torch and torch is not None and torch.maker is Maker.AMD
        if self.require_gpu or follows_rocm or (gpu_label(self._name) or "").startswith("rocm"):
            return GpuFit(findings, list(libraries))
        return GpuFit(list(map(self._as_warning, findings)), list(libraries), is_cpu_only=bool(errors(findings)))

    def _judge_for_nvidia(self, contents: Contents) -> GpuFit:
        builds = gpu_builds(contents)
        if not (builds and self.is_worth_judging):
            return GpuFit()
        is_strict = self._must_use_gpu(contents, builds)
        fit = self._judge_best(builds, is_strict)
        if is_strict:
            return fit
        findings = list(map(self._as_warning, fit.findings))
        without_them = list(map(self._as_warning, fit.without_them))
        faults = errors(fit.findings)
        too_new = [fault for fault in faults if self._is_too_new(fault, list(builds.values()))]
        return replace(fit, findings=findings, without_them=without_them, is_cpu_only=bool(faults), too_new=too_new)

    def _is_too_new(self, fault: Finding, builds: Sequence[GpuBuild]) -> bool:
        """Return whether a fault comes of a CUDA, or of archs, later than the target's."""
        if fault.cause is Cause.ARCH_NOT_BUILT:
            archs = [code.arch for build in builds for library in build.kernels.values() for code in library.codes]
            return any(gpu_arch(gpu) < min(archs, default=0) for gpu in self.target.driver.gpus)
        if fault.cause is Cause.CUDA_RUNTIME_MISMATCH:
            torchs = cuda_major(self.target.torch)
            return torchs is not None and all((build.cuda or self.declared.cuda or 0) > torchs for build in builds)
        return fault.cause is Cause.DRIVER_TOO_OLD

    @property
    def _name(self) -> str:
        return self.declared.name

    @property
    def _search(self) -> LibrarySearch:
        return LibrarySearch(self.declared, self.target, self.loader, self.root)

    @property
    def _is_gpu_wanted(self) -> bool:
        """Whether a GPU is to be used. A torch for CUDA says so where none is visible, as in a Docker build."""
        if self.declared.follows_torch:
            return bool(cuda_major(self.target.torch))
        driver = self.target.driver
        return bool(self.require_gpu or cuda_major(self.target.torch) or driver.required or driver.version)

    def _must_use_gpu(self, contents: Contents, builds: dict[Release, GpuBuild]) -> bool:
        """Return whether it is of no use on the CPU alone, or was not asked for to be used there."""
        if not self._is_gpu_wanted:
            return False
        if self.require_gpu or self.declared.is_gpu_variant or self.declared.follows_torch:
            return True
        # The minor releases of a CUDA are compatible. Only a package that goes by torch's has a library for each.
        if cuda_major(self.target.torch) and len({release[:1] for release in builds}) < len(builds):
            return True
        return needs_cuda_to_load(contents)

    def _as_warning(self, finding: Finding) -> Finding:
        if not finding.is_error:
            return finding
        fix = finding.advice if finding.cause is Cause.CUDA_RUNTIME_MISMATCH else _ANOTHER_RELEASE
        return warning(finding.cause, f"{finding.message} It will work on the CPU only.", self._name, fix)

    def _judge_best(self, builds: dict[Release, GpuBuild], is_strict: bool) -> GpuFit:
        """Judge the build that the package would choose: that for torch's CUDA, or with no torch any that fits."""
        torch = self.target.torch
        if () in builds or not (torch and torch.cuda):
            fits = [self._judge_build(build, is_strict) for build in reversed(builds.values())]
            return min(fits, key=lambda fit: (len(errors(fit.findings)), len(fit.to_bring)))
        release = nearest_release(list(builds), numbers(torch.cuda))
        if release is None:
            problem = f"has libraries only for CUDA {listed(map(_dotted, builds), 9)}, and torch is for {torch.cuda}"
            fault = about(self.label, problem, Cause.CUDA_RUNTIME_MISMATCH, self._name, "Take another version.")
            return GpuFit([fault], [build.main_path for build in builds.values()])
        fit = self._judge_build(builds[release], is_strict)
        if numbers(torch.cuda)[: len(release)] == release:
            return fit
        message = f"{self.label} has no library for CUDA {torch.cuda}, so that for {_dotted(release)} was judged."
        return replace(fit, findings=[*fit.findings, note(Cause.NOT_CHECKED, message, self._name)])

    def _judge_build(self, build: GpuBuild, is_strict: bool) -> GpuFit:
        cuda = build.cuda or self.declared.cuda
        findings = []
        if cuda:
            too_old = judge_driver(str(cuda), self.label, self._name, self.target)
            findings += [self._with_sibling(fault, cuda) for fault in too_old]
        findings += self._arch_faults(build)
        if errors(findings) or cuda is None:
            return GpuFit(errors(findings)[:1] or findings, list(build.libraries))
        libraries = self._search.libraries(build, cuda)
        if libraries.missing and self.target.torch is None:
            return GpuFit(findings, list(build.libraries), (), [self._missing(libraries, cuda)])
        findings += self._library_faults(libraries, cuda)
        if errors(findings) or not libraries.to_bring:
            return GpuFit(findings, list(build.libraries))
        reqs = dict.fromkeys([*libraries.to_bring.values(), *libraries.besides])
        to_bring = [req.undeclared("its GPU code loads that", self.label) for req in reqs]
        return GpuFit(findings, list(build.libraries), to_bring, [self._not_brought(libraries)])

    def _arch_faults(self, build: GpuBuild) -> Iterator[Finding]:
        """Yield the faults of the library that serves each GPU best. GPUs with the same one share a finding."""
        if not build.kernels:
            return
        by_path: dict[str, list[Gpu]] = {}
        for gpu in self.target.driver.kinds:
            faults = {path: self._archs_of(path, build, [gpu]) for path in build.kernels}
            best = min(faults, key=lambda path: (len(errors(faults[path])), len(faults[path])))
            by_path.setdefault(best, []).append(gpu)
        for path, gpus in by_path.items():
            yield from self._archs_of(path, build, gpus)

    def _archs_of(self, path: str, build: GpuBuild, gpus: Sequence[Gpu]) -> list[Finding]:
        target = replace(self.target, driver=replace(self.target.driver, gpus=tuple(gpus)))
        found = judge_archs(build.libraries[path], f"{self.label} ({path})", self._name, Cause.ARCH_NOT_BUILT, target)
        return [each.with_fix("Take another version.") if each.is_error else each for each in found]

    def _library_faults(self, libraries: Libraries, cuda: int) -> Iterator[Finding]:
        if libraries.missing:
            yield self._missing(libraries, cuda)
        elif libraries.only_with_torch and not self.declared.finds_nvidias_packages:
            message = f"{self.label} needs {listed(libraries.only_with_torch)}, which torch brings."
            yield note(Cause.SYSTEM_LIB, message, self._name, "Import torch before it, or it will not find that.")
        elif libraries.to_bring and self._preload:
            message = f"{self.label} looks in NVIDIA's packages only when it is told to."
            yield note(Cause.SYSTEM_LIB, message, self._name, f"Begin your program with: {self._preload}")

    @property
    def _preload(self) -> str | None:
        """Its own call that loads NVIDIA's libraries from site-packages, if the catalog knows one."""
        checks = self.catalog.package(self._name).device_checks
        return next((check.preload for check in checks if check.preload), None)

    def _missing(self, libraries: Libraries, cuda: int) -> Finding:
        not_asked = [file for file, req in libraries.to_bring.items() if req.of_extra not in self.declared.extras]
        names = listed([*not_asked, *libraries.missing.values()])
        torchs = cuda_major(self.target.torch)
        fix = self._how_to_add(list(libraries.missing), cuda)
        if torchs is None and self.loader is None:
            message = f"{self.label} needs {names} of CUDA {cuda}, which the machine must have."
            return warning(Cause.NOT_CHECKED, message, self._name, fix)
        problem = f"is for CUDA {cuda} and needs {names}, which is not here"
        if torchs:
            problem = f"is for CUDA {cuda} and needs {names}, which {self.target.torch} does not bring"
        return self._with_sibling(about(self.label, problem, Cause.CUDA_RUNTIME_MISMATCH, self._name, fix), cuda)

    def _how_to_add(self, missing: Sequence[str], cuda: int) -> Fix:
        """Return the advice for NVIDIA's libraries that a package does not look for in NVIDIA's packages."""
        if cuda < 11 or (CUDNN in missing and cuda_major(self.target.torch)):
            return Fix("Take another version of it, or of torch.")
        folders = "bin folders to PATH" if self.target.platform == "windows" else "lib folders to LD_LIBRARY_PATH"
        text = f"Install NVIDIA's libraries, and then add their {folders} (they are in site-packages/nvidia)"
        return Fix.run("install", *(package_with(library, cuda) for library in missing), text=text)

    def _not_brought(self, libraries: Libraries) -> Finding:
        reqs = [*libraries.to_bring.values(), *libraries.besides]
        names = list(dict.fromkeys(req.name for req in reqs if not req.of_extra))
        if extras := sorted({req.of_extra for req in reqs if req.of_extra}):
            names.insert(0, f"{self._name}[{','.join(extras)}]")
        problem = f"needs {listed(libraries.to_bring)}, which is not here"
        return about(self.label, problem, Cause.CUDA_RUNTIME_MISMATCH, self._name, Fix.run("install", *names))

    def _for_another_cuda(self, cuda: int) -> Finding:
        problem = f"is for CUDA {cuda}, and this is {self.target.torch}"
        fault = about(
            self.label, problem, Cause.CUDA_RUNTIME_MISMATCH, self._name, "Take another version of it, or of torch."
        )
        return self._with_sibling(fault, cuda)

    def _with_sibling(self, fault: Finding, cuda: int) -> Finding:
        """Return a fault with the advice to take the package's sibling for the target's CUDA, if it has one."""
        if sibling := sibling_for(self._name, self.target, self.catalog):
            return fault.with_fix(Fix.run("install", sibling))
        if fault.cause is Cause.DRIVER_TOO_OLD:
            fault = about(self.label, f"is for CUDA {cuda} and {fault.problem}", fault.cause, self._name)
            return replace(fault.with_fix("Update NVIDIA's driver, or take an older version."), blames_build=True)
        return fault


def _dotted(release: Release) -> str:
    return ".".join(map(str, release))
