"""``wheelfit check``."""

from __future__ import annotations

from collections.abc import Sequence

from wheelfit.check.diagnose import diagnose
from wheelfit.command import Command
from wheelfit.findings import Cause
from wheelfit.fit.gather import Fitting
from wheelfit.network.cache import Cache
from wheelfit.observer import Observer
from wheelfit.operation.workspace import add_test_to, check_settings
from wheelfit.options import DEFAULT_TIMEOUT, Options, as_list
from wheelfit.report import Report, reporting, shareable
from wheelfit.session.settings import Settings
from wheelfit.session.targets import local_target, require_finished


def check_packages(
    packages: Sequence[str] | str = (),
    options: Options | None = None,
    *,
    require_gpu: bool = False,
    timeout: float = DEFAULT_TIMEOUT,
    test: str | None = None,
    repeat: int = 1,
    ignore: Sequence[Cause | str] = (),
    observer: Observer | None = None,
) -> Report:
    """Judge the installed ``packages``, whoever installed them. With none named: torch and all that is bound to it.

    Each op runs ``repeat`` times. The other parameters are those of ``install_packages``.
    """
    command = Command(
        "check",
        options or Options(),
        arguments=as_list(packages),
        require_gpu=require_gpu,
        timeout=timeout,
        test=test,
        repeat=repeat,
        ignore=ignore,
    )
    report = Report()
    with reporting(report, command):
        settings = Settings.read(command, observer)
        check = check_settings(settings)
        target = report.about(*local_target(settings.options))
        require_finished(target)
        fitting = Fitting(target, settings.catalog, Cache.at(settings.options.cache_dir), require_gpu)
        names = as_list(packages)
        report.include(diagnose(target, names, fitting, check, settings.ignored, settings.observer, bool(check.test)))
        if check.test and report.ok:
            add_test_to(report, check.test, target, settings)
    return shareable(report)
