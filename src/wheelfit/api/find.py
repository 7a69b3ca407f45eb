"""``wheelfit find``."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from wheelfit.build.metadata import folder_metadata
from wheelfit.catalog.requirements import TORCH, Requirement
from wheelfit.command import Command
from wheelfit.findings import WheelfitError, bad_input, errors
from wheelfit.index.files import DistFile
from wheelfit.index.finder import Finder
from wheelfit.index.listing import for_every_torch, for_one_torch, torch_to_list
from wheelfit.observer import Observer
from wheelfit.options import Options, PathLike, as_list
from wheelfit.report import Alternative, Report, reporting
from wheelfit.request.hints import backend_for
from wheelfit.request.read import Request
from wheelfit.session.requests import request_for
from wheelfit.session.settings import Settings
from wheelfit.session.targets import any_target
from wheelfit.text import command as command_line
from wheelfit.text import listed, redact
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
    command = Command(
        "find",
        options or Options(),
        arguments=as_list(requirements),
        requirement_files=requirement_files,
        constraint_files=constraint_files,
        torch_backend=torch_backend,
    )
    report = Report()
    with reporting(report, command):
        settings = Settings.read(command, observer)
        target = report.about(*any_target(settings.options, settings.catalog))
        if not requirements and not requirement_files:
            raise bad_input("Name a package, as in: wheelfit find mmcv")
        request, hints = request_for(settings, target, metadata=folder_metadata)
        report.findings += [*settings.findings, *request.remarks]
        for req in request.requirements:
            if req.url:
                raise bad_input(f"find looks names up on indexes, and {req.url} is a file already.")
        with settings.open_session(request.settings) as session:
            finder = _finder(session.finder(target), request, backend_for(settings.torch_backend, hints), settings)
            settings.observer.step("Reading index pages")
            report.include(_list(request, finder, every_torch))
            if not (report.ok or every_torch):
                report.alternatives += _from_the_community(report, request, finder, command)
        report.findings += hints.remarks(target.torch, {})
    return report


def _finder(finder: Finder, request: Request, backend: str | None, settings: Settings) -> Finder:
    """Return the finder for the torch whose wheels are to be listed."""
    options = settings.options
    # Whoever names a build means that folder of PyTorch's index, although PyPI may have the same.
    names_a_build = backend is not None or options.cuda is not None or "+" in (options.torch or "")
    finder = replace(finder, vendor_first=names_a_build)
    if backend or (finder.target.torch is None and TORCH in request.names):
        return finder.on(torch_to_list(finder, [*request.requirements, *request.constraints], backend))
    return finder


def _on(name: str, request: Request) -> list[Requirement]:
    return [req for req in (*request.requirements, *request.constraints) if req.name == name]


def _list(request: Request, finder: Finder, every_torch: bool) -> Report:
    look_up = for_every_torch if every_torch else for_one_torch
    report = Report()
    for entries, findings in in_parallel(lambda name: look_up(name, _on(name, request), finder), request.names):
        report.include(Report(packages=entries, findings=findings))
    return report


def _from_the_community(report: Report, request: Request, finder: Finder, command: Command) -> list[Alternative]:
    """Offer the same search with ``--community``, if that finds what this one has not."""
    from wheelfit.operation.alternatives import MAX_PAGES, TIMEOUT, whose  # slow to load

    best: list[DistFile] = []
    with suppress(WheelfitError), finder.pages.budget(MAX_PAGES, TIMEOUT):
        for name in dict.fromkeys(finding.package or "" for finding in errors(report.findings)):
            best += finder.trusting_all().matching(name, _on(name, request))[:1]
    untrusted = _community_titles(best) - finder.trusted
    torch = finder.target.torch
    if not (torch and untrusted):
        return []
    versions = {file.name: file.version.public for file in best}
    summary = listed(f"{name} {version}" for name, version in versions.items()) + whose(untrusted)
    line = redact(command_line("wheelfit", *command.with_options(community=True).argv()))
    python = finder.target.python_minor
    return [Alternative("community", summary, line, torch.version.public, torch.cuda, python, versions)]


def _community_titles(files: Sequence[DistFile]) -> set[str]:
    return {file.link.source.title for file in files if file.link.source and file.link.is_community}
