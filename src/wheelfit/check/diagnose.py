"""Judging an environment, whoever installed it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from packaging.utils import canonicalize_name

from wheelfit.catalog.model import Catalog
from wheelfit.catalog.requirements import (
    TORCH,
    declares_torch,
    installed_requirements,
    required_by,
)
from wheelfit.check.binaries import BinaryReview
from wheelfit.check.headers import missing_headers
from wheelfit.check.judge import check
from wheelfit.check.mixtures import mixtures
from wheelfit.check.modules import owner_of
from wheelfit.check.settings import CheckSettings
from wheelfit.check.shadows import hidden_by_checkouts
from wheelfit.check.subjects import Subject, subjects_among
from wheelfit.check.unmet import with_unmet_requirements
from wheelfit.check.verdict import Verdict
from wheelfit.findings import Cause, Finding, Fix, downgraded, errors, failure, note, ranked
from wheelfit.fit.gather import Fitting
from wheelfit.observer import Observer
from wheelfit.report import PackageEntry, Report
from wheelfit.target.installed import Distribution
from wheelfit.target.model import LiveTarget, Target
from wheelfit.text import did_you_mean, listed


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
    named = [installed_name(name, target, catalog) for name in names]
    required = required_by(named, target, catalog)
    from_files = [
        *mixtures(target, catalog, required or target.packages, named),
        *missing_headers(required or target.packages, named or _asked_for(target, catalog), target, catalog),
    ]
    subjects = _subjects(named, required, target, catalog)
    dists = [subject.dist for subject in subjects]
    dists += [dist for dist in _gpu_packages(required or target.packages, fitting) if dist not in dists]
    if not dists:
        if from_files or may_be_empty:
            return Report(findings=list(ranked(downgraded(from_files, ignored))))
        raise failure(Cause.NOT_FOUND, f"There is nothing to check: {target.environment.python} has no torch.", TORCH)
    observer.step(f"Checking {listed(dist.name for dist in dists)}")
    verdict = check(target, subjects, catalog, settings) if subjects else Verdict()
    binaries, predicted = BinaryReview(target, fitting, verdict.results).of(dists)
    findings = [
        *from_files,
        *_explained(_merged(predicted, verdict.findings), dists, target, catalog),
        *hidden_by_checkouts(subjects, target.environment),
    ]
    findings += _survived_repeats(findings, verdict, settings.repeat)
    return Report(
        packages=list(map(_entry, dists)),
        binaries=binaries,
        checks=list(verdict.results),
        findings=list(ranked(downgraded(findings, ignored))),
    )


def installed_name(text: str, target: Target, catalog: Catalog) -> str:
    """Return the installed package that the user means: by its name, a variant's, or that of one of its modules."""
    name = canonicalize_name(text)
    for candidate in (name, catalog.name_on(name, target.platform), *catalog.variants_of(name)):
        if candidate in target.packages:
            return candidate
    for dist in target.packages.values():
        if name in map(canonicalize_name, dist.top_level):
            return dist.name
    if owner := owner_of(text, target):
        return owner.name
    hint = did_you_mean(name, list(target.packages))
    fix = None
    if catalog.package(name).known and not hint:
        fix = Fix.run("install", name)
    raise failure(Cause.NOT_FOUND, f"{text} is not installed.{hint}", name, fix)


def _subjects(named: Sequence[str], required: Sequence[str], target: LiveTarget, catalog: Catalog) -> list[Subject]:
    """Return the named packages and the known ones that they require; or, if none is named, all that are worth it."""
    if not named:
        return subjects_among(target.packages, _asked_for(target, catalog), target, catalog)
    packages = map(catalog.package, required)
    names = [package.name for package in packages if package.name in named or package.known or package.device_checks]
    return subjects_among(names, named, target, catalog)


def _gpu_packages(names: Iterable[str], fitting: Fitting) -> Iterator[Distribution]:
    """Yield those of the installed packages that have a way to the GPU of their own."""
    for name in names:
        dist = fitting.target.packages[name]
        if fitting.declared_by(dist).may_use_gpu and fitting.judge_installed(dist)[0]:
            yield dist


def _asked_for(target: Target, catalog: Catalog) -> list[str]:
    """Return the packages that have examples, and those that somebody installed by name.

    Of another installer's, only those count that require torch, or that have a device check and are no dependency.
    """

    def was_asked_for(dist: Distribution) -> bool:
        if not (dist.info / "REQUESTED").exists():
            return False
        if dist.installer == "wheelfit" or declares_torch(dist.requires, target):
            return True
        return bool(catalog.package(dist.name).device_checks) and not _is_a_dependency(dist.name, target, catalog)

    return [name for name, dist in target.packages.items() if was_asked_for(dist) or catalog.package(name).examples]


def _is_a_dependency(name: str, target: Target, catalog: Catalog) -> bool:
    requirements = (installed_requirements(dist, catalog, target) for dist in target.packages.values())
    return any(req.name == name for req in chain.from_iterable(requirements))


def _merged(predicted: Sequence[Finding], observed: Sequence[Finding]) -> list[Finding]:
    """Return what the binaries say, and then what the proof saw beyond that."""
    known = {(finding.package, finding.cause) for finding in errors(predicted)}
    return [*predicted, *(finding for finding in observed if (finding.package, finding.cause) not in known)]


def _explained(
    findings: Sequence[Finding], dists: Sequence[Distribution], target: Target, catalog: Catalog
) -> list[Finding]:
    return [_with_rebuild(finding, target) for finding in with_unmet_requirements(findings, dists, target, catalog)]


def _with_rebuild(finding: Finding, target: Target) -> Finding:
    """Return a finding with the advice to build, where a package that came from source code has no ops."""
    dist = target.packages.get(finding.package or "")
    if finding.is_error and finding.cause is Cause.OPS_MISSING and dist and dist.source:
        return finding.with_fix(Fix.run("check", dist.name, "--fix", "--build"))
    return finding


def _survived_repeats(findings: Sequence[Finding], verdict: Verdict, repeat: int) -> list[Finding]:
    """Return a note if the ops ran on a GPU again and again, and nothing failed."""
    ran_on_a_gpu = any(result.device != "cpu" and result.runs for result in verdict.results)
    if repeat == 1 or errors(findings) or not ran_on_a_gpu:
        return []
    message = f"No op failed in {repeat} runs, so a crash in your program most likely comes from its inputs."
    return [note(Cause.NOT_AN_INSTALL_FAULT, message, fix="Run it with CUDA_LAUNCH_BLOCKING=1 to find the call.")]


def _entry(dist: Distribution) -> PackageEntry:
    return PackageEntry(dist.name, str(dist.version), None, dist.url, dist.sha256)
