"""Judging one library, wheel or package, with no resolution."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.version import Version

from wheelfit.binary import contents
from wheelfit.binary.contents import Contents
from wheelfit.binary.torch_symbols import is_bound_to_torch
from wheelfit.catalog.model import Package
from wheelfit.catalog.requirements import TORCH, Requirement, for_platform, installed_requirements, release_requirements
from wheelfit.findings import Cause, Finding, WheelfitError, bad_input, failure
from wheelfit.fit.declared import Declared
from wheelfit.fit.extension import needed_paths
from wheelfit.fit.gather import Fitting
from wheelfit.fit.gpu_package import GpuFit
from wheelfit.index.files import DistFile, parse_file
from wheelfit.index.finder import Finder
from wheelfit.index.missing import nothing_published
from wheelfit.index.wheels import Wheels
from wheelfit.network.links import Link
from wheelfit.report import PackageEntry, Report
from wheelfit.session.open import Session
from wheelfit.target.installed import Distribution
from wheelfit.target.model import Target, Torch


@dataclass(frozen=True)
class _Inspected:
    """An installed package or a wheel that has been read."""

    name: str
    version: Version
    contents: Contents
    requirements: list[Requirement]
    declared: Declared
    url: str | None
    sha256: str | None
    root: Path | None = None
    """For an installed package, the folder that holds its code."""
    findings: tuple[Finding, ...] = ()

    @property
    def paths(self) -> list[str]:
        """Its files that are named like libraries, whether or not they could be read."""
        return [*self.contents.libraries, *self.contents.malformed, *self.contents.unread]

    def __str__(self) -> str:
        return f"{self.name} {self.version}"


def inspect_library(path: Path, fitting: Fitting) -> Report:
    """Describe and judge one library, with those beside it that it links."""
    name = path.name.partition(".")[0]
    found = contents.of_folder(path.parent, [path.name])
    if path.name not in found.libraries:
        reason = found.malformed.get(path.name) or f"it is {found.unread[path.name]}"
        raise bad_input(f"{path} is not a wheel or a library that can be read: {reason}.")
    beside = sorted(other.name for other in path.parent.iterdir() if other.name in found.libraries[path.name].needed)
    found.libraries |= contents.of_folder(path.parent, beside).libraries
    findings = fitting.judge(name, None, "the library", found, (), path.parent.absolute())
    return Report(binaries=fitting.describe(name, found), findings=findings)


def inspect_package(req: Requirement, fitting: Fitting, session: Session, wheels: Wheels) -> Report:
    """Describe and judge the installed package, or else the best wheel that is published for the target."""
    target = fitting.target
    if not req.url:
        req = replace(req, name=session.catalog.name_for(req.name, target.torch))
        req = for_platform(req, target, session.catalog)
    package = session.catalog.package(req.name)
    dist = target.packages.get(req.name)
    if dist and not req.url and req.allows(dist.version, package.match_release):
        subject = _read_installed(dist, fitting, session)
    else:
        subject = _read_wheel(req, fitting, session, wheels)
    _require_readable_libraries(subject, package)
    findings = [*subject.findings, *_missing_ops(subject, package), *_other_torch(subject, target.torch)]
    fit = fitting.judge_gpu_use(fitting.gpu_package(str(subject), subject.declared, subject.root), subject.contents)
    findings += _of_its_way_to_the_gpu(subject, fit, target)
    if not fit.paths or fitting.is_extension(subject.name, subject.contents):
        findings += _without_repeats(_judged(subject, fitting), findings)
    binaries = fitting.describe(subject.name, subject.contents, fit.paths)
    entry = PackageEntry(subject.name, str(subject.version), url=subject.url, sha256=subject.sha256)
    return Report(packages=[entry], binaries=binaries, findings=findings)


def _read_installed(dist: Distribution, fitting: Fitting, session: Session) -> _Inspected:
    reqs = installed_requirements(dist, session.catalog, fitting.target)
    found = fitting.of_installed(dist)
    declared = fitting.declared_by(dist)
    return _Inspected(dist.name, dist.version, found, reqs, declared, dist.url, dist.sha256, dist.code_root)


def _read_wheel(req: Requirement, fitting: Fitting, session: Session, wheels: Wheels) -> _Inspected:
    target = fitting.target
    finder = session.finder(target)
    file = _wheel_at(req.url, req.name, session) if req.url else _best_wheel(req, finder)
    session.observer.step(f"Reading {file.link.filename}")
    wheel = wheels.local(file)
    found = fitting.of_wheel(wheel)
    requires = wheels.metadata(file).requires
    reqs = release_requirements(req.name, file.version, requires, "", session.catalog, target)
    subject = _Inspected(
        req.name, file.version, found, reqs, Declared(req.name, requires, target), file.link.url, wheel.sha256
    )
    if finder.rank(file) is None:
        unsupported = Finding(Cause.NO_PREBUILT_WHEEL, f"{wheel.filename} is not for {target}.", req.name)
        return replace(subject, findings=(unsupported,))
    return subject


def _wheel_at(url: str, name: str, session: Session) -> DistFile:
    link = Link.to(session.downloads.client.without_credentials(url))
    file = parse_file(name, link)
    if file is None or not file.is_wheel:
        wanted = f"a wheel of {name}" if name else "a wheel"
        raise bad_input(f"{link.url} is not {wanted}.")
    return file


def _best_wheel(req: Requirement, finder: Finder) -> DistFile:
    for file in finder.matching(req.name, [req]):
        if file.is_wheel:
            return file
    raise WheelfitError(*nothing_published(req.name, [req], finder))


def _require_readable_libraries(subject: _Inspected, package: Package) -> None:
    """Raise if a library that the package needs is damaged. If none could be read, all count as needed."""
    found = subject.contents
    needed = list(needed_paths(found, package))
    if not needed and not found.libraries:
        needed = subject.paths
    for path in needed:
        if reason := _damage(path, found):
            raise failure(Cause.BAD_WHEEL, f"{subject} ({path}) is damaged: {reason}.", subject.name)


def _damage(path: str, found: Contents) -> str | None:
    if reason := found.malformed.get(path):
        return reason
    if path in found.unread:
        return "it is not a library"
    return None


def _missing_ops(subject: _Inspected, package: Package) -> Iterator[Finding]:
    if package.is_extension(subject.version) and not package.compiled_among(subject.paths):
        yield Finding(Cause.OPS_MISSING, f"{subject} holds no compiled ops.", subject.name)


def _other_torch(subject: _Inspected, torch: Torch | None) -> Iterator[Finding]:
    for req in subject.requirements:
        if req.name == TORCH and torch and not req.allows(torch.version, True):
            yield Finding(Cause.TORCH_ABI_MISMATCH, f"{req.sentence()}, and this is {torch}.", subject.name)


def _of_its_way_to_the_gpu(subject: _Inspected, fit: GpuFit, target: Target) -> list[Finding]:
    """Return the faults of a package's own GPU code. A wheel is not blamed for what an install would bring."""
    if fit.to_bring and not subject.root and fit.lacks(target.packages):
        return [*fit.findings, *(finding.softened() for finding in fit.without_them)]
    return fit.among(target.packages)


def _judged(subject: _Inspected, fitting: Fitting) -> list[Finding]:
    if subject.name == TORCH and subject.root:
        return []
    reqs = list(subject.requirements)
    if all(map(is_bound_to_torch, subject.contents.libraries.values())):
        reqs.append(Requirement(TORCH))  # no run follows that could show its only libraries to be optional
    return fitting.judge(subject.name, subject.version, str(subject), subject.contents, reqs, subject.root)


def _without_repeats(findings: list[Finding], earlier: list[Finding]) -> list[Finding]:
    """Drop the findings that have the cause of the first of the ``earlier`` ones."""
    if not earlier:
        return findings
    return [finding for finding in findings if finding.cause is not earlier[0].cause]
