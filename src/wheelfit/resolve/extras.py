"""Keeping a package at the releases that have the extras which the user has named."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress

from packaging.specifiers import SpecifierSet

from wheelfit.catalog.requirements import Origin, Requirement
from wheelfit.findings import WheelfitError
from wheelfit.resolve.candidates import Candidates
from wheelfit.resolve.model import Candidate


class PredatesAnExtra(Exception):
    """The resolver has gone back to a release from before an extra. ``limit`` excludes those."""

    def __init__(self, limit: Requirement) -> None:
        super().__init__(str(limit))
        self.limit = limit


def require_named_extras(candidate: Candidate, asked: Sequence[Requirement], candidates: Candidates) -> None:
    """Raise ``PredatesAnExtra`` if a release lacks a named extra, and ``asked`` allows a later one that has it."""
    name = candidate.name
    own = [req for req in asked if req.name == name and not req.parent]
    if candidates.is_fixed(name) or any(req.url for req in own):
        return
    named = {extra for req in own if req.origin in (Origin.COMMAND_LINE, Origin.FILE) for extra in req.extras}
    lacks = candidates.dependencies.lacks_extra
    for extra in sorted(named):
        if not lacks(candidate, extra):
            continue
        for later in _later_wheels(candidate, own, candidates):
            if not lacks(later, extra):
                limit = Requirement(name, SpecifierSet(f">={later.version.public}"))
                raise PredatesAnExtra(limit.undeclared(f"{candidate} has no such extra", f"{name}[{extra}]"))


def _later_wheels(candidate: Candidate, reqs: Sequence[Requirement], candidates: Candidates) -> Iterator[Candidate]:
    """Yield the later releases whose metadata takes no build to read, nearest first."""
    files = []
    with suppress(WheelfitError):  # an installed package needs no index
        files = candidates.finder.matching(candidate.name, reqs)
    for file in sorted(files, key=lambda file: file.version):
        is_later = file.version > candidate.version and file.version.public != candidate.version.public
        if is_later and file.is_wheel and not candidates.dependencies.is_opaque(file):
            yield Candidate.of(file)
