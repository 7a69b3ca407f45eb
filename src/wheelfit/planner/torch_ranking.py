"""The order in which to try torches for one problem."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from packaging.version import Version

from wheelfit.build import nvcc
from wheelfit.catalog.indexes import TorchHint
from wheelfit.catalog.requirements import TORCH, Requirement
from wheelfit.catalog.versions import within
from wheelfit.findings import Cause, Finding, WheelfitError, downgraded, errors, failure, note
from wheelfit.index.missing import nothing_published
from wheelfit.planner.problem import keeps_torch
from wheelfit.planner.torch_options import TorchOption, TorchOptions
from wheelfit.planner.torch_resolver import TorchResolver
from wheelfit.resolve.candidates import Candidates
from wheelfit.resolve.preferences import Prefer
from wheelfit.target.jetson import takes_only_jetson_builds
from wheelfit.target.model import Maker, Torch
from wheelfit.text import listed

_PYTHONS = [f"3.{minor}" for minor in range(5, 20)]


class TorchRanking:
    """Filters and sorts ``options``. ``wanted`` are the user's requirements and constraints on torch."""

    def __init__(self, resolver: TorchResolver, options: TorchOptions, wanted: Sequence[Requirement]) -> None:
        self._resolver = resolver
        self._problem = resolver.problem
        self._target = resolver.problem.target
        self._options = options
        self._wanted = list(wanted) or [Requirement(TORCH)]
        self._hints = self._all_hints()

    def runnable(self) -> list[TorchOption]:
        """Return the options that run on the hardware. Raise an error that says why, if there are none."""
        eligible = self._eligible()
        if not eligible:
            raise self._none_published()
        runnable = [option for option in eligible if not self._faults(option)]
        if not runnable:
            raise self._none_runs(eligible)
        return runnable

    def best_first(self, options: Sequence[TorchOption]) -> list[TorchOption]:
        """Return the options sorted: the locked one, then those with an nvcc, then those that the request points to."""
        pins = list(self._declared_pins())
        locked = self._problem.policy.preferences.version(Prefer.LOCKED, TORCH)
        without_nvcc = self._cudas_without_nvcc(options)

        def merit(option: TorchOption) -> tuple[bool, bool, int, int]:
            torch = option.torch
            is_locked = locked is not None and torch.build == (Torch(locked).release, locked.local)
            votes = sum(hint.agrees_with(torch) for hint in self._hints)
            votes += sum(keeps_torch(torch, [pin]) for pin in pins)
            return is_locked, torch.cuda not in without_nvcc, votes, self._fit_for_optional_gpu(torch)

        return sorted(options, key=merit, reverse=True)

    def _fit_for_optional_gpu(self, torch: Torch) -> int:
        """Rank a build for a machine with only a built-in GPU: one that uses it, then the CPU's, then the rest."""
        driver = self._target.driver
        if driver.required or not driver.gpus or self._problem.needs_nvcc:
            return 0
        if torch.maker is None:
            return 1
        if torch.maker is not driver.maker:
            return 0
        # Compiling for ROCm takes a compiler that such a machine is unlikely to have.
        return -1 if self._problem.torch_first else 2

    def _all_hints(self) -> list[TorchHint]:
        """Return the request's hints, and one for the installed build if it is for ROCm, or for a CPU with no GPU."""
        hints = list(self._problem.hints.hints)
        installed = self._target.torch
        if installed is not None and installed.device == "cpu" and not self._wants_the_gpu():
            hints.append(TorchHint(device="cpu"))
        if installed is not None and installed.rocm:
            hints.append(TorchHint(device=installed.device))
        return hints

    def _wants_the_gpu(self) -> bool:
        driver = self._target.driver
        return bool(driver.required or (driver.gpus and self._problem.on_torch and self._problem.change_torch))

    def _eligible(self) -> list[TorchOption]:
        """Return the options that may be chosen by default, and those whose build a hint names."""
        hinted = {hint.device for hint in self._hints}
        options = self._options
        eligible = [option for option in options.all if options.is_default(option) or option.torch.device in hinted]
        return [option for option in eligible if not self._problem.would_lose_the_gpu(option.torch)]

    def _faults(self, option: TorchOption) -> list[Finding]:
        return errors(downgraded(self._options.faults(option), self._problem.policy.ignored))

    def _none_published(self) -> WheelfitError:
        """Return the error for when no eligible build exists."""
        backend = self._problem.backend
        if takes_only_jetson_builds(self._target) and backend != "cpu":
            return self._none_for_the_jetson()
        if not backend and not self._options.all:
            return WheelfitError(*nothing_published(TORCH, self._wanted, self._resolver.finder.on(None)))

        wanted = self._wanted[0]
        usual = {Maker.AMD: "ROCm", Maker.INTEL: "xpu"}.get(self._target.driver.maker or Maker.NVIDIA, "CUDA")
        message = f"No {backend or usual} build of {wanted} was found for {replace(self._target, torch=None)}."
        pinned = wanted.pinned_version
        series = self._problem.catalog.torches.series_of(Torch(pinned)) if pinned else None
        if series and not within(Version(self._target.python_minor), series.pythons):
            pythons = [python for python in _PYTHONS if within(Version(python), series.pythons)]
            return failure(Cause.NO_PREBUILT_WHEEL, f"{message} That torch is for Python {listed(pythons)}.", TORCH)
        if series:
            message += f" Its builds are {listed(['cpu', *series.builds, *series.amd_builds], 9)}."
        return failure(Cause.NO_PREBUILT_WHEEL, message, TORCH, "Name another with --torch-backend.")

    def _none_for_the_jetson(self) -> WheelfitError:
        message = f"No CUDA build of {self._wanted[0]} was found for {replace(self._target, torch=None)}."
        message += " Those of PyPI and PyTorch cannot use its GPU."
        fix = "Give the URL or file of a torch that was built for this JetPack, or add --torch-backend cpu."
        return failure(Cause.NO_PREBUILT_WHEEL, message, TORCH, fix)

    def _none_runs(self, eligible: Sequence[TorchOption]) -> WheelfitError:
        """Return the error for when no build runs on the hardware. It gives the faults of the first."""
        findings = [fault.with_fix(None) for fault in self._faults(eligible[0])]
        if len(eligible) > 1:
            findings.append(note(findings[0].cause, f"No other build of {self._wanted[0]} runs there either.", TORCH))
        if self._target.driver.maker in (Maker.AMD, Maker.INTEL) and not self._target.driver.named:
            findings[0] = findings[0].with_fix("To do without the GPU, add --torch-backend cpu.")
        return WheelfitError(*findings)

    def _cudas_without_nvcc(self, options: Sequence[TorchOption]) -> set[str | None]:
        """Return the CUDA versions for which no compiler can be had, if the problem needs one."""
        if not self._problem.needs_nvcc:
            return set()
        cudas = {option.torch.cuda for option in options}
        return {cuda for cuda in cudas if not nvcc.can_be_had(cuda, self._target)}

    def _declared_pins(self) -> Iterator[Requirement]:
        """Yield what the newest release of each named package requires of torch. That beats the newest torch."""
        catalog = self._problem.catalog
        policy = replace(self._problem.policy, metadata_only=True)
        candidates = Candidates(self._resolver.finder.on(None), self._resolver.wheels, policy)
        for req in self._problem.requirements:
            if catalog.indexes_for(req.name) or catalog.package(req.name).compiled:
                continue
            with suppress(WheelfitError):
                yield from _torch_requirements_of_newest(req, candidates)


def _torch_requirements_of_newest(req: Requirement, candidates: Candidates) -> Iterator[Requirement]:
    newest = next(candidates.ordered(req.name, [req]), None)
    if not newest:
        return
    for dependency in candidates.dependencies.of(newest):
        if dependency.name == TORCH and dependency.specifier:
            yield dependency
