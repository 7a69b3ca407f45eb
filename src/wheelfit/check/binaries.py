"""What the installed binaries say is wrong, less what the ops have disproved."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from wheelfit.catalog.requirements import TORCH
from wheelfit.check.devices import cards_by_kind, gpus_by_device
from wheelfit.findings import Cause, Finding, Fix, errors
from wheelfit.fit.gather import Fitting
from wheelfit.report import Binary, CheckResult, Status
from wheelfit.target.installed import Distribution
from wheelfit.target.model import Driver, Gpu, LiveTarget

_DISPROVED_BY_ANY_OP = (
    Cause.TORCH_ABI_MISMATCH,
    Cause.CXX11_ABI_MISMATCH,
    Cause.CUDA_RUNTIME_MISMATCH,
    Cause.CPU_TORCH,
    Cause.OPS_MISSING,
)


class BinaryReview:
    def __init__(self, target: LiveTarget, fitting: Fitting, results: Sequence[CheckResult]) -> None:
        self._target = target
        self._fitting = fitting
        self._results = results
        self._gpus = gpus_by_device(cards_by_kind(target))

    def of(self, dists: Iterable[Distribution]) -> tuple[list[Binary], list[Finding]]:
        """Return the packages' binaries, and the findings about those and about torch."""
        driver = self._unproved_gpus(TORCH, [])
        findings = self._fitting.judge_torch(driver)
        beyond_torch = self._gpus_without_torch_code(driver, findings)
        all_binaries: list[Binary] = []
        for dist in dists:
            if dist.name == TORCH:
                continue
            binaries, faults = self._fitting.judge_installed(dist, self._unproved_gpus(dist.name, beyond_torch))
            all_binaries += binaries
            is_extension = self._fitting.is_extension(dist.name, self._fitting.of_installed(dist))
            findings += self._standing(dist, [*faults, *self._missing_ops(dist)], is_extension)
        return all_binaries, findings

    def _ops_passed(self, package: str, device: str) -> bool:
        there = (result for result in self._results if (result.package, result.device) == (package, device))
        return {result.status for result in there if result.is_op} == {Status.PASSED}

    def _unproved_gpus(self, package: str, beyond_torch: Sequence[Gpu]) -> Driver:
        """Return the GPUs to judge a package for: not those that it ran on, or that torch itself has no code for."""
        driver = self._target.driver
        proved = {gpu.compute for device, gpu in self._gpus.items() if self._ops_passed(package, device)}
        rest = tuple(gpu for gpu in driver.gpus if gpu.compute not in proved and gpu not in beyond_torch)
        if not rest and (proved or beyond_torch):
            return Driver()
        return replace(driver, gpus=rest)

    def _gpus_without_torch_code(self, driver: Driver, torch_findings: Sequence[Finding]) -> list[Gpu]:
        if not errors(torch_findings):
            return []

        def lacks_code(gpu: Gpu) -> bool:
            faults = errors(self._fitting.judge_torch(replace(driver, gpus=(gpu,))))
            return any(fault.cause is Cause.TORCH_ARCH_NOT_BUILT for fault in faults)

        return list(filter(lacks_code, driver.kinds))

    def _missing_ops(self, dist: Distribution) -> Iterator[Finding]:
        package = self._fitting.catalog.package(dist.name)
        if package.is_extension(package.known_as(dist.version)) and not package.compiled_among(dist.files):
            yield Finding(Cause.OPS_MISSING, f"{dist} holds no compiled ops ({package.compiled[0]}).", dist.name)

    def _standing(self, dist: Distribution, faults: Iterable[Finding], is_extension: bool) -> Iterator[Finding]:
        """Yield the faults that no op has disproved, with advice on those that another build would cure."""
        disproved = self._disproved_causes(dist.name, is_extension)
        for fault in faults:
            if not fault.is_error:
                yield fault
            elif fault.cause not in disproved:
                yield self._with_advice(fault, dist)

    def _disproved_causes(self, package: str, is_extension: bool) -> tuple[Cause, ...]:
        """Return what the ops disprove. Only an extension's ops on the CPU load its library for the GPU too."""
        if any(self._ops_passed(package, device) for device in self._gpus):
            return (*_DISPROVED_BY_ANY_OP, Cause.BUILT_WITHOUT_CUDA)
        if is_extension and self._ops_passed(package, "cpu"):
            return _DISPROVED_BY_ANY_OP
        return ()

    def _with_advice(self, fault: Finding, dist: Distribution) -> Finding:
        is_the_machines = fault.cause in (Cause.DRIVER_TOO_OLD, Cause.SYSTEM_LIB) and not fault.blames_build
        if is_the_machines or (fault.advice and fault.advice.command):
            return fault
        if dist.source and not self._fitting.catalog.package(dist.name).compiled:
            return fault.with_fix(Fix.run("check", dist.name, "--fix", "--build"))
        return fault.with_fix(Fix.run("check", dist.name, "--fix"))
