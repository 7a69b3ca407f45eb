"""The unmet requirements of installed packages that may explain a failure: on torch, and those that none declares."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence

from packaging.version import Version

from wheelfit.catalog.model import Catalog
from wheelfit.catalog.requirements import TORCH, Requirement, installed_requirements, installed_versions, is_met
from wheelfit.findings import Cause, Finding, Fix, error_finding, errors
from wheelfit.target.installed import Distribution
from wheelfit.target.model import Target
from wheelfit.text import listed

_FIX = Fix.run("check", "--fix")


def with_unmet_requirements(
    findings: Sequence[Finding], dists: Iterable[Distribution], target: Target, catalog: Catalog
) -> list[Finding]:
    """Return the findings, and then the unmet requirements. A failure that one of those explains gets its fix."""
    unmet = list(_unmet_requirements(dists, errors(findings), target, catalog))
    explained = {finding.cause for finding in errors(unmet)}
    kept = []
    for finding in findings:
        if finding.cause is Cause.NUMPY_ABI and finding.cause in explained:
            continue  # numpy's fault is said only once
        if finding.is_error and finding.cause in explained:
            finding = finding.with_fix(_FIX)
        kept.append(finding)
    return [*kept, *unmet]


def _unmet_requirements(
    dists: Iterable[Distribution], faults: Sequence[Finding], target: Target, catalog: Catalog
) -> Iterator[Finding]:
    """Yield each as an error if it explains one of the ``faults``; else as a warning, since people patch packages."""
    versions = installed_versions(target)
    for dist in dists:
        for requirement in installed_requirements(dist, catalog, target):
            matters = requirement.is_undeclared or requirement.name == TORCH
            if matters and not is_met(requirement, versions, catalog):
                finding = _unmet_error(requirement, versions, catalog)
                if not _explains(requirement, dist, faults):
                    finding = finding.softened()
                yield finding
            yield from _variant_without_ops(requirement, dist, versions, catalog)


def _explains(requirement: Requirement, dist: Distribution, faults: Sequence[Finding]) -> bool:
    concerned = (dist.name, requirement.name)
    return any(fault.cause is requirement.cause and fault.package in concerned for fault in faults)


def _unmet_error(requirement: Requirement, versions: Mapping[str, Version], catalog: Catalog) -> Finding:
    present = [f"{name} {versions[name]}" for name in catalog.variants_of(requirement.name) if name in versions]
    instead = f"{listed(present)} is installed" if present else "it is not installed"
    return error_finding(requirement.cause, f"{requirement.sentence()}, but {instead}.", requirement.name, _FIX)


def _variant_without_ops(
    requirement: Requirement, dist: Distribution, versions: Mapping[str, Version], catalog: Catalog
) -> Iterator[Finding]:
    """Yield an error if a compiled package is required, and only its variant without ops is installed."""
    if requirement.name in versions or not catalog.package(requirement.name).compiled:
        return
    for name in catalog.variants_of(requirement.name):
        if name in versions and not catalog.package(name).compiled:
            message = f"{name} has no compiled ops, and {dist} requires those of {requirement.name}."
            yield error_finding(Cause.OPS_MISSING, message, requirement.name, _FIX)
            return
