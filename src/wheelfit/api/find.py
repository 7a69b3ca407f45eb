"""``wheelfit find``."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from wheelfit.catalog.load import load_catalog
from wheelfit.catalog.requirements import TORCH
from wheelfit.findings import bad_input
from wheelfit.index.listing import for_every_torch, for_one_torch, torch_to_list
from wheelfit.observer import Observer
from wheelfit.options import Options, PathLike
from wheelfit.report import Report, reporting
from wheelfit.request.hints import backend_for
from wheelfit.request.project import Project
from wheelfit.session.open import open_session, request_for
from wheelfit.session.targets import any_target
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
        options = Project.at().options(options)
        catalog = load_catalog(options.indexes)
        target = report.about(*any_target(options, catalog))
        if not requirements and not requirement_files:
            raise bad_input("Name a package, as in: wheelfit find mmcv")
        request, hints = request_for(target, options, catalog, requirements, requirement_files, constraint_files)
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
        report.findings += hints.remarks(target.torch, {})
    return report
