"""``wheelfit check``."""

from __future__ import annotations

from collections.abc import Sequence

from wheelfit.catalog.load import load_catalog
from wheelfit.check.diagnose import diagnose
from wheelfit.check.settings import DEFAULT_TIMEOUT, CheckSettings
from wheelfit.findings import Cause
from wheelfit.fit.gather import Fitting
from wheelfit.network.cache import Cache
from wheelfit.observer import Observer
from wheelfit.options import Options, as_list
from wheelfit.report import Report, reporting, shareable
from wheelfit.request.project import Project
from wheelfit.session.targets import local_target, require_finished


def check_packages(
    packages: Sequence[str] | str = (),
    options: Options | None = None,
    *,
    require_gpu: bool = False,
    timeout: float = DEFAULT_TIMEOUT,
    repeat: int = 1,
    ignore: Sequence[Cause | str] = (),
    observer: Observer | None = None,
) -> Report:
    """Judge the installed ``packages``, whoever installed them. With none named: torch and all that is bound to it.

    Each op runs ``repeat`` times. The other parameters are those of ``install_packages``.
    """
    options, report = options or Options(), Report()
    with reporting(report, options):
        options = Project.at().options(options)
        settings = CheckSettings(require_gpu=require_gpu, timeout=timeout, repeat=repeat)
        ignored, catalog = Cause.parse_all(ignore), load_catalog(options.indexes)
        require_finished(target := report.about(*local_target(options)))
        fitting = Fitting(target, catalog, Cache.at(options.cache_dir))
        report.include(diagnose(target, as_list(packages), fitting, settings, ignored, observer or Observer()))
    return shareable(report)
