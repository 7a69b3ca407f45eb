"""Putting a solution into words: why each candidate was chosen, and what else the user should know."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime

from packaging.version import Version

from wheelfit.catalog.patches import Patch
from wheelfit.catalog.requirements import TORCH, Origin, Requirement, installed_versions
from wheelfit.findings import Cause, Finding, note, warning
from wheelfit.index.files import DistFile
from wheelfit.index.finder import Finder
from wheelfit.network.links import SourceKind
from wheelfit.resolve.candidates import Candidates
from wheelfit.resolve.changes import Choice
from wheelfit.resolve.model import Candidate
from wheelfit.resolve.solver import Solution
from wheelfit.resolve.variants import Variants
from wheelfit.text import listed
from wheelfit.util.dates import last_day


def choices_of(
    solution: Solution, roots: Sequence[Requirement], candidates: Candidates, variants: Variants
) -> list[Choice]:
    """Return a solution's candidates with their reasons and patches: first the requested ones, and then by name."""
    requested = [root.name for root in roots if root.name in solution.chosen]
    versions = installed_versions(candidates.target)
    versions |= {name: candidate.version for name, candidate in solution.chosen.items()}
    return [
        _choice(name, solution, versions, candidates, variants)
        for name in dict.fromkeys([*requested, *sorted(solution.chosen)])
    ]


def _choice(
    name: str, solution: Solution, versions: Mapping[str, Version], candidates: Candidates, variants: Variants
) -> Choice:
    candidate = solution.chosen[name]
    reqs = solution.requirements[name]
    reason = _reason(candidate, reqs, candidates)
    patches: tuple[Patch, ...] = ()
    if candidate.file:
        patches = tuple(patch for patch in candidates.dependencies.patches_for(candidate) if patch.is_needed(versions))
        source = candidate.file.link.source
        if source and source.kind is SourceKind.COMMUNITY:
            reason += f"; built by {source.title}"
    others = variants.stood_in_for(name, solution.requirements)
    if others:
        reason += f"; stands in for {listed(others)}"
    return Choice(candidate, reason, tuple(reqs), patches, others)


def _reason(chosen: Candidate, reqs: list[Requirement], candidates: Candidates) -> str:
    policy = candidates.policy
    torch = candidates.target.torch
    if torch and chosen == candidates.new_torch:
        if TORCH in policy.named:
            return f"{torch.backend}; {_requested(reqs)}"
        return f"{torch.backend}; the newest that suits the rest"
    if chosen.file and chosen.name in policy.rebuilt:
        return "for the new torch"
    if chosen.file and (present := candidates.present(chosen.name)):
        return _reason_to_replace(present, chosen, reqs, candidates)
    if chosen.name in policy.named:
        return _requested(reqs)
    return _reason_for_a_dependency(reqs)


def _reason_to_replace(present: Candidate, chosen: Candidate, reqs: list[Requirement], candidates: Candidates) -> str:
    if faults := candidates.verdicts.faults(present):
        return _installed_fault(faults[0])
    if unmet := [req for req in reqs if not candidates.meets(present, req)]:
        return _required_by(unmet[0])
    if chosen.name not in candidates.policy.named:
        return _reason_for_a_dependency(reqs)
    if present.version.public == chosen.version.public and not candidates.policy.reinstall:
        return f"{_requested(reqs)}; another build was installed"
    return _requested(reqs)


def _installed_fault(fault: Finding) -> str:
    if fault.cause is Cause.CONFLICT:
        return "it has lost files to another package"
    return f"the installed build fails: {fault.cause.value}"


def _reason_for_a_dependency(reqs: list[Requirement]) -> str:
    """Name its dependents. A requirement that no metadata declares is spelled out, as it may be a surprise."""
    for req in reqs:
        if req.is_undeclared and (req.specifier or len(reqs) == 1):
            return _required_by(req)
    dependents = filter(None, (req.parent or req.by for req in reqs))
    return f"for {listed(dict.fromkeys(dependents), 3)}"


def _required_by(req: Requirement) -> str:
    return "requested" if req.origin is Origin.COMMAND_LINE else req.sentence()


