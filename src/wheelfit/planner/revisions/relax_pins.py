"""Relaxing soft pins: the requirements that were not written for pip's index, but for conda, a dump or a README."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from wheelfit.catalog.requirements import TORCH, Requirement, Softness
from wheelfit.findings import Cause, Finding, Fix, errors, warning
from wheelfit.index.files import DistFile
from wheelfit.index.finder import Finder
from wheelfit.planner.problem import Problem, versions_in
from wheelfit.planner.revisions.base import History, Reviser, Revision
from wheelfit.resolve.plan import Failure, Plan
from wheelfit.resolve.preferences import nearest_to
from wheelfit.target.model import Target
from wheelfit.text import listed
from wheelfit.util.tasks import in_parallel

_RELAXING_MAY_CURE = (Cause.CONFLICT, Cause.NO_PREBUILT_WHEEL, Cause.NOT_FOUND, Cause.BUILD_FAILED)
_SOFT_VERSIONS = (Softness.VERSION, Softness.NAME)
_SYSTEM_TAGS = {"linux": "linux", "darwin": "macosx", "win32": "win"}


@dataclass(frozen=True, kw_only=True)
class _WithoutUnbuilt(Revision):
    fault: Finding


class RelaxPins(Reviser):
    limit = 25

    def after_no_plan(self, history: History, failure: Failure) -> Iterator[Revision]:
        """Relax the soft pins on one package that the failure is about."""
        problem = history.problem
        faults = errors(failure.findings)
        if not faults or faults[0].cause not in _RELAXING_MAY_CURE:
            return
        at_fault = [fault.package for fault in faults] + [
            req.parent for req in (*failure.unmet, *failure.unmet_with_a_torch)
        ]
        for name in dict.fromkeys([*at_fault, *(req.name for req in failure.involved)]):
            if relaxed := _without_soft_pins_on(name, problem):
                yield Revision(relaxed)
        for name in at_fault:
            if hints := _dispensable_hints(name, problem):
                reqs = tuple(req for req in problem.requirements if req not in hints)
                from_source = {other: url for other, url in problem.from_source.items() if other != name}
                yield Revision(replace(problem, requirements=reqs, from_source=from_source))
        if faults[0].cause is Cause.BUILD_FAILED and faults[0].package in problem.dispensable:
            rest = tuple(req for req in problem.requirements if req.name != faults[0].package)
            if rest != problem.requirements:
                yield _WithoutUnbuilt(replace(problem, requirements=rest), fault=faults[0])

    def explained(self, history: History, plan: Plan) -> Plan:
        """Say which requirements the plan does not meet as they were written."""
        soft = [req for req in history.asked.requirements if req.softness is not Softness.NONE]
        relaxed = [req for req in soft if req not in history.problem.requirements]
        unbuilt = {
            each.fault.package: each.fault for each in history.revisions_by(self) if isinstance(each, _WithoutUnbuilt)
        }
        findings = list(_unmet([req for req in relaxed if req.name not in unbuilt], plan))
        findings += [_not_built(req, unbuilt[req.name]) for req in relaxed if req.name in unbuilt]
        return replace(plan, findings=(*findings, *plan.findings))


def _not_built(req: Requirement, fault: Finding) -> Finding:
    message = f"Left out {req.name} ({req.by}), which has no wheel. {fault.message}"
    return warning(Cause.LEFT_OUT, message, req.name, fault.fix)


def _unmet(relaxed: Sequence[Requirement], plan: Plan) -> Iterator[Finding]:
    chosen = versions_in(plan)
    left_out = []
    moved = []
    for req in relaxed:
        if req.name not in chosen and req.is_hint:
            yield _left_out_hint(req)
        elif req.name not in chosen:
            left_out.append(f"{req.name} ({req.by})")
        elif not req.allows(chosen[req.name], by_release=True):
            moved.append(f"{req.name} {chosen[req.name]}, although {req.by} asks for {req}")
    if left_out:
        names = listed(left_out, len(left_out))
        yield warning(Cause.LEFT_OUT, f"Left out what the index does not have for this Python and system: {names}.")
    if moved:
        why = "The versions that were asked for are not published, or conflict with other requirements."
        yield warning(Cause.LEFT_OUT, f"Took {'; '.join(moved)}. {why}")


def _left_out_hint(req: Requirement) -> Finding:
    message = f"Left out {req}, which only {req.by} asks for: no wheel of it goes with the rest."
    return warning(Cause.LEFT_OUT, message, req.name, Fix("To insist on it", again=("--with", req.name)))


def _dispensable_hints(name: str | None, problem: Problem) -> list[Requirement]:
    """Return the requirements on a package, if all are from instructions and no main entry point imports it."""
    reqs = [req for req in problem.requirements if req.name == name]
    return reqs if all(req.is_hint and req.softness is Softness.NAME for req in reqs) else []


def _without_soft_pins_on(name: str | None, problem: Problem) -> Problem | None:
    """Return the problem with any version of a package allowed, or None if it has no soft pin."""
    soft = [req for req in problem.requirements if req.name == name and req.softness in _SOFT_VERSIONS]
    if name == TORCH or not any(req.specifier for req in soft):
        return None
    reqs = [unpinned(req) if req in soft else req for req in problem.requirements]
    from_source = {other: url for other, url in problem.from_source.items() if other != name}
    return replace(_with_requirements(problem, reqs), from_source=from_source)


def without_unpublished_pins(problem: Problem, finder: Finder) -> Problem:
    """Relax at once each soft pin for which pip's index has nothing, or only source code to compile."""
    if all(req.softness is Softness.NONE for req in problem.requirements):
        return problem
    return _with_requirements(problem, in_parallel(lambda req: _as_published(req, finder), problem.requirements))


