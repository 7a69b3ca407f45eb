"""Judging an environment, whoever installed it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from packaging.utils import canonicalize_name

from wheelfit.catalog.model import Catalog
from wheelfit.catalog.requirements import (
    TORCH,
    declares_torch,
    installed_requirements,
    installed_versions,
    is_met,
    required_by,
)
from wheelfit.check.devices import cards_by_kind
from wheelfit.check.judge import check
from wheelfit.check.mixtures import mixtures
from wheelfit.check.modules import owner_of
from wheelfit.check.settings import CheckSettings
from wheelfit.check.shadows import hidden_by_checkouts
from wheelfit.check.subjects import Subject, subjects_among
from wheelfit.check.verdict import Verdict
from wheelfit.findings import Cause, Finding, Fix, Severity, downgraded, error_finding, errors, failure, note, ranked
from wheelfit.fit.gather import Fitting
from wheelfit.observer import Observer
from wheelfit.report import Binary, PackageEntry, Report, Status
from wheelfit.target.model import Driver, Gpu, LiveTarget, Target
from wheelfit.text import did_you_mean, listed

_FIX = Fix.run("check", "--fix")
_LOADING = (Cause.TORCH_ABI_MISMATCH, Cause.CXX11_ABI_MISMATCH, Cause.CUDA_RUNTIME_MISMATCH, Cause.CPU_TORCH)


def diagnose(
    target: LiveTarget,
    names: Sequence[str],
    fitting: Fitting,
    settings: CheckSettings,
    ignored: frozenset[Cause],
    observer: Observer,
    may_be_empty: bool = False,
) -> Report:
    """Judge packages by their binaries, requirements and ops: the named ones, or else all that are bound to torch.

    Having nothing to check is an error, unless ``may_be_empty``.
    """
    catalog = fitting.catalog
    named = [_installed_name(name, target, catalog) for name in names]
    required = required_by(named, target, catalog)
    mixed = mixtures(target, catalog, required or target.packages, named)
    names = [name for name in required if name in named or catalog.package(name).known]
    subjects = subjects_among(names or target.packages, named or _asked_for(target, catalog), target, catalog)
    if not subjects and (mixed or may_be_empty):
        return Report(findings=list(ranked(downgraded(mixed, ignored))))
    if not subjects:
        raise failure(Cause.NOT_FOUND, f"There is nothing to check: {target.environment.python} has no torch.", TORCH)
    observer.step(f"Checking {listed(s.dist.name for s in subjects)}")
    verdict = check(target, subjects, catalog, settings)
    binaries, predicted = _predictions(target, fitting, subjects, verdict)
    said = {(finding.package, finding.cause) for finding in errors(predicted)}
    found = [*predicted, *(finding for finding in verdict.findings if (finding.package, finding.cause) not in said)]
    found = _explained(found, list(_unmet_requirements(target, catalog, subjects, errors(found))))
    found = [_with_rebuild(finding, target) for finding in found]
    found = [*mixed, *found, *hidden_by_checkouts(subjects, target.environment)]
    if settings.repeat > 1 and not errors(found) and any(r.device != "cpu" and r.runs for r in verdict.results):
        message = (
            f"No op failed in {settings.repeat} runs, so a crash in your program most likely comes from its inputs."
        )
        found.append(
            note(Cause.NOT_AN_INSTALL_FAULT, message, fix="Run it with CUDA_LAUNCH_BLOCKING=1 to find the call.")
        )
    packages = [PackageEntry(s.dist.name, str(s.dist.version), None, s.dist.url, s.dist.sha256) for s in subjects]
    return Report(
        packages=packages,
        binaries=binaries,
        checks=list(verdict.results),
        findings=list(ranked(downgraded(found, ignored))),
    )


def _predictions(
    target: LiveTarget, fitting: Fitting, subjects: Sequence[Subject], verdict: Verdict
) -> tuple[list[Binary], list[Finding]]:
    """Report what the binaries say, less what the ops have disproved."""
    devices = {device: gpu for gpu, cards in cards_by_kind(target).items() for device in cards}

    def passed(package: str, device: str) -> bool:
        ran = [r.status for r in verdict.results if (r.package, r.device) == (package, device) and r.is_op]
        return bool(ran) and set(ran) == {Status.PASSED}

    def unproved(package: str) -> Driver:
        """Give the GPUs to judge a package for: not those that it ran on, or that torch itself has no code for."""
        proved = {gpu.capability for device, gpu in devices.items() if passed(package, device)}
        rest = tuple(gpu for gpu in target.driver.gpus if gpu.capability not in proved and gpu not in beyond_torch)
        return replace(target.driver, gpus=rest) if rest or not (proved or beyond_torch) else Driver()

    beyond_torch: list[Gpu] = []
    found, described = fitting.judge_torch(driver := unproved(TORCH)), list[Binary]()
    for gpu in driver.kinds if errors(found) else ():
        faults = errors(fitting.judge_torch(replace(driver, gpus=(gpu,))))
        beyond_torch += [gpu] if any(fault.cause is Cause.TORCH_ARCH_NOT_BUILT for fault in faults) else []
    for dist in (s.dist for s in subjects if s.dist.name != TORCH):
        binaries, faults = fitting.judge_installed(dist, unproved(dist.name))
        described += binaries
        package = fitting.catalog.package(dist.name)
        if package.is_extension(package.known_as(dist.version)) and not package.compiled_among(dist.files):
            faults.append(
                Finding(Cause.OPS_MISSING, f"{dist} holds no compiled ops ({package.compiled[0]}).", dist.name)
            )
        if faults:
            disproved: tuple[Cause, ...] = (*_LOADING, Cause.OPS_MISSING) if passed(dist.name, "cpu") else ()
            if any(passed(dist.name, device) for device in devices):
                disproved = (*_LOADING, Cause.OPS_MISSING, Cause.BUILT_WITHOUT_CUDA)
            fix = Fix.run("check", dist.name, "--fix", *(["--build"] if dist.source and not package.compiled else []))
            for fault in faults:
                is_the_machines = fault.cause in (Cause.DRIVER_TOO_OLD, Cause.SYSTEM_LIB) and not fault.blames_build
                if not (fault.is_error and fault.cause in disproved):
                    found.append(fault.with_fix(fix) if fault.is_error and not is_the_machines else fault)
    return described, found


def _installed_name(text: str, target: Target, catalog: Catalog) -> str:
    name = canonicalize_name(text)
    family = catalog.family(name)
    for candidate in (name, *(family.members if family else ())):
        if candidate in target.packages:
            return candidate
    if owner := owner_of(text, target):
        return owner.name
    hint = did_you_mean(name, list(target.packages))
    fix = Fix.run("install", name) if catalog.package(name).known and not hint else None
    raise failure(Cause.NOT_FOUND, f"{text} is not installed.{hint}", name, fix)


def _asked_for(target: Target, catalog: Catalog) -> list[str]:
    """List the packages that somebody asked for by name: of wheelfit; or of any tool, if they have to do with torch."""
    requested = (dist for dist in target.packages.values() if (dist.info / "REQUESTED").exists())
    names = [d.name for d in requested if d.installer == "wheelfit" or declares_torch(d.requires, target)]
    return [*names, *(name for name in target.packages if catalog.package(name).examples)]


def _with_rebuild(finding: Finding, target: Target) -> Finding:
    """Advise a build where a package that came from source code has no ops."""
    dist = target.packages.get(finding.package or "")
    if finding.is_error and finding.cause is Cause.OPS_MISSING and dist and dist.source:
        return finding.with_fix(Fix.run("check", dist.name, "--fix", "--build"))
    return finding


def _unmet_requirements(
    target: Target, catalog: Catalog, subjects: Sequence[Subject], faults: list[Finding]
) -> Iterator[Finding]:
    """Report unmet requirements: as errors where they explain a failure, else as warnings, as people patch packages."""
    versions = installed_versions(target)
    for dist in (s.dist for s in subjects):
        for req in installed_requirements(dist, catalog, target):
            if (req.is_undeclared or req.name == TORCH) and not is_met(req, versions, catalog):
                explains = any(f.cause is req.cause and f.package in (dist.name, req.name) for f in faults)
                others = [name for name in catalog.variants_of(req.name) if name in versions]
                there = f"{listed(f'{name} {versions[name]}' for name in others)} is" if others else "it is not"
                severity = Severity.ERROR if explains else Severity.WARNING
                yield Finding(
                    req.cause, f"{req.sentence()}, but {there} installed.", req.name, None, severity
                ).with_fix(_FIX)
            lite = [
                name
                for name in catalog.variants_of(req.name)
                if name in versions and not catalog.package(name).compiled
            ]
            if catalog.package(req.name).compiled and req.name not in versions and lite:
                message = f"{lite[0]} has no compiled ops, and {dist} requires those of {req.name}."
                yield error_finding(Cause.OPS_MISSING, message, req.name, _FIX)


def _explained(found: list[Finding], unmet: list[Finding]) -> list[Finding]:
    """Give a failed op the fix of the unmet requirement that explains it. numpy's fault is said only once."""
    causes = {finding.cause for finding in errors(unmet)}
    kept = [f for f in found if not (f.cause is Cause.NUMPY_ABI and f.cause in causes)]
    return [*(f.with_fix(_FIX) if f.is_error and f.cause in causes else f for f in kept), *unmet]
