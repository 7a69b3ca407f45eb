"""Turning what a check has found into the requirements that fix it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from packaging.specifiers import SpecifierSet

from wheelfit.catalog.model import Catalog
from wheelfit.catalog.requirements import TORCH, Requirement, installed_requirements, installed_versions, is_met
from wheelfit.findings import Cause, Finding, errors
from wheelfit.report import Report
from wheelfit.target.model import Target

_ITS_OWN_BUILD = (
    *(Cause.TORCH_ABI_MISMATCH, Cause.CXX11_ABI_MISMATCH, Cause.CUDA_RUNTIME_MISMATCH, Cause.BUILT_WITHOUT_CUDA),
    *(Cause.ARCH_NOT_BUILT, Cause.OPS_MISSING, Cause.WRONG_RESULT, Cause.OP_CRASHED, Cause.BAD_WHEEL, Cause.CPU_TORCH),
)


def repair_requirements(found: Report, target: Target, catalog: Catalog, change_torch: bool) -> Iterator[Requirement]:
    """A root with a reason is kept if it can be. One without is replaced by the vendor's build, even if editable."""
    faults, versions = errors(found.findings), installed_versions(target)
    for fault in faults:
        if fault.package == TORCH:
            own = installed_requirements(target.packages[TORCH], catalog, target) if TORCH in target.packages else []
            lacking = [
                replace(req, why=req.why or "it does not work") for req in own if not is_met(req, versions, catalog)
            ]
            yield from lacking or ([Requirement(TORCH)] if change_torch else [])
        elif fault.package and fault.package in target.packages and _is_its_own(fault):
            yield Requirement(fault.package)
        elif fault.cause is Cause.NUMPY_ABI and "numpy" in versions and versions["numpy"].major >= 2:
            yield Requirement("numpy", SpecifierSet("<2"), by="a compiled module", why="it was built for numpy 1")
    # Needs that no op exposed are mended too, such as the yapf that breaks Config.pretty_text.
    for dist in (target.packages[p.name] for p in found.packages if p.name != TORCH):
        unmet = [req for req in installed_requirements(dist, catalog, target) if not is_met(req, versions, catalog)]
        if any(req.why or req.name == TORCH or any(f.package == dist.name for f in faults) for req in unmet):
            # Code for mmdet 3 does not run on mmdet 2.
            series = f"=={dist.version.major}.*" if catalog.package(dist.name).version_asserts else ""
            yield Requirement(dist.name, SpecifierSet(series), by="the environment", why="its needs are not met")


def _is_its_own(fault: Finding) -> bool:
    return fault.cause in _ITS_OWN_BUILD or (
        fault.cause is Cause.SYSTEM_LIB and "newer than what is there" in fault.message
    )
