"""Judging one library, wheel or package, with no resolution."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from wheelfit.binary import contents
from wheelfit.binary.contents import MACH_O
from wheelfit.binary.torch_symbols import is_bound_to_torch
from wheelfit.catalog.requirements import TORCH, Requirement, installed_requirements, release_requirements
from wheelfit.findings import Cause, Finding, WheelfitError, bad_input, failure
from wheelfit.fit.extension import needed_paths
from wheelfit.fit.gather import Fitting
from wheelfit.index.files import DistFile, parse_file
from wheelfit.index.finder import Finder
from wheelfit.index.missing import nothing_published
from wheelfit.index.wheels import Wheels
from wheelfit.network.links import Link
from wheelfit.report import PackageEntry, Report
from wheelfit.session.open import Session


def inspect_library(path: Path, fitting: Fitting) -> Report:
    """Describe and judge one library, with those beside it that it links."""
    found, name = contents.of_folder(path.parent, [path.name]), path.name.partition(".")[0]
    if path.name not in found.libraries:
        reason = found.malformed.get(path.name) or f"it is {found.unread[path.name]}"
        raise bad_input(f"{path} is not a wheel or a library that can be read: {reason}.")
    beside = sorted(other.name for other in path.parent.iterdir() if other.name in found.libraries[path.name].needed)
    found.libraries |= contents.of_folder(path.parent, beside).libraries
    findings = fitting.judge(name, None, "the library", found, (), path.parent.absolute())
    return Report(binaries=fitting.describe(name, found), findings=findings)


def inspect_package(req: Requirement, fitting: Fitting, session: Session, wheels: Wheels) -> Report:
    """Describe and judge the installed package, or else the best wheel that is published for the target."""
    target, catalog, name = fitting.target, session.catalog, req.name
    name = name if req.url else catalog.name_for(name, target.torch)
    package, dist, findings = catalog.package(name), target.packages.get(name), []
    if dist and not req.url and req.allows(dist.version, package.match_release):
        version, root, found = dist.version, dist.code_root, fitting.of_installed(dist)
        reqs = installed_requirements(dist, catalog, target)
        entry = PackageEntry(name, str(version), url=dist.url, sha256=dist.sha256)
    else:
        finder = session.finder(target)
        file = _file(replace(req, name=name), finder, session)
        session.observer.step(f"Reading {file.link.filename}")
        wheel = wheels.local(file)
        version, root, found = file.version, None, fitting.of_wheel(wheel)
        reqs = release_requirements(name, version, wheels.metadata(file).requires, "", catalog, target)
        entry = PackageEntry(name, str(version), url=file.link.url, sha256=wheel.sha256)
        if finder.rank(file) is None:
            findings.append(Finding(Cause.NO_PREBUILT_WHEEL, f"{wheel.filename} is not for {target}.", name))
    paths = [*found.libraries, *found.malformed, *found.unread]
    for path in needed_paths(found, package) or ([] if found.libraries else paths):
        if reason := found.malformed.get(path) or (found.unread.get(path, MACH_O) != MACH_O and "it is no library"):
            raise failure(Cause.BAD_WHEEL, f"{name} {version} ({path}) is damaged: {reason}.", name)
    if package.is_extension(version) and not package.compiled_among(paths):
        findings.append(Finding(Cause.OPS_MISSING, f"{name} {version} holds no compiled ops.", name))
    for pin in (
        req for req in reqs if req.name == TORCH and target.torch and not req.allows(target.torch.version, True)
    ):
        findings.append(Finding(Cause.TORCH_ABI_MISMATCH, f"{pin.sentence()}, and this is {target.torch}.", name))
    if all(map(is_bound_to_torch, found.libraries.values())):
        reqs.append(Requirement(TORCH))  # no run follows that could show its only libraries to be optional
    judged = [] if name == TORCH and root else fitting.judge(name, version, f"{name} {version}", found, reqs, root)
    findings += [finding for finding in judged if not findings or finding.cause is not findings[0].cause]
    return Report(packages=[entry], binaries=fitting.describe(name, found), findings=findings)


def _file(req: Requirement, finder: Finder, session: Session) -> DistFile:
    if req.url:
        link = Link.to(session.downloads.client.without_credentials(req.url))
        file = parse_file(req.name, link)
        if file is None or not file.is_wheel:
            raise bad_input(f"{link.url} is not a wheel of {req.name}." if req.name else f"{link.url} is not a wheel.")
        return file
    if wheels := [file for file in finder.matching(req.name, [req]) if file.is_wheel]:
        return wheels[0]
    raise WheelfitError(*nothing_published(req.name, [req], finder))
