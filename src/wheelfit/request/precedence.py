"""Resolving disagreements between the files of one repository: the earlier file wins."""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import dataclass, replace

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from wheelfit.catalog.requirements import Requirement
from wheelfit.findings import Cause, Finding, warning
from wheelfit.request.lines import Lines


@dataclass(frozen=True)
class RepositoryPart:
    """The requirements from one file of a repository, from its folders, or from its install commands."""

    requirements: Sequence[Requirement]
    is_metadata: bool = False
    """Whether a project declares them, so that installing the project asks for them again."""


def in_order_of_precedence(
    parts: Sequence[RepositoryPart], own: Container[str], overrides: dict[str, list[Requirement]]
) -> tuple[list[Requirement], list[Finding]]:
    """Return the requirements of all the parts, and warnings about those that were dropped.

    The first part holds the repository's folders. No package in ``own`` is taken from elsewhere. A requirement that
    wins over a project's metadata is added to ``overrides``, or installing the project would bring the loser back.
    """
    folders = parts[0].requirements
    kept = list(folders)
    dropped = Lines()
    for part in parts[1:]:
        earlier = list(kept)
        for req in _without(folders, part.requirements):
            if _has_own_copy(req, own):
                dropped.leave_out(str(req), req.by, "what the tree has its own copy of")
            elif winner := _first_to_disagree(earlier, req):
                dropped.leave_out(str(req), req.by, f"what disagrees with {winner.by.partition(':')[0]}")
                if part.is_metadata:
                    overrides[req.name] = [replace(winner, extras=req.extras)]
            else:
                kept.append(req)
    return kept, list(dropped.remarks())


def against_a_lock(reqs: Sequence[Requirement], locked: Sequence[Requirement]) -> Finding | None:
    """Return a warning if a file disagrees with a lock. None of its pins is then used, as they go together."""
    for pin in locked:
        if (winner := _first_to_disagree([req for req in reqs if not req.url], pin)) and not pin.url:
            message = f"{pin.by} has {pin}, and {winner.by} asks for {winner}, so that lock's versions are not used."
            return warning(Cause.LOCK_STALE, message)
    return None


def _without(folders: Sequence[Requirement], reqs: Sequence[Requirement]) -> list[Requirement]:
    urls = {folder.url for folder in folders if folder.url}
    return [req for req in reqs if req.url not in urls]


def _has_own_copy(req: Requirement, own: Container[str]) -> bool:
    return req.name in own and not (req.url or "").startswith("file:")


def _first_to_disagree(earlier: Sequence[Requirement], req: Requirement) -> Requirement | None:
    for other in earlier:
        if other.name == req.name and _disagree(other, req):
            return other
    return None


def _disagree(one: Requirement, other: Requirement) -> bool:
    if _is_bare(one) or _is_bare(other):
        return False
    if one.url or other.url:
        return bool(one.name) and one.url != other.url
    both = one.specifier & other.specifier
    return not any(both.contains(version, prereleases=True) for version in _around(both))


def _is_bare(req: Requirement) -> bool:
    return not (req.url or req.specifier)


def _around(versions: SpecifierSet) -> list[Version]:
    """Return 0, each bound, and a version just above each. If any version meets all the bounds, one of these does."""
    try:
        bounds = [Version(spec.version.removesuffix(".*")) for spec in versions]
    except InvalidVersion:
        bounds = []
    return [Version("0"), *bounds, *(Version(f"{bound.base_version}.0.0.1") for bound in bounds)]
