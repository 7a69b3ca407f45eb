"""Turning what a check has found into the requirements that fix it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from packaging.specifiers import SpecifierSet

from wheelfit.catalog.model import Catalog
from wheelfit.catalog.requirements import TORCH, Origin, Requirement, installed_requirements, installed_versions, is_met
from wheelfit.findings import Cause, errors, note
from wheelfit.network.index_rules import Home
from wheelfit.network.pip_config import PipSettings
from wheelfit.report import Report, Status
from wheelfit.target.model import Target

_ITS_OWN_BUILD = (
    *(Cause.TORCH_ABI_MISMATCH, Cause.CXX11_ABI_MISMATCH, Cause.CUDA_RUNTIME_MISMATCH, Cause.BUILT_WITHOUT_CUDA),
    *(Cause.ARCH_NOT_BUILT, Cause.OPS_MISSING, Cause.WRONG_RESULT, Cause.OP_CRASHED, Cause.BAD_WHEEL, Cause.CPU_TORCH),
)


def repair_requirements(
    found: Report, target: Target, catalog: Catalog, change_torch: bool, build: bool
) -> Iterator[Requirement]:
    """Yield what to install.

    An undeclared requirement keeps its package if it can; any other gets the vendor's build.
    """
    faults, versions = errors(found.findings), installed_versions(target)
    mixed = [f.package for f in found.findings if f.cause is Cause.CONFLICT and f.blames_build and f.package]
    yield from map(Requirement, mixed)
    faults = [fault for fault in faults if fault.package not in mixed]
    for fault in faults:
        if fault.package == TORCH:
            own = installed_requirements(target.packages[TORCH], catalog, target) if TORCH in target.packages else []
            lacking = [
                req.undeclared(req.why or "it does not work") for req in own if not is_met(req, versions, catalog)
            ]
            yield from lacking or ([Requirement(TORCH)] if change_torch else [])
        elif (
            fault.package and fault.package in target.packages and (fault.cause in _ITS_OWN_BUILD or fault.blames_build)
        ):
            source = target.packages[fault.package].source
            has_wheels = catalog.package(fault.package).compiled and not build
            yield Requirement(fault.package, url=None if has_wheels else source)
        elif fault.cause is Cause.NUMPY_ABI and "numpy" in versions and versions["numpy"].major >= 2:
            yield Requirement("numpy", SpecifierSet("<2")).undeclared("it was built for numpy 1", "a compiled module")
    for name in dict.fromkeys(check.package for check in found.checks if check.status is Status.FAILED):
        if name != TORCH and faults:  # it stays as it is, until the install's own check shows what must move
            yield Requirement(name, origin=Origin.ENVIRONMENT, by="the environment")
    # Unmet requirements that no op exposed are fixed too, such as the yapf that breaks Config.pretty_text.
    for dist in (target.packages[p.name] for p in found.packages if p.name != TORCH):
        unmet = [req for req in installed_requirements(dist, catalog, target) if not is_met(req, versions, catalog)]
        if any(req.is_undeclared or req.name == TORCH or any(f.package == dist.name for f in faults) for req in unmet):
            # Code for mmdet 3 does not run on mmdet 2.
            series = f"=={dist.version.major}.*" if catalog.package(dist.name).version_asserts else ""
            yield Requirement(dist.name, SpecifierSet(series)).undeclared("its own are not met", "the environment")


def at_home(settings: PipSettings, target: Target, catalog: Catalog) -> PipSettings:
    """Keep each plain package on the index that it came from. Elsewhere its name may be a stranger's."""
    plain = (dist for dist in target.packages.values() if not catalog.package(dist.name).known)
    homes = {dist.name: Home(dist.url, dist.sha256, None) for dist in plain if dist.url}
    return replace(settings, rules=replace(settings.rules, homes=homes))


def repair_report(before: Report, change: Report, after: Report) -> Report:
    """Combine the checks before and after a repair with the report of its install."""
    if not change.ok:
        # An index that cannot be reached is the news; otherwise, what is wrong comes before why it stays so.
        faults, is_news = [f.with_fix(None) for f in errors(before.findings)], change.findings[0].cause.is_environmental
        findings = [*change.findings, *faults] if is_news else [*faults, *change.findings]
    else:
        left = {(finding.cause, finding.package) for finding in errors(after.findings)}
        fixed = dict.fromkeys(key for f in errors(before.findings) if (key := (f.cause, f.package)) not in left)
        findings = [*(f for f in change.findings if (f.cause, f.package) not in fixed), *after.findings]
        findings += [note(cause, f"Fixed in {package or 'the environment'}.", package) for cause, package in fixed]
    return replace(change, checks=after.checks, binaries=after.binaries, findings=findings)
