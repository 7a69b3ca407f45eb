"""``wheelfit find``."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from wheelfit.build.metadata import folder_metadata
from wheelfit.catalog.load import load_catalog
from wheelfit.catalog.requirements import TORCH, Requirement
from wheelfit.findings import WheelfitError, bad_input, errors
from wheelfit.index.finder import Finder
from wheelfit.index.listing import for_every_torch, for_one_torch, torch_to_list
from wheelfit.observer import Observer
from wheelfit.options import Options, PathLike, as_list
from wheelfit.report import Alternative, Report, reporting
from wheelfit.request.hints import backend_for
from wheelfit.request.project import Project
from wheelfit.session.open import open_session, request_for
from wheelfit.session.targets import any_target
from wheelfit.text import command, listed, redact
from wheelfit.util.tasks import in_parallel


def find_wheels(
    requirements: Sequence[str] | str = (),
    options: Options | None = None,
    *,
    requirement_files: Sequence[PathLike] = (),
    constraint_files: Sequence[PathLike] = (),
    torch_backend: str | None = None,
    every_torch: bool = False,
    observer: Observer | None = None,
) -> Report:
    """List the files that are published for the target, best first, from index pages alone.

    ``every_torch`` is ``--all``. The other parameters are those of ``install_packages``.
    """
    options, observer, report = options or Options(), observer or Observer(), Report()
    with reporting(report, options):
        given, options = options, Project.at().options(options)
        catalog = load_catalog(options.indexes)
        target = report.about(*any_target(options, catalog))
        if not requirements and not requirement_files:
            raise bad_input("Name a package, as in: wheelfit find mmcv")
        request, hints = request_for(
            target, options, catalog, requirements, requirement_files, constraint_files, metadata=folder_metadata
        )
        report.findings += request.remarks
        if direct := next((req for req in request.requirements if req.url), None):
            raise bad_input(f"find looks names up on indexes, and {direct.url} is a file already.")
        backend, asked = backend_for(torch_backend, hints), [*request.requirements, *request.constraints]
        with open_session(options, request.settings, catalog, observer) as session:
            # Whoever names a build means that folder of PyTorch's index, although PyPI may have the same.
            labelled = backend is not None or options.cuda is not None or "+" in (options.torch or "")
            finder = replace(session.finder(target), vendor_first=labelled)
            if backend or (target.torch is None and TORCH in request.names):
                finder = finder.on(torch_to_list(finder, asked, backend))
            look_up = for_every_torch if every_torch else for_one_torch
            observer.step("Reading index pages")
            for entries, findings in in_parallel(
                lambda name: look_up(name, [req for req in asked if req.name == name], finder), request.names
            ):
                report.include(Report(packages=entries, findings=findings))
            if not (report.ok or every_torch):
                words = [*as_list(requirements), *(w for file in requirement_files for w in ("-r", os.fspath(file)))]
                words += ["--torch-backend", torch_backend] if torch_backend else []
                report.alternatives += _from_the_community(report, asked, finder, words, given)
        report.findings += hints.remarks(target.torch, {})
    return report


def _from_the_community(
    report: Report, asked: list[Requirement], finder: Finder, words: list[str], options: Options
) -> list[Alternative]:
    """Offer the same search with ``--community``, if that finds all that this one has not."""
    from wheelfit.planner.alternatives import MAX_PAGES, TIMEOUT  # slow to load
    from wheelfit.planner.proposals import whose

    torch, best = finder.target.torch, []
    with suppress(WheelfitError), finder.pages.budget(MAX_PAGES, TIMEOUT):
        for name in dict.fromkeys(finding.package or "" for finding in errors(report.findings)):
            best += finder.trusting_all().matching(name, [req for req in asked if req.name == name])[:1]
    titles = {file.link.source.title for file in best if file.link.source and file.link.is_community}
    if not (torch and titles - finder.trusted):
        return []
    versions = {file.name: file.version.public for file in best}
    summary = listed(f"{name} {version}" for name, version in versions.items()) + whose(titles - finder.trusted)
    abi = [] if options.cxx11_abi is None else ["--cxx11-abi", "yes" if options.cxx11_abi else "no"]
    rest = [*options.torch_argv(), *abi, *options.target_argv(), *options.argv()]
    line = redact(command("wheelfit", "find", *words, "--community", *rest))
    return [
        Alternative("community", summary, line, torch.version.public, torch.cuda, finder.target.python_minor, versions)
    ]