def _requested(reqs: list[Requirement]) -> str:
    """Name the file and line that ask for a package: one that gives a version, if there is any."""
    in_files = sorted((req for req in reqs if req.origin is Origin.FILE), key=lambda req: not req.specifier)
    if in_files:
        return f"requested in {in_files[0].by}"
    return "requested"


def remarks_on(solution: Solution, candidates: Candidates, variants: Variants) -> Iterator[Finding]:
    """Yield the warnings and notes about a solution."""
    yield from candidates.remarks
    from_indexes = [chosen.file for chosen in solution.chosen.values() if chosen.file and not chosen.file.direct]
    yield from _newer_than_asked(from_indexes, candidates.finder)
    yield from variants.notes(solution.chosen, solution.requirements)
    for chosen in solution.chosen.values():
        yield from candidates.verdicts.found.get(chosen, ())
        if chosen.name in candidates.policy.named:
            yield from _missing_extras(chosen, solution.requirements[chosen.name], candidates)
        if chosen.file:
            yield from _about_a_file(chosen.file, candidates)
            yield from _later_elsewhere(chosen.file, solution.requirements[chosen.name], candidates)


def _later_elsewhere(file: DistFile, reqs: Sequence[Requirement], candidates: Candidates) -> Iterator[Finding]:
    """Yield a note on a named package whose later releases would do, and are not on PyPI. No source is asked."""
    later = candidates.catalog.package(file.name).left_pypi_at
    if not later or file.version >= later or file.direct or file.name not in candidates.policy.named:
        return
    finder = candidates.finder
    if all(req.allows(later) for req in reqs) and finder.trusting_all().allowed(file.name) != finder.allowed(file.name):
        message = f"{file.name} {file.version} is old: its releases from {later} on are not on PyPI."
        yield note(Cause.NO_PREBUILT_WHEEL, message, file.name, "To look for a community's build, add --community.")


def _missing_extras(chosen: Candidate, reqs: Sequence[Requirement], candidates: Candidates) -> Iterator[Finding]:
    for extra in sorted({extra for req in reqs for extra in req.extras}):
        if candidates.dependencies.lacks_extra(chosen, extra):
            yield warning(Cause.NOT_FOUND, f"{chosen} has no extra {extra}.", chosen.name)


def _newer_than_asked(files: Sequence[DistFile], finder: Finder) -> Iterator[Finding]:
    """Name the files that are, or may be, newer than the date that was asked for."""
    as_of = finder.settings.as_of
    if as_of or finder.settings.exclude_newer:
        yield from _undated(files, finder)
    if as_of:
        yield from _uploaded_since(as_of, files, finder)


def _undated(files: Sequence[DistFile], finder: Finder) -> Iterator[Finding]:
    if undated := [file for file in files if not finder.dates.uploaded(file)]:
        message = f"No index gives a date for {_releases(undated)}, so it may be newer than you asked."
        yield warning(Cause.NOT_CHECKED, message)


def _uploaded_since(limit: datetime, files: Sequence[DistFile], finder: Finder) -> Iterator[Finding]:
    later = []
    for file in files:
        uploaded = finder.dates.uploaded(file)
        if uploaded and uploaded >= limit:
            later.append(file)
    if later:
        message = f"No suitable version from before {last_day(limit)} was found, so the plan has {_releases(later)}."
        yield note(Cause.PYTHON_DEPENDENCY, message, later[0].name)


def _releases(files: Sequence[DistFile]) -> str:
    return listed(f"{file.name} {file.version}" for file in files)


def _about_a_file(file: DistFile, candidates: Candidates) -> Iterator[Finding]:
    release = f"{file.name} {file.version}"
    package = candidates.catalog.package(file.name)
    if package.namesake and package.is_namesakes(file.version):
        yield warning(Cause.OTHER_OWNER, f"{release} is {package.namesake.what}, and not a torch extension.", file.name)
    if file.link.yanked is not None:
        reason = f": {file.link.yanked}" if file.link.yanked else ""
        yield warning(Cause.PYTHON_DEPENDENCY, f"{release} was yanked by its publisher{reason}.", file.name)
