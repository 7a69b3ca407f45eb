"""``wheelfit undo``."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from wheelfit.build.clones import Clones, moves_to_undo, put_back
from wheelfit.catalog.load import load_catalog
from wheelfit.catalog.requirements import installed_requirements, installed_versions, is_met
from wheelfit.command import Command
from wheelfit.findings import Cause, Finding, Fix, warning
from wheelfit.fit.variants import presumed_stand_in
from wheelfit.install.store import locked
from wheelfit.observer import Observer
from wheelfit.options import Options
from wheelfit.report import PackageEntry, Report, reporting
from wheelfit.session.targets import local_target


def undo_last_change(options: Options | None = None, *, observer: Observer | None = None) -> Report:
    """Reverse the last change to the environment; if one was cut off, that is the last."""
    options = options or Options()
    observer = observer or Observer()
    report = Report()
    with reporting(report, Command("undo", options)):
        environment = local_target(options)[0].environment
        observer.opened(str(environment.prefix))
        with locked(environment, observer) as store:
            if recovered := store.recover():
                report.findings.append(recovered[1])
            Clones(environment, observer).recover()
            moves = {} if recovered else moves_to_undo(environment)
            journal = recovered[0] if recovered else store.undo()
            report.findings += put_back(moves)
        report.packages = [_reversed(package) for package in journal.packages]
        report.changed = True
        report.findings += _left_unmet({package.name for package in report.packages}, options)
    return report


def _reversed(package: dict[str, Any]) -> PackageEntry:
    name, version, action = (str(package.get(key)) for key in ("name", "version", "action"))
    if action == "replace":
        return PackageEntry(name, str(package.get("previous")), action, previous=version)
    return PackageEntry(name, version, "remove" if action == "install" else "install")


def _left_unmet(names: set[str], options: Options) -> Iterator[Finding]:
    """Warn of the packages, installed by another tool since, that need what was undone."""
    target = local_target(options)[0]
    catalog = load_catalog()
    versions = installed_versions(target)
    for dist in (dist for dist in target.packages.values() if dist.name not in names):
        for req in installed_requirements(dist, catalog, target):
            if req.name not in names:
                continue
            stand_in = replace(req, name=presumed_stand_in(req.name, target))
            if not (is_met(req, versions, catalog) or is_met(stand_in, versions, catalog)):
                now = f"{req.name} is now {versions.get(req.name, 'gone')}"
                yield warning(Cause.CONFLICT, f"{req.sentence()}, and {now}.", dist.name, Fix.run("install", dist.name))
