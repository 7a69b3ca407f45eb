"""``wheelfit env``."""

from __future__ import annotations

from wheelfit.catalog.load import load_catalog
from wheelfit.command import Command
from wheelfit.findings import Cause, warning
from wheelfit.options import Options
from wheelfit.report import PackageEntry, Report, reporting
from wheelfit.session.targets import any_target


def describe_target(options: Options | None = None) -> Report:
    """Describe the target. The report's JSON is a target file."""
    options = options or Options()
    report = Report()
    with reporting(report, Command("env", options)):
        catalog = load_catalog(options.indexes)
        target = report.about(*any_target(options, catalog))
        for name, dist in sorted(target.packages.items()):
            report.packages.append(PackageEntry(name, str(dist.version), url=dist.url, sha256=dist.sha256))
        report.extra = {"catalogued": sorted(name for name in target.packages if catalog.package(name).known)}
        if target.driver.error:
            problem, fix = target.driver.trouble
            report.findings.append(warning(Cause.GPU_UNUSABLE, f"{problem}: {target.driver.error}.", fix=fix))
    return report
