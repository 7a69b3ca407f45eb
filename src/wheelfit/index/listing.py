"""Listing the files that are published for one torch, or for every torch."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, product

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from wheelfit.catalog.requirements import TORCH, Requirement, for_platform
from wheelfit.catalog.torch_builds import TorchBuilds
from wheelfit.catalog.versions import within
from wheelfit.findings import Cause, Finding, Fix, error_finding
from wheelfit.index.files import DistFile, cpython_minors
from wheelfit.index.finder import Finder
from wheelfit.index.missing import nothing_published
from wheelfit.report import PackageEntry
from wheelfit.target.jetson import only_gpu_build
from wheelfit.target.model import Torch
from wheelfit.util.tasks import in_parallel


def torch_to_list(finder: Finder, reqs: Sequence[Requirement], backend: str | None) -> Torch | None:
    """Return the torch to list wheels for: the pinned one, else the target's, else the newest.

    Its build is ``backend``, or else the one on PyPI. Return None if nothing says which torch is meant.
    """
    table = finder.catalog.torches
    if finder.target.torch is None:
        backend = backend or only_gpu_build(finder.target)
    pins = (req.pinned_version for req in reqs if req.name == TORCH)
    version = next(filter(None, pins), None)
    if version is None and finder.target.torch:
        version = finder.target.torch.release
    if version is None:
        if backend is None:
            return None
        version = _newest_with(backend, table)
    return Torch.of(version, backend or table.pypi_device(Torch(version), finder.target))


def _newest_with(backend: str, table: TorchBuilds) -> Version:
    """Return the newest torch that has this build, or else the last release of the first series."""
    versions = list(table.series[0].versions)
    for series in table.series:
        if backend in (*series.builds, *series.amd_builds, "cpu"):
            versions += series.versions
    return max(versions)


def for_one_torch(name: str, reqs: list[Requirement], finder: Finder) -> tuple[list[PackageEntry], list[Finding]]:
    """Return a package's files for the target's torch, or else the findings that say why there are none."""
    torch = finder.target.torch
    reqs = [for_platform(req, finder.target, finder.catalog) for req in reqs]
    name = finder.catalog.name_on(name, finder.target.platform)
    files = _files(name, reqs, finder)
    if not files:
        return [], nothing_published(finder.catalog.name_for(name, torch), reqs, finder)
    if name == TORCH and torch:  # the target's own first
        files.sort(key=lambda file: Torch(file.version).release != torch.release)
    return [_entry(file) for file in files], []


def for_every_torch(name: str, reqs: list[Requirement], finder: Finder) -> tuple[list[PackageEntry], list[Finding]]:
    """Return a package's wheels for every torch, or else the findings that say why there are none."""
    catalog = finder.catalog
    if not (finder.allowed(name) or catalog.indexes_for(name) or catalog.package(name).by_cuda.rows):
        return for_one_torch(name, reqs, finder)
    torches = _all_torches(finder)
    entries = list(chain.from_iterable(in_parallel(partial(_wheels_for, name, reqs, finder), torches, 16)))
    if entries:
        return entries, []
    message = f"No torch has a wheel of {reqs[0]} for {replace(finder.target, torch=None)}."
    return [], [error_finding(Cause.NO_PREBUILT_WHEEL, message, name, _try_another_python(name, reqs, finder, torches))]


def _all_torches(finder: Finder) -> list[Torch]:
    """Return the catalog's builds of torch for this Python, the target's own, and later ones on PyPI; newest first."""
    table = finder.catalog.torches
    python = Version(finder.target.python_minor)
    builds: set[tuple[Version, str]] = set()
    for series in table.series:
        if within(python, series.pythons):
            builds.update(product(series.versions, ("cpu", *series.builds)))
    if finder.target.torch:
        builds.add(finder.target.torch.build)
    for file in finder.on_pip_index(TORCH):
        if not table.knows(Torch(file.version)) and not file.version.is_prerelease:
            builds.update(product([Version(file.version.public)], ("cpu", *table.series[-1].builds)))
    return [Torch.of(version, device) for version, device in sorted(builds, reverse=True)]


def _wheels_for(name: str, reqs: list[Requirement], finder: Finder, torch: Torch) -> list[PackageEntry]:
    """Return the wheels for one torch. One on pip's index counts only if it can be meant for that torch's build."""
    if name == TORCH:
        reqs = [*reqs, Requirement(TORCH, SpecifierSet(f"=={torch.version}"))]
    pypi_counts = (
        torch.device == finder.catalog.torches.pypi_device(torch, finder.target)
        or finder.catalog.name_for(name, torch) != name
    )
    entries = []
    for file in _files(name, reqs, finder.on(torch)):
        if file.is_wheel and (file.link.source or pypi_counts):
            entries.append(replace(_entry(file), torch=str(torch.version), device=torch.device, cuda=torch.cuda))
    return entries


def _try_another_python(name: str, reqs: list[Requirement], finder: Finder, torches: list[Torch]) -> Fix | None:
    """Return the command that lists the wheels for the nearest Python that has any."""
    minors: set[int] = set()
    for torch in torches:
        published = finder.on(torch).file_list(name, reqs).published
        minors |= cpython_minors(file for file in published if reqs[0].allows(file.version))
    own = Version(finder.target.python_minor).minor
    nearest = min(minors - {own}, key=lambda minor: (abs(minor - own), -minor), default=None)
    if not nearest:
        return None
    return Fix.run("find", reqs[0], "--all", "--python-version", f"3.{nearest}", text=f"Python 3.{nearest} has one")


def _files(name: str, reqs: list[Requirement], finder: Finder) -> list[DistFile]:
    """Return the wheels, or the sdists if there are none. A fork's files and a vendor's pre-releases come last."""
    names = [finder.catalog.name_for(name, finder.target.torch)]
    fork = finder.catalog.package(name).substitute
    if fork and finder.trusted:
        names.append(fork)
    files = _matching_any(names, reqs, finder)
    with_prereleases = replace(finder, settings=replace(finder.settings, pre=True))
    from_vendors = [file for file in _matching_any(names, reqs, with_prereleases) if file.link.source]
    files += [file for file in from_vendors if file not in files]
    return [file for file in files if file.is_wheel] or files


def _matching_any(names: list[str], reqs: list[Requirement], finder: Finder) -> list[DistFile]:
    return list(chain.from_iterable(finder.matching(name, reqs) for name in names))


def _entry(file: DistFile) -> PackageEntry:
    link = file.link
    return PackageEntry(file.name, str(file.version), url=link.url, sha256=link.sha256, from_source=not file.is_wheel)