def _as_published(req: Requirement, finder: Finder) -> Requirement | None:
    """Return a requirement as the index can meet it, or None if it is to be left out."""
    if not _is_up_to_the_index(req, finder):
        return req
    file_list = finder.file_list(req.name, [req])
    files = finder.matching(req.name, [req])
    if files and not file_list.is_compiled(files[0]):
        return req
    if not file_list.usable and (
        req.softness is Softness.NAME or _are_for_other_systems(file_list.published, finder.target)
    ):
        return None
    if req.softness is Softness.SYSTEM:
        return req
    return unpinned(req)


def _is_up_to_the_index(req: Requirement, finder: Finder) -> bool:
    """Return whether a requirement is soft, and neither the environment nor a vendor can meet it."""
    if req.softness is Softness.NONE or req.url:
        return False
    dist = finder.target.packages.get(req.name)
    if dist and req.allows(dist.version):
        return False
    return not (finder.catalog.indexes_for(req.name) or finder.catalog.package(req.name).namesake)


def _are_for_other_systems(files: Sequence[DistFile], target: Target) -> bool:
    """Return whether all these files are wheels for other operating systems."""
    own = _SYSTEM_TAGS.get(target.markers["sys_platform"], "")
    for file in files:
        if not file.is_wheel or any(tag.platform == "any" or own in tag.platform for tag in file.tags):
            return False
    return bool(files)


def _with_requirements(problem: Problem, reqs: Sequence[Requirement | None]) -> Problem:
    """Put relaxed requirements in place of the problem's own. Each stays as near to its old versions as it can."""
    relaxed = [old for old, new in zip(problem.requirements, reqs, strict=True) if new and new != old]
    near = nearest_to((req.name, highest_version(req)) for req in reversed(relaxed))
    return replace(problem, requirements=tuple(filter(None, reqs)), policy=problem.policy.preferring(near))


def unpinned(req: Requirement) -> Requirement:
    return replace(req, specifier=SpecifierSet())


def highest_version(req: Requirement) -> Version | None:
    """Return the highest version that a requirement mentions."""
    try:
        return max((Version(spec.version.removesuffix(".*")) for spec in req.specifier), default=None)
    except InvalidVersion:
        return None
