"""Settling what the files of one repository disagree on: the earlier file holds."""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import replace

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from wheelfit.catalog.requirements import Requirement
from wheelfit.findings import Finding
from wheelfit.request.lines import Lines


def in_order_of_precedence(
    parts: Sequence[Sequence[Requirement]], own: Container[str], overrides: dict[str, list[Requirement]]
) -> tuple[list[Requirement], list[Finding]]:
    """Join the parts. The first holds the tree's folders, and no package of ``own`` is taken from elsewhere.

    What overrules a project's metadata is put into ``overrides``, as installing the project would bring that back.
    """
    kept, dropped = list(parts[0]), Lines()
    for part in parts[1:]:
        earlier = list(kept)
        for req in part:
            rival = next((other for other in earlier if other.name == req.name and _disagree(other, req)), None)
            if req.url and any(other.url == req.url for other in parts[0]):
                continue
            if req.name in own and not (req.url or "").startswith("file:"):
                dropped.leave_out(str(req), req.by, "what the tree has its own copy of")
            elif rival:
                dropped.leave_out(str(req), req.by, f"what disagrees with {rival.by.partition(':')[0]}")
                if any(name in req.by for name in ("pyproject.toml", "setup.")):
                    overrides[req.name] = [replace(rival, extras=req.extras)]
            else:
                kept.append(req)
    return kept, list(dropped.remarks())


def _disagree(one: Requirement, other: Requirement) -> bool:
    if one.url or other.url:
        both_say_which = all(req.url or req.specifier for req in (one, other))
        return bool(one.name) and one.url != other.url and both_say_which
    both = one.specifier & other.specifier
    return bool(one.specifier and other.specifier) and not any(both.contains(v, True) for v in _around(both))


def _around(versions: SpecifierSet) -> list[Version]:
    """List each bound and a version just above it. If any version meets them all, one of these does, or 0."""
    try:
        bounds = [Version(spec.version.removesuffix(".*")) for spec in versions]
    except InvalidVersion:
        bounds = []
    return [Version("0"), *bounds, *(Version(f"{bound.base_version}.0.0.1") for bound in bounds)]
