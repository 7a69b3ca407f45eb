"""When nothing fits: the nearest requests that the indexes can meet, each with its command."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import islice

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from wheelfit.catalog.requirements import TORCH, Requirement
from wheelfit.findings import WRONG_BUILD, Cause, WheelfitError, errors, note, ranked
from wheelfit.operation.conda_forge import conda_hints
from wheelfit.operation.proposal_command import Change, command_line
from wheelfit.planner.problem import Problem
from wheelfit.planner.revisions.base import History, Reviser
from wheelfit.planner.revisions.search import WRONG_TORCH, Proposal, Search
from wheelfit.report import Alternative, Report
from wheelfit.resolve.budget import Budget, OutOfTime
from wheelfit.resolve.model import Candidate
from wheelfit.resolve.plan import Failure
from wheelfit.session.settings import Settings
from wheelfit.text import listed

MOST = 3
MAX_PAGES = 48
TIMEOUT = 5
CPU_SECONDS = 5
_ANOTHER_REQUEST_MAY_CURE = (
    Cause.NO_PREBUILT_WHEEL,
    *WRONG_BUILD,
    Cause.VERSION_WINDOW,
    Cause.SYSTEM_LIB,
    Cause.CONFLICT,
    Cause.NOT_FOUND,
    Cause.BUILD_FAILED,
    *WRONG_TORCH,
)


def advise(
    history: History, failure: Failure, settings: Settings, revisers: Sequence[Reviser], is_last: bool
) -> Report:
    """Report the alternatives, least change first. An index that is slow to answer only means that there are fewer.

    With ``is_last``, the refusal is shown first.
    """
    session = history.session
    problem = replace(history.asked, rejected=history.problem.rejected)
    report = Report()
    may_be_cured = _another_request_may_cure(failure)
    if may_be_cured and is_last:
        session.observer.refused(errors(ranked(map(settings.command.with_full_advice, failure.findings))))
    if not session.downloads.client.offline:
        report.findings += conda_hints(problem, failure.findings)
    if not may_be_cured:
        return report
    session.observer.step("Looking for the nearest that fits")
    try:
        with session.pages.budget(MAX_PAGES, TIMEOUT):
            planner = history.planner
            search = Search(planner.with_names(problem), failure, planner.sources, Budget(CPU_SECONDS))
            if not _is_a_clash(search):
                report.alternatives.extend(islice(_alternatives(search, settings, revisers), MOST))
    except OutOfTime:
        message = f"The search for alternatives was stopped after {CPU_SECONDS} s of work, so there may be others."
        report.findings.append(note(Cause.NOT_CHECKED, message))
    except WheelfitError as error:
        session.observer.detail(str(error))
    return report


def _another_request_may_cure(failure: Failure) -> bool:
    first = errors(failure.findings)[0]
    return bool(first.package) and first.cause in _ANOTHER_REQUEST_MAY_CURE


def _is_a_clash(search: Search) -> bool:
    """Return whether two packages hold the same files. The search reads no files, so it would miss that elsewhere."""
    can_be_waived = any(fault.advice and fault.advice.again == ("--ignore", "conflict") for fault in search.faults)
    return can_be_waived and not search.would_break_a_dependent


def _alternatives(search: Search, settings: Settings, revisers: Sequence[Reviser]) -> Iterator[Alternative]:
    for reviser in revisers:
        search.restart()
        try:
            proposal = reviser.alternative(search)
        except WheelfitError as error:
            settings.observer.detail(str(error))
            continue
        if proposal and (alternative := _worded(proposal, search, settings)):
            yield alternative


def _worded(proposal: Proposal, search: Search, settings: Settings) -> Alternative | None:
    """Return a proposal as the user sees it. None if no command asks for it, or only the one that has just failed."""
    proposal = _with_pins(proposal, search.problem)
    change = Change(proposal, search.problem, proposal.community - search.session.trusted)
    line = command_line(change, settings)
    if line is None:
        return None
    target = proposal.problem.target
    version = target.torch.version.public if target.torch else ""
    cuda = target.torch.cuda if target.torch else None
    packages = {candidate.name: candidate.version.public for candidate in _shown(change)}
    return Alternative(proposal.kind, _summary(change), line, version, cuda, target.python_minor, packages)


def _with_pins(proposal: Proposal, asked: Problem) -> Proposal:
    """Pin what the search has unpinned to the version that it found."""
    limited = {req.name for req in asked.requirements if req.specifier}

    def pinned(req: Requirement) -> Requirement:
        if req.name == TORCH and proposal.new_torch:
            version = proposal.new_torch.torch.version
        elif req not in asked.requirements and req.name in limited and req.name in proposal.chosen:
            version = proposal.chosen[req.name].version
        else:
            return req
        return replace(req, specifier=SpecifierSet(f"=={version.public}"))

    reqs = tuple(map(pinned, proposal.problem.requirements))
    return replace(proposal, problem=replace(proposal.problem, requirements=reqs))


def _shown(change: Change) -> list[Candidate]:
    """Return the packages that an alternative is about: those that change, the vendors', and named extensions."""
    catalog = change.asked.catalog
    changed = {req.name for req in change.changed}
    shown = []
    for name, candidate in change.proposal.chosen.items():
        is_vendors = candidate.file is not None and catalog.is_vendors_only(name)
        is_a_named_extension = name in change.named and catalog.package(name).known
        if name != TORCH and (name in changed or is_vendors or is_a_named_extension):
            shown.append(candidate)
    return shown


def _summary(change: Change) -> str:
    proposal = change.proposal
    target = proposal.problem.target
    if proposal.built:
        return f"compile {proposal.built} for {target.torch}, which can take an hour"
    summary = _versions(change)
    if proposal.kind == "python":
        summary += f", on Python {target.python_minor}"
    summary += whose(change.untrusted)
    if proposal.kind == "patch":
        patched = [c.name for c in _shown(change) if change.asked.catalog.patches_for(c.name, c.version, None)]
        summary += f", with a patch to {listed(patched) or 'a version check'}"
    if proposal.kind == "version" and change.dropped:
        summary += f", without {listed(sorted({req.name for req in change.dropped}))}"
    return summary


def _versions(change: Change) -> str:
    parts = []
    if change.proposal.new_torch:
        parts.append(str(change.proposal.problem.target.torch))
    if shown := _shown(change):
        parts.append(listed(map(_described, shown)))
    return " with ".join(parts) or "the same"


def _described(candidate: Candidate) -> str:
    text = f"{candidate.name} {candidate.version.public}"
    return text if candidate.file else f"the installed {text}"


def whose(titles: Collection[str]) -> str:
    """Return the end of a summary that says which community sources an alternative relies on."""
    if not titles:
        return ""
    only = " ".join(f"--allow-source {canonicalize_name(title)}" for title in sorted(titles))
    return f", built by {listed(sorted(titles))} and not by its vendor ({only} trusts no other)"
