"""Letting the requirements give way that were not written for pip's index: conda's, a dump's, or a README's."""

from __future__ import annotations

from dataclasses import replace

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from wheelfit.catalog.requirements import TORCH, Leeway, Requirement
from wheelfit.findings import Cause, Finding, errors
from wheelfit.index.finder import Finder
from wheelfit.index.offer import Offer
from wheelfit.planner.problem import Problem
from wheelfit.request.lines import Lines
from wheelfit.resolve.plan import Failure, Plan
from wheelfit.resolve.preferences import nearest_to
from wheelfit.target.model import Target
from wheelfit.util.tasks import in_parallel

MAX_EASINGS = 25
_EASING_MAY_CURE = (Cause.CONFLICT, Cause.NO_PREBUILT_WHEEL, Cause.NOT_FOUND, Cause.BUILD_FAILED)
_LOOSE = (Leeway.VERSION, Leeway.NAME)
_SYSTEM_TAGS = {"linux": "linux", "darwin": "macosx", "win32": "win"}


def fitted_to_the_index(problem: Problem, finder: Finder) -> Problem:
    """Ease at once each requirement for which pip's index has nothing, or only source code to compile."""

    def fit(req: Requirement) -> Requirement | None:
        dist = problem.target.packages.get(req.name)
        if req.leeway is Leeway.NONE or req.url or (dist and req.allows(dist.version)):
            return req
        if problem.catalog.indexes_for(req.name) or problem.catalog.package(req.name).namesake:
            return req
        offer, files = finder.offer(req.name, [req]), finder.matching(req.name, [req])
        if files and not offer.is_compiled(files[0]):
            return req
        if not offer.usable and (req.leeway is Leeway.NAME or _is_for_other_systems(offer, problem.target)):
            return None
        return req if req.leeway is Leeway.SYSTEM else replace(req, specifier=SpecifierSet())

    return _with(problem, in_parallel(fit, problem.requirements))


def _is_for_other_systems(offer: Offer, target: Target) -> bool:
    """Return whether all that is published of a package is wheels for other operating systems."""
    own = _SYSTEM_TAGS.get(target.markers["sys_platform"], "")
    platforms = {tag.platform for file in offer.published for tag in file.tags}
    is_here = any(platform == "any" or own in platform for platform in platforms)
    return bool(platforms) and not is_here and all(file.is_wheel for file in offer.published)


def eased_after(problem: Problem, failure: Failure) -> Problem | None:
    """Ease one requirement that a failure is about. None if there is none that may give way."""
    faults = errors(failure.findings)
    for name in [*(f.package for f in faults), *(req.parent for req in failure.unmet)] if faults else ():
        own = [req for req in problem.requirements if req.name == name != TORCH and req.leeway in _LOOSE]
        if faults[0].cause in _EASING_MAY_CURE and any(req.specifier for req in own):
            return _with(
                problem, [replace(r, specifier=SpecifierSet()) if r in own else r for r in problem.requirements]
            )
    return None


def concessions(asked: Problem, eased: Problem, plan: Plan) -> list[Finding]:
    """Say which requirements a plan does not meet as they were written."""
    chosen, told = {step.name: step.candidate.version for step in plan.steps}, Lines()
    for req in (req for req in asked.requirements if req.leeway is not Leeway.NONE and req not in eased.requirements):
        if req.name not in chosen:
            told.leave_out(req.name, req.by, "what the index does not have for this Python and system")
        elif not req.allows(chosen[req.name], by_release=True):
            why = "the versions that the index lacks, or that do not go with the rest"
            told.leave_out(f"{req}, for {chosen[req.name]}", req.by, why)
    return list(told.remarks())


def _with(problem: Problem, reqs: list[Requirement | None]) -> Problem:
    """Put eased requirements in place. Each stays as near to its old versions as it can."""
    near = {}
    for old, new in zip(problem.requirements, reqs, strict=True):
        if new and new != old and (version := bound_of(old)):
            near[old.name] = version
    return replace(
        problem, requirements=tuple(filter(None, reqs)), policy=problem.policy.preferring(nearest_to(near.items()))
    )


def bound_of(req: Requirement) -> Version | None:
    """Give the highest version that a requirement mentions."""
    try:
        return max((Version(spec.version.removesuffix(".*")) for spec in req.specifier), default=None)
    except InvalidVersion:
        return None
