"""``wheelfit check --fix``: the smallest install that mends what a check has found."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

from wheelfit.api.check import check_packages
from wheelfit.build.sources import wheels_for
from wheelfit.catalog.load import load_catalog
from wheelfit.catalog.requirements import installed_versions
from wheelfit.check import judge
from wheelfit.findings import Cause, WheelfitError, errors, note
from wheelfit.observer import Observer
from wheelfit.options import Options
from wheelfit.planner.alternatives import Invocation, alternatives
from wheelfit.planner.builds import Fallback
from wheelfit.planner.planner import Planner, TorchPolicy
from wheelfit.planner.repair import repair_requirements
from wheelfit.report import Rehearsed, Report, reporting, shareable
from wheelfit.resolve.candidates import Policy
from wheelfit.session.open import request_for, services
from wheelfit.transaction.retry import Installation
from wheelfit.transaction.run import CheckSettings, open_for_writing, unless_managed


def fix_packages(
    packages: Sequence[str] | str = (),
    options: Options | None = None,
    *,
    change_torch: bool = False,
    build: bool = False,
    dry_run: bool = False,
    require_gpu: bool = False,
    timeout: float = judge.DEFAULT_TIMEOUT,
    repeat: int = 1,
    ignore: Sequence[Cause | str] = (),
    break_system_packages: bool = False,
    observer: Observer | None = None,
) -> Report:
    """Check; mend in one transaction what an install can mend; and report what is left. ``undo`` reverses it."""
    options, observer, report = options or Options(), observer or Observer(), Report()
    check = partial(
        check_packages,
        packages,
        options,
        require_gpu=require_gpu,
        timeout=timeout,
        repeat=repeat,
        ignore=ignore,
        observer=observer,
    )
    before = Report()
    with reporting(report), ExitStack() as stack:
        catalog, ignored = load_catalog([Path(file) for file in options.indexes]), Cause.parse_all(ignore)
        target, store = open_for_writing(options, stack, report.findings, observer)
        assert target.environment
        before = check()
        report.target, report.checks, report.binaries = target, list(before.checks), before.binaries
        roots = list(dict.fromkeys(repair_requirements(before, target, catalog, change_torch)))
        if not roots:
            report.packages = before.packages
            report.findings += before.findings
            return shareable(report)
        request, hints = request_for(target, options, catalog, ())
        request = replace(request, requirements=roots)
        store = unless_managed(
            store, target.environment, break_system_packages or request.settings.break_system_packages
        )
        session = stack.enter_context(services(options, request.settings, catalog, observer))
        policy, torch = Policy(ignored=ignored, near=installed_versions(target)), TorchPolicy(change_torch)
        planner = Planner(target, request, hints, policy, torch, session, wheels_for(target, session))
        fallback = Fallback(target, request, hints, torch, session, report, ignored, None, dry_run) if build else None
        try:
            Installation(
                planner,
                request.names,
                None if dry_run else store,
                report,
                CheckSettings(True, False, timeout),
                True,
                fallback,
            ).run()
        except Rehearsed as rehearsal:
            report.extra = {"would_compile": str(rehearsal)}
        except WheelfitError as error:
            invocation = Invocation.of("install", options, (), (), options.target_argv())
            report.alternatives = alternatives(planner, error.findings, invocation)
            unmended = [replace(finding, fix=None) for finding in errors(before.findings)]
            # An index that cannot be reached is the news; otherwise, what is wrong comes before why it stays so.
            raise WheelfitError(
                *([*error.findings, *unmended] if error.cause.exit_code != 1 else [*unmended, *error.findings])
            ) from None
        after = check() if report.changed else before
        left = {(finding.cause, finding.package) for finding in errors(after.findings)}
        mended = [f for f in errors(before.findings) if (f.cause, f.package) not in left]
        report.checks, report.binaries = after.checks, after.binaries
        gone = {(finding.cause, finding.package) for finding in mended}
        report.findings = [f for f in report.findings if (f.cause, f.package) not in gone]
        report.findings += after.findings
        report.findings += [note(f.cause, f"Mended in {f.package or 'the environment'}.", f.package) for f in mended]
    return shareable(report)
