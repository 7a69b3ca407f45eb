"""``wheelfit check``."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from wheelfit.catalog.load import load_catalog
from wheelfit.catalog.requirements import TORCH
from wheelfit.check import judge
from wheelfit.check.diagnose import (
    explained,
    installed_name,
    predictions,
    rival_variants,
    unmet_requirements,
    with_dependencies,
)
from wheelfit.check.judge import require_timeout
from wheelfit.check.shadows import hidden_by_checkouts
from wheelfit.check.subjects import subjects_among
from wheelfit.findings import Cause, WheelfitError, bad_input, errors, failure, note
from wheelfit.fit.gather import Fitting
from wheelfit.install.pending import unfinished
from wheelfit.network.cache import Cache
from wheelfit.observer import Observer
from wheelfit.options import Options
from wheelfit.report import PackageEntry, Report, reporting, shareable
from wheelfit.session.targets import local_target
from wheelfit.text import listed


def check_packages(
    packages: Sequence[str] | str = (),
    options: Options | None = None,
    *,
    require_gpu: bool = False,
    timeout: float = judge.DEFAULT_TIMEOUT,
    repeat: int = 1,
    ignore: Sequence[Cause | str] = (),
    observer: Observer | None = None,
) -> Report:
    """Judge what is installed, whoever installed it. With no names: torch and every package that is bound to it."""
    options, observer, report = options or Options(), observer or Observer(), Report()
    with reporting(report):
        require_timeout(timeout)
        if repeat < 1:
            raise bad_input(f"--repeat {repeat}: expected a number from 1.")
        ignored = Cause.parse_all(ignore)
        catalog = load_catalog([Path(file) for file in options.indexes])
        target, environment = local_target(options, report.findings)
        report.target = target
        if cut_off := unfinished(environment):
            raise WheelfitError(*cut_off)
        named = [
            installed_name(name, target, catalog) for name in ([packages] if isinstance(packages, str) else packages)
        ]
        subjects = subjects_among(with_dependencies(named, target, catalog) or target.packages, named, target, catalog)
        if not subjects:
            raise failure(Cause.NOT_FOUND, f"There is nothing to check: {environment.python} has no torch.", TORCH)
        report.packages = [
            PackageEntry(s.dist.name, str(s.dist.version), None, s.dist.url, s.dist.sha256) for s in subjects
        ]
        observer.step(f"Checking {listed(s.dist.name for s in subjects)}")
        verdict = judge.check(target, environment, subjects, require_gpu, timeout, repeat)
        report.checks += verdict.results
        predicted = predictions(Fitting(target, catalog, Cache.at(options.cache_dir)), subjects, verdict, report)
        said = {(finding.package, finding.cause) for finding in errors(predicted)}
        found = [*predicted, *(finding for finding in verdict.findings if (finding.package, finding.cause) not in said)]
        unmet = list(unmet_requirements(target, catalog, subjects, errors(found)))
        found = [*explained(found, unmet), *rival_variants(target, catalog, subjects)]
        found += judge.unchecked_gpus(target, environment)
        found += hidden_by_checkouts(subjects, environment)
        if repeat > 1 and not errors(found) and any(r.device.startswith("cuda:") and r.runs for r in verdict.results):
            message = (
                f"No op failed in {repeat} runs, so a crash in your own program most likely comes from its inputs."
            )
            found.append(
                note(Cause.NOT_AN_INSTALL_FAULT, message, fix="Run it with CUDA_LAUNCH_BLOCKING=1 to find the call.")
            )
        report.findings += [finding.softened() if finding.cause in ignored else finding for finding in found]
    return shareable(report)
