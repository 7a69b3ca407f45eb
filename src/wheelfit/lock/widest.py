"""Locking all of a project's extras and groups that can be locked. One that nobody named never makes ``lock`` fail."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial

from wheelfit.catalog.requirements import TORCH
from wheelfit.catalog.sections import Section
from wheelfit.findings import Cause, Finding, WheelfitError, errors, failure, warning
from wheelfit.lock.declared import DeclaredProject
from wheelfit.lock.offered import Extent, Reach
from wheelfit.lock.spec import LockSpec
from wheelfit.planner.problem import keeps_torch
from wheelfit.report import Report
from wheelfit.text import listed

Specs = Sequence[LockSpec]
_SAY_NOTHING_OF_THE_REQUEST = (3, 130)  # the exit statuses of a fault of the network or the machine, and of a signal


def write_widest(narrowest: Specs, specs_for: Callable[[Reach], Specs], write: Callable[[Specs], Report]) -> Report:
    """Write the locks with every section; or else without those at fault, with the default groups, or with none.

    ``narrowest`` has only the sections that are named, or that the earlier locks have. Those are never given up.
    """
    untried = _union(map(_room_to_grow, narrowest))
    if not untried:
        return write(narrowest)
    given_up: frozenset[Section] = frozenset()
    faults: list[Finding] = []
    while True:
        specs, report = _attempt(narrowest, partial(specs_for, Reach(Extent.ALL, given_up)), write)
        if specs:
            untried &= _gained(narrowest, specs)
        if report.ok and faults:
            report.findings.append(_does_without(given_up, faults))
        if report.ok or not untried or report.exit_code in _SAY_NOTHING_OF_THE_REQUEST:
            return report
        faults += errors(report.findings)[:1]
        blamed = _sections_requiring(errors(report.findings), specs) & untried
        given_up |= blamed or (untried - _default_groups(narrowest[0])) or untried
        untried -= given_up


def _attempt(narrowest: Specs, make: Callable[[], Specs], write: Callable[[Specs], Report]) -> tuple[Specs, Report]:
    """Return some specs, and the report of writing their locks. There are no specs if a section cannot be read."""
    specs: Specs = []
    try:
        specs = make()
        for narrow, wide in zip(narrowest, specs, strict=True):
            _require_the_same_torch(narrow, wide)
        return specs, write(specs)
    except WheelfitError as error:
        return specs, Report(findings=list(error.findings))


def _room_to_grow(spec: LockSpec) -> frozenset[Section]:
    """Return the project's sections that a lock lacks, and may take unasked."""
    project = _project_of(spec)
    held = spec.inputs.held
    if project is None or (spec.old and not spec.old.inputs.offered):
        return frozenset()
    return project.lockable_unasked - held.all - held.given_up


def _default_groups(spec: LockSpec) -> frozenset[Section]:
    project = _project_of(spec)
    return project.default_groups if project else frozenset()


def _project_of(spec: LockSpec) -> DeclaredProject | None:
    return DeclaredProject.among(spec.settings.command.requirement_files)


def _gained(narrowest: Specs, specs: Specs) -> frozenset[Section]:
    return _union(wide.inputs.held.all - narrow.inputs.held.all for narrow, wide in zip(narrowest, specs, strict=True))


def _union(sets: Iterable[frozenset[Section]]) -> frozenset[Section]:
    return frozenset[Section]().union(*sets)


def _does_without(sections: frozenset[Section], faults: Sequence[Finding]) -> Finding:
    names = listed([f"the {section}" for section in sorted(sections)], len(sections))
    reasons = " ".join(dict.fromkeys(fault.message for fault in faults))
    fix = "To insist on one, and to see the ways out, name it with --extra or --group."
    return warning(Cause.LEFT_OUT, f"The lock does without {names}. {reasons}", fix=fix)


def _require_the_same_torch(narrow: LockSpec, wide: LockSpec) -> None:
    """Raise an error if the sections that nobody named would have the lock take another torch than the target's."""

    def keeps(spec: LockSpec) -> bool:
        return keeps_torch(spec.target.torch, spec.request.requirements, spec.backend)

    if narrow.backend != wide.backend or (keeps(narrow) and not keeps(wide)):
        raise failure(Cause.CONFLICT, "Another torch than the project's would have been locked.", TORCH)


def _sections_requiring(faults: Iterable[Finding], specs: Specs) -> frozenset[Section]:
    """Return the sections that name a package which is at fault."""
    names = {fault.package for fault in faults}
    found: set[Section] = set()
    for spec in specs:
        found.update(*(req.sections for req in spec.request.requirements if req.name in names))
    return frozenset(found)
