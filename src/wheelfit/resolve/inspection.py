"""Judging one library, wheel or package, with no resolution."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from wheelfit.binary import contents
from wheelfit.build.sources import wheels_for
from wheelfit.catalog.requirements import TORCH, Need, installed_needs, release_needs
from wheelfit.findings import Cause, Finding, WheelfitError, bad_input, failure
from wheelfit.fit.extension import needed_paths
from wheelfit.fit.gather import Fitting
from wheelfit.index.files import Release, parse_release
from wheelfit.index.finder import Finder
from wheelfit.index.missing import nothing_published
from wheelfit.network.links import Link
from wheelfit.report import PackageEntry, Report
from wheelfit.session.open import Services


def inspect_library(path: Path, fitting: Fitting, report: Report) -> list[Finding]:
    found = contents.of_folder(path.parent, [path.name])
    for reason in (*found.malformed.values(), *(f"it is {why}" for why in found.unread.values())):
        raise bad_input(f"{path} is not a wheel or a library that can be read: {reason}.")
    beside = sorted(other.name for other in path.parent.iterdir() if other.name in found.libraries[path.name].needed)
    found.libraries |= contents.of_folder(path.parent, beside).libraries
    report.binaries += fitting.describe(path.name.partition(".")[0], found)
    return fitting.judge(path.name.partition(".")[0], None, "the library", found, (), path.parent.absolute())


def inspect_package(need: Need, fitting: Fitting, shared: Services, report: Report) -> list[Finding]:
    target, catalog, name = fitting.target, shared.catalog, need.name
    name = name if need.url else catalog.name_for(name, target.torch)
    package, dist, findings = catalog.package(name), target.packages.get(name), []
    if dist and not need.url and need.allows(dist.version, package.match_release):
        version, root, found = dist.version, dist.code_root, fitting.of_installed(dist)
        needs = installed_needs(dist, catalog, target)
        report.packages.append(PackageEntry(name, str(version), url=dist.url, sha256=dist.sha256))
    else:
        finder, wheels = shared.finder(target), wheels_for(target, shared)
        release = _release(replace(need, name=name), finder, shared)
        shared.observer.step(f"Reading {release.link.filename}")
        wheel = wheels.local(release)
        version, root, found = release.version, None, fitting.of_wheel(wheel)
        needs = release_needs(name, version, wheels.metadata(release).requires, "", catalog, target)
        report.packages.append(PackageEntry(name, str(version), url=release.link.url, sha256=wheel.sha256))
        if finder.rank(release) is None:
            findings.append(Finding(Cause.NO_PREBUILT_WHEEL, f"{wheel.filename} is not for {target}.", name))
    paths = [*found.libraries, *found.malformed, *found.unread]
    for path in needed_paths(found, package) or ([] if found.libraries else paths):
        if reason := found.malformed.get(path) or (found.unread.get(path, "Mach-O") != "Mach-O" and "it is no library"):
            raise failure(Cause.BAD_WHEEL, f"{name} {version} ({path}) is damaged: {reason}.", name)
    report.binaries += fitting.describe(name, found)
    if package.is_extension(version) and not package.compiled_among(paths):
        findings.append(Finding(Cause.OPS_MISSING, f"{name} {version} holds no compiled ops.", name))
    for pin in (n for n in needs if n.name == TORCH and target.torch and not n.allows(target.torch.version, True)):
        findings.append(Finding(Cause.TORCH_ABI_MISMATCH, f"{pin.sentence()}, and this is {target.torch}.", name))
    if name == TORCH and root:
        return findings
    judged = fitting.judge(name, version, f"{name} {version}", found, needs, root)
    return [*findings, *(finding for finding in judged if not findings or finding.cause is not findings[0].cause)]


def _release(need: Need, finder: Finder, shared: Services) -> Release:
    if need.url:
        link = Link.to(shared.downloads.client.without_credentials(need.url))
        release = parse_release(need.name, link)
        if release is None or not release.is_wheel:
            raise bad_input(
                f"{link.url} is not a wheel of {need.name}." if need.name else f"{link.url} is not a wheel."
            )
        return release
    if wheels := [release for release in finder.matching(need.name, [need]) if release.is_wheel]:
        return wheels[0]
    raise WheelfitError(*nothing_published(need.name, [need], finder))
