"""``wheelfit undo``."""

from __future__ import annotations

from typing import Any

from wheelfit.install.store import locked
from wheelfit.observer import Observer
from wheelfit.options import Options
from wheelfit.report import PackageEntry, Report, reporting
from wheelfit.session.targets import local_target


def undo_last_change(options: Options | None = None, *, observer: Observer | None = None) -> Report:
    """Reverse the last change to the environment; if one was cut off, that is the last."""
    report = Report()
    with reporting(report, options):
        environment = local_target(options or Options())[0].environment
        with locked(environment, observer or Observer()) as store:
            if recovered := store.recover():
                report.findings.append(recovered[1])
            journal = recovered[0] if recovered else store.undo()
        report.packages = [_reversed(package) for package in journal.packages]
        report.changed = True
    return report


def _reversed(package: dict[str, Any]) -> PackageEntry:
    name, version, action = (str(package.get(key)) for key in ("name", "version", "action"))
    if action == "replace":
        return PackageEntry(name, str(package.get("previous")), action, previous=version)
    return PackageEntry(name, version, "remove" if action == "install" else "install")
