"""``wheelfit cache``."""

from __future__ import annotations

from wheelfit.network.cache import Cache
from wheelfit.options import Options
from wheelfit.report import Report, reporting


def manage_cache(options: Options | None = None, *, clean: bool = False, built: bool = False) -> Report:
    """Report the cache's place and size in ``extra["cache"]``.

    ``clean`` empties it: of compiled wheels too if ``built``.
    """
    report = Report()
    with reporting(report):
        folder = Cache.at((options or Options()).cache_dir)
        before = folder.size() + folder.size(built=True)
        if clean:
            folder.clean(built)
        sizes = {"built": folder.size(built=True)}
        sizes |= {"size": sizes["built"], "removed": before - sizes["built"]} if clean else {"size": before}
        report.extra = {"cache": {"dir": str(folder.folder), **sizes}}
    return report
