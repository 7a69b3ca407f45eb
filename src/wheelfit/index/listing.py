"""Listing the files that are published for one torch, or for every torch."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from wheelfit.catalog.requirements import TORCH, Requirement
from wheelfit.catalog.versions import within
from wheelfit.findings import Cause, Finding, Fix, error_finding
from wheelfit.index.files import DistFile
from wheelfit.index.finder import Finder
from wheelfit.index.missing import nothing_published
from wheelfit.report import PackageEntry
from wheelfit.target.model import Torch
from wheelfit.util.tasks import in_parallel


def torch_to_list(finder: Finder, reqs: Sequence[Requirement], backend: str | None) -> Torch | None:
    """Return the pinned or the target's, else the newest, as the given build or else as PyPI's."""
    table, own = finder.catalog.torches, finder.target.torch
    pins = (req.pinned_version for req in reqs if req.name == TORCH)
    version = next(filter(None, pins), own.release if own else None)
    if version is None and backend is None:
        return None
    version = version or max(
        v for row in table.series if backend in (*row.builds, "cpu") or row is table.series[0] for v in row.versions
    )
    return Torch.of(version, backend or table.pypi_device(Torch(version), finder.target))


def for_one_torch(name: str, reqs: list[Requirement], finder: Finder) -> tuple[list[PackageEntry], list[Finding]]:
    torch = finder.target.torch
    files = _files(name, reqs, finder)
    if name == TORCH and torch:  # the target's own first
        files.sort(key=lambda file: Torch(file.version).release != torch.release)
    entries = [_entry(file) for file in files]
    return entries, [] if entries else nothing_published(finder.catalog.name_for(name, torch), reqs, finder)


def for_every_torch(name: str, reqs: list[Requirement], finder: Finder) -> tuple[list[PackageEntry], list[Finding]]:
    if (
        not finder.allowed(name)
        and not finder.catalog.indexes_for(name)
        and not finder.catalog.package(name).by_cuda.rows
    ):
        return for_one_torch(name, reqs, finder)
    series, target = finder.catalog.torches.series, finder.target
    python = Version(target.python_minor)
    builds = {
        (v, device)
        for row in series
        if within(python, row.pythons)
        for v in row.versions
        for device in ("cpu", *row.builds)
    }
    builds |= {target.torch.build} if target.torch else set()
    newer = [
        file.version for file in finder.on_pip_index(TORCH) if not finder.catalog.torches.knows(Torch(file.version))
    ]
    builds |= {
        (Version(v.public), device) for v in newer if not v.is_prerelease for device in ("cpu", *series[-1].builds)
    }
    torches = [Torch.of(version, device) for version, device in sorted(builds, reverse=True)]

    def on(torch: Torch) -> list[PackageEntry]:
        there = finder.on(torch)
        wanted = [*reqs, Requirement(TORCH, SpecifierSet(f"=={torch.version}"))] if name == TORCH else reqs
        pypis = (
            torch.device == finder.catalog.torches.pypi_device(torch, target)
            or finder.catalog.name_for(name, torch) != name
        )
        found = (file for file in _files(name, wanted, there) if file.is_wheel and (file.link.source or pypis))
        return [replace(_entry(file), torch=str(torch.version), device=torch.device, cuda=torch.cuda) for file in found]

    if entries := [entry for found in in_parallel(on, torches, 16) for entry in found]:
        return entries, []
    message = f"No torch has a wheel of {reqs[0]} for {replace(target, torch=None)}."
    files = (
        file
        for torch in torches
        for file in finder.on(torch).offer(name, reqs).published
        if reqs[0].allows(file.version)
    )
    minors = {
        int(found[1]) for file in files for tag in file.tags if (found := re.fullmatch(r"cp3(\d+)", tag.interpreter))
    }
    nearest = min(minors - {python.minor}, key=lambda minor: (abs(minor - python.minor), -minor), default=None)
    fix = (
        Fix.run("find", reqs[0], "--all", "--python-version", f"3.{nearest}", text=f"Python 3.{nearest} has one")
        if nearest
        else None
    )
    return [], [error_finding(Cause.NO_PREBUILT_WHEEL, message, name, fix)]


def _files(name: str, reqs: list[Requirement], finder: Finder) -> list[DistFile]:
    """List wheels, unless there are only sdists. A fork's and a vendor's pre-releases come last."""
    fork = finder.catalog.package(name).substitute if finder.trusted else None
    names = [finder.catalog.name_for(name, finder.target.torch), *filter(None, [fork])]
    files = [file for each in names for file in finder.matching(each, reqs)]
    early = replace(finder, settings=replace(finder.settings, pre=True))
    files += [file for each in names for file in early.matching(each, reqs) if file.link.source and file not in files]
    return [file for file in files if file.is_wheel] or files


def _entry(file: DistFile) -> PackageEntry:
    link = file.link
    return PackageEntry(file.name, str(file.version), url=link.url, sha256=link.sha256, from_source=not file.is_wheel)
